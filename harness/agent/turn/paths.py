"""Shows the path that a built-in tool is given relative to the work directory, if it then means the same."""

import posixpath
import re
from typing import Any

_PATH_ARGUMENTS = {"path", "file_path", "filePath"}
# Such an argument, `cwd` for one, may be where a relative path starts.
_DIRECTORY_ARGUMENT = re.compile("cwd|pwd|dir|folder|root|base", re.IGNORECASE)
# Tools give `~x`, `-x`, `@x`, `$x` and `file:x` meanings of their own.
_PLAIN_NAME = re.compile(r"[\w.][^:]*")


def shorten_path(path: str, work_dir: str) -> str:
    """Return `path` relative to `work_dir`, or whole if the short form could mean something else."""
    if path == work_dir:
        return "."
    relative = path.removeprefix(f"{work_dir}/")
    is_plain = posixpath.normpath(path) == path and _PLAIN_NAME.fullmatch(relative)
    return relative if is_plain else path


def shorten_arguments(arguments: Any, work_dir: str) -> Any:
    """Shorten the path arguments of a tool's input, unless another argument names a directory."""
    if not isinstance(arguments, dict) or any(map(_DIRECTORY_ARGUMENT.search, arguments)):
        return arguments
    return {
        name: shorten_path(value, work_dir) if name in _PATH_ARGUMENTS and isinstance(value, str) else value
        for name, value in arguments.items()
    }
