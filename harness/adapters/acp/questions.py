"""The host's half of an agent's questions to the user: the callbacks of `ask_user_questions`, for one turn."""

from collections.abc import Callable
from typing import Any

from harness._util.codec import dumps_text
from harness._util.json_values import JsonObject, as_object
from harness._util.models import validating
from harness.adapters.acp.settings import AskUserQuestions
from harness.adapters.acp.state import AskedQuestion
from harness.errors import SettingsError
from harness.protocol.events import ToolCall
from harness.protocol.frames import Frame

TOOL_NAME = "askUserQuestions"


class QuestionHandler:
    """`reply(id, output)` sends the bridge a `tool-result`. `asked` is kept in the saved state."""

    def __init__(
        self,
        settings: AskUserQuestions,
        harness_id: str,
        asked: dict[str, AskedQuestion],
        reply: Callable[[str, Any], None],
    ) -> None:
        self._settings, self._harness_id, self._asked, self._reply = settings, harness_id, asked, reply
        self._lost: dict[str, AskedQuestion] = {}
        self._held: dict[str, JsonObject] = {}

    def expect_repeats(self) -> None:
        """The turn is being run again. An answer to an earlier question now waits until it is asked anew."""
        self._lost = {question.call["toolCallId"]: question for question in self._asked.values()}
        self._asked.clear()

    def judge(self, candidate: Frame) -> None:
        is_native = self._settings.is_native_tool_call
        suppress = bool(is_native and is_native(native_tool_call=candidate["toolCall"]))
        self._reply(candidate["requestId"], {"suppress": suppress})

    def request(self, frame: Frame, seq: int) -> ToolCall | None:
        """The call to show the consumer, if the question is one for it."""
        request_id, native = frame["requestId"], frame.get("nativeRequest")
        # A request is seen twice if the turn was suspended before the consumer took it.
        question = self._asked.get(request_id) or self._translate(native, frame.get("nativeToolCall"))
        if not question:
            self._reply(request_id, {"type": "unhandled"})
            return None
        call_id = question.call["toolCallId"]
        self._reply(request_id, {"type": "handled", "toolCallId": call_id})
        if (earlier := next((id for id in self._held if self._repeats(id, question)), None)) is not None:
            self._respond(question, self._held.pop(earlier))
            return None
        self._asked[request_id] = question
        return ToolCall.model_validate(question.call | {"seq": seq})

    def answer(self, call_id: str, output: Any, is_error: bool, part: JsonObject | None) -> bool:
        """False if `call_id` is no question."""
        question = next((one for one in self._asked.values() if one.call["toolCallId"] == call_id), None)
        value = {"type": "error-json" if is_error else "json", "value": output}
        part = part or {"type": "tool-result", "toolCallId": call_id, "toolName": TOOL_NAME, "output": value}
        if question:
            self._respond(question, part)
        elif call_id in self._lost:
            self._held[call_id] = part
        return bool(question) or call_id in self._lost

    def _respond(self, question: AskedQuestion, part: JsonObject) -> None:
        response = self._settings.to_native_response(native_request=question.native_request, tool_result=part)
        self._reply(question.call["toolCallId"], response)

    def _repeats(self, earlier_id: str, question: AskedQuestion) -> bool:
        matches, previous = self._settings.matches_native_request, self._lost[earlier_id].native_request
        return earlier_id == question.call["toolCallId"] or bool(
            matches and matches(previous_native_request=previous, native_request=question.native_request)
        )

    def _translate(self, native: Any, native_call: JsonObject | None) -> AskedQuestion | None:
        made = self._settings.from_native_request(native_request=native, native_tool_call=native_call)
        if made is None:
            return None
        fields = as_object(made)
        if isinstance(fields.get("input"), dict):
            fields = fields | {"input": dumps_text(fields["input"])}
        with validating("from_native_request"):
            call = ToolCall.model_validate(fields)
        if call.tool_name != TOOL_NAME or call.provider_executed:
            raise SettingsError(f"from_native_request must return a call of {TOOL_NAME} that the agent does not run")
        metadata = call.provider_metadata or {}
        call.provider_executed = False
        call.provider_metadata = metadata | {
            self._harness_id: metadata.get(self._harness_id, {}) | {"nativeRequest": native}
        }
        return AskedQuestion(native_request=native, call=call.to_wire())
