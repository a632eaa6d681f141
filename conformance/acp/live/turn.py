"""A session and a turn, as a scenario sees them."""

import json
from dataclasses import dataclass

from conformance.acp.live.model_router import Script
from conformance.acp.rules.tools import PERMISSION, ObservedCall, tool_calls
from conformance.acp.shapes import choices
from conformance.acp.traffic import TrafficEntry, text_of
from harness._util.json_values import JsonObject, as_string, objects


@dataclass(frozen=True)
class ScenarioSession:
    id: str
    cwd: str
    state: JsonObject
    """The result of `session/new`."""

    @property
    def params(self) -> JsonObject:
        return {"sessionId": self.id}

    @property
    def reopening(self) -> JsonObject:
        return {"sessionId": self.id, "cwd": self.cwd, "mcpServers": []}

    @property
    def options(self) -> list[JsonObject]:
        return objects(self.state, "configOptions")

    @property
    def modes(self) -> list[str]:
        return [as_string(mode, "id") for mode in objects(self.state, "modes", "availableModes")]

    @property
    def mode_option(self) -> JsonObject:
        return next((option for option in self.options if option.get("category") == "mode"), {})

    @property
    def model_option(self) -> JsonObject:
        return next((option for option in self.options if option.get("category") == "model"), {})

    @property
    def other_modes(self) -> list[str]:
        """All but the first, whether they are offered as modes or as an option."""
        current = as_string(self.state, "modes", "currentModeId") or self.mode_option.get("currentValue")
        return [mode for mode in self.modes or choices(self.mode_option) if mode != current]


@dataclass(frozen=True)
class ScenarioTurn:
    session: ScenarioSession
    prompt: TrafficEntry
    script: Script

    @property
    def is_over(self) -> bool:
        return self.prompt.response is not None

    @property
    def ending(self) -> list[TrafficEntry]:
        """The message to point at when what is wrong is that something is missing."""
        return [self.prompt.response or self.prompt]

    @property
    def text(self) -> str:
        return text_of(self.prompt.updates)

    @property
    def entries(self) -> list[TrafficEntry]:
        """What the agent sent in this turn, and after it up to the next one."""
        later = self.script.traffic.entries[self.prompt.index :]
        return [entry for entry in later if self.prompt in (entry.during, entry.after)]

    @property
    def calls(self) -> list[ObservedCall]:
        return tool_calls(self.entries)

    @property
    def permissions(self) -> list[TrafficEntry]:
        return self.requests(PERMISSION)

    def requests(self, method: str) -> list[TrafficEntry]:
        return [entry for entry in self.entries if entry.method == method]

    def model_saw(self, text: str) -> bool:
        forms = (text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])  # some agents pass JSON on
        return any(form in request.text for request in self.script.requests for form in forms)

    def model_remembers(self, text: str) -> bool:
        """An agent may leave the history with its provider, and then only points to it."""
        pointers = ("previous_response_id", "conversation", "cachedContent")
        return self.model_saw(text) or any(r.body.get(key) for r in self.script.requests for key in pointers)
