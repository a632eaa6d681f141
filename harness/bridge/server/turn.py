"""What an adapter sees of a turn. Whatever the adapter does, the turn ends with exactly one terminal frame (BX-07)."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

from harness import limits
from harness._util.json_values import JsonObject
from harness.bridge.server.diagnostics import Diagnostics
from harness.bridge.server.publisher import Publisher
from harness.bridge.server.steering import UserMessages
from harness.errors import HarnessError, LimitError, TurnError

if TYPE_CHECKING:
    from harness.protocol.frames import (
        ApprovalResponseCommand,
        ErrorDict,
        Level,
        StartCommand,
        ToolResultCommand,
        TurnFrame,
    )

EARLY_RESULTS = 1024


class TurnAborted(Exception):
    """Raised by a wait for the host, such as `Turn.tool_result`, whose turn was aborted or has ended."""

    def __init__(self) -> None:
        super().__init__("This operation was aborted")


def error_value(error: BaseException) -> ErrorDict:
    """An exception as it travels (BR-26). The dictionary in a `TurnError`'s `details` adds to it."""
    name = error.wire_name if isinstance(error, HarnessError) else type(error).__name__
    value: ErrorDict = {"name": name, "message": str(error) or name}
    if isinstance(error, TurnAborted):
        value["name"] = "AbortError"
    if isinstance(error, TurnError) and isinstance(error.details, dict):
        return cast("ErrorDict", value | error.details)
    return value


