"""One running `session/prompt`, and all that the agent asks of the client until it has its reply."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any
from uuid import UUID

from harness._util.json_values import JsonObject, as_object
from harness.adapters.acp.bridge.call_ids import CallIds
from harness.adapters.acp.bridge.correlation import Invocation
from harness.adapters.acp.bridge.permissions import CANCELLED, Permissions
from harness.adapters.acp.bridge.questions import QuestionFilter
from harness.adapters.acp.bridge.tool_call import ToolCallState
from harness.adapters.acp.bridge.translator import Translator
from harness.adapters.acp.bridge.unasked import AskingCheck
from harness.bridge.server import Turn, TurnAborted
from harness.errors import ProtocolError

if TYPE_CHECKING:
    from harness.adapters.acp.bridge.frames import AcpStart
    from harness.protocol.frames import ToolResultCommand, TurnFrame

HOST_TOOL_SECONDS = 1  # for a call that could be a host tool to give a sign of that
INPUT_SECONDS = 0.25  # for which a call's input must stand still to be taken for whole
NO_INPUT_SECONDS = 2  # for an input to begin


class Prompt:
    """Joins a turn's translator, permissions and questions, and keeps the timers that the translator lacks."""

    def __init__(
        self,
        start: AcpStart,
        turn: Turn,
        reply: asyncio.Future[Any],
        *,
        takes_questions: bool,
        ids: CallIds,
        approval_numbers: Iterator[int],
        work_dir: str,
    ) -> None:
        self._turn = turn
        self._reply = reply
        self._questions = QuestionFilter(turn, ids) if takes_questions else None
        self._ask_about = start.get("askAbout") or ()
        self._asking = AskingCheck(start)
        self._emit: Callable[[TurnFrame], None] = self._questions.emit if self._questions else turn.emit
        self.translator: Translator = Translator(
            self._emit_and_check if self._ask_about else self._emit,
            self._questions.emit if self._questions else turn.emit_extension,
            builtin_tools=start.get("builtinTools") or (),
            host_tools=start.get("tools") or (),
            wants_raw=turn.wants_raw,
            ids=ids,
        )
        self._permissions = Permissions(start, turn, self.translator, approval_numbers, work_dir)
        self._host_tool_timer: asyncio.TimerHandle | None = None
        self._input_timer: asyncio.TimerHandle | None = None
        self._unchanged_seconds = 0.0

    @property
    def is_answered(self) -> bool:
        """Whether the agent has replied to the prompt, or never will."""
        return self._reply.done()

    def check_running_calls(self) -> None:
        """End the turn if a guarded command that nobody approved has begun to print."""
        if self._ask_about:
            for call in list(self.translator.calls.values()):
                self._stop_if_unasked(call)

    def watch_held_calls(self) -> None:
        """Start the timers that release the calls which the translator holds, so that a slow one shows as it runs."""
        if self.translator.held_for_input and not self._input_timer:
            changes = self.translator.input_changes
            self._input_timer = asyncio.get_running_loop().call_later(INPUT_SECONDS, self._check_input, changes)
        if self.translator.held_for_host_tool and not self._host_tool_timer:
            self._host_tool_timer = asyncio.get_running_loop().call_later(HOST_TOOL_SECONDS, self._check_host_tools)

    def permission(self, params: JsonObject) -> JsonObject | Awaitable[JsonObject]:
        """Answer `session/request_permission`. After an abort, the answer is that it was cancelled."""
        return CANCELLED if self._turn.aborted else self._permissions.answer(params)

    def question(self, method: str, params: Any) -> Awaitable[Any]:
        """Pass the agent's question to the host. Only for a prompt that takes questions."""
        assert self._questions
        return self._questions.ask(method, params, self.translator)

    async def call_host_tool(self, invocation: Invocation) -> ToolResultCommand:
        """Have the host run a tool. If the turn is aborted first, the result is an error that says so."""
        call_id = str(UUID(bytes=os.urandom(16), version=4))
        result: ToolResultCommand = {
            "type": "tool-result",
            "toolCallId": call_id,
            "output": {"error": "The call was cancelled"},
            "isError": True,
        }
        self.translator.host_call(call_id, invocation)
        try:
            result = await self._turn.tool_result(call_id)
        except TurnAborted:
            pass
        finally:
            self.translator.host_result(call_id, result.get("output"), bool(result.get("isError")))
        return result

    async def finish(self) -> None:
        """End the turn as the agent's reply says. Raises `ProtocolError` if that has no stop reason."""
        reply = as_object(self._reply.result())
        if type(reply.get("stopReason")) is not str:
            raise ProtocolError("the agent's answer to session/prompt has no stopReason")
        self.translator.finish(reply)
        if self._questions:
            await self._questions.flush()

    async def close(self) -> None:
        """End the block and the calls that a failed turn has left open."""
        self.translator.close()
        if self._questions:
            await self._questions.flush()

    def _emit_and_check(self, frame: TurnFrame) -> None:
        self._emit(frame)
        if frame["type"] == "tool-result" and (call := self.translator.calls.get(frame["toolCallId"])):
            self._stop_if_unasked(call, has_good_result=not frame.get("isError"))

    def _stop_if_unasked(self, call: ToolCallState, *, has_good_result: bool = False) -> None:
        breach = self._asking.breach(call, has_good_result=has_good_result)
        if breach and not self._turn.aborted:  # an agent fails the calls that a cancel has kept from running
            self._turn.fail(breach)

    def _check_input(self, earlier_changes: int) -> None:
        self._input_timer = None
        if earlier_changes == self.translator.input_changes:
            self._unchanged_seconds += INPUT_SECONDS
        else:
            self._unchanged_seconds = 0
        none_has_begun = all(call.awaits_input for call in self.translator.held_for_input.values())
        limit = NO_INPUT_SECONDS if none_has_begun else INPUT_SECONDS
        if self._unchanged_seconds >= limit:
            self.translator.release_held_for_input()
        if not self.translator.held_for_input:
            self._unchanged_seconds = 0
        self.watch_held_calls()

    def _check_host_tools(self) -> None:
        self._host_tool_timer = None
        self.translator.release_held_for_host_tool()
