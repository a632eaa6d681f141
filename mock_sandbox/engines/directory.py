"""What the engines have in common whose sandboxes are directories of this machine and run its own programs."""

import asyncio
import os
import secrets
import shutil
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from typing_extensions import override
from uv import find_uv_bin

from harness.errors import SandboxError
from mock_sandbox import state
from mock_sandbox.engines.base import GUEST, RUN_GUEST, STDERR_BYTES, Engine, Progress, SavedFiles
from mock_sandbox.guest.link import Link
from mock_sandbox.settings import Host, LaunchOptions, Spec
from mock_sandbox.state import SandboxRecord, Snapshot

PYTHON = Path(sys.base_prefix, "bin", f"python3.{sys.version_info.minor}").resolve()
BOOTSTRAP_ROOT = ".harness-bootstrap"
EXIT_SECONDS = 5


class DirectoryEngine(Engine):
    """A sandbox's files are `files/work` and `files/home` in its directory."""

    @override
    async def prepare(self, spec: Spec, host: Host, progress: Progress) -> str:
        return str(PYTHON)

    @override
    def layers_from(self, source: Snapshot) -> list[str]:
        return source.layers

    @override
    async def create(self, record: SandboxRecord, source: Snapshot | None, options: LaunchOptions) -> None:
        if source:
            await self.copy(source.directory / "files", record.directory)
        for name in ("files", "files/work", "files/home"):
            (record.directory / name).mkdir(mode=0o700, exist_ok=True)

    @override
    async def snapshot(self, record: SandboxRecord, snapshot: Snapshot) -> SavedFiles:
        if snapshot.identity:
            (record.directory / "files").rename(snapshot.directory / "files")
            _share_bootstrap_trees(snapshot.directory)
            return SavedFiles([*record.layers, snapshot.key])
        await self.copy(record.directory / "files", snapshot.directory)
        return SavedFiles(record.layers, await asyncio.to_thread(_size_of, snapshot.directory))

    async def copy(self, source: Path, parent: Path, confined: Sequence[str] = ()) -> None:
        """Copy a tree into `parent`, with `cp` run under the command `confined`. Raises `SandboxError`."""
        process = await asyncio.create_subprocess_exec(
            *confined, "cp", "-a", source, parent, stderr=asyncio.subprocess.PIPE
        )
        _, stderr = await process.communicate()
        if process.returncode:
            raise SandboxError(f"Cannot copy a sandbox's files: {stderr[-STDERR_BYTES:].decode(errors='replace')}")


class GuestProcess:
    """A guest that is a child of the supervisor."""

    def __init__(self, process: asyncio.subprocess.Process, stream: socket.socket) -> None:
        self._process = process
        self._stream = stream
        self._stderr = asyncio.create_task(self._stderr_tail())

    @classmethod
    async def start(cls, confined: Sequence[str] = (), package_parent: Path = GUEST.parent) -> "GuestProcess":
        """Start a guest under the command `confined`, within which its package lies in `package_parent`."""
        ours, theirs = socket.socketpair()
        program = f"import sys; sys.path.append({str(package_parent)!r}); {RUN_GUEST}"
        with theirs:
            process = await asyncio.create_subprocess_exec(
                *confined,
                *(str(PYTHON), "-I", "-S", "-X", "utf8", "-c", program),
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=asyncio.subprocess.PIPE,
                env={},
                start_new_session=True,
            )
        return cls(process, ours)

    @property
    def exit_code(self) -> int | None:
        """None while it runs, and negative if a signal ended it."""
        return self._process.returncode

    async def connect(self, link: Link) -> None:
        """Put `link` on the guest's standard input and output."""
        await asyncio.get_running_loop().create_connection(lambda: link, sock=self._stream)

    async def end(self) -> str:
        """Close the guest's stream, kill it if it does not then exit, and return the end of its stderr."""
        self._stream.close()
        await asyncio.wait([self._stderr], timeout=EXIT_SECONDS)
        if not self._stderr.done():
            with suppress(ProcessLookupError):
                self._process.kill()
        await self._process.wait()
        return await self._stderr

    async def _stderr_tail(self) -> str:
        assert self._process.stderr
        tail = b""
        while data := await self._process.stderr.read(STDERR_BYTES):
            tail = (tail + data)[-STDERR_BYTES:]
        return tail.decode(errors="replace")


def tools_folder(extra: dict[str, str] | None = None) -> Path:
    """A folder for the front of `PATH`, with links to our Python and uv. Templates rely on its name staying put."""
    tools = {"python3": str(PYTHON), "python": str(PYTHON), "uv": os.path.realpath(find_uv_bin()), **(extra or {})}
    path = state.folder("tools") / state.digest(tools)
    if not path.exists():
        draft = path.with_suffix(f".{secrets.token_hex(4)}")
        draft.mkdir(mode=0o700)
        for name, target in tools.items():
            (draft / name).symlink_to(target)
        try:
            draft.rename(path)
        except OSError:  # another supervisor was quicker
            shutil.rmtree(draft)
    return path


def _share_bootstrap_trees(template: Path) -> None:
    """Move what recipes installed to `shared`, and leave links, so that a start copies a few names and no tree."""
    root = template / "files" / "work" / BOOTSTRAP_ROOT
    shared = template / "shared"
    if root.is_symlink() or not root.is_dir():
        shared.mkdir()
        return
    root.rename(shared)
    _mirror(shared, root, depth=1)


def _mirror(source: Path, target: Path, depth: int) -> None:
    target.mkdir()
    for entry in source.iterdir():
        if entry.is_symlink() or entry.is_file():
            shutil.copy2(entry, target / entry.name, follow_symlinks=False)
        elif depth and entry.is_dir():
            _mirror(entry, target / entry.name, depth - 1)
        else:
            (target / entry.name).symlink_to(entry)


def _size_of(directory: Path) -> int:
    size = 0
    for parent, _, names in os.walk(directory):
        size += sum(Path(parent, name).lstat().st_size for name in names)
    return size
