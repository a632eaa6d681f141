"""Gives each turn its own script, although all conversations share one model."""

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from itertools import chain

from conformance.acp.traffic import Traffic
from harness._util.redaction import keep_end
from mock_sandbox.model.request import ModelRequest
from mock_sandbox.model.side_calls import side_call_answer, side_call_purpose
from mock_sandbox.model.steps import Answer, Drop, Fail, Hold, Reply, Text, UseAction, say

ModelStep = Answer | Callable[[ModelRequest], Answer]

_MARKER = re.compile(r"\(turn \d+\)")
_SHOWN_CHARACTERS = 2000


@dataclass(eq=False)
class TurnScript:
    """The model's answers in one turn, and the requests that it got."""

    marker: str
    """Goes in the prompt, and so comes back in the model's requests."""
    steps: Sequence[ModelStep]
    traffic: Traffic
    sample: ModelRequest | None
    """An earlier request of the conversation, by which side calls are told from it."""
    requests: list[ModelRequest] = field(default_factory=list)

    def answer(self, request: ModelRequest) -> Answer:
        """Answer with the next step, and note the request and the answer in the traffic."""
        self.requests.append(request)
        self.traffic.note("agent", "model", "request", _last_message(request))
        step = self._current_step()
        answer = step(request) if callable(step) else step
        self.traffic.note("model", "agent", "reply", _describe(answer))
        return answer

    def answer_side_call(self, request: ModelRequest, purpose: str) -> Answer:
        """Answer without using up a step, and note that in the traffic, since the kit may have misjudged it."""
        answer = side_call_answer(request)
        self.traffic.note("agent", "model", f"side call ({purpose})", _last_message(request))
        self.traffic.note("model", "agent", "reply to the side call", _describe(answer))
        return answer

    def is_housekeeping(self, request: ModelRequest) -> bool:
        """Whether a request lacks the agent's tools and is not otherwise part of its conversation."""
        if not self.sample or not self.sample.tools:
            return False
        if request.tools:  # a helper, such as one that keeps notes, has fewer tools and instructions of its own
            is_helper = len(request.tools) < len(self.sample.tools) and request.system != self.sample.system
            return is_helper and bool(self.requests) and not self._is_last(request)
        # A provider that keeps the history may keep the tools, and the system prompt, too.
        if request.body.get("previous_response_id"):
            return False
        return not request.system or request.system != self.sample.system or not self._is_last(request)

    def _is_last(self, request: ModelRequest) -> bool:
        """Whether the request ends as the turn's own do, and not with an instruction, such as to summarise."""
        spoken = [message for message in request.messages if message.role != "system"]
        return bool(spoken) and (spoken[-1].role == "tool" or self.marker in spoken[-1].text)

    def made_call(self, ids: set[str | None]) -> bool:
        """Whether the model made one of these tool calls in this turn."""
        calls = chain.from_iterable(request.calls for request in self.requests)
        return any(call.id in ids for call in calls)

    def _current_step(self) -> ModelStep:
        if len(self.requests) <= len(self.steps):
            return self.steps[len(self.requests) - 1]
        if isinstance(self.steps[-1], Text | Fail):  # a retry gets the same again
            return self.steps[-1]
        return say("Done.")


def _last_message(request: ModelRequest) -> dict[str, str] | None:
    for message in reversed(request.messages):
        if message.role != "system":
            return {message.role: keep_end(message.text, _SHOWN_CHARACTERS)}
    return None


def _describe(answer: Answer) -> object:
    match answer:
        case Reply():
            return {"parts": [_describe(part) for part in answer.parts], "stop": answer.stop}
        case Text():
            return {"text": "".join(answer.chunks)[:_SHOWN_CHARACTERS]}
        case Hold():
            return {"text, then a pause": answer.text}
        case Drop():
            return "the connection is cut"
        case UseAction():
            return {answer.action: dict(answer.values)}
        case _:
            return asdict(answer)


class ModelRouter:
    """Passes each request of the scripted model to the script of the turn that made it."""

    def __init__(self) -> None:
        self._scripts: dict[str, TurnScript] = {}

    def add_script(self, steps: Sequence[ModelStep], traffic: Traffic, sample: ModelRequest | None) -> TurnScript:
        """Register a new turn's script. `sample` is an earlier request, which shows whether the agent sends tools."""
        marker = f"(turn {len(self._scripts) + 1})"
        self._scripts[marker] = TurnScript(marker, steps, traffic, sample)
        return self._scripts[marker]

    def answer(self, request: ModelRequest) -> Answer:
        """Answer from the turn's script, or as to a side call if the request belongs to no turn."""
        # The model cannot pick out side calls itself: it would compare requests of different clients.
        purpose = side_call_purpose(request, None)
        script = self._script_for(request)
        if script is None:
            latest = next(reversed(self._scripts.values()), None)
            return latest.answer_side_call(request, "of no known turn") if latest else side_call_answer(request)
        if purpose or script.is_housekeeping(request):
            return script.answer_side_call(request, purpose or ("other tools" if request.tools else "no tools"))
        return script.answer(request)

    def _script_for(self, request: ModelRequest) -> TurnScript | None:
        markers = _MARKER.findall("\n".join(message.text for message in request.messages if message.role == "user"))
        if markers:
            return self._scripts.get(markers[-1])
        # An agent that leaves its history with the provider sends only the results of the last calls.
        answered = {result.call_id for result in request.tool_results}
        for script in self._scripts.values():
            if len(self._scripts) == 1 or script.made_call(answered):
                return script
        return None
