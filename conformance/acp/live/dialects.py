"""What the client says differently in each version of ACP. Scenarios use the names of v1, and a dialect translates."""

from importlib.metadata import version
from typing import ClassVar

from typing_extensions import override

from conformance.acp.shapes import advertised
from conformance.acp.traffic import LOAD, RESUME
from harness._util.json_values import JsonObject, as_object, objects

CLIENT_INFO = {"name": "harness-check", "version": version("harness-kit")}


class Dialect:
    """ACP v1."""

    version = 1
    info_key = "agentInfo"
    sign_in_key = "id"
    """What an authentication method calls its id."""
    option_key = "id"
    """What a config option calls its id."""

    def offer(self, capabilities: JsonObject) -> JsonObject:
        """Return those of the client's capabilities that this version has."""
        return capabilities

    def initialize_params(self, capabilities: JsonObject) -> JsonObject:
        """Return the params that ask for this version."""
        return {"protocolVersion": 1, "clientCapabilities": capabilities, "clientInfo": CLIENT_INFO}

    def has(self, initialize_result: JsonObject, capability: str) -> bool:
        """Whether the agent advertised a capability, such as `sessionCapabilities.list`."""
        if capability == "mcpCapabilities.stdio":  # which every agent must have
            return True
        return advertised(as_object(initialize_result, "agentCapabilities"), capability)

    def capability_name(self, capability: str) -> str:
        """Return what this version calls a capability."""
        return capability

    def request(self, method: str, params: JsonObject) -> tuple[str, JsonObject]:
        """Return the method and the params that say in this version what these say in v1."""
        return method, params


class Version2Dialect(Dialect):
    """ACP v2."""

    version = 2
    info_key = "info"
    sign_in_key = "methodId"
    option_key = "configId"

    _BASELINE = ("loadSession", "sessionCapabilities.list", "sessionCapabilities.resume", "sessionCapabilities.close")
    _RENAMED: ClassVar = {"authenticate": "auth/login", "logout": "auth/logout"}
    _MOVED = (
        ("sessionCapabilities.", "session."),
        ("promptCapabilities.", "session.prompt."),
        ("mcpCapabilities.", "session.mcp."),
    )

    @override
    def offer(self, capabilities: JsonObject) -> JsonObject:
        offered = {name: value for name, value in capabilities.items() if name == "elicitation"}
        if advertised(capabilities, "auth.terminal"):
            offered["auth"] = {"terminal": {}}
        return offered

    @override
    def initialize_params(self, capabilities: JsonObject) -> JsonObject:
        return {"protocolVersion": 2, "capabilities": capabilities, "info": CLIENT_INFO}

    @override
    def has(self, initialize_result: JsonObject, capability: str) -> bool:
        if capability == "auth.logout":
            return bool(objects(initialize_result, "authMethods"))
        return advertised(as_object(initialize_result, "capabilities"), self.capability_name(capability))

    @override
    def capability_name(self, capability: str) -> str:
        if capability in self._BASELINE:
            return "session"
        for old, new in self._MOVED:
            if capability.startswith(old):
                return new + capability.removeprefix(old)
        return capability

    @override
    def request(self, method: str, params: JsonObject) -> tuple[str, JsonObject]:
        if servers := objects(params, "mcpServers"):
            params = params | {"mcpServers": [{"type": "stdio"} | server for server in servers]}
        if method == LOAD:
            return RESUME, params | {"replayFrom": {"type": "start"}}
        if method == "session/set_config_option":
            return method, {"type": "id"} | params
        return self._RENAMED.get(method, method), params


DIALECTS = {dialect.version: dialect for dialect in (Dialect(), Version2Dialect())}
