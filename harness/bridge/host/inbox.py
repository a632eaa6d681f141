"""Received frames as one ordered queue of events: no duplicate, no silent gap, bounded (BX-01, BX-02, BX-05)."""

import asyncio
from collections import deque
from collections.abc import Callable

from harness import limits
from harness.errors import HarnessError, ProtocolError
from harness.protocol.events import (
    BridgeStop,
    DebugEvent,
    Delta,
    Event,
    Hello,
    SandboxLog,
    UserMessageResponse,
    parse_event,
)

_CONTROL = (Hello, BridgeStop, UserMessageResponse, SandboxLog, DebugEvent)
BUFFER_BYTES = limits.MIB // 4


class Inbox:
    def __init__(self, cursor: int, observe: Callable[[Event], None]) -> None:
        """`observe` sees every frame but a delta as it arrives. Control and diagnostic frames go no further."""
        self.cursor = cursor
        self.may_skip = False
        """Whether the next frame may be later than the cursor's successor."""
        self._observe = observe
        self._batches: deque[tuple[list[Event] | HarnessError, int]] = deque()
        self._bytes = 0
        self._failure: HarnessError | None = None
        self._changed = asyncio.Event()

    @property
    def full(self) -> bool:
        return self._bytes > BUFFER_BYTES

    def put(self, messages: list[bytes]) -> None:
        events: list[Event] = []
        for data in messages:
            try:
                event = parse_event(data)
                if event.seq == self.cursor + 1:
                    self.cursor += 1
                    self.may_skip = False
                elif event.seq and not self._resequence(event.seq):
                    continue
            except ProtocolError as error:
                self.may_skip = True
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
        self._batches.clear()
        self._bytes = 0

    async def take(self) -> list[Event]:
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
        if not self.may_skip:
            missing, self.cursor = f"{self.cursor + 1} to {seq - 1}", seq
            raise ProtocolError(f"Events {missing} are missing: the bridge's log no longer holds them")
        self.cursor, self.may_skip = seq, False
        return True

    def _add(self, batch: list[Event] | HarnessError, size: int) -> None:
        if batch:
            self._batches.append((batch, size))
            self._bytes += size
            self._changed.set()
