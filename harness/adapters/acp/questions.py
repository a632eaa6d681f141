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

TOOL_NAME = "askUserQuestions"


class QuestionHandler:
    """Turns the agent's questions into calls of `askUserQuestions`, and their results into its replies.

    `reply(id, output)` sends the bridge a `tool-result`. `asked` takes each question, and is saved with the session.
    """

    def __init__(
        self,
        settings: AskUserQuestions,
        harness_id: str,
        asked: dict[str, AskedQuestion],
        reply: Callable[[str, Any], None],
    ) -> None:
        self._settings = settings
        self._harness_id = harness_id
        self._asked = asked
        self._reply = reply
        # By the id of their call: the questions of a turn that was lost, and the answers that have come for them.
        self._lost: dict[str, AskedQuestion] = {}
        self._early_answers: dict[str, JsonObject] = {}

    def expect_repeats(self) -> None:
        """Note that the turn is being run again. An answer to an earlier question now waits until it is asked anew."""
        self._lost = {question.call_id: question for question in self._asked.values()}
        self._asked.clear()

    def decide_on_candidate(self, candidate: JsonObject) -> None:
        """Tell the bridge whether to suppress an undeclared call, as the agent's own call for a question."""
        is_native = self._settings.is_native_tool_call
        suppress = bool(is_native(native_tool_call=candidate["toolCall"])) if is_native else False
        self._reply(candidate["requestId"], {"suppress": suppress})

    def request(self, frame: JsonObject, seq: int) -> ToolCall | None:
        """The call to show the consumer for a question, unless that is refused or has its answer already.

        Raises `SettingsError` if `from_native_request` returns no fitting call.
        """
        request_id = frame["requestId"]
        # A request is seen twice if the turn was suspended before the consumer took it.
        question = self._asked.get(request_id)
        if not question:
            question = self._translate(frame.get("nativeRequest"), frame.get("nativeToolCall"))
        if not question:
            self._reply(request_id, {"type": "unhandled"})
            return None
        self._reply(request_id, {"type": "handled", "toolCallId": question.call_id})
        for earlier_id in self._early_answers:
            if self._repeats(earlier_id, question):
                self._respond(question, self._early_answers.pop(earlier_id))
                return None
        self._asked[request_id] = question
        return ToolCall.model_validate(question.call | {"seq": seq})

    def is_question(self, call_id: str) -> bool:
        """Whether the call stands for a question of this turn, or of the lost one that it repeats."""
        return call_id in self._lost or self._find(call_id) is not None

    def answer(self, call_id: str, output: Any, is_error: bool, part: JsonObject | None) -> None:
        """Reply to the agent, or keep the answer until the question is asked again. `part` is the caller's own."""
        if not part:
            value = {"type": "error-json" if is_error else "json", "value": output}
            part = {"type": "tool-result", "toolCallId": call_id, "toolName": TOOL_NAME, "output": value}
        if question := self._find(call_id):
            self._respond(question, part)
        else:
            self._early_answers[call_id] = part

    def _find(self, call_id: str) -> AskedQuestion | None:
        return next((question for question in self._asked.values() if question.call_id == call_id), None)

    def _respond(self, question: AskedQuestion, part: JsonObject) -> None:
        response = self._settings.to_native_response(native_request=question.native_request, tool_result=part)
        self._reply(question.call_id, response)

    def _repeats(self, earlier_id: str, question: AskedQuestion) -> bool:
        if earlier_id == question.call_id:
            return True
        matches = self._settings.matches_native_request
        if not matches:
            return False
        previous = self._lost[earlier_id].native_request
        return matches(previous_native_request=previous, native_request=question.native_request)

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
        metadata = dict(call.provider_metadata or {})
        metadata[self._harness_id] = metadata.get(self._harness_id, {}) | {"nativeRequest": native}
        call = call.model_copy(update={"provider_executed": False, "provider_metadata": metadata})
        return AskedQuestion(native_request=native, call=call.to_wire())
