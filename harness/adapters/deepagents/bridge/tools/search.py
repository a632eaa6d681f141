"""Finds files by name and lines by text. No other program takes part, so every sandbox gives the same answer."""

import os
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from deepagents.backends.protocol import GrepMatch
from wcmatch import glob

from harness._util import codec
from harness.adapters.deepagents.bridge.tools.reading import is_binary, open_regular, text_blocks

_Found = TypeVar("_Found")

_GENERATED_NAMES = {"node_modules", "__pycache__", ".next", ".tox", ".venv"}
_GENERATED_MARKS = {"CACHEDIR.TAG", "pyvenv.cfg"}
_KERNEL_FOLDERS = {"/dev", "/proc", "/sys"}
_SHOWN_CHARS = 2000

_SCOPE = (
    "Hidden folders are searched too. Dependencies and caches, such as node_modules and .venv, are searched only if "
    "nothing else matches, and .git is not: to search one of them, give it as the path."
)
DESCRIPTIONS = {
    "glob": "List the files whose names match a pattern, as absolute paths. The pattern may use `*`, `**`, `?`, "
    "`[abc]` and `{a,b}`. With no `/` it matches a file's name at any depth, as in `*.py`. With one it matches the "
    f"path below the search root, as in `src/**/*.py`.\n\n{_SCOPE}",
    "grep": "Find the lines that hold a piece of text. The pattern is literal and not a regular expression: `a|b` and "
    f"`.*` match only themselves. `output_mode` chooses between lines, file names and counts.\n\n{_SCOPE}",
}
"""What the model is told of the two tools. The descriptions in Deep Agents are of a search that works otherwise."""


class Search:
    """One walk over the files under `path` that match `pattern`, in the order of their names.

    Folders of dependencies and caches are searched only if nothing else matches, and `.git` and linked folders only
    if the search starts in them. Raises `OSError` if `path` does not exist.
    """

    def __init__(self, path: str, pattern: str | None, seconds: float) -> None:
        os.stat(path)
        self.unreadable: list[str] = []
        """Each file or folder that could not be read, with the reason."""
        self.cut_short = False
        """Whether the search stopped at its limit of time or of matches."""
        self._deadline = time.monotonic() + seconds
        self._root, self._pattern = _narrow(path, pattern or "*")
        self._glob = glob.compile(self._pattern.lstrip("/"), flags=glob.BRACE | glob.GLOBSTAR | glob.DOTGLOB)
        self._root_length = len(os.path.join(self._root, ""))

    def paths(self, limit: int) -> list[str]:
        """Up to `limit` paths of the files that match."""
        return self._collect(lambda path: iter([path]), limit)

    def lines(self, text: str, limit: int | None) -> list[GrepMatch]:
        """Up to `limit` lines that hold `text`, from the files that match."""
        return self._collect(lambda path: self._lines_in(path, text), limit)

    def _collect(self, matches_in: Callable[[str], Iterator[_Found]], limit: int | None) -> list[_Found]:
        found: list[_Found] = []
        try:
            for path in self._files(lambda: bool(found)):
                for match in matches_in(path):
                    if len(found) == limit:
                        self.cut_short = True
                        return found
                    found.append(match)
        except TimeoutError:
            self.cut_short = True
        return found

    def _files(self, has_matches: Callable[[], bool]) -> Iterator[str]:
        if not os.path.isdir(self._root):
            yield self._root
            return
        generated: list[str] = []
        yield from self._walk([self._root], generated)
        if not has_matches():
            yield from self._walk(generated, None)

    def _walk(self, folders: list[str], deferred: list[str] | None) -> Iterator[str]:
        """The matching files under `folders`. Given a list, it adds generated folders to that and skips them."""
        stack = folders[::-1]
        while stack:
            folder = stack.pop()
            entries = self._entries(folder)
            if deferred is not None and folder != self._root and _is_generated(folder, entries):
                deferred.append(folder)
                continue
            inner = []
            for entry in entries:
                if time.monotonic() > self._deadline:
                    raise TimeoutError
                if entry.is_dir(follow_symlinks=False):
                    inner.append(entry.path)
                elif self._matches(entry) and os.path.isfile(entry):
                    yield entry.path
            stack += filter(self._may_hold_matches, reversed(inner))

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            return sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            self._note(folder, error)
            return []

    def _matches(self, entry: os.DirEntry[str]) -> bool:
        if self._pattern == "*":
            return True
        name = entry.path[self._root_length :] if "/" in self._pattern else entry.name
        # As in the shell, `[id].tsx` also names the file that is spelt so.
        return name == self._pattern.lstrip("/") or self._glob.match(name)

    def _may_hold_matches(self, folder: str) -> bool:
        if folder in _KERNEL_FOLDERS or folder.endswith("/.git"):
            return False
        if "/" not in self._pattern or "**" in self._pattern:
            return True
        return folder.count("/", self._root_length) < self._pattern.lstrip("/").count("/")

    def _lines_in(self, path: str, text: str) -> Iterator[GrepMatch]:
        try:
            with open_regular(path) as file:
                if path != self._root and is_binary(file):
                    return
                first = 1
                for block in text_blocks(file, self._deadline):
                    if text in block:
                        for number, line in enumerate(block.removesuffix("\n").split("\n"), first):
                            if text in line:
                                yield GrepMatch(path=codec.mend(path), line=number, text=_excerpt(line, text))
                    first += block.count("\n")
        except TimeoutError:
            raise
        except OSError as error:
            self._note(path, error)

    def _note(self, path: str, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            self.unreadable.append(f"{path}: {error.strerror}")


def _narrow(root: str, pattern: str) -> tuple[str, str]:
    """Move the folders that a pattern begins with into the root. They may be links, `..` or `[...slug]`."""
    if "/" not in pattern:
        return root, pattern
    if pattern.startswith(f"{root}/"):
        pattern = pattern.removeprefix(root)
    parts = pattern.lstrip("/").split("/")
    while len(parts) > 1 and "*" not in parts[0] and os.path.isdir(os.path.join(root, parts[0])):
        folder = os.path.join(root, parts.pop(0))
        root = os.path.realpath(folder) if folder.endswith("/..") else os.path.normpath(folder)
    return root, "/" + "/".join(parts)


def _is_generated(folder: str, entries: list[os.DirEntry[str]]) -> bool:
    return os.path.basename(folder) in _GENERATED_NAMES or any(entry.name in _GENERATED_MARKS for entry in entries)


def _excerpt(line: str, text: str) -> str:
    """Of a very long line, the part around the match, so that it does not crowd out the other matches."""
    if len(line) <= _SHOWN_CHARS:
        return line
    start = max(line.index(text) - _SHOWN_CHARS // 4, 0)
    return f"[part of a line of {len(line)} characters] {line[start : start + _SHOWN_CHARS // 2]}"
