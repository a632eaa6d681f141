"""What an adapter sees of a turn. Whatever the adapter does, the turn ends with exactly one terminal frame (BX-07)."""

import asyncio
from collections.abc import Callable

from harness import limits
from harness.bridge.server.diagnostics import Diagnostics
from harness.bridge.server.publisher import Publisher
from harness.bridge.server.steering import UserMessages
from harness.errors import HarnessError, LimitError, TurnError
from harness.protocol.frames import Frame

EARLY_RESULTS = 1024


class TurnAborted(Exception):
    """Raised by a wait whose turn was aborted or has ended."""

    def __init__(self) -> None:
        super().__init__("This operation was aborted")


def error_value(error: BaseException) -> Frame:
    """An exception as it travels (BR-26). The dictionary in a `TurnError`'s `details` adds to it."""
    name = error.wire_name if isinstance(error, HarnessError) else type(error).__name__
    value = {"name": "AbortError" if isinstance(error, TurnAborted) else name, "message": str(error) or name}
    return value | error.details if isinstance(error, TurnError) and isinstance(error.details, dict) else value


class Turn:
    def __init__(self, start: Frame, outlet: Publisher, diagnostics: Diagnostics, on_end: Callable[[], None]) -> None:
        self.wants_raw: bool = start.get("rawEvents") is not False
        self.aborted = False
        self.ended = False
        self.user_messages = UserMessages(outlet.emit)
        self.debug = diagnostics.debug
        self.warn = diagnostics.warn
        self._outlet = outlet
        self._secrets = diagnostics.secrets
        self._on_end = on_end
        self._on_abort: list[Callable[[], object]] = []
        self._waits: dict[tuple[str, str], asyncio.Future[Frame]] = {}
        self._early: dict[str, tuple[Frame, int]] = {}
        self._early_bytes = 0
        self._answered: set[str] = set()

    def emit(self, frame: Frame) -> None:
        """Send an event; this adds `seq` to `frame`. After `finish` or `error`, further ones are dropped."""
        if self.ended:
            return
        try:
            self._outlet.emit(frame)
        except LimitError as error:
            self.fail(error)
            return
        if frame["type"] in ("finish", "error"):
            self.silence()
            self._on_end()

    async def drain(self) -> None:
        """Wait while the host lags. An adapter calls this between batches, which passes backpressure to its agent."""
        # The host of an aborted turn may never read on, and the agent must be heard before its deadline.
        if not self.aborted:
            await self._outlet.drain()

    def tool_result(self, tool_call_id: str) -> asyncio.Future[Frame]:
        """The host's `tool-result` frame, even if it came first (BR-76)."""
        wait = self._wait("tool-result", tool_call_id)
        self._answered.discard(tool_call_id)
        if tool_call_id in self._early:
            self.deliver(*self._take_early(tool_call_id))
        return wait

    def approval(self, approval_id: str) -> asyncio.Future[Frame]:
        """The host's `tool-approval-response` frame. Call this before giving way to the event loop."""
        return self._wait("tool-approval-response", approval_id)

    def on_abort(self, callback: Callable[[], object]) -> None:
        """Call this on abort, or now if that has happened. The adapter must then end the turn."""
        if self.aborted:
            callback()
        else:
            self._on_abort.append(callback)

    def fail(self, error: BaseException) -> None:
        """End the turn with an error now, and tell the adapter to stop working on it."""
        if not self.ended:
            self.emit({"type": "error", "error": self._secrets.hide(error_value(error))})
            self.abort()

    def abort(self) -> None:
        if not self.aborted:
            self.aborted = True
            self._outlet.wake()
            for callback in self._on_abort:
                callback()
            self._end_waits()

    def silence(self) -> None:
        self.ended = True
        self._end_waits()
        self.user_messages.refuse_all("The turn ended before the message was taken")

    def deliver(self, answer: Frame, size: int) -> None:
        """Settle the wait that `answer` names, once (BR-40)."""
        is_result = answer["type"] == "tool-result"
        key = answer["toolCallId" if is_result else "approvalId"]
        if wait := self._waits.pop((answer["type"], key), None):
            if is_result:
                self._answered.add(key)
            if not wait.done():
                wait.set_result(answer)
        elif is_result and not self.ended and key not in self._answered and key not in self._early:
            self._early[key] = (answer, size)
            self._early_bytes += size
            while len(self._early) > EARLY_RESULTS or self._early_bytes > limits.FRAME_BYTES:
                self._take_early(next(iter(self._early)))

    def _take_early(self, tool_call_id: str) -> tuple[Frame, int]:
        answer, size = self._early.pop(tool_call_id)
        self._early_bytes -= size
        return answer, size

    def _wait(self, kind: str, key: str) -> asyncio.Future[Frame]:
        self._waits[kind, key] = wait = asyncio.get_running_loop().create_future()
        if self.aborted or self.ended:
            self._end_waits()
        return wait

    def _end_waits(self) -> None:
        waits, self._waits = self._waits, {}
        for wait in waits.values():
            if not wait.done():
                wait.set_exception(TurnAborted())
                wait.exception()  # A wait that was given up on is no fault.
