"""The requests that open an ACP session in an agent process, set it up and prompt it."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from harness._util.json_values import JsonObject, as_object, dig, merged, nested, objects, present
from harness.adapters.acp.bridge.agent_process import AgentProcess
from harness.adapters.acp.bridge.correlation import SERVER_NAME
from harness.adapters.acp.bridge.launch import LaunchConfig
from harness.adapters.acp.bridge.permissions import mode_request
from harness.adapters.acp.bridge.update_router import UpdateRouter
from harness.errors import CapabilityUnsupportedError, ProtocolError, SettingsError
from harness.protocol.jsonrpc import RpcError

if TYPE_CHECKING:
    from harness.adapters.acp.bridge.frames import AcpStart, ModelTarget

PROTOCOL_VERSION = 1
AUTHENTICATION_REQUIRED = -32000
STEERING_METHOD = "_session/steering"


class AgentSession:
    """The session of one agent process. Call `initialize`, then `open`, before anything else.

    An error that the agent answers with is raised as `RpcError`, and its death as `BridgeError`.
    """

    def __init__(self, agent: AgentProcess, launch: LaunchConfig) -> None:
        self._agent = agent
        self._launch = launch
        self._id = ""
        self._initialized: JsonObject = {}  # the agent's answer to `initialize`
        self._opened: JsonObject = {}  # and to the request that opened the session
        self.opened_by = "new"
        """`new`, `resume` or `load`."""
        self.summary: JsonObject = {}
        """What the agent says of itself, for diagnostics."""

    async def initialize(self, start: AcpStart) -> None:
        """Agree on the protocol and log in. Raises `ProtocolError` or `SettingsError` if the agent does not fit."""
        login = self._launch.authentication
        params = {
            "protocolVersion": PROTOCOL_VERSION,
            "clientInfo": self._launch.client_info,
            "clientCapabilities": self._client_capabilities(start),
        }
        self._initialized = as_object(await self._agent.request("initialize", params))
        version = self._initialized.get("protocolVersion")
        if version != PROTOCOL_VERSION:
            raise ProtocolError(
                f"ACP protocol negotiation failed: requested v{PROTOCOL_VERSION}, agent selected v{version}."
            )
        if not login:
            return
        if login["methodId"] not in self._login_methods():
            choices = ", ".join(self._login_methods()) or "none"
            raise SettingsError(f"the agent has no authentication method {login['methodId']!r}; it offers {choices}")
        await self._agent.request("authenticate", present(methodId=login["methodId"], _meta=login.get("meta")))

    async def open(self, start: AcpStart, old_id: str | None, host_tools: JsonObject, updates: UpdateRouter) -> str:
        """Open a new session, or bring back the one with `old_id`, and return its id.

        `host_tools` is our MCP server's item of `mcpServers`. Raises `CapabilityUnsupportedError` if the agent cannot
        restore a session, or cannot use one of the MCP servers.
        """
        method = "new" if old_id is None else self._method_to_restore(start)
        params = present(
            sessionId=old_id,
            cwd=self._launch.work_dir,
            mcpServers=self._mcp_servers(start, host_tools),
            _meta=self._launch.session_meta(start),
        )
        reply = self._agent.request(f"session/{method}", params)
        updates.begin_opening(method, reply)
        try:
            self._opened = as_object(await reply)
        except RpcError as error:
            raise self._with_login_methods(error) from None
        session_id = self._opened.get("sessionId") if old_id is None else old_id
        if type(session_id) is not str:
            raise ProtocolError("the agent's answer to session/new has no sessionId")
        self._id = session_id
        self.opened_by = method
        self.summary = self._summarise()
        updates.end_opening(method, session_id)
        return session_id

    async def set_permission_mode(self, start: AcpStart) -> None:
        """Put the agent in the mode that the turn maps to, if it has a mapping."""
        if start.get("permissionModeMapping"):
            await self._configure(*mode_request(start, self._opened))

    async def set_model(self, model: str, target: ModelTarget) -> None:
        """Choose the model, by the request that `target` names."""
        if target["type"] == "session-model":
            await self._configure("session/set_model", {target["path"]: model})
        else:
            await self._configure("session/set_config_option", {"configId": target["path"], "value": model})

    def prompt(self, start: AcpStart, blocks: list[JsonObject]) -> asyncio.Future[Any]:
        """Send `session/prompt` now, and return the future of its reply."""
        params: JsonObject = {"sessionId": self._id, "prompt": blocks}
        schema = as_object(start.get("responseFormat")).get("schema")
        target = start.get("outputSchemaMapping")
        if target and schema is not None:
            params["_meta"] = nested(target["path"], schema)
        reply = self._agent.request("session/prompt", params)
        # There is a conversation now, which only an agent that can restore it may be restarted with.
        if self._restoration_method() is None:
            self._agent.forbid_restart()
        return reply

    @property
    def prompt_capabilities(self) -> JsonObject:
        """Which kinds of content the agent takes in a prompt, besides text."""
        return as_object(self._capability("promptCapabilities"))

    @property
    def can_be_steered(self) -> bool:
        """Whether the agent advertises `STEERING_METHOD`."""
        return dig(self._initialized, "_meta", "steering", "supported") is True

    def steer(self, text: str) -> asyncio.Future[Any]:
        """Add a message to the running prompt. If there is none, the agent is to say so, and not start one."""
        params = {
            "sessionId": self._id,
            "prompt": [{"type": "text", "text": text}],
            "_meta": {"steering": {"idleBehavior": "promptRequired"}},
        }
        return self._agent.request(STEERING_METHOD, params)

    def cancel(self) -> None:
        """Ask the agent to end its prompt."""
        self._agent.notify("session/cancel", {"sessionId": self._id})

    def explain_unlisted_tools(self, seconds: float) -> str:
        """The message for an agent that did not list the host's tools in time, with what may help."""
        message = f"The agent did not list the host's tools on the MCP server {SERVER_NAME} within {seconds:g} s."
        if self._capability("mcpCapabilities", "http") is True:
            return f"{message} If it ignores stdio servers, set host_tool_mcp_transport='http'."
        return f"{message} It may ignore mcpServers, or changes to a server's tools."

    async def _configure(self, method: str, params: JsonObject) -> None:
        async with self._agent.deadline(method, self._launch.startup_seconds):
            await self._agent.request(method, {"sessionId": self._id} | params)

    def _client_capabilities(self, start: AcpStart) -> JsonObject:
        capabilities = self._launch.client_capabilities
        targets = as_object(start.get("permissionModeMapping")).values()
        if any(type(dig(target, "value")) is bool for target in targets):
            return merged(capabilities, {"session": {"configOptions": {"boolean": {}}}})
        return capabilities

    def _capability(self, *path: str) -> Any:
        return dig(self._initialized, "agentCapabilities", *path)

    def _login_methods(self) -> list[str]:
        return [str(method.get("id")) for method in objects(self._initialized, "authMethods")]

    def _with_login_methods(self, error: RpcError) -> RpcError:
        """Add the ways to log in to an agent's demand for one. Any other error stays as it is."""
        if error.code != AUTHENTICATION_REQUIRED or not self._login_methods():
            return error
        hint = f"The agent's methods for the `authentication` setting are {', '.join(self._login_methods())}"
        return RpcError(error.code, f"{error.message} ({hint})", error.data)

    def _restoration_method(self) -> str | None:
        if self._capability("sessionCapabilities", "resume") not in (None, False):
            return "resume"
        return "load" if self._capability("loadSession") is True else None

    def _method_to_restore(self, start: AcpStart) -> str:
        """A conversation is never replaced by an empty one, so an agent that has no fitting method is refused."""
        method = self._restoration_method()
        recovery = start.get("recoveryMode")
        if recovery and recovery.get("type") == "lossy-rerun" and method != "resume":
            raise CapabilityUnsupportedError(
                "The agent cannot run a lost turn again: it does not support session/resume"
            )
        if method is None:
            raise CapabilityUnsupportedError(
                "The agent cannot restore its conversation: it supports neither session/resume nor session/load"
            )
        return method

    def _mcp_servers(self, start: AcpStart, host_tools: JsonObject) -> list[JsonObject]:
        configured = start.get("mcpServers") or {}
        servers = []
        for name, server in [*configured.items(), (host_tools["name"], host_tools)]:
            if type(server) is not dict:
                raise SettingsError(f"the MCP server {name!r} must be an object")
            transport = server.get("type")
            if transport == "acp":
                raise CapabilityUnsupportedError(
                    f"The MCP server {name!r} is of type acp, which the bridge cannot serve"
                )
            if transport in ("http", "sse") and self._capability("mcpCapabilities", transport) is not True:
                raise CapabilityUnsupportedError(
                    f"The agent does not support {transport} MCP servers, such as {name!r}"
                )
            servers.append(server | {"name": name})
        return servers

    def _summarise(self) -> JsonObject:
        """`_meta` is left out, as an agent may put anything there."""
        info = as_object(self._initialized, "agentInfo")
        agent = present(name=info.get("name"), version=info.get("version"), title=info.get("title"))
        methods = objects(self._initialized, "authMethods")
        return {
            "protocolVersion": PROTOCOL_VERSION,
            "sessionId": self._id,
            "agent": agent or None,
            "capabilities": _without_meta(as_object(self._initialized, "agentCapabilities")),
            "authMethods": [{"id": method.get("id"), "type": method.get("type", "agent")} for method in methods],
        }


def _without_meta(value: Any) -> Any:
    if type(value) is not dict:
        return value
    return {key: _without_meta(item) for key, item in value.items() if key != "_meta"}
