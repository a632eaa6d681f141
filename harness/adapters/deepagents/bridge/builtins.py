"""The tools that come with Deep Agents, as the host declares them and the bridge reports them."""

from typing import Literal, NamedTuple


class _NativeTool(NamedTuple):
    name: str
    """The name that the host knows. The native name is the one that Deep Agents and the model use."""
    kind: Literal["readonly", "edit", "bash"]
    required: tuple[str, ...] = ()
    """Inputs that are strings and must be given."""


FILE_CHANGES = ("write_file", "edit_file", "delete")
"""The native names of the tools that change what is at their `file_path`."""

MCP_PREFIX = "mcp__"
"""How the name of each MCP server's tool begins."""

BY_NATIVE_NAME = {
    "read_file": _NativeTool("read", "readonly", ("file_path",)),
    "write_file": _NativeTool("write", "edit", ("file_path", "content")),
    "edit_file": _NativeTool("edit", "edit", ("file_path", "old_string", "new_string")),
    "delete": _NativeTool("delete", "edit", ("file_path",)),
    "execute": _NativeTool("bash", "bash", ("command",)),
    "grep": _NativeTool("grep", "readonly", ("pattern",)),
    "glob": _NativeTool("glob", "readonly", ("pattern",)),
    "ls": _NativeTool("ls", "readonly"),
    "task": _NativeTool("task", "edit"),
    "write_todos": _NativeTool("write_todos", "edit"),
}
