"""The state folder: a record for each sandbox and snapshot, and a directory for its files."""

import asyncio
import fcntl
import hashlib
import os
import re
import secrets
import shutil
import stat
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path
from typing import ClassVar, Literal, Self

from platformdirs import user_state_path
from pydantic import Field

from harness._util.json_values import JsonObject
from harness._util.models import WireModel
from harness._util.stored import read_stored, write_stored
from harness.errors import SandboxError
from mock_sandbox.settings import Spec

VERSION = 1
EXPIRED = "It reached the end of its lifetime"
NO_TERM = -1  # of a handle that has not held its sandbox
LOCK_POLL_SECONDS = 0.02
TEMPLATE_DAYS = 30  # a template that no sandbox has started from for this long is reclaimed
BACKUPS = "backups"  # the folder of the files that `--apply` has replaced or deleted
REGISTRIES = "registries"  # the folder of what package indexes have said about themselves
BOOTSTRAP_CACHE = "bootstrap-uv-cache"  # not `uv-cache`, which may be the user's own

_RECORD_FOLDERS = ("sandboxes", "snapshots", "vercel-sandboxes", "vercel-snapshots", "supervisors")
_OTHER_FOLDERS = ("tools", BOOTSTRAP_CACHE, BACKUPS, REGISTRIES)
_OUR_ENTRY = re.compile(r"(?!\d+$)[0-9a-f]{12}|[0-9a-f]{16}\.(json|lock|log)")


def home() -> Path:
    """The state folder: `HARNESS_HOME`, or else the user's usual place for state."""
    return Path(os.environ.get("HARNESS_HOME") or user_state_path("harness-kit")).expanduser().absolute()


def folder(name: str) -> Path:
    """A private folder in the state folder."""
    root = home()
    path = root / name
    try:
        if not path.is_dir():
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.mkdir(mode=0o700, exist_ok=True)
        _make_private(root)
    except OSError as error:
        raise SandboxError(
            f"Cannot use the state folder {root}: {error}. Set HARNESS_HOME to a folder that you can write."
        ) from error
    return path


def entries(name: str) -> list[Path]:
    """What we have put in a folder of records. The state folder may be one that has the user's things too."""
    return _our_entries(folder(name))


def _our_entries(path: Path) -> list[Path]:
    return [entry for entry in path.iterdir() if _OUR_ENTRY.fullmatch(entry.name)]


@cache
def _make_private(root: Path) -> None:
    """Close what is open to other users. A folder that has other things in it keeps its mode, and so do they."""
    names = set(os.listdir(root))
    is_ours = names <= {*_RECORD_FOLDERS, *_OTHER_FOLDERS}
    paths = []
    if is_ours:
        paths += [root, *(root / name for name in names)]
    for name in names.intersection(_RECORD_FOLDERS):
        ours = _our_entries(root / name)
        if ours:
            paths.append(root / name)
        for entry in ours:
            paths += [entry, *entry.glob("*")]
    for path in paths:
        if path != root and path.is_symlink():
            continue
        with suppress(FileNotFoundError):
            found = path.stat()
            if found.st_mode & 0o077 and found.st_uid == os.getuid():
                path.chmod(found.st_mode & 0o700)


def runtime_folder() -> Path:
    """A private folder for sockets, whose paths must be short wherever the state folder is."""
    path = Path(f"/tmp/harness-kit-{os.getuid()}")
    path.mkdir(mode=0o700, exist_ok=True)
    found = path.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise SandboxError(f"{path} must be a directory that only you can use. Remove it and try again.")
    return path


def new_key() -> str:
    """Twelve hex digits with a letter among them, as a folder of the user's may be named for a date and time."""
    return secrets.choice("abcdef") + secrets.token_hex(6)[1:]


