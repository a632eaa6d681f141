"""What a path in a tool call means, and which paths count as the project's own."""

import os
from pathlib import PurePath
from urllib.parse import quote, unquote

# What is in these gets run: by the bridge, by the host, or by any `git status`.
_CONTROL_FOLDERS = {".harness-bootstrap", ".agent-runs", ".git"}


class WorkDir:
    def __init__(self, path: str) -> None:
        self.path = path
        # Resolved once, so that a link put in its place later does not move the boundary.
        self._root = _real(path)
        self._home = _real(os.path.expanduser("~"))
        self._program_folders = {_real(folder) for folder in os.get_exec_path() if os.path.isabs(folder)}

    def absolute(self, name: str) -> str:
        """The path that the shell means by `name`, with no `..` left in it."""
        if b"\0" in os.fsencode(name):
            raise ValueError("A path cannot hold a NUL character")
        # `~mail` is a file, as sandboxes differ in their users. So is `~`, where there is one of that name.
        if name.partition("/")[0] == "~" and not os.path.lexists(os.path.join(self.path, name)):
            name = os.path.expanduser(name)
        path = PurePath("/" + os.path.join(self.path, name).lstrip("/"))
        if ".." not in path.parts:
            return str(path)
        # After a link, `..` is the parent of where the link leads.
        return os.path.realpath(path) if path.name == ".." else os.path.join(_real(path.parent), path.name)

    def target(self, name: object, *, follow: bool) -> PurePath:
        """What a change to `name` would change. Without `follow`, a final link stands for itself."""
        if not isinstance(name, str) or not name:
            raise ValueError("file_path must be the path of a file")
        if follow and name.endswith("/"):
            raise ValueError(f"'{name}' names a directory")
        path = PurePath(self.absolute(name))
        return _real(path) if follow else _real(path.parent) / path.name

    def holds(self, target: PurePath) -> bool:
        """Whether a change to `target` is an edit of the project, and sets up no command to be run unasked."""
        if self._root not in target.parents or target.parent in self._program_folders:
            return False
        if self._home.is_relative_to(self._root) and self._home in target.parents:
            is_startup_file = target.relative_to(self._home).parts[0].startswith(".")
            if is_startup_file:
                return False
        return _CONTROL_FOLDERS.isdisjoint(part.lower() for part in target.parts)


def escape(path: str) -> str:
    """The runtime's tools turn backslashes into slashes, so such a path passes them quoted, marked by a second `/`."""
    return "/" + quote(path, errors="surrogateescape") if "\\" in path else path


def unescape(path: str) -> str:
    return unquote(path[1:], errors="surrogateescape") if path.startswith("//") else path


def _real(path: str | PurePath) -> PurePath:
    return PurePath(os.path.realpath(path))
