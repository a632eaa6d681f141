"""Reads and writes files. Relative paths start at the guest's own directory, the sandbox's default."""

from __future__ import annotations

import errno
import os
import stat
from contextlib import suppress

from .link import CHUNK, LinkChannel
from .operation import NoFields
from .requests import ReadRequest, WriteRequest


async def read(channel: LinkChannel, request: ReadRequest) -> None:
    """Say whether the file exists, and then send its bytes. Raises `OSError` for anything but a regular file."""
    try:
        # Without O_NONBLOCK a named pipe would hold up the whole guest.
        descriptor = os.open(request["path"], os.O_RDONLY | os.O_NONBLOCK)
    except (FileNotFoundError, NotADirectoryError):
        channel.post_json({"found": False})
        return
    try:
        _refuse_special(request["path"], os.fstat(descriptor).st_mode)
        channel.post_json({"found": True})
        while data := os.read(descriptor, CHUNK):
            await channel.write(data)
    finally:
        os.close(descriptor)


async def write(channel: LinkChannel, request: WriteRequest) -> NoFields:
    """Replace the file once all of it has arrived, so that a write that is cut short loses nothing."""
    path = os.path.realpath(request["path"])
    mode = request.get("mode")
    with suppress(FileNotFoundError):
        old_mode = os.stat(path).st_mode
        _refuse_special(path, old_mode)
        os.close(os.open(path, os.O_WRONLY))  # renaming would get round the file's permissions
        if mode is None:
            mode = stat.S_IMODE(old_mode)
    directory = os.path.dirname(path)
    os.makedirs(directory, exist_ok=True)
    draft = os.path.join(directory, f".partial-{os.urandom(6).hex()}")
    try:
        with open(draft, "xb") as file:  # noqa: ASYNC230 - local writes of one chunk do not need a thread
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            while data := await channel.read():
                file.write(data)
        if not channel.closed.done():
            os.replace(draft, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), path) from None
    finally:
        with suppress(OSError):
            os.unlink(draft)
    return {}


def _refuse_special(path: str, mode: int) -> None:
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "Not a regular file", path)
