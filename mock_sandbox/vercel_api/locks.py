"""One change to a sandbox at a time, within this server and among all that share the state folder."""

import asyncio
import os
from collections.abc import Container, Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

from mock_sandbox import state
from mock_sandbox.vercel_api.errors import held_elsewhere
from mock_sandbox.vercel_api.records import ApiSandbox


class Claims:
    def __init__(self, running: Container[str]) -> None:
        self._running = running
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._descriptors: dict[str, int] = {}

    def turn(self, name: str) -> asyncio.Lock:
        return self._turns.setdefault(name, asyncio.Lock())

    @contextmanager
    def hold(self, sandbox: ApiSandbox) -> Iterator[None]:
        """Keep other servers off it, during the block and then for as long as it runs."""
        if sandbox.name not in self._descriptors:
            if (lock := state.try_lock(sandbox.directory)) is None:
                raise held_elsewhere(sandbox.name)
            self._descriptors[sandbox.name] = lock
        try:
            yield
        finally:
            if sandbox.name not in self._running:
                os.close(self._descriptors.pop(sandbox.name))


def checked(sandbox: ApiSandbox) -> ApiSandbox:
    """A stored session that no server holds ended with the server that did."""
    if not sandbox.session.has_ended and not _is_held(sandbox):
        sandbox.session.become("aborted")
    return sandbox


def _is_held(sandbox: ApiSandbox) -> bool:
    if not sandbox.directory.is_dir():
        return False
    if (lock := state.try_lock(sandbox.directory)) is not None:
        os.close(lock)
    return lock is None
