"""Diagnosis sandboxes, and locking one for a change.

Records are on disk, so they outlive the server, and several servers may share them. A server locks a sandbox's
directory while it changes or runs that sandbox.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from weakref import WeakValueDictionary

from mock_sandbox import state
from mock_sandbox.vercel_api.errors import ApiError, held_elsewhere, name_taken, not_found, stopped
from mock_sandbox.vercel_api.records import ApiSandbox, ApiSession
from mock_sandbox.vercel_api.running_session import RunningSession


class SandboxRegistry:
    """All the stored sandboxes, and the sessions that run under this server. A failed look-up raises `ApiError`."""

    def __init__(self) -> None:
        self._running: dict[str, RunningSession] = {}  # these three are by sandbox name
        self._change_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._directory_locks: dict[str, int] = {}

    def find(self, name: str) -> ApiSandbox:
        """The sandbox as it is now, even in the middle of a change."""
        if running := self._running.get(name):
            return running.sandbox
        if stored := ApiSandbox.find(name):
            return _with_true_status(stored)
        raise not_found(f"The sandbox {name!r}")

    async def find_after_changes(self, name: str) -> ApiSandbox:
        """The sandbox, once this server's changes to it, such as a start or a stop, are done."""
        async with self._change_lock(name):
            return self.find(name)

    def all(self) -> list[ApiSandbox]:
        """Those of every server, in no order."""
        found = []
        for stored in ApiSandbox.all():
            running = self._running.get(stored.name)
            found.append(running.sandbox if running else _with_true_status(stored))
        return found

    def find_session(self, session_id: str) -> tuple[ApiSandbox, ApiSession]:
        """A session, current or past, and its sandbox."""
        for running in self._running.values():
            if running.id == session_id:
                return running.sandbox, running.session
        for sandbox in self.all():
            for session in sandbox.sessions:
                if session.id == session_id:
                    return sandbox, session
        raise not_found(f"The session {session_id!r}")

    def find_running(self, session_id: str) -> RunningSession:
        """A session that can take commands. For one that has stopped, the error is that which makes an SDK resume."""
        sandbox, session = self.find_session(session_id)
        if session.has_ended:
            raise stopped()
        if sandbox.name not in self._running:
            raise held_elsewhere(sandbox.name)
        if session.status in ("stopping", "snapshotting"):
            raise ApiError(422, f"sandbox_{session.status}", f"The sandbox is {session.status}")
        return self._running[sandbox.name]

    def running_in(self, sandbox: ApiSandbox) -> RunningSession | None:
        """The sandbox's session, if it runs under this server."""
        return self._running.get(sandbox.name)

    def all_running(self) -> list[RunningSession]:
        """The sessions that run under this server."""
        return list(self._running.values())

    def add_running(self, running: RunningSession) -> None:
        """Call it during a change. Other servers are then kept off the sandbox until `remove_running`."""
        self._running[running.sandbox.name] = running

    def remove_running(self, running: RunningSession) -> None:
        """Call it during a change, at whose end other servers may take the sandbox."""
        del self._running[running.sandbox.name]

    @asynccontextmanager
    async def adding(self, sandbox: ApiSandbox) -> AsyncIterator[None]:
        """Store a new sandbox and lock it for the block. It is erased again if the block fails."""
        async with self._change_lock(sandbox.name):
            if sandbox.name in self._running:
                raise name_taken(sandbox.name)
            try:
                sandbox.directory.mkdir(mode=0o700, parents=True)
                with self._directory_lock(sandbox):
                    try:
                        sandbox.save(new=True)
                    except FileExistsError:
                        raise name_taken(sandbox.name) from None
                    yield
            except BaseException:
                sandbox.erase()
                raise

    @asynccontextmanager
    async def changing(self, name: str, *, save: bool = True) -> AsyncIterator[ApiSandbox]:
        """Lock a sandbox for the block, and then save it. It waits for this server's changes, not for another's."""
        async with self._change_lock(name):
            with self._directory_lock(self.find(name)):
                sandbox = self.find(name)  # again, as another server may have changed it until now
                if name not in self._running and not sandbox.session.has_ended:
                    sandbox.session.set_status("aborted")
                try:
                    yield sandbox
                finally:
                    if save:
                        sandbox.save()

    def _change_lock(self, name: str) -> asyncio.Lock:
        return self._change_locks.setdefault(name, asyncio.Lock())

    @contextmanager
    def _directory_lock(self, sandbox: ApiSandbox) -> Iterator[None]:
        """Keep other servers off the sandbox, during the block and then for as long as it runs."""
        if sandbox.name not in self._directory_locks:
            self._directory_locks[sandbox.name] = _lock_directory(sandbox)
        try:
            yield
        finally:
            if sandbox.name not in self._running:
                os.close(self._directory_locks.pop(sandbox.name))


def _lock_directory(sandbox: ApiSandbox) -> int:
    try:
        descriptor = state.try_lock(sandbox.directory)
    except FileNotFoundError:  # another server has just deleted it
        raise not_found(f"The sandbox {sandbox.name!r}") from None
    if descriptor is None:
        raise held_elsewhere(sandbox.name)
    return descriptor


def _with_true_status(stored: ApiSandbox) -> ApiSandbox:
    """A session that is stored as running, and that no server has locked, ended with the server that ran it."""
    if not stored.session.has_ended and not state.is_locked(stored.directory):
        stored.session.set_status("aborted")
    return stored
