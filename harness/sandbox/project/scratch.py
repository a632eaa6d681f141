"""A temporary git repository on this machine, in which nobody's configuration, hooks or remotes count."""

import hashlib
import os
import struct
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from harness.sandbox.project.git import run_git

_SECONDS = 600
_PACK_TYPES = {"commit": 1, "tree": 2, "blob": 3}


class ScratchRepository:
    """A git directory with no work tree. Each call raises `GitError` if git fails."""

    def __init__(self, path: Path, object_format: str) -> None:
        self.path = path
        self.object_format = object_format
        self._unwritten: dict[str, bytes] = {}
        (path / "objects" / "info").mkdir(parents=True)
        (path / "refs").mkdir()
        (path / "HEAD").write_text("ref: refs/heads/main\n")
        (path / "config").write_text(format_config(object_format))

    def run(self, *arguments: str, input: bytes | IO[bytes] = b"", output: IO[bytes] | None = None) -> bytes:
        """What a git command prints, unless that goes to `output`."""
        env = {
            "PATH": os.environ.get("PATH", os.defpath),
            "GIT_DIR": str(self.path),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
            "GIT_FLUSH": "0",  # into a pipe, git would write each line by itself
        }
        if self._unwritten:
            run_git(["index-pack", "--stdin"], self.path, env, input=self._take_pack(), seconds=_SECONDS)
        return run_git(arguments, self.path, env, input=input, output=output, seconds=_SECONDS)

    def lines(self, *arguments: str, input: Iterable[str]) -> list[str]:
        """`run` for a command that reads lines and prints lines."""
        printed = self.run(*arguments, input=os.fsencode("".join(f"{line}\n" for line in input)))
        return os.fsdecode(printed).split("\n")[:-1]

    def write_object(self, kind: str, content: bytes) -> str:
        """Store an object, and return its id. All that are stored between two commands become one pack."""
        data = b"%s %d\0%s" % (kind.encode(), len(content), content)
        id = hashlib.new(self.object_format, data).hexdigest()
        self._unwritten[id] = _entry_header(kind, len(content)) + zlib.compress(content)
        return id

    def _take_pack(self) -> bytes:
        """In the format of gitformat-pack(5)."""
        entries, self._unwritten = self._unwritten, {}
        pack = b"".join([struct.pack(">4sII", b"PACK", 2, len(entries)), *entries.values()])
        return pack + hashlib.new(self.object_format, pack).digest()


@contextmanager
def scratch_repository(object_format: str) -> Iterator[ScratchRepository]:
    """An empty one, which is deleted afterwards."""
    with tempfile.TemporaryDirectory(prefix="harness-git-") as directory:
        yield ScratchRepository(Path(directory), object_format)


def _entry_header(kind: str, size: int) -> bytes:
    """The type and four bits of the size, then seven more in each byte. The top bit says that another follows."""
    header = bytearray([_PACK_TYPES[kind] << 4 | size & 0x0F])
    size >>= 4
    while size:
        header[-1] |= 0x80
        header.append(size & 0x7F)
        size >>= 7
    return bytes(header)


def format_config(object_format: str) -> str:
    """The least that a repository's `config` must say."""
    if object_format == "sha1":
        return "[core]\n\trepositoryformatversion = 0\n"
    return f"[extensions]\n\tobjectformat = {object_format}\n[core]\n\trepositoryformatversion = 1\n"
