"""Gives each turn its own script, although all conversations share one model."""

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field

from conformance.acp.traffic import Traffic
from harness._util.redaction import keep_end
from mock_sandbox.model.request import ModelRequest
from mock_sandbox.model.side_calls import side_call_answer, side_call_purpose
from mock_sandbox.model.steps import Answer, Fail, Hold, Reply, Text, UseAction, say

Move = Answer | Callable[[ModelRequest], Answer]

_MARKER = re.compile(r"\(turn \d+\)")
_SHOWN_CHARACTERS = 2000


@dataclass(eq=False)
class Script:
    marker: str
    """Goes in the prompt, and so comes back in the model's requests."""
    moves: Sequence[Move]
    traffic: Traffic
    has_tools: bool
    """Whether the agent is known to offer tools, so that a request without any is an aside, such as for a summary."""
    requests: list[ModelRequest] = field(default_factory=list)

    def answer(self, request: ModelRequest) -> Answer:
        self.requests.append(request)
        last = next((message for message in reversed(request.messages) if message.role != "system"), None)
        self.traffic.note("agent", "model", "request", last and {last.role: keep_end(last.text, _SHOWN_CHARACTERS)})
        if len(self.requests) <= len(self.moves):
            move = self.moves[len(self.requests) - 1]
        else:  # a retry gets the same again
            move = self.moves[-1] if isinstance(self.moves[-1], Text | Fail) else say("Done.")
        answer = move(request) if callable(move) else move
        self.traffic.note("model", "agent", "reply", _describe(answer))
        return answer


def _describe(answer: Answer) -> object:
    match answer:
        case Reply():
            return {"parts": [_describe(part) for part in answer.parts], "stop": answer.stop}
        case Text():
            return {"text": "".join(answer.chunks)[:_SHOWN_CHARACTERS]}
        case Hold():
            return {"text, then a pause": answer.text}
        case UseAction():
            return {answer.action: dict(answer.values)}
        case _:
            return asdict(answer)


class ModelRouter:
    def __init__(self) -> None:
        self._scripts: dict[str, Script] = {}

    def script(self, moves: Sequence[Move], traffic: Traffic, offer: ModelRequest | None) -> Script:
        script = Script(f"(turn {len(self._scripts) + 1})", moves, traffic, bool(offer and offer.tools))
        self._scripts[script.marker] = script
        return script

    def answer(self, request: ModelRequest) -> Answer:
        # The model cannot pick out side calls itself: it would compare requests of different clients.
        script = None if side_call_purpose(request, None) else self._script_for(request)
        is_main = script and (request.tools or not script.has_tools)
        return script.answer(request) if script and is_main else side_call_answer(request)

    def _script_for(self, request: ModelRequest) -> Script | None:
        markers = [found for m in request.messages if m.role == "user" for found in _MARKER.findall(m.text)]
        if markers:
            return self._scripts.get(markers[-1])
        # An agent that leaves its history with the provider sends only the results of the last calls.
        answered = {result.call_id for result in request.tool_results}
        for script in self._scripts.values():
            if len(self._scripts) == 1 or any(call.id in answered for sent in script.requests for call in sent.calls):
                return script
        return None
