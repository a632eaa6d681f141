"""A session and a turn, as a scenario sees them."""

import json
from dataclasses import dataclass
from itertools import product
from typing import Any

from conformance.acp.live.model_router import TurnScript
from conformance.acp.live.stopping import not_provoked
from conformance.acp.patches import ObservedTerminal, messages, terminals
from conformance.acp.rules.tools import PERMISSION, ObservedCall, tool_calls
from conformance.acp.shapes import choices
from conformance.acp.traffic import AGENT_TEXT, Traffic, TrafficEntry, text_of
from harness._util.codec import dumps_text
from harness._util.json_values import JsonObject, as_string, objects
from mock_sandbox import ModelRequest


@dataclass(frozen=True)
class ScenarioSession:
    """A session that a scenario has opened."""

    id: str
    cwd: str
    state: JsonObject
    """The result of `session/new`."""

    @property
    def params(self) -> JsonObject:
        """The params that name this session in a request."""
        return {"sessionId": self.id}

    @property
    def reopening(self) -> JsonObject:
        """The params of `session/load` or `session/resume`."""
        return {"sessionId": self.id, "cwd": self.cwd, "mcpServers": []}

    @property
    def options(self) -> list[JsonObject]:
        """The config options that it opened with."""
        return objects(self.state, "configOptions")

    @property
    def modes(self) -> list[str]:
        """The ids of the modes that it lists under `modes`."""
        return [as_string(mode, "id") for mode in objects(self.state, "modes", "availableModes")]

    @property
    def mode_option(self) -> JsonObject:
        """The config option that chooses the mode, or an empty object."""
        return next((option for option in self.options if option.get("category") == "mode"), {})

    @property
    def model_option(self) -> JsonObject:
        """The config option that chooses the model, or an empty object."""
        return next((option for option in self.options if option.get("category") == "model"), {})

    @property
    def other_modes(self) -> list[str]:
        """All modes but the one that it opened in, whether they are listed as modes or as an option."""
        current = as_string(self.state, "modes", "currentModeId") or self.mode_option.get("currentValue")
        modes = self.modes or choices(self.mode_option)
        return [mode for mode in modes if mode != current]


@dataclass(frozen=True)
class ScenarioTurn:
    """A prompt that a scenario has sent. Its properties follow the traffic as it comes."""

    session: ScenarioSession
    prompt: TrafficEntry
    script: TurnScript
    traffic: Traffic

    @property
    def end(self) -> TrafficEntry | None:
        """The message that ended the turn: in v1 the response, and in v2 the update that says `idle`."""
        return self.prompt.ending

    @property
    def is_over(self) -> bool:
        """Whether the turn has ended."""
        return self.end is not None

    @property
    def error(self) -> Any:
        """The error with which the turn ended, or None."""
        if self.end and self.end.update.get("stopReason") == "error":
            return self.end.update.get("error") or self.end.update
        return self.prompt.response_error

    @property
    def ending(self) -> list[TrafficEntry]:
        """The message to point at when what is wrong is that something is missing."""
        return [self.end or self.prompt]

    @property
    def text(self) -> str:
        """The text that the agent has sent the client. In v2, a message that begins after the turn is no part of it."""
        if self.prompt.version == 1:
            return text_of(self.prompt.updates)
        said = messages(self.prompt.updates, AGENT_TEXT)
        in_time = [message for message in said if message.entries[0].during]
        return "".join(message.text for message in in_time or said)

    @property
    def entries(self) -> list[TrafficEntry]:
        """What the agent sent in this turn, and after it up to the next one."""
        later = self.traffic.entries[self.prompt.index :]
        return [entry for entry in later if self.prompt in (entry.during, entry.after)]

    @property
    def calls(self) -> list[ObservedCall]:
        """The tool calls that the client was told or asked about."""
        return tool_calls(self.entries)

    @property
    def terminals(self) -> list[ObservedTerminal]:
        """The terminals that the agent has shown, in v2."""
        return list(terminals(self.entries).values())

    @property
    def reports(self) -> list[TrafficEntry]:
        """The updates about tool calls, call by call."""
        reports = []
        for call in self.calls:
            reports += call.reports
        return reports

    @property
    def permissions(self) -> list[TrafficEntry]:
        """The agent's permission requests."""
        return self.requests(PERMISSION)

    @property
    def model_requests(self) -> list[ModelRequest]:
        """The agent's requests to the model, without side calls."""
        return self.script.requests

    @property
    def fullest_model_request(self) -> ModelRequest | None:
        """The first of the requests that showed the model the most tools."""
        return max(self.model_requests, key=lambda request: len(request.tools), default=None)

    def requests(self, method: str) -> list[TrafficEntry]:
        """Return the agent's calls of a client method."""
        return [entry for entry in self.entries if entry.method == method]

    def shows_in_calls(self, text: str) -> bool:
        """Whether `text` is in the content or the raw output of a tool call."""
        return any(
            text in dumps_text([call.fields.get("content"), call.fields.get("rawOutput")]) for call in self.calls
        )

    def model_saw(self, text: str) -> bool:
        """Whether `text` was in a request to the model, as it is or escaped as JSON, which some agents pass on."""
        forms = (text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])
        return any(form in request.text for request, form in product(self.model_requests, forms))

    def model_remembers(self, text: str) -> bool:
        """Whether the model saw `text`. Ends the scenario if that depends on a history which the kit does not keep."""
        if self.model_saw(text):
            return True
        for request, key in product(self.model_requests, ("conversation", "cachedContent")):
            if request.body.get(key):
                detail = f"The agent leaves its history with the provider, by `{key}`, which the kit does not follow."
                raise not_provoked(detail, "Have it send the history, or `previous_response_id`.")
        return False