class Turn:
    """One turn, through which a `Driver` sends events to the host and waits for its answers.

    Made by the bridge for each `start`, and passed to `Driver.run_turn`. Use it only on the bridge's event loop.

    Attributes:
        wants_raw: False if the host has no use for the `raw` events that merely repeat what the agent said.
        knows_extensions: Whether the host is one of ours, which knows what we add to upstream's protocol.
        aborted: Whether the adapter should stop work, because the host asked for that or the turn failed.
        ended: Whether the turn is over, so that further events are dropped.
        user_messages: The messages with which the host steers the turn. Those left unanswered at its end are refused.
    """

    def __init__(
        self,
        start: StartCommand,
        publisher: Publisher,
        diagnostics: Diagnostics,
        on_end: Callable[[], None],
        *,
        knows_extensions: bool,
    ) -> None:
        self.wants_raw: bool = start.get("rawEvents") is not False
        self.knows_extensions = knows_extensions
        self.aborted = False
        self.ended = False
        self.user_messages = UserMessages(publisher.emit)
        self._publisher = publisher
        self._diagnostics = diagnostics
        self._on_end = on_end
        self._on_abort: list[Callable[[], object]] = []
        self._waits: dict[tuple[str, str], asyncio.Future[Any]] = {}  # by the answer's type and id
        self._early: dict[str, tuple[ToolResultCommand, int]] = {}  # results that nothing waits for yet, with sizes
        self._early_bytes = 0
        self._answered: set[str] = set()

    # What an adapter calls.

    def emit(self, frame: TurnFrame) -> None:
        """Send an event. `finish` or `error` ends the turn, and later events are dropped.

        An event that is over the size limit of a frame, or of a turn's log, fails the turn instead.

        Args:
            frame: One of the frames of `harness.protocol.frames`. Its number is added to it, as `seq`.
        """
        if self.ended:
            return
        try:
            self._publisher.emit(frame)
        except LimitError as error:
            self.fail(error)
            return
        if frame["type"] in ("finish", "error"):
            self.close()
            self._on_end()

    def emit_extension(self, frame: Mapping[str, object]) -> None:
        """Send a frame of the adapter's own, as `emit` does. `BridgeRuntime.translate` gets it as an `Extension`.

        Args:
            frame: A dictionary with a `type` that the shared protocol does not have.
        """
        self.emit(cast("TurnFrame", frame))

    async def drain(self) -> None:
        """Wait while the host lags. Call this between batches of events, to pass backpressure on to the agent."""
        # The host of an aborted turn may never read on, and the agent must be heard before its deadline.
        if not self.aborted:
            await self._publisher.drain()

    def tool_result(self, tool_call_id: str) -> asyncio.Future[Any]:
        """Wait for the result of a tool that the host runs. It is found even if it came first (BR-76).

        Args:
            tool_call_id: The `toolCallId` of the `tool-call` event.

        Returns:
            A future of the host's `tool-result` command. It raises `TurnAborted` if the turn is aborted or ends.
        """
        wait = self._wait("tool-result", tool_call_id)
        self._answered.discard(tool_call_id)
        if tool_call_id in self._early:
            self.deliver_result(*self._take_early(tool_call_id))
        return wait

    def approval(self, approval_id: str) -> asyncio.Future[Any]:
        """Wait for the answer to a `tool-approval-request`. Call this before the next `await`, or it may be missed.

        Args:
            approval_id: The request's `approvalId`.

        Returns:
            A future of the host's `tool-approval-response` command. It raises `TurnAborted` if the turn is aborted or
            ends.
        """
        return self._wait("tool-approval-response", approval_id)

    def on_abort(self, callback: Callable[[], object]) -> None:
        """Ask to be told when the turn is aborted. The adapter must then end the turn.

        Args:
            callback: Called once, with no arguments: at the abort, or now if that has happened.
        """
        if self.aborted:
            callback()
        else:
            self._on_abort.append(callback)

    def fail(self, error: BaseException) -> None:
        """End the turn with an `error` event now, and abort it. Does nothing if it has ended.

        Args:
            error: What the host is told, with secrets hidden.
        """
        if not self.ended:
            self.emit({"type": "error", "error": self._diagnostics.hide_secrets(error_value(error))})
            self.abort()

    def debug(self, level: Level, subsystem: str, message: str, attrs: JsonObject | None = None) -> None:
        """Send a diagnostic, with secrets hidden, if the host has enabled its level and subsystem.

        Args:
            level: From `error`, the most severe, to `trace`.
            subsystem: A dotted name that the host can filter by.
            message: What happened.
            attrs: Details, as JSON.
        """
        self._diagnostics.debug(level, subsystem, message, attrs)

    def warn(self, message: str, level: Level = "warn") -> None:
        """Print a line to the bridge's stderr, with secrets hidden. The host that launched the bridge logs it.

        Args:
            message: What to print.
            level: Shown in the line's prefix.
        """
        self._diagnostics.warn(message, level)

    # What the bridge calls.

    def abort(self) -> None:
        """Run the `on_abort` callbacks and end all waits, once. The bridge calls this for the host's `abort`."""
        if not self.aborted:
            self.aborted = True
            self._publisher.wake()
            for callback in self._on_abort:
                callback()
            self._end_waits()

    def supersede(self) -> None:
        """Refuse the open user messages and abort. The bridge calls this when another `start` arrives."""
        self.user_messages.refuse_all("A new turn replaced this one")
        self.abort()

    def close(self) -> None:
        """End the turn without sending `finish` or `error`. The bridge calls this as it shuts down."""
        self.ended = True
        self._end_waits()
        self.user_messages.refuse_all("The turn ended before the message was taken")

    def deliver_message(self, message_id: str, text: str) -> None:
        """Add the host's message `text`, whose id is `message_id`, to `user_messages`. The bridge calls this."""
        self.user_messages.offer(message_id, text)

    def deliver_approval(self, response: ApprovalResponseCommand) -> None:
        """Give the host's `response` to whatever waits for it, once (BR-40). The bridge calls this."""
        self._resolve("tool-approval-response", response["approvalId"], response)

    def deliver_result(self, result: ToolResultCommand, size: int) -> None:
        """Give the host's `result`, of `size` bytes, to whatever waits for it, once (BR-40). The bridge calls this.

        One that comes early is kept. If too many are, or they are too large, the oldest are dropped.
        """
        call_id = result["toolCallId"]
        if self._resolve("tool-result", call_id, result):
            self._answered.add(call_id)
        elif not self.ended and call_id not in self._answered and call_id not in self._early:
            self._early[call_id] = (result, size)
            self._early_bytes += size
            while len(self._early) > EARLY_RESULTS or self._early_bytes > limits.FRAME_BYTES:
                self._take_early(next(iter(self._early)))

    def _take_early(self, tool_call_id: str) -> tuple[ToolResultCommand, int]:
        result, size = self._early.pop(tool_call_id)
        self._early_bytes -= size
        return result, size

    def _wait(self, kind: str, key: str) -> asyncio.Future[Any]:
        wait = asyncio.get_running_loop().create_future()
        self._waits[kind, key] = wait
        if self.aborted or self.ended:
            self._end_waits()
        return wait

    def _resolve(self, kind: str, key: str, answer: object) -> bool:
        """Complete a wait, and say whether there was one."""
        wait = self._waits.pop((kind, key), None)
        if wait and not wait.done():
            wait.set_result(answer)
        return wait is not None

    def _end_waits(self) -> None:
        waits, self._waits = self._waits, {}
        for wait in waits.values():
            if not wait.done():
                wait.set_exception(TurnAborted())
                wait.exception()  # Keeps asyncio from logging a wait that nobody awaits any more.
