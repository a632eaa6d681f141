"""HTTP that can be cancelled, on the standard library, which loads much faster than any client package."""

import asyncio
import socket
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from http.client import HTTPConnection, HTTPSConnection, IncompleteRead
from typing import Any
from urllib.parse import urlsplit

from harness._util.codec import dumps


class HttpError(Exception):
    """A server answered with a status of 400 or more, or broke off its answer."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"HTTP {status}: {text}")
        self.status = status


async def events(url: str, headers: Mapping[str, str], body: Any = None) -> AsyncGenerator[str]:
    """The data of each server-sent event, or else the whole body. Closing the generator drops the connection."""
    parts = urlsplit(url)
    connection_class = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    connection = connection_class(parts.netloc)
    await asyncio.to_thread(connection.connect)
    sock = connection.sock  # the connection forgets it once a response takes it over
    try:
        method, data = ("GET", None) if body is None else ("POST", dumps(body))
        usual = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
        await asyncio.to_thread(connection.request, method, parts.path, data, {**usual, **headers})
        response = await asyncio.to_thread(connection.getresponse)
        if "event-stream" in response.getheader("content-type", ""):
            with suppress(IncompleteRead, ConnectionError):  # the reader sees that the last event is missing
                while line := await asyncio.to_thread(response.readline):
                    if line.startswith(b"data:"):
                        yield line[5:].decode().strip()
            return
        text = (await asyncio.to_thread(response.read)).decode()
        if response.status >= 400:
            raise HttpError(response.status, text)
        yield text
    finally:
        with suppress(OSError):
            sock.shutdown(socket.SHUT_RDWR)  # which also wakes a thread that is reading
