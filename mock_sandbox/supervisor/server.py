"""The supervisor's life: it accepts connections, and exits when it has had none and no running sandbox for a while."""

import asyncio
import os
import signal
import socket
from contextlib import suppress

from mock_sandbox.supervisor.connection import ClientConnection
from mock_sandbox.supervisor.table import SandboxTable

LINGER_SECONDS = 30
IDLE_POLL_SECONDS = 0.25


class Supervisor:
    """The server on `listener`, a Unix socket that is already bound."""

    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        self._address: str = listener.getsockname()
        self._sandboxes = SandboxTable(self._address)
        self._connections: dict[asyncio.Task[None], ClientConnection] = {}
        self._idle_seconds = 0.0
        self._linger = float(os.environ.get("HARNESS_SUPERVISOR_LINGER", LINGER_SECONDS))

    async def serve(self) -> None:
        """Serve until idle or sent SIGTERM, then stop the sandboxes and end the process."""
        loop = asyncio.get_running_loop()
        told_to_stop = asyncio.Event()
        loop.add_signal_handler(signal.SIGTERM, told_to_stop.set)
        server = await loop.create_unix_server(self._accept, sock=self._listener, backlog=socket.SOMAXCONN)
        while self._idle_seconds <= self._linger and not told_to_stop.is_set():
            self._idle_seconds += IDLE_POLL_SECONDS
            await asyncio.sleep(IDLE_POLL_SECONDS)
            self._sandboxes.drop_destroyed()
            if self._connections or self._sandboxes.count_running():
                self._idle_seconds = 0
        with suppress(FileNotFoundError):
            os.unlink(self._address)
        server.close()
        await self._sandboxes.stop_all("Its supervisor was told to stop")
        os._exit(0)  # a spare guest sees its stream close and follows

    def _accept(self) -> asyncio.Protocol:
        self._idle_seconds = 0
        connection = ClientConnection(self._sandboxes, self._leave)
        task = asyncio.create_task(connection.clean_up_when_closed())
        self._connections[task] = connection
        task.add_done_callback(self._connections.pop)
        return connection.link

    def _leave(self, key: str | None) -> None:
        """See `LeaveRequest`. A sandbox that some connection is attached to stays here."""
        if not key:
            self._linger = 0
        elif not any(connection.is_attached_to(key) for connection in self._connections.values()):
            self._sandboxes.give_up(key)
