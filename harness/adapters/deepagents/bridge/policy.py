"""What a turn's settings say about each tool. It holds for the main agent and its subagents alike."""

import os
from collections.abc import Collection, Iterator
from enum import Enum, auto
from pathlib import PurePath

from harness.adapters.deepagents.bridge.builtins import BY_NATIVE_NAME
from harness.adapters.deepagents.bridge.tools.paths import WorkDir
from harness.protocol.frames import Frame

_ASKS = {"allow-all": (), "allow-edits": ("bash",), "allow-reads": ("edit", "bash")}


class Origin(Enum):
    HOST = auto()
    MCP = auto()
    BUILTIN = auto()
    FILTERED = auto()
    UNKNOWN = auto()


class Policy:
    def __init__(self, start: Frame, mcp_tools: Collection[str], work_dir: WorkDir) -> None:
        self._asks = _ASKS[start.get("permissionMode") or "allow-all"]
        self._host_tools = {tool["name"] for tool in start.get("tools") or ()}
        self._mcp_tools = mcp_tools
        self._filtering = start.get("builtinToolFiltering") or {"mode": "deny", "toolNames": ()}
        self._work_dir = work_dir
        self._servers = start.get("mcpServers") or {}

    def origin(self, name: str) -> Origin:
        """Who answers a call to `name`, as the model spells it. A host tool displaces any other of its name."""
        if name in self._host_tools:
            return Origin.HOST
        if name in self._mcp_tools:
            return Origin.MCP
        if not (builtin := BY_NATIVE_NAME.get(name)):
            return Origin.UNKNOWN
        active = (builtin.name in self._filtering["toolNames"]) != (self._filtering["mode"] == "deny")
        return Origin.BUILTIN if active and builtin.name not in self._host_tools else Origin.FILTERED

    def needs_approval(self, name: str, target: PurePath | None) -> bool:
        """`target` is the file that the call changes, if it changes one."""
        match self.origin(name):
            case Origin.BUILTIN if target and self._asks:
                return "edit" in self._asks or not self._work_dir.holds(target) or str(target) in self._server_files()
            case Origin.BUILTIN:
                return BY_NATIVE_NAME[name].kind in self._asks
            case Origin.MCP:
                # An MCP tool can do anything, and what its server says of it is only a hint.
                return bool(self._asks)
            case _:
                return False

    def _server_files(self) -> Iterator[str]:
        """Each word of an MCP server's command line, as a path. The bridge runs that line without asking."""
        for server in self._servers.values():
            for word in filter(None, (server.get("command"), *(server.get("args") or ()))):
                yield os.path.realpath(os.path.join(self._work_dir.path, server.get("cwd") or "", word))
