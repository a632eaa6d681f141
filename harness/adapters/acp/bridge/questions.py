"""An agent's questions to the user. The host translates them, and says which native calls stand for one."""

import asyncio
import os
from collections import deque
from typing import Any

from harness._util.codec import dumps_text
from harness._util.json_values import as_object, present
from harness.adapters.acp.bridge.translator import Translator
from harness.bridge.server import Turn, TurnAborted
from harness.protocol.frames import Frame
from harness.protocol.jsonrpc import INTERNAL_ERROR, REQUEST_CANCELLED, RpcError, method_not_found

_CONTENT = ("text-start", "reasoning-start", "tool-call", "tool-result", "file-change", "acp-question-resolved")


class QuestionFilter:
    """Stands between the translator and the turn: what follows a candidate waits for the host's word on it."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._queue: deque[Frame] = deque()
        self._verdict: asyncio.Future[Frame] | None = None
        self._suppressing = False
        self._suppressed: dict[str, Frame] = {}
        self._step_has_content = False

    def emit(self, frame: Frame) -> None:
        self._queue.append(frame)
        self._advance()

    async def flush(self) -> None:
        while self._verdict:
            await asyncio.wait([self._verdict])
            self._advance()

    async def ask(self, method: str, params: Any, translator: Translator) -> Any:
        request_id = f"acp-question-{os.urandom(8).hex()}"
        fields = as_object(params)
        call = translator.ids.latest(str(fields.get("toolCallId", as_object(fields.get("params")).get("toolCallId"))))
        native = present(nativeToolCall=call and call.describe(call.id))
        self.emit({"type": "acp-question-request", "requestId": request_id, "nativeRequest": params} | native)
        try:
            handling = as_object((await self._turn.tool_result(request_id)).get("output"))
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
        if verdict := self._verdict:
            if not verdict.done():
                return
            self._verdict = None
            self._suppressing = (
                not verdict.exception() and as_object(verdict.result().get("output")).get("suppress") is True
            )
        while self._queue and not self._verdict:
            self._pass(self._queue.popleft())

    def _pass(self, frame: Frame) -> None:
        kind, id = frame["type"], frame.get("toolCallId", "")
        if kind == "tool-call" and self._suppressing:
            self._suppressing = False
            self._suppressed[id] = frame
            return
        if kind == "tool-approval-request" and id in self._suppressed:
            self._pass(self._suppressed.pop(id))  # nobody can approve a call that they cannot see
        elif id in self._suppressed or (kind == "finish-step" and not self._step_has_content):
            return
        self._step_has_content = kind in _CONTENT or (self._step_has_content and kind != "finish-step")
        self._turn.emit(frame)
        if kind == "acp-tool-call-candidate":
            self._verdict = self._turn.tool_result(frame["requestId"])
            self._verdict.add_done_callback(self._advance)
