"""What a turn's settings say about each tool. It holds for the main agent and its subagents alike."""

import os
from collections.abc import Collection, Iterator
from enum import Enum, auto
from pathlib import PurePath

from harness.adapters.deepagents.bridge.builtins import BY_NATIVE_NAME
from harness.adapters.deepagents.bridge.frames import DeepAgentsStart
from harness.adapters.deepagents.bridge.roles import MAIN_AGENT, AgentRole
from harness.adapters.deepagents.bridge.tools.paths import WorkDir

# The kinds of tool that need approval in each permission mode.
_GATED_KINDS = {"allow-all": (), "allow-edits": ("bash",), "allow-reads": ("edit", "bash")}


class ToolOrigin(Enum):
    """Whose tool a name stands for. `FILTERED` is a built-in that is off, `WITHHELD` one that a subagent lacks."""

    HOST = auto()
    MCP = auto()
    BUILTIN = auto()
    FILTERED = auto()
    WITHHELD = auto()
    UNKNOWN = auto()


class BuiltinToolPolicy:
    """Says who answers each call of a turn, and whether it needs approval."""

    def __init__(self, start: DeepAgentsStart, mcp_tools: Collection[str], work_dir: WorkDir) -> None:
        self._gated_kinds = _GATED_KINDS[start.get("permissionMode") or "allow-all"]
        self._asked_about = start.get("askAbout") or ()
        self._host_tools = {tool["name"] for tool in start.get("tools") or ()}
        self._mcp_tools = mcp_tools
        self._filtering = start.get("builtinToolFiltering")
        self._work_dir = work_dir
        self._servers = start.get("mcpServers") or {}

    def origin(self, name: str, role: AgentRole) -> ToolOrigin:
        """Who answers a call to `name`, as the model spells it. A host tool displaces any other of its name."""
        if not role.has_tool(name):
            return ToolOrigin.WITHHELD
        if name in self._host_tools:
            return ToolOrigin.HOST
        if name in self._mcp_tools:
            return ToolOrigin.MCP
        builtin = BY_NATIVE_NAME.get(name)
        if builtin is None:
            return ToolOrigin.UNKNOWN
        if builtin.name in self._host_tools or self._is_filtered_out(builtin.name):
            return ToolOrigin.FILTERED
        return ToolOrigin.BUILTIN

    def needs_approval(self, name: str, target: PurePath | None, role: AgentRole = MAIN_AGENT) -> bool:
        """Whether the host must approve a call. `target` is the file that the call changes, if it changes one."""
        return self.is_asked_about(name, role) or self.mode_asks(name, target, role)

    def is_asked_about(self, name: str, role: AgentRole) -> bool:
        """Whether the host wants to be asked about every call to `name`."""
        return self.origin(name, role) is ToolOrigin.BUILTIN and BY_NATIVE_NAME[name].name in self._asked_about

    def mode_asks(self, name: str, target: PurePath | None, role: AgentRole) -> bool:
        """Whether the permission mode alone would have a call approved."""
        if not self._gated_kinds:
            return False
        match self.origin(name, role):
            case ToolOrigin.BUILTIN if target:
                return "edit" in self._gated_kinds or not self._is_plain_edit(target)
            case ToolOrigin.BUILTIN:
                return BY_NATIVE_NAME[name].kind in self._gated_kinds
            case ToolOrigin.MCP:
                # An MCP tool can do anything, and what its server says of it is only a hint.
                return True
            case _:
                return False

    def _is_filtered_out(self, name: str) -> bool:
        if not self._filtering:
            return False
        is_listed = name in self._filtering["toolNames"]
        return is_listed if self._filtering["mode"] == "deny" else not is_listed

    def _is_plain_edit(self, target: PurePath) -> bool:
        return self._work_dir.holds(target) and str(target) not in self._server_files()

    def _server_files(self) -> Iterator[str]:
        """Each word of an MCP server's command line, as a path. The bridge runs that line without asking."""
        for server in self._servers.values():
            directory = os.path.join(self._work_dir.path, server.get("cwd") or "")
            arguments = server.get("args") or []
            for word in (server.get("command"), *arguments):
                if word:
                    yield os.path.realpath(os.path.join(directory, word))
