"""The user's project folder on this machine: what is in it, and writing to it without leaving it."""

import hashlib
import os
import secrets
import stat
import subprocess
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

# `.git` holds credentials and hooks that run on this machine. The others are large and tied to one platform.
NEVER_COPIED = (".git", ".venv", "__pycache__", "node_modules")
DIRECTORY = "directory"


def fingerprint(content: IO[bytes], mode: int) -> str:
    digest = hashlib.sha256()
    while chunk := content.read(1 << 20):
        digest.update(chunk)
    return digest.hexdigest() + ("+x" if mode & stat.S_IXUSR else "")


def link_fingerprint(target: str) -> str:
    return f"-> {target}"


def may_cross(name: str) -> bool:
    """Whether a path is one that is copied. Case is ignored, as it is by macOS's file system."""
    return "\0" not in name and not {part.lower() for part in name.split("/")} & {"", ".", "..", *NEVER_COPIED}


@dataclass
class Folder:
    root: Path

    def names(self, *, ask_git: bool = True) -> Iterator[str]:
        """Its files and links, without those that git ignores."""
        for name in filter(may_cross, (self._known_to_git() if ask_git else []) or os.listdir(self.root)):
            path = self.root / name
            if self.is_blocked(name):
                continue
            if path.is_symlink() or path.is_file():
                yield name
            elif path.is_dir():
                yield from (f"{name}/{inner}" for inner in Folder(path).names(ask_git=(path / ".git").exists()))

    def ignored(self, names: Collection[str]) -> set[str]:
        if not names or not self._known_to_git():
            return set()
        asked = "".join(f"./{name}\0" for name in names if not self.is_blocked(name))
        return {name[2:] for name in self._git("check-ignore", "-z", "--stdin", "--no-index", input=asked)}

    def is_blocked(self, name: str) -> bool:
        """Whether a link or a file stands where one of the path's directories should."""
        parents = (self.root / parent for parent in Path(name).parents[:-1])
        return any(parent.is_symlink() or (parent.exists() and not parent.is_dir()) for parent in parents)

    def fingerprint(self, name: str) -> str | None:
        path = self.root / name
        if path.is_symlink():
            return link_fingerprint(os.readlink(path))
        if not path.is_file():
            return DIRECTORY if path.exists() else None
        with path.open("rb") as file:
            return fingerprint(file, os.fstat(file.fileno()).st_mode)

    def write(self, name: str, content: bytes, *, executable: bool) -> None:
        """Replace a file whole or not at all. It keeps its permissions, apart from `executable`."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".draft-{secrets.token_hex(8)}")
        try:
            draft.touch(0o600 if path.is_file() else 0o666, exist_ok=False)
            draft.write_bytes(content)
            mode = (path if path.is_file() else draft).stat().st_mode & 0o666
            draft.chmod(mode | (mode & 0o444) >> 2 if executable else mode)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def delete(self, name: str) -> None:
        (self.root / name).unlink()
        with suppress(OSError):
            for parent in Path(name).parents[:-1]:
                (self.root / parent).rmdir()

    def _known_to_git(self) -> list[str]:
        listed = self._git("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--deduplicate")
        return [name.rstrip("/") for name in listed]  # a repository inside this one is listed as `name/`

    def _git(self, *arguments: str, input: str = "") -> list[str]:
        """Nothing, if git is not installed or this is no repository."""
        try:
            done = subprocess.run(["git", *arguments], cwd=self.root, input=os.fsencode(input), capture_output=True)
        except FileNotFoundError:
            return []
        return os.fsdecode(done.stdout).split("\0")[:-1]
