"""The MCP server that offers the host's tools to the agent, whatever the transport."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from harness.adapters.acp.bridge.correlation import Invocation
from harness.adapters.acp.bridge.values import Object, as_object, present
from harness.adapters.acp.jsonrpc import INVALID_PARAMS, METHOD_NOT_FOUND, Peer, RpcError
from harness.errors import SettingsError
from harness.protocol.codec import Frame, dumps_text

_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_INFO = {"name": "@ai-sdk/harness-acp-host-tools", "version": "1.0.38"}


class McpServer:
    """`invoke` runs a tool on the host and gives its `tool-result` command."""

    def __init__(self, invoke: Callable[[Invocation], Awaitable[Frame]]) -> None:
        self._invoke = invoke
        self._offered: Sequence[Object] = []
        self._tools: dict[str, Object] = {}
        self.listeners: set[Peer] = set()
        """The clients to tell when the tools change."""
        self.listed = asyncio.Event()
        """Set while the agent knows the current tools."""
        self.reset()

    def reset(self) -> None:
        """Forget what an earlier agent process knew."""
        self.ever_listed = False
        self._needs_objects = False
        self.listed.clear()

    @property
    def has_tools(self) -> bool:
        return bool(self._tools)

    def offer(self, tools: Sequence[Object]) -> bool:
        """Replace the tools, and say whether they differ."""
        if tools == self._offered:
            return False
        self._tools = {tool["name"]: _describe(tool) for tool in tools}
        self._offered = tools
        self.listed.clear()
        for peer in self.listeners:
            peer.notify("notifications/tools/list_changed")
        return True

    def peer(self, write: Callable[[bytes], object], client: set[Peer]) -> Peer:
        """`client` holds the peers that share one series of request ids."""

        def on_notification(method: str, params: Any) -> None:
            if method == "notifications/cancelled":
                for peer in client:
                    peer.cancel_serving(as_object(params).get("requestId"))

        return Peer(write, on_request=self._answer, on_notification=on_notification)

    def _answer(self, method: str, params: Any) -> Any:
        params = as_object(params)
        match method:
            case "initialize":
                # Gemini CLI parses a result's text as its structured content, and fails on all but an object.
                self._needs_objects = str(as_object(params.get("clientInfo")).get("name")).startswith("gemini")
                version = params["protocolVersion"] if params.get("protocolVersion") in _VERSIONS else _VERSIONS[0]
                return {
                    "protocolVersion": version,
                    "capabilities": {"tools": {"listChanged": True}},
                    "serverInfo": _INFO,
                }
            case "ping":
                return {}
            case "tools/list":
                self.ever_listed = True
                self.listed.set()
                return {"tools": list(self._tools.values())}
            case "tools/call":
                name, arguments = params.get("name"), params.get("arguments")
                if type(name) is not str or name not in self._tools:
                    raise RpcError(INVALID_PARAMS, f"MCP error {INVALID_PARAMS}: Unknown host tool: {name}")
                if arguments is not None and type(arguments) is not dict:
                    raise RpcError(INVALID_PARAMS, f"The arguments of {name} must be an object")
                return self._call(Invocation(os.urandom(32).hex(), name, arguments or {}))
        raise RpcError(METHOD_NOT_FOUND, "Method not found")

    async def _call(self, invocation: Invocation) -> Object:
        answer = await self._invoke(invocation)
        output = answer.get("output")
        return present(
            content=[{"type": "text", "text": dumps_text(output)}],
            structuredContent={"result": output} if self._needs_objects and type(output) is not dict else None,
            isError=answer.get("isError") or None,
            _meta={"ai-sdk-harness-acp-correlation": invocation.token},
        )


def _describe(tool: Object) -> Object:
    schema = tool.get("inputSchema")
    if schema is None:
        schema = {"type": "object"}
    if type(schema) is not dict or schema.get("type", "object") != "object":
        raise SettingsError(f"The input schema of the host tool {tool['name']} must describe an object")
    # Clients refuse the whole list if one schema lacks its type.
    return present(name=tool["name"], description=tool.get("description"), inputSchema=schema | {"type": "object"})
