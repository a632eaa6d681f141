"""Received frames as one ordered queue of events: no duplicate, no silent gap, bounded (BX-01, BX-02, BX-05)."""

import asyncio
from collections import deque
from collections.abc import Callable

from harness import limits
from harness.errors import HarnessError, ProtocolError
from harness.protocol.events import (
    BridgeStatus,
    BridgeStop,
    DebugEvent,
    Delta,
    Event,
    Hello,
    SandboxLog,
    UserMessageResponse,
    parse_event,
)

_CONTROL = (Hello, BridgeStatus, BridgeStop, UserMessageResponse, SandboxLog, DebugEvent)
BUFFER_BYTES = limits.MIB // 4


class Inbox:
    """Queues the events that follow `cursor`, which then keeps the number of the last to arrive.

    `observe` sees every frame but a delta as it arrives. Control and diagnostic frames go no further.
    """

    def __init__(self, cursor: int, observe: Callable[[Event], None]) -> None:
        self.cursor = cursor
        self._may_skip = False
        self._observe = observe
        self._batches: deque[tuple[list[Event] | HarnessError, int]] = deque()
        self._bytes = 0
        self._failure: HarnessError | None = None
        self._changed = asyncio.Event()

    @property
    def full(self) -> bool:
        """Whether so much is unread that the socket should not be read further."""
        return self._bytes > BUFFER_BYTES

    @property
    def is_empty(self) -> bool:
        """Whether nothing is queued."""
        return not self._batches

    def move_to(self, cursor: int) -> None:
        """Expect the event after the one numbered `cursor` next."""
        self.cursor = cursor

    def allow_gap(self) -> None:
        """Take the next event even if some are missing before it."""
        self._may_skip = True

    def put(self, messages: list[bytes]) -> None:
        """Parse and queue `messages`. A malformed one, or a gap, is queued as an error in its place."""
        events: list[Event] = []
        for data in messages:
            try:
                event = parse_event(data)
                if event.seq == self.cursor + 1:
                    self.cursor += 1
                    self._may_skip = False
                elif event.seq and not self._resequence(event.seq):
                    continue
            except ProtocolError as error:
                self._may_skip = True
                self._add(events, 0)
                self._add(error, len(data))
                events = []
                continue
            if type(event) is not Delta:
                self._observe(event)
                if type(event) in _CONTROL:
                    continue
            events.append(event)
        self._add(events, sum(map(len, messages)))

    def fail(self, error: HarnessError) -> None:
        """End the queue. What it holds is still delivered first (BR-68)."""
        self._failure = error
        self._changed.set()

    def clear(self) -> None:
        """Drop all that is unread."""
        self._batches.clear()
        self._bytes = 0

    async def take(self) -> list[Event]:
        """Wait for a batch. Raises a queued `ProtocolError` in its turn, or the failure once the queue is empty."""
        while not self._batches:
            if self._failure:
                raise self._failure
            self._changed.clear()
            await self._changed.wait()
        batch, size = self._batches.popleft()
        self._bytes -= size
        if isinstance(batch, HarnessError):
            raise batch
        return batch

    def _resequence(self, seq: int) -> bool:
        """Whether a frame that is out of sequence should be kept."""
        if seq <= self.cursor:
            return False
        expected = self.cursor + 1
        self.cursor = seq
        if not self._may_skip:
            raise ProtocolError(f"Events {expected} to {seq - 1} are missing: the bridge's log no longer holds them")
        self._may_skip = False
        return True

    def _add(self, batch: list[Event] | HarnessError, size: int) -> None:
        if batch:
            self._batches.append((batch, size))
            self._bytes += size
            self._changed.set()