def digest(*parts: object) -> str:
    """Sixteen hex digits that stand for the `repr` of `parts`, for use in names."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def try_lock(path: Path) -> int | None:
    """Lock a file or directory. Returns a descriptor that holds the lock until it is closed, or None if another has it.

    Raises `FileNotFoundError` if there is nothing at `path`.
    """
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def is_locked(path: Path) -> bool:
    """Whether anyone holds the lock on a file or directory. One that does not exist is not locked."""
    try:
        descriptor = try_lock(path)
    except FileNotFoundError:
        return False
    if descriptor is None:
        return True
    os.close(descriptor)
    return False


@asynccontextmanager
async def locked(path: Path, *, create: bool = False) -> AsyncIterator[None]:
    """Wait for the lock on a file or directory, and hold it for the block or until this process ends.

    With `create`, a missing `path` is made as an empty file. Without, it raises `FileNotFoundError`.
    """
    while True:  # polls, as a thread that is blocked in `flock` could not be cancelled
        if create:
            os.close(os.open(path, os.O_RDONLY | os.O_CREAT, 0o600))
        descriptor = try_lock(path)
        if descriptor is not None:
            break
        await asyncio.sleep(LOCK_POLL_SECONDS)
    try:
        yield
    finally:
        os.close(descriptor)


def name_is_taken(name: str) -> SandboxError:
    """The error for a new sandbox whose name another has."""
    return SandboxError(f"There is already a sandbox {name!r}. Resume it, or remove it with `harness sandbox rm`.")


class NoSuchSandbox(SandboxError):
    """There is no record of the sandbox, or its name has gone to another."""


def no_such_sandbox(name: str) -> SandboxError:
    """The error for a name that no sandbox has."""
    return NoSuchSandbox(f"There is no sandbox {name!r}. It was destroyed, or HARNESS_HOME has changed.")


def remove_tree(path: Path) -> None:
    """Delete a directory if it exists, also where it has read-only directories in it."""
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():  # tools such as Go leave directories that their owner may not change
        for parent, names, _ in os.walk(path):
            for name in names:
                child = Path(parent, name)
                if not child.is_symlink():
                    child.chmod(0o700)
        shutil.rmtree(path)


class StoredRecord(WireModel):
    """A JSON file and a directory in the state folder `kind`.

    `name` is the user's and may change or be any text. `key` names the directory, container or image.
    """

    kind: ClassVar[str]

    version: int = VERSION
    name: str
    key: str = Field(default_factory=new_key, pattern=r"^[0-9a-f]+$")
    spec: Spec
    docker_host: str | None = None
    layers: list[str] = Field(default_factory=list)
    """The keys of the templates whose shared files this one links to."""
    created_at: float = Field(default_factory=time.time)

    @classmethod
    def path_of(cls, name: str) -> Path:
        """Where the record of that name is, or would be, stored."""
        return folder(cls.kind) / f"{digest(name)}.json"

    @classmethod
    def find(cls, name: str) -> Self | None:
        """The record of that name, or None."""
        return cls.read(cls.path_of(name))

    @classmethod
    def all(cls) -> Iterator[Self]:
        """Every record of this kind, in no order."""
        return filter(None, (cls.read(path) for path in entries(cls.kind) if path.suffix == ".json"))

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """The record in that file, or None if there is no file. Raises `SandboxError` for a damaged or newer one."""
        try:
            return read_stored(cls, path, SandboxError, "Delete it, then run `harness sandbox prune`.")
        except FileNotFoundError:
            return None

    @property
    def directory(self) -> Path:
        """Where its files are. It may not exist."""
        return folder(self.kind) / self.key

    def save(self, *, new: bool = False) -> None:
        """Write the record whole or not at all. With `new`, a name that is taken raises `FileExistsError`."""
        # The draft is in the directory, so a record cannot be written again once its files have been deleted.
        write_stored(self.path_of(self.name), self.to_wire(), draft=self.directory / "record.partial", new=new)

    def forget(self) -> None:
        """Delete the record, unless its name has since gone to another."""
        stored = self.find(self.name)
        if stored and stored.key == self.key:
            with suppress(FileNotFoundError):
                self.path_of(self.name).unlink()


class Snapshot(StoredRecord):
    """Saved files that sandboxes can start from. Made by `LocalSession.snapshot`.

    A template is a snapshot that holds what the `on_first_create` hook of an identity made.

    Attributes:
        name: What `LocalSandbox(snapshot=...)` takes.
        identity: A template's identity, and None for any other snapshot.
        size: About how many bytes were saved. A template's is 0, except on Docker.
        created_at: When it was saved, in seconds since the epoch.
    """

    kind = "snapshots"

    identity: str | None = None
    size: int = 0

    def note_use(self) -> None:
        """Store that a sandbox is about to start from it, as the time of its record's file."""
        with suppress(FileNotFoundError):
            os.utime(self.path_of(self.name))

    @property
    def is_stale(self) -> bool:
        """Whether it is a template that no sandbox has started from for 30 days."""
        with suppress(FileNotFoundError):
            unused_seconds = time.time() - self.path_of(self.name).stat().st_mtime
            return self.identity is not None and unused_seconds > TEMPLATE_DAYS * 24 * 3600
        return False

    @property
    def is_needed(self) -> bool:
        """Whether a sandbox or another snapshot stands on its files."""
        others = (*SandboxRecord.all(), *Snapshot.all())
        return any(self.key in other.layers for other in others if other.key != self.key)


class ContainerUser(WireModel):
    """The ids of a container's user, and how that user comes to own what is mounted. See `docker_users`."""

    uid: int
    gid: int
    mapping: Literal["keep-id", "idmap", "root"] | None = None


class SandboxRecord(StoredRecord):
    """What is stored of a sandbox, so that any program can list or resume it. It holds no secret."""

    kind = "sandboxes"

    image_name: str | None = None
    """The image as the user named it. `spec` has its id."""
    container_user: ContainerUser | None = None
    """None on other engines than Docker, and in the records of earlier releases."""
    ports: list[int] = Field(default_factory=list)
    gateway: JsonObject | None = None
    supervisor: str = ""
    expires_at: float | None = None
    """When it will be stopped. None once it has stopped."""
    kept: bool = False
    """It has been detached or stopped, so its files outlive any owner."""
    ended_because: str | None = None
    term: int = 0
    """Counts its holders. Only the handle of the latest term may end it."""

    @property
    def has_expired(self) -> bool:
        """Whether it stopped at the end of its lifetime, which every release stores by starting with `EXPIRED`."""
        return self.ended_because is not None and self.ended_because.startswith(EXPIRED)

    @property
    def has_unapplied_changes(self) -> bool:
        """Whether it has work that is not yet in the user's folder. `harness sandbox prune` spares it if so."""
        return (self.directory / "unapplied").exists()

    def set_unapplied_changes(self, unapplied: bool) -> None:
        """Store the flag in a file of its own, as the supervisor would overwrite a change to the record."""
        marker = self.directory / "unapplied"
        if unapplied:
            marker.touch(mode=0o600)
        else:
            marker.unlink(missing_ok=True)


def is_running(record: SandboxRecord) -> bool:
    """Whether the sandbox runs. A supervisor that was killed leaves the record as it was, but not the lock."""
    return record.expires_at is not None and is_locked(record.directory)
