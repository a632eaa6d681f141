"""Writes an uploaded archive into a sandbox. It is checked whole first, so a refused one writes nothing."""

import asyncio
import io
import posixpath
import tarfile
import tempfile
import zlib
from collections.abc import AsyncIterable, AsyncIterator
from typing import IO

from harness import limits
from harness.errors import LimitError
from mock_sandbox.local.session import LocalSession
from mock_sandbox.vercel_api.errors import bad_request

_MAX_MEMBERS = 200_000
_PIECE_BYTES = 256 * 1024
_WRITES_AT_ONCE = 32


async def extract(box: LocalSession, upload: AsyncIterable[bytes], directory: str) -> None:
    """Unpack a gzipped tar archive. Raises `ApiError` for a bad or unsafe one, and `LimitError` for a huge one."""
    with tempfile.SpooledTemporaryFile(limits.MIB) as spool:
        async for chunk in upload:
            spool.write(chunk)
            _check_size(spool.tell())
        spool.seek(0)
        try:
            with tarfile.open(fileobj=spool, mode="r:gz") as archive:
                members = await asyncio.to_thread(_checked_members, archive)
                await _write(box, archive, members, directory)
        except (tarfile.TarError, EOFError, zlib.error) as error:
            raise bad_request(f"The body is not a gzipped tar archive: {error}") from None


async def make_directory(box: LocalSession, path: str, *, recursive: bool) -> None:
    """Run `mkdir` in the sandbox, and raise `ApiError` with its message if it fails."""
    process = await box.spawn(["mkdir", *(["-p"] if recursive else []), "--", path])
    stderr = b"".join([chunk async for chunk in process.stderr])
    if await process.wait():
        raise bad_request(stderr.decode(errors="replace").strip())


def _checked_members(archive: tarfile.TarFile) -> list[tarfile.TarInfo]:
    members = []
    for member in archive:
        if member.name.startswith("/") or posixpath.normpath(member.name).split("/")[0] == ".." or "\0" in member.name:
            raise bad_request(f"The archive entry {member.name!r} leads out of its folder")
        if not (member.isfile() or member.isdir()) or member.issparse():
            raise bad_request(f"The archive entry {member.name!r} is neither a plain file nor a directory")
        _check_size(member.offset_data + member.size)
        members.append(member)
        if len(members) > _MAX_MEMBERS:
            raise LimitError(f"The archive has more than the limit of {_MAX_MEMBERS} entries")
    return members


def _check_size(size: int) -> None:
    if size > limits.FILE_BYTES + limits.MIB:  # a file at the limit comes with headers
        raise LimitError(f"The archive is larger than the limit of {limits.FILE_BYTES} bytes")


async def _write(box: LocalSession, archive: tarfile.TarFile, members: list[tarfile.TarInfo], directory: str) -> None:
    """Small files go in batches. The archive is still read in order, since going back means unpacking it again."""
    latest = {posixpath.normpath(posixpath.join(directory, member.name)): member for member in members}
    batch: list[tuple[str, bytes, int]] = []
    for path, member in sorted(latest.items(), key=lambda entry: entry[1].offset):
        content = archive.extractfile(member)
        if content is None:
            await make_directory(box, path, recursive=True)
        elif member.size > _PIECE_BYTES:
            await box.write_stream(path, _pieces(content), mode=member.mode & 0o7777)
        else:
            batch.append((path, content.read(), member.mode & 0o7777))
        if len(batch) == _WRITES_AT_ONCE:
            await _write_batch(box, batch)
    await _write_batch(box, batch)


async def _write_batch(box: LocalSession, batch: list[tuple[str, bytes, int]]) -> None:
    writes = [box.write_stream(path, _pieces(io.BytesIO(data)), mode=mode) for path, data, mode in batch]
    batch.clear()
    for outcome in await asyncio.gather(*writes, return_exceptions=True):
        if outcome:
            raise outcome


async def _pieces(file: IO[bytes]) -> AsyncIterator[bytes]:
    while piece := file.read(_PIECE_BYTES):
        yield piece
