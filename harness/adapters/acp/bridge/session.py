"""Opening an ACP session in an agent that has just started: a new one, or one that it must bring back."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from harness._util.json_values import JsonObject, as_object, merged, objects, present
from harness.adapters.acp.bridge.correlation import SERVER_NAME
from harness.adapters.acp.bridge.launch import LaunchConfig
from harness.errors import CapabilityUnsupportedError, ProtocolError, SettingsError
from harness.protocol.frames import Frame
from harness.protocol.jsonrpc import Peer, RpcError

PROTOCOL_VERSION = 1
AUTHENTICATION_REQUIRED = -32000


async def initialize(peer: Peer, launch: LaunchConfig, start: Frame) -> JsonObject:
    """Agree on the protocol and log in. Returns what the agent says of itself."""
    login = launch.configuration.get("authentication") or {}
    capabilities = merged(login.get("clientCapabilities", {}), launch.configuration.get("clientCapabilities", {}))
    targets = as_object(start.get("permissionModeMapping")).values()
    if any(type(as_object(target).get("value")) is bool for target in targets):
        capabilities = merged(capabilities, {"session": {"configOptions": {"boolean": {}}}})
    params = {"protocolVersion": PROTOCOL_VERSION, "clientInfo": launch.client_info, "clientCapabilities": capabilities}
    agent = as_object(await peer.request("initialize", params))
    if (version := agent.get("protocolVersion")) != PROTOCOL_VERSION:
        raise ProtocolError(
            f"ACP protocol negotiation failed: requested v{PROTOCOL_VERSION}, agent selected v{version}."
        )
    if login:
        if login["methodId"] not in _logins(agent):
            choices = ", ".join(_logins(agent)) or "none"
            raise SettingsError(f"the agent has no authentication method {login['methodId']!r}; it offers {choices}")
        await peer.request("authenticate", present(methodId=login["methodId"], _meta=login.get("meta")))
    return agent


@contextmanager
def naming_logins(agent: JsonObject) -> Iterator[None]:
    """Add the ways to log in to an agent's demand for one."""
    try:
        yield
    except RpcError as error:
        if error.code != AUTHENTICATION_REQUIRED or not _logins(agent):
            raise
        hint = f"The agent's methods for the `authentication` setting are {', '.join(_logins(agent))}"
        raise RpcError(error.code, f"{error.message} ({hint})", error.data) from None


def _logins(agent: JsonObject) -> list[str]:
    return [str(method.get("id")) for method in objects(agent.get("authMethods"))]


def summary(agent: JsonObject, session_id: str | None) -> JsonObject:
    """For diagnostics. `_meta` is left out, as an agent may put anything there."""
    info = as_object(agent.get("agentInfo"))
    methods = objects(agent.get("authMethods"))
    return {
        "protocolVersion": PROTOCOL_VERSION,
        "sessionId": session_id,
        "agent": present(**{key: info.get(key) for key in ("name", "version", "title")}) or None,
        "capabilities": _without_meta(as_object(agent.get("agentCapabilities"))),
        "authMethods": [{"id": method.get("id"), "type": method.get("type", "agent")} for method in methods],
    }


def _without_meta(value: Any) -> Any:
    return {key: _without_meta(item) for key, item in value.items() if key != "_meta"} if type(value) is dict else value


def capability(agent: JsonObject, *path: str) -> Any:
    value = agent.get("agentCapabilities")
    for name in path:
        value = as_object(value).get(name)
    return value


def mcp_servers(agent: JsonObject, configured: JsonObject, host_tools: JsonObject) -> list[JsonObject]:
    servers = []
    for name, server in [*configured.items(), (host_tools["name"], host_tools)]:
        if type(server) is not dict:
            raise SettingsError(f"the MCP server {name!r} must be an object")
        transport = server.get("type")
        if transport == "acp":
            raise CapabilityUnsupportedError(f"The MCP server {name!r} is of type acp, which the bridge cannot serve")
        if transport in ("http", "sse") and capability(agent, "mcpCapabilities", transport) is not True:
            raise CapabilityUnsupportedError(f"The agent does not support {transport} MCP servers, such as {name!r}")
        servers.append(server | {"name": name})
    return servers


def restoration_method(agent: JsonObject) -> str | None:
    if capability(agent, "sessionCapabilities", "resume") not in (None, False):
        return "resume"
    return "load" if capability(agent, "loadSession") is True else None


def opening_method(agent: JsonObject, session_id: str | None, *, rerun: bool) -> str:
    """`new`, `resume` or `load`. A conversation is never replaced by an empty one."""
    if session_id is None:
        return "new"
    method = restoration_method(agent)
    if rerun and method != "resume":
        raise CapabilityUnsupportedError("The agent cannot run a lost turn again: it does not support session/resume")
    if method is None:
        raise CapabilityUnsupportedError(
            "The agent cannot restore its conversation: it supports neither session/resume nor session/load"
        )
    return method


def ignored_tools(agent: JsonObject, seconds: float) -> str:
    message = f"The agent did not list the host's tools on the MCP server {SERVER_NAME} within {seconds:g} s."
    if capability(agent, "mcpCapabilities", "http") is True:
        return f"{message} If it ignores stdio servers, set host_tool_mcp_transport='http'."
    return f"{message} It may ignore mcpServers, or changes to a server's tools."
