"""The MCP server that offers the host's tools to the agent, whatever the transport.

A client of the older versions opens with `initialize`. From 2026-07-28 on there is no such step, and each request
names its version.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from harness._util.codec import dumps_text
from harness._util.json_values import JsonObject, as_object, dig, present
from harness.adapters.acp.bridge.correlation import Invocation
from harness.adapters.acp.bridge.naming import offered_names
from harness.errors import SettingsError
from harness.protocol.jsonrpc import INVALID_PARAMS, METHOD_NOT_FOUND, Peer, RpcError

if TYPE_CHECKING:
    from harness.protocol.frames import ToolResultCommand, ToolSpecDict

_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_STATELESS_VERSION = "2026-07-28"
_META = "io.modelcontextprotocol/"
_UNSUPPORTED_VERSION = -32022
_CAPABILITIES = {"tools": {"listChanged": True}}
_NOT_CACHED = {"ttlMs": 0, "cacheScope": "private"}
_INFO = {"name": "@ai-sdk/harness-acp-host-tools", "version": "1.0.38"}


def stated_version(params: Any) -> Any:
    """The version that a stateless request names. None for any other."""
    return dig(params, "_meta", f"{_META}protocolVersion")


class McpServer:
    """Answers MCP requests. `invoke` runs a tool on the host and gives its `tool-result` command."""

    def __init__(self, invoke: Callable[[Invocation], Awaitable[ToolResultCommand]]) -> None:
        self._invoke = invoke
        self._offered: Sequence[ToolSpecDict] = []
        self._tools: dict[str, JsonObject] = {}
        self._names: dict[str, str] = {}  # each tool's own name, by the one that it is offered under
        self.listeners: dict[Peer, JsonObject | None] = {}
        """The clients to tell when the tools change, with the parameters to tell them with."""
        self.listed = asyncio.Event()
        """Set while the agent knows the current tools."""
        self.reset()

    def reset(self) -> None:
        """Forget what an earlier agent process knew."""
        self.ever_listed = False
        self._is_stateless = False
        self._has_timed_out = False
        self.listed.clear()

    @property
    def is_listed(self) -> bool:
        """Whether the agent knows the current tools."""
        return self.listed.is_set()

    @property
    def has_tools(self) -> bool:
        """Whether any tool is on offer."""
        return bool(self._tools)

    @property
    def lists_unprompted(self) -> bool:
        """Whether the agent can hear of other tools. A stateless client does only if it has subscribed."""
        return bool(self.listeners) or not self._is_stateless

    def offer(self, tools: Sequence[ToolSpecDict]) -> bool:
        """Replace the tools, and say whether they differ. Raises `SettingsError` if one takes no object."""
        if tools == self._offered:
            return False
        offered = offered_names([tool["name"] for tool in tools])
        self._tools = {tool["name"]: _describe(tool, offered[tool["name"]]) for tool in tools}
        self._names = {given: name for name, given in offered.items()}
        self._offered = tools
        self.listed.clear()
        for peer, params in self.listeners.items():
            peer.notify("notifications/tools/list_changed", params)
        return True

    async def wait_until_listed(self, seconds: float) -> bool:
        """Say whether the agent lists the current tools in time. One that has failed to is not waited for again."""
        if self.listed.is_set():
            return True
        with suppress(TimeoutError):
            async with asyncio.timeout(0 if self._has_timed_out else seconds):
                return await self.listed.wait()
        self._has_timed_out = True
        return False

    def listen(self, peer: Peer, params: JsonObject | None = None) -> None:
        """Tell a client of changes to the tools, beginning with one that it has missed."""
        self.listeners[peer] = params
        if self.ever_listed and not self.listed.is_set():
            peer.notify("notifications/tools/list_changed", params)

    def disconnect(self, peer: Peer) -> None:
        """Forget a client that has gone, and cancel its requests."""
        self.listeners.pop(peer, None)
        peer.close()

    def duplex_peer(self, write: Callable[[bytes], object]) -> Peer:
        """The peer for a client that has one connection, on which it can also be sent notifications."""
        client: set[Peer] = set()
        peer = self.peer(write, client, is_duplex=True)
        client.add(peer)
        return peer

    def peer(self, write: Callable[[bytes], object], client: set[Peer], *, is_duplex: bool = False) -> Peer:
        """A peer that this server answers for. `client` holds the peers whose requests it can cancel."""

        def on_notification(method: str, params: Any) -> None:
            if method == "notifications/cancelled":
                for peer in client:
                    peer.cancel_serving(as_object(params).get("requestId"))

        def on_request(method: str, params: Any) -> Any:
            version = stated_version(params)
            if version is None and method != "server/discover":
                if is_duplex:
                    self.listeners[own] = None
                return self._answer(method, as_object(params))
            if version not in (None, _STATELESS_VERSION):
                data = {"requested": version, "supported": [_STATELESS_VERSION, *_VERSIONS]}
                raise RpcError(_UNSUPPORTED_VERSION, f"Unsupported protocol version: {version}", data)
            return self._answer_stateless(own, method, as_object(params))

        own = Peer(write, on_request=on_request, on_notification=on_notification)
        return own

    def _answer(self, method: str, params: JsonObject) -> Any:
        match method:
            case "initialize":
                version = params["protocolVersion"] if params.get("protocolVersion") in _VERSIONS else _VERSIONS[0]
                return {"protocolVersion": version, "capabilities": _CAPABILITIES, "serverInfo": _INFO}
            case "ping":
                return {}
            case "tools/list":
                return self._list()
            case "tools/call":
                return self._call(self._invocation(params), stateless=False)
        raise RpcError(METHOD_NOT_FOUND, "Method not found")

    def _answer_stateless(self, peer: Peer, method: str, params: JsonObject) -> Any:
        complete = {"resultType": "complete", "_meta": {f"{_META}serverInfo": _INFO}}
        match method:
            case "server/discover":
                versions = [_STATELESS_VERSION, *_VERSIONS]
                return {"supportedVersions": versions, "capabilities": _CAPABILITIES} | _NOT_CACHED | complete
            case "tools/list":
                self._is_stateless = True
                return self._list() | _NOT_CACHED | complete
            case "tools/call":
                return self._call(self._invocation(params), stateless=True)
            case "subscriptions/listen":
                return self._subscribe(peer, peer.latest_request_id, as_object(params.get("notifications")))
        raise RpcError(METHOD_NOT_FOUND, "Method not found")

    def _list(self) -> JsonObject:
        self.ever_listed = True
        self.listed.set()
        return {"tools": list(self._tools.values())}

    async def _subscribe(self, peer: Peer, id: Any, wanted: JsonObject) -> None:
        """The request stays open until the client cancels it or goes away."""
        tag = {"_meta": {f"{_META}subscriptionId": id}}
        granted = {"toolsListChanged": True} if wanted.get("toolsListChanged") else {}
        peer.notify("notifications/subscriptions/acknowledged", {"notifications": granted} | tag)
        if granted:
            self.listen(peer, tag)
        try:
            await asyncio.Future()
        finally:
            if self.listeners.get(peer) is tag:
                del self.listeners[peer]

    def _invocation(self, params: JsonObject) -> Invocation:
        name, arguments = params.get("name"), params.get("arguments")
        if type(name) is not str or name not in self._names:
            raise RpcError(INVALID_PARAMS, f"MCP error {INVALID_PARAMS}: Unknown host tool: {name}")
        if arguments is not None and type(arguments) is not dict:
            raise RpcError(INVALID_PARAMS, f"The arguments of {name} must be an object")
        return Invocation(os.urandom(32).hex(), self._names[name], arguments or {})

    async def _call(self, invocation: Invocation, *, stateless: bool) -> JsonObject:
        answer = await self._invoke(invocation)
        output = answer.get("output")
        # The older versions allow only an object here. Left without one, Gemini CLI puts the parsed text in its place.
        needs_wrapping = not stateless and type(output) is not dict
        return present(
            content=[{"type": "text", "text": dumps_text(output)}],
            structuredContent={"result": output} if needs_wrapping else output,
            isError=answer.get("isError") or None,
            resultType="complete" if stateless else None,
            _meta={"ai-sdk-harness-acp-correlation": invocation.token},
        )


def _describe(tool: ToolSpecDict, name: str) -> JsonObject:
    schema = tool.get("inputSchema")
    if schema is None:
        schema = {"type": "object"}
    if type(schema) is not dict or schema.get("type", "object") != "object":
        raise SettingsError(f"The input schema of the host tool {tool['name']} must describe an object")
    # Clients refuse the whole list if one schema lacks its type.
    return present(name=name, description=tool.get("description"), inputSchema=schema | {"type": "object"})
