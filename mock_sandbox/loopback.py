"""Runs an aiohttp server on 127.0.0.1."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from harness.errors import SettingsError


@asynccontextmanager
async def serving(runner: web.BaseRunner, subject: str, port: int = 0) -> AsyncIterator[str]:
    """Serve for the length of the block, and give the server's URL.

    With port 0 the system picks one. Raises `SettingsError`, which starts with `subject`, if the port cannot be had.
    """
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except OSError as error:
            raise SettingsError(f"{subject} cannot listen on port {port}: {error.strerror}") from None
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
