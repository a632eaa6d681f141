"""Writes a sandbox's updates as a patch that `git apply` takes in the user's folder. Git itself does the comparing."""

import os
import stat
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

from harness.sandbox.project import git
from harness.sandbox.project.folder import describe, is_needed
from harness.sandbox.project.report import PathChange
from harness.sandbox.project.scratch import scratch_repository
from harness.sandbox.project.tree import Entry, Outcome, PathUpdate, Tree, copy_bytes, parents

FOLDER_NOTE = "a patch cannot hold a folder by itself"
_IN_PATCH = "in the patch"
_LINK_MODE = 0o120000


def write_patch(folder: Tree, updates: Sequence[PathUpdate], pack: IO[bytes], patch: IO[bytes]) -> list[PathChange]:
    """The changes, each marked as applied if the patch has it. One that would undo an edit of the user's is left out.

    Raises:
        GitError: Git is missing or fails.
    """
    root = Path(folder.root)
    top = git.top_of(root)
    # In a repository, `git apply` takes paths to start at the top, and a binary file's ids to be in its format.
    prefix = git.prefix_of(top, root) if top else ""
    object_format = git.object_format_of(top) if top else "sha1"
    with scratch_repository(object_format) as scratch, tempfile.TemporaryFile() as stream:
        importer = _Importer(folder, pack, stream, prefix)
        changes = [importer.add(update) for update in updates if is_needed(folder, update)]
        importer.finish()
        scratch.run("-c", "core.compression=0", "-c", "core.ignoreCase=false", "fast-import", "--quiet", input=stream)
        scratch.run("diff-tree", "-p", "--binary", "--full-index", "--no-renames", "old", "new", output=patch)
    return changes


class _Importer:
    """Writes the input of `git fast-import`: the branch `old` has the folder's files, and `new` the agent's."""

    def __init__(self, folder: Tree, pack: IO[bytes], stream: IO[bytes], prefix: str) -> None:
        self._folder, self._pack, self._stream, self._prefix = folder, pack, stream, prefix
        self._files: dict[str, list[bytes]] = {"old": [], "new": []}
        self._marks = 0
        self._replaced: set[str] = set()

    def add(self, update: PathUpdate) -> PathChange:
        """Updates must come in the order in which they would be applied."""
        change = describe(update)
        try:
            if problem := self._problem(update):
                return replace(change, note=problem)
            return replace(change, applied=True, note=self._add(update))
        except OSError as error:
            return replace(change, note=error.strerror or str(error))

    def finish(self) -> None:
        """Write both commits, and rewind the stream."""
        for branch, files in self._files.items():
            self._stream.write(f"commit refs/heads/{branch}\ncommitter a <a> 0 +0000\ndata 0\n".encode())
            self._stream.writelines(files)
        self._stream.seek(0)

    def _problem(self, update: PathUpdate) -> str | None:
        name, old, new, _ = update
        if self._replaced.intersection(parents(name)):
            return None  # the patch removes the file or link that is in the way
        if self._folder.is_blocked(name):
            return Outcome.BLOCKED
        is_free_for_directory = new and new.kind == "directory" and self._folder.holds(name, None)
        if not (is_free_for_directory or self._folder.holds(name, old)):
            return "you changed it too, so it is not in the patch"
        if old and old.kind == "directory" and update.brings_content and not self._is_emptied(name):
            return "your folder of that name has other files"
        return None

    def _is_emptied(self, directory: str) -> bool:
        return all(f"{directory}/{name}" in self._replaced for name in os.listdir(self._folder.path(directory)))

    def _add(self, update: PathUpdate) -> str:
        name, old, new, offset = update
        lines = {}
        if old and old.kind != "directory":
            lines["old"] = self._line(name, _git_mode(old), self._users_blob(name, old))
        if new and new.kind != "directory":
            mark = self._agents_blob(new, offset) if update.brings_content else self._marks
            lines["new"] = self._line(name, _git_mode(new), mark)
        for branch, line in lines.items():
            self._files[branch].append(line)
        if old and (new is None or update.brings_content) and (old.kind != "directory" or self._is_emptied(name)):
            self._replaced.add(name)
        if not lines:
            return FOLDER_NOTE
        if old and new and not update.brings_content and _git_mode(old) == _git_mode(new):
            return "a patch cannot hold this mode"
        return _IN_PATCH

    def _users_blob(self, name: str, entry: Entry) -> int:
        if entry.kind == "link":
            return self._link_blob(entry)
        with open(os.open(self._folder.path(name), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            return self._blob(file, os.fstat(file.fileno()).st_size, entry.content)

    def _agents_blob(self, entry: Entry, offset: int) -> int:
        if entry.kind == "link":
            return self._link_blob(entry)
        self._pack.seek(offset)
        return self._blob(self._pack, entry.size or 0, entry.content)

    def _link_blob(self, entry: Entry) -> int:
        target = os.fsencode(entry.content)
        self._start_blob(len(target))
        self._stream.write(target)
        return self._marks

    def _blob(self, source: IO[bytes], size: int, digest: str) -> int:
        """Bytes that are fewer than announced would let the next be read as commands, so they are taken back."""
        start = self._stream.tell()
        try:
            self._start_blob(size)
            if copy_bytes(source, size, self._stream) != (digest, size):
                raise OSError("its bytes changed on the way")
        except OSError:
            self._stream.seek(start)
            self._stream.truncate()
            raise
        return self._marks

    def _start_blob(self, size: int) -> None:
        self._marks += 1
        self._stream.write(f"blob\nmark :{self._marks}\ndata {size}\n".encode())

    def _line(self, name: str, mode: int, mark: int) -> bytes:
        quoted = "".join(f"\\{byte:03o}" for byte in os.fsencode(self._prefix + name))
        return f'M {mode:o} :{mark} "{quoted}"\n'.encode()


def _git_mode(entry: Entry) -> int:
    if entry.kind == "link":
        return _LINK_MODE
    return 0o100755 if entry.mode & stat.S_IXUSR else 0o100644
