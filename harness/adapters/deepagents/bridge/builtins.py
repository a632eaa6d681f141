"""The runtime's own tools, as the host declares them and the bridge reports them."""

from typing import Literal, NamedTuple


class Builtin(NamedTuple):
    name: str
    kind: Literal["readonly", "edit", "bash"]
    required: tuple[str, ...] = ()
    """Inputs that are strings and must be given."""


FILE_CHANGES = ("write_file", "edit_file", "delete")
"""The native names of the tools that change what is at their `file_path`."""

BY_NATIVE_NAME = {
    "read_file": Builtin("read", "readonly", ("file_path",)),
    "write_file": Builtin("write", "edit", ("file_path", "content")),
    "edit_file": Builtin("edit", "edit", ("file_path", "old_string", "new_string")),
    "delete": Builtin("delete", "edit", ("file_path",)),
    "execute": Builtin("bash", "bash", ("command",)),
    "grep": Builtin("grep", "readonly", ("pattern",)),
    "glob": Builtin("glob", "readonly", ("pattern",)),
    "ls": Builtin("ls", "readonly"),
    "task": Builtin("task", "edit"),
    "write_todos": Builtin("write_todos", "edit"),
}
