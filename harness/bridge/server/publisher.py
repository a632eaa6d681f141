"""Carries frames to the log, and from there to the subscriber: the socket that last sent `start` or `resume`."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from harness.bridge.server.connection import HostConnection
from harness.bridge.server.event_log import NOTE_PREFIX, EventLog
from harness.bridge.server.followers import Followers

if TYPE_CHECKING:
    from harness._util.json_values import JsonObject
    from harness.protocol.frames import BridgeFrame, BridgeStatusFrame

BATCH_BYTES = 32 * 1024
# Notes and the frames that open a turn are logged at once, but wait this long to share a write with the next.
OPENING_TYPES = frozenset({"bridge-thread", "stream-start", "host-note"})
OPENING_SECONDS = 0.002


class Publisher:
    """Logs each frame, and sends the subscriber what it has not had yet, as fast as it reads."""

    def __init__(self, log: EventLog) -> None:
        self.subscriber: HostConnection | None = None
        self.followers = Followers(log)
        self._log = log
        self._sent = log.last_seq
        self._loop = asyncio.get_running_loop()
        self._unflushed_bytes = 0
        self._content_seq = 0  # of the newest frame that does not merely open a turn
        self._delayed_flush: asyncio.TimerHandle | None = None
        self._has_room = asyncio.Event()

    @property
    def last_seq(self) -> int:
        """The number of the newest frame."""
        return self._log.last_seq

    def emit(self, frame: BridgeFrame) -> None:
        """Number and queue a frame. Raises `LimitError` if it, or the turn, is too large."""
        if not self._unflushed_bytes:
            # Frames share one write to the disk and one to the socket with those of the next pass of the event loop.
            self._loop.call_soon(self._loop.call_soon, self._end_batch)
        self._unflushed_bytes += self._log.append(frame)
        if frame["type"] not in OPENING_TYPES:
            self._content_seq = self._log.last_seq
        elif frame["type"] == "host-note":
            self._log.mark_note(frame)
        if self._unflushed_bytes > BATCH_BYTES:
            self.flush()

    def subscribe(self, connection: HostConnection, after: int) -> None:
        """Send the frames that follow `after` to `connection`, in place of the subscriber so far."""
        if self.subscriber and self.subscriber is not connection:
            self.subscriber.close_as_taken_over()
        self.subscriber = connection
        self._sent = after
        self.flush()

    def restart(self, connection: HostConnection, note: JsonObject | None = None) -> None:
        """Empty the log for a new turn, whose frames go to `connection`. `note` is its first, if it has notes."""
        self.flush()
        self._log.clear(next_has_notes=note is not None, was_copied=self.followers.keep_turn())
        self.subscribe(connection, self._log.last_seq)
        if note is not None:
            self.emit({"type": "host-note", "number": 0, "note": note})

    def takes_note(self, connection: HostConnection, number: int) -> bool:
        """Whether a note is from the turn's subscriber, and is not a repeat."""
        return connection is self.subscriber and self._log.turn_id is not None and number > self._log.last_note

    def follow(self, connection: HostConnection, turn_id: str, after: int) -> None:
        """Send the frames that follow `after` to `connection` too, if the log holds that turn."""
        if turn_id == self._log.turn_id:
            self.followers.add(connection, after)
            self.flush()

    def status(self, request: int, state: str) -> BridgeStatusFrame:
        """Describe the log. `state` is the bridge's."""
        status: BridgeStatusFrame = {
            "type": "bridge-status",
            "request": request,
            "state": state,
            "lastSeq": self._log.last_seq,
            "attended": bool(self.subscriber and self.subscriber.is_open),
            "lastNote": self._log.last_note,
            "lastNoteSeq": self._log.last_note_seq,
        }
        if self._log.turn_id:
            status["turnId"] = self._log.turn_id
        return status

    def flush(self) -> None:
        """Save the queued frames, and send them until the subscriber's socket is congested."""
        if self._delayed_flush:
            self._delayed_flush.cancel()
            self._delayed_flush = None
        self._save()
        subscriber = self.subscriber
        while subscriber and subscriber.is_open and not subscriber.congested and self._sent < self._log.last_seq:
            lines, self._sent = self._log.read(self._sent)
            if self._log.turn_id and subscriber.handle is None:  # upstream's host would fail on a note
                lines = [line for line in lines if not line.startswith(NOTE_PREFIX)]
            subscriber.send(lines)
        self.followers.flush()
        self._log.trim(self._sent)
        if self._log.full or (subscriber and subscriber.congested):
            self._has_room.clear()
        else:
            self._has_room.set()

    def wake(self) -> None:
        """End the calls of `drain` that wait now."""
        self._has_room.set()

    async def drain(self) -> None:
        """Wait while the subscriber's socket is congested or the log is full."""
        await self._has_room.wait()

    def _end_batch(self) -> None:
        if not self._unflushed_bytes:
            return
        if self._content_seq > self._sent or self._delayed_flush:
            self.flush()
        else:
            self._save()
            self._delayed_flush = self._loop.call_later(OPENING_SECONDS, self.flush)

    def _save(self) -> None:
        self._unflushed_bytes = 0
        self._log.save()
