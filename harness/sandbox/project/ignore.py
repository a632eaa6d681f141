"""Decides which paths of a project git ignores."""

import os
import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from harness.sandbox.project import git
from harness.sandbox.project.patterns import Patterns
from harness.sandbox.project.tree import IGNORE_FILE, parents, read_ignore_file

Amend = Callable[[str, bytes | None], bytes | None]
"""Takes a directory of the project and its ignore file in the folder, and gives the content to go by."""


@dataclass(frozen=True)
class _Scope:
    """What holds inside one directory."""

    sources: tuple[tuple[int, Patterns], ...] = ()
    """Each ignore file, weakest first, with the length of its directory's path."""
    ignore_case: bool = False
    ignored: bool = False
    """The directory itself is ignored, so only what git tracks in it counts."""
    in_folder: bool = True
    """False where the sandbox has a directory and the folder a link, which is not followed."""


class IgnoreRules:
    """The rules as they are now. Make new ones for each transfer.

    They are git's: every `.gitignore` in the folder and above it, `info/exclude` and the user's own excludes, and no
    tracked file is ignored. They need no repository. Any call raises `SettingsError` if a rule cannot be read.
    """

    def __init__(self, root: Path, amend: Amend | None = None) -> None:
        self._root = root
        self._prefix = os.path.join(root, "")
        self._amend = amend
        self._tracked: set[str] = set()
        self._only_in_index: dict[Path, Path] = {}  # ignore files that are not checked out, with their repositories
        self._git_directories: set[str] = set()
        self._scopes: dict[str, _Scope] = {}

    def ignores(self, name: str, *, is_directory: bool) -> bool:
        """`name` is relative to the folder, and need not exist there."""
        return self._matches(name, is_directory) and name not in self._tracked

    def tracks(self, name: str) -> bool:
        """Whether git tracks this file, or one in this directory."""
        self._scope_of(posixpath.dirname(name))
        return name in self._tracked

    def _matches(self, name: str, is_directory: bool) -> bool:
        scope = self._scope_of(posixpath.dirname(name))
        if scope.ignored or self._prefix + name in self._git_directories:
            return True
        path = os.fsencode(self._prefix + name)
        for start, patterns in reversed(scope.sources):
            verdict = patterns.ignores(path[start:], is_directory)
            if verdict is not None:
                return verdict
        return False

    def _scope_of(self, directory: str) -> _Scope:
        if not self._scopes:
            self._scopes[""] = self._enter("", self._scope_above())
        if directory not in self._scopes:
            for name in (*parents(directory), directory):
                if name not in self._scopes:
                    outer = self._scopes[posixpath.dirname(name)]
                    self._scopes[name] = self._enter(name, replace(outer, ignored=self._matches(name, True)))
        return self._scopes[directory]

    def _scope_above(self) -> _Scope:
        """From the top of the repository down to the folder, or with no repository from the file system's root.

        The user has named the folder, so it is entered even if git ignores it. The rules still hold for what is in it.
        """
        chain = [*reversed(self._root.parents), self._root]
        top = git.top_of(self._root) or chain[0]
        scope = self._with_git(_Scope(), top)
        for directory in chain[chain.index(top) : -1]:
            scope = self._with_file(scope, directory, self._ignore_file_in(directory), directory / IGNORE_FILE)
        return scope

    def _enter(self, name: str, scope: _Scope) -> _Scope:
        directory = self._root / name
        with _deciding(directory):
            scope = replace(scope, in_folder=scope.in_folder and not directory.is_symlink())
            is_repository = scope.in_folder and git.is_repository(directory)
        if name and is_repository:
            scope = self._with_git(scope, directory)
        if scope.ignored:
            return scope
        users = self._ignore_file_in(directory) if scope.in_folder else None
        content = self._amend(name, users) if self._amend else users
        label = directory / IGNORE_FILE if content == users else f"The agent's {posixpath.join(name, IGNORE_FILE)}"
        return self._with_file(scope, directory, content, label)

    def _ignore_file_in(self, directory: Path) -> bytes | None:
        file = directory / IGNORE_FILE
        content = _read(file)
        if content is None and file in self._only_in_index:
            repository = self._only_in_index[file]
            return git.read_from_index(repository, str(file.relative_to(repository)))
        return content

    def _with_git(self, scope: _Scope, directory: Path) -> _Scope:
        settings = git.read_settings(directory)
        if settings.directory:
            self._git_directories.add(str(settings.directory))
        prefix = os.path.join(directory, "")
        for path in (prefix + name for name in settings.tracked):
            name = path.removeprefix(self._prefix) if path.startswith(self._prefix) else ""
            while name and name not in self._tracked:
                self._tracked.add(name)
                name = posixpath.dirname(name)
        for name in settings.not_checked_out:
            if posixpath.basename(name) == IGNORE_FILE:
                self._only_in_index[directory / name] = directory
        scope = replace(scope, ignore_case=settings.ignore_case)
        for file in settings.exclude_files:
            scope = self._with_file(scope, directory, _read(file), file)
        return scope

    def _with_file(self, scope: _Scope, directory: Path, content: bytes | None, file: Path | str) -> _Scope:
        if not content:
            return scope
        with _deciding(file):
            patterns = Patterns.parse(content, ignore_case=scope.ignore_case)
        start = len(os.fsencode(os.path.join(directory, "")))
        return replace(scope, sources=(*scope.sources, (start, patterns)))


def _read(file: Path) -> bytes | None:
    with _deciding(file):
        return read_ignore_file(str(file))


@contextmanager
def _deciding(file: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise git.undecided(file, error.strerror) from None
    except ValueError as error:
        raise git.undecided(file, error) from None
