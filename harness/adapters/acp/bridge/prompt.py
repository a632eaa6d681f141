"""One `session/prompt`, and all that the agent asks of the client while it runs."""

import asyncio
import os
from collections.abc import Awaitable, Iterator
from typing import Any
from uuid import UUID

from harness._util.json_values import JsonObject, as_object, nested, present
from harness.adapters.acp.bridge.call_ids import CallIds
from harness.adapters.acp.bridge.correlation import Invocation
from harness.adapters.acp.bridge.permissions import CANCELLED, Permissions
from harness.adapters.acp.bridge.questions import QuestionFilter
from harness.adapters.acp.bridge.translator import Translator
from harness.bridge.server import Turn, TurnAborted
from harness.errors import ProtocolError
from harness.protocol.frames import Frame
from harness.protocol.jsonrpc import Peer

DOUBT_SECONDS = 1
INPUT_SECONDS = 0.25  # for which a call's input must stand still to be taken for whole
NO_INPUT_SECONDS = 2  # for an input to begin


class Prompt:
    def __init__(
        self, start: Frame, turn: Turn, *, takes_questions: bool, ids: CallIds, numbers: Iterator[int]
    ) -> None:
        self._start, self._turn = start, turn
        self._questions = QuestionFilter(turn) if takes_questions else None
        self.translator = Translator(
            self._questions.emit if self._questions else turn.emit,
            builtin_tools=start.get("builtinTools") or (),
            host_tools=start.get("tools") or (),
            wants_raw=turn.wants_raw,
            ids=ids,
        )
        self._permissions = Permissions(start, turn, self.translator, numbers)
        self._doubt: asyncio.TimerHandle | None = None
        self._growth: asyncio.TimerHandle | None = None
        self._still_seconds = 0.0

    def send(self, peer: Peer, session_id: str, blocks: list[JsonObject]) -> None:
        schema = as_object(self._start.get("responseFormat")).get("schema")
        mapping = self._start.get("outputSchemaMapping")
        meta = nested(mapping["path"], schema) if mapping and schema is not None else None
        self.reply = peer.request("session/prompt", present(sessionId=session_id, prompt=blocks, _meta=meta))
        """Done as soon as its line is read, so a later line of the same chunk can be told from the turn's own."""

        def cancel() -> None:
            if not self.reply.done():
                peer.notify("session/cancel", {"sessionId": session_id})

        self._turn.on_abort(cancel)

    def watch_held_calls(self) -> None:
        """Make sure that a slow call is shown while it runs."""
        if self.translator.growing and not self._growth:
            changes = self.translator.input_changes
            self._growth = asyncio.get_running_loop().call_later(INPUT_SECONDS, self._end_growth, changes)
        if self.translator.doubtful and not self._doubt:
            self._doubt = asyncio.get_running_loop().call_later(DOUBT_SECONDS, self._end_doubt)

    def permission(self, params: JsonObject) -> JsonObject | Awaitable[JsonObject]:
        return CANCELLED if self._turn.aborted else self._permissions.answer(params)

    def question(self, method: str, params: Any) -> Awaitable[Any]:
        assert self._questions
        return self._questions.ask(method, params, self.translator)

    async def invoke(self, invocation: Invocation) -> Frame:
        id = str(UUID(bytes=os.urandom(16), version=4))
        answer = {"output": {"error": "The call was cancelled"}, "isError": True}
        self.translator.host_call(id, invocation)
        try:
            answer = await self._turn.tool_result(id)
        except TurnAborted:
            pass
        finally:
            self.translator.host_result(id, answer.get("output"), bool(answer.get("isError")))
        return answer

    async def finish(self) -> None:
        reply = as_object(self.reply.result())
        if type(reply.get("stopReason")) is not str:
            raise ProtocolError("the agent's answer to session/prompt has no stopReason")
        self.translator.finish(reply)
        if self._questions:
            await self._questions.flush()

    async def wind_up(self) -> None:
        """Close what a failed turn has left open."""
        self.translator.close()
        if self._questions:
            await self._questions.flush()

    def _end_growth(self, changes: int) -> None:
        self._growth = None
        self._still_seconds = self._still_seconds + INPUT_SECONDS if changes == self.translator.input_changes else 0
        awaited = all(call.awaits_input for call in self.translator.growing.values())
        if self._still_seconds >= (NO_INPUT_SECONDS if awaited else INPUT_SECONDS):
            self.translator.release_growing()
        if not self.translator.growing:
            self._still_seconds = 0
        self.watch_held_calls()

    def _end_doubt(self) -> None:
        self._doubt = None
        self.translator.release_doubtful()
