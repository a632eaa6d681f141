"""What a path in a tool call means, and which paths count as the project's own."""

import os
from pathlib import PurePath
from urllib.parse import quote, unquote

# Files in these folders are run without approval: by the bridge, by the host, or by any `git status`.
_CONTROL_FOLDERS = {".harness-bootstrap", ".agent-runs", ".git"}


class WorkDir:
    """The session's work directory, against which the paths in tool calls are resolved and judged."""

    def __init__(self, path: str) -> None:
        self.path = path
        # Resolved once, so that a link put in its place later does not move the boundary.
        self._root = _real(path)
        self._home = _real(os.path.expanduser("~"))
        self._program_folders = {_real(folder) for folder in os.get_exec_path() if os.path.isabs(folder)}

    def absolute(self, name: str) -> str:
        """The path that the shell means by `name`, with no `..` left in it. Raises `ValueError` for a NUL."""
        if b"\0" in os.fsencode(name):
            raise ValueError("A path cannot hold a NUL character")
        # `~mail` is a file, as sandboxes differ in their users. So is `~`, where there is one of that name.
        if name.partition("/")[0] == "~" and not os.path.lexists(os.path.join(self.path, name)):
            name = os.path.expanduser(name)
        path = PurePath("/" + os.path.join(self.path, name).lstrip("/"))
        if ".." not in path.parts:
            return str(path)
        # After a link, `..` is the parent of where the link leads.
        if path.name == "..":
            return os.path.realpath(path)
        return os.path.join(_real(path.parent), path.name)

    def target(self, name: object, *, follow: bool) -> PurePath:
        """The file that a change to `name` would change. Without `follow`, a final link stands for itself.

        Raises `ValueError` if `name` cannot be the path of a file.
        """
        if not isinstance(name, str) or not name:
            raise ValueError("file_path must be the path of a file")
        if follow and name.endswith("/"):
            raise ValueError(f"'{name}' names a directory")
        path = PurePath(self.absolute(name))
        return _real(path) if follow else _real(path.parent) / path.name

    def holds(self, target: PurePath) -> bool:
        """Whether `target` is a file of the project, and not one that gets run without approval."""
        if self._root not in target.parents or target.parent in self._program_folders:
            return False
        if self._home.is_relative_to(self._root) and self._home in target.parents:
            is_startup_file = target.relative_to(self._home).parts[0].startswith(".")
            if is_startup_file:
                return False
        return _CONTROL_FOLDERS.isdisjoint(part.lower() for part in target.parts)

    def leads_away(self, path: str) -> bool:
        """Whether the absolute `path` names a file of the project, and a link leads from there to one that is not."""
        named = PurePath(os.path.normpath(self._root / os.path.relpath(path, self.path)))
        if self.holds(PurePath(path)):
            named = PurePath(path)
        return self.holds(named) and not self.holds(_real(path))


def escape(path: str) -> str:
    """Percent-encode a path that has a backslash, which the tools of Deep Agents would turn into a slash.

    A second leading `/` marks the path as encoded.
    """
    return "/" + quote(path, errors="surrogateescape") if "\\" in path else path


def unescape(path: str) -> str:
    """The path that `escape` was given."""
    return unquote(path[1:], errors="surrogateescape") if path.startswith("//") else path


def _real(path: str | PurePath) -> PurePath:
    return PurePath(os.path.realpath(path))
