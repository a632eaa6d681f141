"""Carries frames to the log and from there to the owner, the socket that last claimed the stream."""

import asyncio

from harness.bridge.server.connection import HostConnection
from harness.bridge.server.event_log import EventLog
from harness.protocol.frames import Frame

BATCH_BYTES = 32 * 1024


class Publisher:
    def __init__(self, log: EventLog) -> None:
        self.log = log
        self.owner: HostConnection | None = None
        self._sent = log.last_seq
        self._loop = asyncio.get_running_loop()
        self._unflushed_bytes = 0
        self._ready = asyncio.Event()

    def emit(self, frame: Frame) -> None:
        """Frames share one write to the disk and one to the socket with those of the next pass of the event loop."""
        if not self._unflushed_bytes:
            self._loop.call_soon(self._loop.call_soon, self.flush)
        self._unflushed_bytes += self.log.append(frame)
        if self._unflushed_bytes > BATCH_BYTES:
            self.flush()

    def claim(self, socket: HostConnection, after: int) -> None:
        if self.owner and self.owner is not socket:
            self.owner.displace()
        self.owner, self._sent = socket, after
        self.flush()

    def restart(self, socket: HostConnection) -> None:
        """Empty the log for a new turn."""
        self.flush()
        self.log.clear()
        self.claim(socket, self.log.last_seq)

    def flush(self) -> None:
        self._unflushed_bytes = 0
        self.log.save()
        owner = self.owner
        while owner and owner.is_open and not owner.congested and self._sent < self.log.last_seq:
            lines, self._sent = self.log.read(self._sent)
            owner.send(lines)
        self.log.trim(self._sent)
        if self.log.full or (owner and owner.congested):
            self._ready.clear()
        else:
            self._ready.set()

    def wake(self) -> None:
        """End the calls of `drain` that wait now."""
        self._ready.set()

    async def drain(self) -> None:
        await self._ready.wait()
