"""What our agent tells a client about itself and its sessions, in either version."""

from dataclasses import dataclass
from typing import Literal

from conformance.acp.clients.live.relay import SIGN_IN
from harness._util.json_values import JsonObject

AGENT_INFO = {"name": "harness-check-client", "version": "1"}
UNKNOWN_VERSION = 99

_ALL_CAPABILITIES: dict[int, JsonObject] = {
    1: {
        "loadSession": True,
        "promptCapabilities": {"image": True, "audio": True, "embeddedContext": True},
        "mcpCapabilities": {"http": True, "sse": True},
        "sessionCapabilities": {
            name: {} for name in ("list", "delete", "additionalDirectories", "systemPrompt", "title", "resume", "close")
        },
        "auth": {"logout": {}},
    },
    2: {
        "session": {
            "prompt": {"image": {}, "audio": {}, "embeddedContext": {}},
            "mcp": {"stdio": {}, "http": {}},
            **{name: {} for name in ("delete", "additionalDirectories", "systemPrompt", "title")},
        }
    },
}
_MODES = ("ask", "code")


@dataclass(frozen=True)
class AgentOffer:
    """How the agent behaves outside a turn. By default it advertises nothing that is optional."""

    everything: bool = False
    """It advertises all that is optional, and has modes and config options."""
    unknown_version: bool = False
    sign_in: Literal["", "agent", "terminal"] = ""
    """The type of the sign-in without which it opens no session. One in a terminal never succeeds."""
    odd_option: Literal["", "category", "type"] = ""
    """What is unknown about one of its config options."""
    forgets_sessions: bool = False
    """It says of a session to be closed that there is none."""

    def initialize_result(self, version: int) -> JsonObject:
        """The answer to `initialize`."""
        methods: list[JsonObject] = []
        id_key = "id" if version == 1 else "methodId"
        if self.sign_in == "terminal":
            methods.append({"type": "terminal", id_key: "in-terminal", "name": "Sign in", "args": [SIGN_IN]})
        elif self.sign_in:
            methods.append({id_key: "By-Agent", "name": "Sign in"} | ({"type": "agent"} if version == 2 else {}))
        result = {"protocolVersion": UNKNOWN_VERSION if self.unknown_version else version, "authMethods": methods}
        capabilities = _ALL_CAPABILITIES[version] if self.everything else None
        if version == 1:
            return result | {"agentInfo": AGENT_INFO, "agentCapabilities": capabilities or {}}
        return result | {"info": AGENT_INFO, "capabilities": capabilities or {"session": {}}}

    def session_settings(self, version: int, chosen: JsonObject) -> JsonObject:
        """The modes and config options of a session, with the values that the client has `chosen`."""
        if not (self.everything or self.odd_option):
            return {}
        id_key = "id" if version == 1 else "configId"

        def select(id: str, category: str, *values: str) -> JsonObject:
            choices = [{"value": value, "name": value.title()} for value in values]
            about = {id_key: id, "name": id.title(), "category": category, "type": "select"}
            return about | {"currentValue": chosen.get(id, values[0]), "options": choices}

        options = [select("mode", "mode", *_MODES), select("model", "model", "small", "large")]
        if self.odd_option == "category":
            options.append(select("tone", "_harness_tone", "plain", "formal"))
        elif self.odd_option == "type":
            options.append({id_key: "heat", "name": "Heat", "type": "_harness_slider", "currentValue": "3"})
        settings: JsonObject = {"configOptions": options}
        if version == 1:
            modes = [{"id": mode, "name": mode.title()} for mode in _MODES]
            settings["modes"] = {"currentModeId": chosen.get("mode", _MODES[0]), "availableModes": modes}
        return settings
