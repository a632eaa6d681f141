"""Reads and changes one side's files, and never follows a link to do so.

The same code serves the user's folder and, run as a script, the sandbox. So it needs only Python 3.9's own library.
Names are relative to the tree's root, which is itself named "".
"""

from __future__ import annotations

import errno
import hashlib
import json
import os
import re
import shutil
import stat
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Literal, NamedTuple

IGNORE_FILE = ".gitignore"
IGNORE_FILE_BYTES = 1 << 20
_OWN_NAME = re.compile(r"\.harness-(draft|transfer|project)-[0-9a-f]{16}")
_CHUNK = 1 << 20

Kind = Literal["file", "link", "directory", "special"]


class Entry(NamedTuple):
    """What is at a path. `content` is a file's SHA-256 or a link's target."""

    kind: Kind
    content: str
    mode: int
    size: int | None


class Listing(NamedTuple):
    """A directory's names with their kinds and sizes, and its ignore file in Latin-1; or why it cannot be read."""

    entries: dict[str, tuple[Kind, int]]
    ignore_file: str | None
    problem: str | None


class PathUpdate(NamedTuple):
    """A path that has gone from `old` to `new` on one side. A file's new bytes are at `offset` in the pack."""

    name: str
    old: Entry | None
    new: Entry | None
    offset: int = 0

    @property
    def brings_content(self) -> bool:
        """False for a deletion, and for a change of mode alone."""
        old, new = self.old, self.new
        return new is not None and (old is None or (old.kind, old.content) != (new.kind, new.content))


class Outcome:
    """What came of an update. One that failed gives the system's own words instead."""

    DONE = "done"
    NOT_NEEDED = "not needed"
    CONFLICT = "both sides have changed it"
    BLOCKED = "its path leads through a link or a file"


def parents(name: str) -> list[str]:
    """The directories above a name, outermost first and without the root."""
    parts = name.split("/")
    return ["/".join(parts[:length]) for length in range(1, len(parts))]


def own_name(kind: Literal["draft", "transfer", "project"], owner: str) -> str:
    """A name for a file or directory of ours, which no listing shows."""
    return f".harness-{kind}-{hashlib.sha256(os.fsencode(owner)).hexdigest()[:16]}"


