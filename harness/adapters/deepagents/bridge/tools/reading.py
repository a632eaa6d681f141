"""Reading files of any size and encoding in bounded memory and time. Pipes and devices are never opened."""

import codecs
import errno
import io
import os
import stat
import time
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from harness.limits import MIB

_BLOCK_CHARS = MIB // 4
_LINE_CHARS = 16 * MIB
_WINDOW_CHARS = 100_000  # a little more than Deep Agents shows
_COUNTED_CHARS = 256 * MIB
_READ_SECONDS = 30


class _LineWindow(NamedTuple):
    lines: list[str]
    total: int | None
    """The number of lines in the file, unless it is too large to count them."""


def check_regular(status: os.stat_result) -> None:
    """Raise `OSError` unless `status` is that of a regular file."""
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, "Is a directory")
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file")


def open_regular(path: str) -> io.BufferedReader:
    """Open a file for reading. Raises `OSError` for a directory, pipe or device."""
    check_regular(os.stat(path))
    return io.BufferedReader(io.FileIO(os.open(path, os.O_RDONLY | os.O_NONBLOCK)))


def read_whole(file: BinaryIO, max_bytes: int) -> bytes:
    """The file's bytes. Raises `OSError` if it has more than `max_bytes`."""
    if os.fstat(file.fileno()).st_size > max_bytes:
        raise OSError(errno.EFBIG, f"The file is larger than {max_bytes // MIB} MiB, the limit of this tool")
    return file.read()


def encoding_of(start: bytes) -> str:
    """The codec for a file that begins with `start`. It keeps a byte-order mark, so that it is written back."""
    return {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(start[:2], "utf-8")


def text_blocks(file: io.BufferedReader, deadline: float) -> Iterator[str]:
    """The text as the model sees it: LF for CRLF, no byte-order mark, and U+FFFD for bytes that cannot be decoded.

    A block ends where a line does, unless that line has many megabytes. Raises `TimeoutError` at the deadline.
    """
    with io.TextIOWrapper(file, encoding_of(file.peek(2)), errors="replace", newline="\n") as text:
        block = text.read(_BLOCK_CHARS).removeprefix("\ufeff")
        while block:
            block += text.readline(_LINE_CHARS)
            yield block.replace("\r\n", "\n") if "\r" in block else block
            if time.monotonic() > deadline:
                raise TimeoutError(errno.ETIMEDOUT, "The file is too large to read that far")
            block = text.read(_BLOCK_CHARS)


def is_binary(file: io.BufferedReader) -> bool:
    """Whether the file's first bytes hold a NUL, which is how git decides. UTF-16 counts as text."""
    start = file.peek(1)
    return b"\0" in start and encoding_of(start) == "utf-8"


def read_lines(file: io.BufferedReader, offset: int, limit: int) -> _LineWindow:
    """Up to `limit` lines, after the first `offset`. There are fewer if they are long."""
    lines: list[str] = []
    passed = 0  # the lines that end before the current block
    scanned_chars = 0
    kept_chars = 0
    full = False
    last_line_is_open = False
    for block in text_blocks(file, time.monotonic() + _READ_SECONDS):
        if full and scanned_chars > _COUNTED_CHARS:
            return _LineWindow(lines, None)
        count = block.count("\n")
        if not full and passed + count >= offset:
            for line in block.removesuffix("\n").split("\n")[max(offset - passed, 0) :]:
                lines.append(line)
                kept_chars += len(line) + 1
                full = len(lines) == limit or kept_chars > _WINDOW_CHARS
                if full:
                    break
        passed += count
        scanned_chars += len(block)
        last_line_is_open = not block.endswith("\n")
    if last_line_is_open:
        passed += 1
    return _LineWindow(lines, passed)
