"""An agent's questions to the user. The host translates them, and says which native calls stand for one."""

from __future__ import annotations

import asyncio
import os
from collections import deque
from typing import TYPE_CHECKING, Any

from harness._util.codec import dumps_text
from harness._util.json_values import as_object, dig
from harness.adapters.acp.bridge.call_ids import CallIds
from harness.adapters.acp.bridge.translator import Translator
from harness.bridge.server import Turn, TurnAborted
from harness.protocol.jsonrpc import INTERNAL_ERROR, REQUEST_CANCELLED, RpcError, method_not_found

if TYPE_CHECKING:
    from harness.adapters.acp.bridge.frames import CandidateFrame, QuestionRequestFrame, QuestionResolvedFrame
    from harness.protocol.frames import ToolCallFrame, ToolResultCommand, TurnFrame

    _Frame = TurnFrame | CandidateFrame | QuestionRequestFrame | QuestionResolvedFrame

_CONTENT = ("text-start", "reasoning-start", "tool-call", "tool-result", "file-change", "acp-question-resolved")


class QuestionFilter:
    """Stands between the translator and the turn, and leaves out the agent's own calls for its questions.

    Only the host can recognise such a call. So the frames that follow a candidate wait for its decision.
    """

    def __init__(self, turn: Turn, ids: CallIds) -> None:
        self._turn = turn
        self._ids = ids
        self._queue: deque[_Frame] = deque()
        self._decision: asyncio.Future[ToolResultCommand] | None = None
        self._suppress_next_call = False
        self._suppressed: dict[str, ToolCallFrame] = {}
        self._step_has_content = False

    def emit(self, frame: _Frame) -> None:
        """Send a frame, or queue it if a decision is awaited."""
        self._queue.append(frame)
        self._advance()

    async def flush(self) -> None:
        """Wait until no frame is queued."""
        while self._decision:
            await asyncio.wait([self._decision])
            self._advance()

    async def ask(self, method: str, params: Any, translator: Translator) -> Any:
        """The host's answer to a question. Raises `RpcError` if that is a refusal or an error, or the turn ends."""
        request_id = f"acp-question-{os.urandom(8).hex()}"
        call_id = as_object(params).get("toolCallId", dig(params, "params", "toolCallId"))
        call = self._ids.latest(str(call_id))
        request: QuestionRequestFrame = {
            "type": "acp-question-request",
            "requestId": request_id,
            "nativeRequest": params,
        }
        if call:
            request["nativeToolCall"] = call.describe(call.id)
        self.emit(request)
        try:
            handling = as_object(await self._turn.tool_result(request_id), "output")
            if handling.get("type") != "handled":
                method_not_found(method)
            if call:
                translator.hide(call.id)
            translator.open_step()
            self._step_has_content = True
            answer = await self._turn.tool_result(handling["toolCallId"])
        except TurnAborted:
            raise RpcError(REQUEST_CANCELLED, "Request cancelled") from None
        self.emit({"type": "acp-question-resolved", "requestId": request_id})
        translator.end_tool_step()
        if answer.get("isError"):
            raise RpcError(INTERNAL_ERROR, dumps_text(answer.get("output")))
        return answer.get("output")

    def _advance(self, _: object = None) -> None:
        if decision := self._decision:
            if not decision.done():
                return
            self._decision = None
            self._suppress_next_call = not decision.exception() and dig(decision.result(), "output", "suppress") is True
        while self._queue and not self._decision:
            self._filter(self._queue.popleft())

    def _filter(self, frame: _Frame) -> None:
        if frame["type"] == "tool-call" and self._suppress_next_call:
            self._suppress_next_call = False
            self._suppressed[frame["toolCallId"]] = frame
        elif frame["type"] == "tool-approval-request" and frame["toolCallId"] in self._suppressed:
            self._send(self._suppressed.pop(frame["toolCallId"]))  # nobody can approve a call that they cannot see
            self._send(frame)
        elif frame["type"] == "finish-step":
            if self._step_has_content:
                self._step_has_content = False
                self._send(frame)
        elif frame.get("toolCallId") not in self._suppressed:
            self._send(frame)

    def _send(self, frame: _Frame) -> None:
        if frame["type"] in _CONTENT:
            self._step_has_content = True
        if frame["type"] == "acp-tool-call-candidate":
            self._turn.emit_extension(frame)
            self._decision = self._turn.tool_result(frame["requestId"])
            self._decision.add_done_callback(self._advance)
        elif frame["type"] == "acp-question-request" or frame["type"] == "acp-question-resolved":
            self._turn.emit_extension(frame)
        else:
            self._turn.emit(frame)
