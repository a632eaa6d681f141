"""The connections to a session's MCP servers, which last from turn to turn."""

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING

from harness._util.json_values import JsonObject
from harness.adapters.deepagents.bridge.mcp.names import named_tools
from harness.adapters.deepagents.bridge.mcp.tool import McpTool
from harness.bridge.reaper import Reaper

if TYPE_CHECKING:
    from harness.adapters.deepagents.bridge.mcp.connection import McpConnection


class McpConnectionPool:
    """Keeps one connection for each server. One that has broken, or whose definition has changed, is made again."""

    def __init__(self, work_dir: str, reaper: Reaper) -> None:
        self._work_dir = work_dir
        self._reaper = reaper
        self._connections: dict[str, McpConnection] = {}

    async def tools(self, definitions: Mapping[str, JsonObject]) -> dict[str, McpTool]:
        """The tools of these servers, by the names for the model. Raises `TurnError` if one cannot be reached."""
        for name, connection in list(self._connections.items()):
            if connection.broken or connection.definition != definitions.get(name):
                await connection.close()
                del self._connections[name]
        for name, definition in definitions.items():
            if name not in self._connections:
                self._connections[name] = self._connect(name, definition)
        return named_tools({name: await self._connections[name].tools() for name in definitions})

    async def close(self) -> None:
        """Close every connection."""
        await asyncio.gather(*(connection.close() for connection in self._connections.values()))

    def _connect(self, name: str, definition: JsonObject) -> "McpConnection":
        # The MCP SDK is slow to import, and most sessions have no server.
        from harness.adapters.deepagents.bridge.mcp.connection import McpConnection

        return McpConnection(name, definition, self._work_dir, self._reaper)