def read_ignore_file(path: str) -> bytes | None:
    """None if there is no such file."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return None
        with open(path, "rb") as file:
            content = file.read(IGNORE_FILE_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if len(content) > IGNORE_FILE_BYTES:
        raise OSError(errno.EFBIG, f"{IGNORE_FILE} is larger than the limit of {IGNORE_FILE_BYTES} bytes")
    if os.path.basename(path) == IGNORE_FILE and os.path.islink(path):
        # Git follows such a link only before version 2.32. Without its exceptions, it hides what either would.
        return re.sub(rb"(?m)^(\xef\xbb\xbf)?!.*", b"", content)
    return content


class Tree:
    """The files under one directory. `writer` tells apart those who may change it at the same time."""

    def __init__(self, root: str, writer: str = "") -> None:
        self.root = root
        # The same for each of a writer's transfers, so that the next one clears what a killed one has left.
        self._draft = own_name("draft", writer)

    def list(self, directories: Sequence[str]) -> dict[str, Listing]:
        """List each directory. No file but the ignore file is opened."""
        return {directory: self._list(directory) for directory in directories}

    def pack(
        self, known: Mapping[str, Entry | None], pack: IO[bytes], budget: int
    ) -> tuple[Sequence[PathUpdate], dict[str, str]]:
        """The paths that are no longer as `known`, and why others cannot be told. New bytes are written to `pack`.

        A file that would take the pack past `budget` bytes is not read.
        """
        updates, problems = [], {}
        for name, old in known.items():
            offset = pack.tell()
            try:
                new = self._pack(name, old, pack, budget - offset)
            except OSError as error:
                problems[name] = error.strerror or str(error)
            else:
                if new != old:
                    updates.append(PathUpdate(name, old, new, offset))
        return updates, problems

    def find(self, directories: Sequence[str], entries: Sequence[Entry]) -> Sequence[str]:
        """The files below `directories` that have the content of one of `entries`."""
        sizes, digests = {entry.size for entry in entries}, {entry.content for entry in entries}
        found = []
        for directory in directories:
            for parent, _, names in os.walk(self.path(directory)):
                for path in (os.path.join(parent, name) for name in names):
                    with suppress(OSError):
                        size = os.lstat(path).st_size
                        if size in sizes and self._read(path, size)[0] in digests:
                            found.append(os.path.relpath(path, self.root))
        return found

    def update(self, update: PathUpdate, pack: IO[bytes], back_up: Callable[[str], None] | None = None) -> str:
        """Make the other side's change here, unless this side has changed the path too. Returns an `Outcome`.

        A file is replaced whole or not at all. `back_up` is called before a file or link is replaced or deleted.
        """
        try:
            return self._update(update, pack, back_up or (lambda name: None))
        except OSError as error:
            return error.strerror or str(error)

    def needs(self, update: PathUpdate) -> bool:
        """Whether `update` would do or report anything."""
        name, old, new, _ = update
        if self.is_blocked(name):
            return update.brings_content
        found = self._stat(name)
        if new is None:
            return found is not None
        if update.brings_content and not self.holds(name, new):
            return True
        return found is not None and _kind(found) == new.kind and _merged_mode(found, old, new) != _mode(found)

    def holds(self, name: str, entry: Entry | None) -> bool:
        """Whether the path has that content, whatever its mode. A file of another size is not read."""
        found = self._stat(name)
        if found is None or entry is None:
            return found is None and entry is None
        if _kind(found) != entry.kind:
            return False
        if entry.kind == "link":
            return os.readlink(self.path(name)) == entry.content
        if entry.kind == "file":
            return entry.size in (None, found.st_size) and self._read(name, found.st_size)[0] == entry.content
        return True

    def is_blocked(self, name: str) -> bool:
        """Whether a link or a file stands where one of the path's directories should."""
        found = (self._stat(parent) for parent in parents(name))
        return any(parent is not None and _kind(parent) != "directory" for parent in found)

    def path(self, name: str) -> str:
        """The absolute path of a name."""
        return os.path.join(self.root, name)

    def _list(self, directory: str) -> Listing:
        entries = {}
        try:
            for name in os.listdir(self.path(directory)):
                found = self._stat(os.path.join(directory, name))
                if found is not None and not _OWN_NAME.fullmatch(name):
                    entries[name] = (_kind(found), found.st_size)
            ignore_file = read_ignore_file(os.path.join(self.path(directory), IGNORE_FILE))
        except OSError as error:
            return Listing({}, None, error.strerror)
        return Listing(entries, None if ignore_file is None else ignore_file.decode("latin-1"), None)

    def _pack(self, name: str, old: Entry | None, pack: IO[bytes], room: int) -> Entry | None:
        found = self._stat(name)
        if found is None:
            return None
        kind, mode = _kind(found), _mode(found)
        if kind != "file":
            return Entry(kind, os.readlink(self.path(name)) if kind == "link" else "", mode, 0)
        if old is not None and self.holds(name, old):
            return Entry(kind, old.content, mode, found.st_size)
        if found.st_size > room:
            raise OSError(errno.EFBIG, "it is past the size limit of one transfer")
        digest, size = self._read(name, found.st_size, pack)
        return Entry(kind, digest, mode, size)

    def _read(self, name: str, size: int, copy: IO[bytes] | None = None) -> tuple[str, int]:
        # The flags matter if a link or a pipe has just taken the file's place.
        with open(os.open(self.path(name), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            return copy_bytes(file, size, copy)

    def _update(self, update: PathUpdate, pack: IO[bytes], back_up: Callable[[str], None]) -> str:
        name, old, new, offset = update
        if not self.needs(update):
            return Outcome.NOT_NEEDED
        if self.is_blocked(name):
            return Outcome.BLOCKED
        path, found = self.path(name), self._stat(name)
        if new is not None and found is not None and (not update.brings_content or self.holds(name, new)):
            os.chmod(path, (stat.S_IMODE(found.st_mode) & ~0o777) | _merged_mode(found, old, new))
            return Outcome.DONE
        is_free_for_directory = found is None and new is not None and new.kind == "directory"
        if not (is_free_for_directory or self.holds(name, old)):
            return Outcome.CONFLICT
        directory = os.path.dirname(path)
        self._make_parents(name)
        with _writable(directory), _cleared(os.path.join(directory, self._draft)) as draft:
            if new is not None:
                pack.seek(offset)
                _create(draft, new, _merged_mode(found, old, new), pack, owner=found or os.stat(directory))
            if _version(self._stat(name)) != _version(found):
                return Outcome.CONFLICT
            if found is not None and _kind(found) == "directory":
                if os.listdir(path):  # what is left in it is ignored, or new on this side
                    return Outcome.NOT_NEEDED if new is None else Outcome.CONFLICT
                os.rmdir(path)
            elif found is not None:
                back_up(name)
                if new is None or new.kind == "directory":
                    os.unlink(path)
            if new is not None:
                os.replace(draft, path)
        return Outcome.DONE

    def _make_parents(self, name: str) -> None:
        for parent in parents(name):
            if self._stat(parent) is None:
                with _writable(os.path.dirname(self.path(parent))):
                    os.mkdir(self.path(parent))

    def _stat(self, name: str) -> os.stat_result | None:
        try:
            return os.lstat(self.path(name))
        except (FileNotFoundError, NotADirectoryError):
            return None


def _kind(found: os.stat_result) -> Kind:
    kinds: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFLNK: "link", stat.S_IFDIR: "directory"}
    return kinds.get(stat.S_IFMT(found.st_mode), "special")


def _mode(found: os.stat_result) -> int:
    return 0 if stat.S_ISLNK(found.st_mode) else found.st_mode & 0o777


def _version(found: os.stat_result | None) -> tuple[int, int, int] | None:
    return None if found is None else (found.st_ino, found.st_size, found.st_mtime_ns)


def _merged_mode(found: os.stat_result | None, old: Entry | None, new: Entry) -> int:
    """This side's mode, with the bits that the other side has changed."""
    if found is None or _kind(found) != new.kind:
        return new.mode & 0o777
    changed = (old.mode ^ new.mode) & 0o777 if old is not None and old.kind == new.kind else 0
    return (_mode(found) & ~changed) | (new.mode & changed)


def copy_bytes(source: IO[bytes], size: int, copy: IO[bytes] | None) -> tuple[str, int]:
    """The digest and length of at most `size` bytes, so that a file that keeps growing has an end."""
    digest, length = hashlib.sha256(), 0
    while chunk := source.read(min(size - length, _CHUNK)):
        digest.update(chunk)
        length += len(chunk)
        if copy:
            copy.write(chunk)
    return digest.hexdigest(), length


def _create(path: str, entry: Entry, mode: int, pack: IO[bytes], owner: os.stat_result) -> None:
    if entry.kind == "link":
        os.symlink(entry.content, path)
    elif entry.kind == "directory":
        os.mkdir(path, 0o700)
    else:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            digest, _ = copy_bytes(pack, entry.size or 0, file)
        if digest != entry.content:
            raise OSError(errno.EIO, "its bytes were damaged on the way")
    with suppress(OSError):  # only root can give a file away, and only root would otherwise take it
        os.lchown(path, owner.st_uid, owner.st_gid)
    if entry.kind != "link":
        os.chmod(path, (os.stat(path).st_mode & stat.S_ISGID) | mode)


@contextmanager
def _writable(directory: str) -> Iterator[None]:
    """A read-only directory is one on both sides, and its files must still get into it."""
    mode = stat.S_IMODE(os.stat(directory).st_mode)
    if os.access(directory, os.W_OK):
        yield
        return
    os.chmod(directory, mode | stat.S_IWUSR)
    try:
        yield
    finally:
        os.chmod(directory, mode)


@contextmanager
def _cleared(draft: str) -> Iterator[str]:
    _remove(draft)
    try:
        yield draft
    finally:
        _remove(draft)


def _remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def _serve(request_path: str, pack_path: str) -> None:
    """Answer one request of `remote.py`."""
    with open(request_path, "rb") as file:
        request = json.load(file)
    tree = Tree(request["root"])
    answer: object
    if request["op"] == "list":
        answer = tree.list(request["directories"])
    elif request["op"] == "find":
        answer = tree.find(request["directories"], [Entry(*entry) for entry in request["entries"]])
    elif request["op"] == "pack":
        known = {name: entry and Entry(*entry) for name, entry in request["known"].items()}
        with open(pack_path, "wb") as pack:
            answer = tree.pack(known, pack, request["budget"])
    else:
        try:
            os.makedirs(tree.root, exist_ok=True)
        except OSError as error:
            sys.exit(f"Cannot make the folder {tree.root}: {error.strerror}")
        with open(pack_path, "rb") as pack:
            answer = [
                tree.update(PathUpdate(name, old and Entry(*old), new and Entry(*new), offset), pack)
                for name, old, new, offset in request["updates"]
            ]
    sys.stdout.write(json.dumps(answer))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
