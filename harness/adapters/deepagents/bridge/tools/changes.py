"""Changes to files. Each happens whole or not at all, and at exactly the path given: no link is followed."""

import errno
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePath

from harness.adapters.deepagents.bridge.tools.reading import check_regular, read_whole

# Unlike O_RDONLY, O_PATH passes through a directory that cannot be listed.
_DIRECTORY = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


def write(path: str, data: bytes) -> None:
    """Create or replace a file, and the directories above it."""
    with _parent(path, create=True) as (directory, name):
        try:
            old = _open_writable(directory, name)
        except FileNotFoundError:
            _replace(directory, name, data)
            return
        try:
            _replace(directory, name, data, like=old)
        finally:
            os.close(old)


def rewrite(path: str, change: Callable[[bytes], bytes], max_bytes: int) -> None:
    """Replace a file's content by what `change` makes of it. Fails if somebody else changes the file meanwhile."""
    with _parent(path) as (directory, name), open(_open_writable(directory, name), "rb") as old:
        version = _version(os.fstat(old.fileno()))
        data = change(read_whole(old, max_bytes))
        _replace(directory, name, data, like=old.fileno(), version=version)


def delete(path: str) -> None:
    """Remove a file, a link, or a directory with all that is in it."""
    with _parent(path) as (directory, name):
        if stat.S_ISDIR(os.lstat(name, dir_fd=directory).st_mode):
            shutil.rmtree(name, dir_fd=directory)
        else:
            os.unlink(name, dir_fd=directory)


@contextmanager
def _parent(path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
    """The open directory that holds `path`, and the name in it. A link that has appeared on the way is an error."""
    location = PurePath(path)
    directory = os.open("/", _DIRECTORY)
    try:
        for part in location.parent.parts[1:]:
            if create and not os.access(part, os.F_OK, dir_fd=directory):
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=directory)
            outer = directory
            directory = os.open(part, _DIRECTORY, dir_fd=outer)
            os.close(outer)
        yield directory, location.name
    finally:
        os.close(directory)


def _open_writable(directory: int, name: str) -> int:
    """Open a file that is about to be replaced. Refuses a read-only one, which a rename would replace as well."""
    status = os.lstat(name, dir_fd=directory)
    check_regular(status)
    if not status.st_mode & 0o222 or not os.access(name, os.W_OK, dir_fd=directory):
        raise PermissionError(errno.EACCES, "The file is read-only")
    return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory)


def _replace(
    directory: int, name: str, data: bytes, *, like: int | None = None, version: tuple[int, ...] | None = None
) -> None:
    """Write a temporary file and rename it to `name`.

    It takes the attributes of the open file `like`. Fails if `name` is no longer at `version`.
    """
    temporary = f".harness-{os.urandom(6).hex()}.tmp"
    mode = 0o666 if like is None else 0o600
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=directory)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if like is not None:
                _copy_attributes(like, descriptor)
                os.fsync(descriptor)
        if version and version != _version(os.lstat(name, dir_fd=directory)):
            raise OSError(errno.EBUSY, "Another program changed the file meanwhile. Read it again.")
        os.replace(temporary, name, src_dir_fd=directory, dst_dir_fd=directory)
    except BaseException:
        os.unlink(temporary, dir_fd=directory)
        raise


def _copy_attributes(source: int, copy: int) -> None:
    """The mode, and as much of the group, owner and extended attributes as this user may set."""
    status = os.fstat(source)
    with suppress(OSError):
        os.fchown(copy, -1, status.st_gid)
        os.fchown(copy, status.st_uid, -1)
    if sys.platform == "linux":
        with suppress(OSError):
            for name in os.listxattr(source):
                with suppress(PermissionError):
                    os.setxattr(copy, name, os.getxattr(source, name))
    os.fchmod(copy, stat.S_IMODE(status.st_mode))


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_ctime_ns
