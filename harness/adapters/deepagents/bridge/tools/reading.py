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
_WINDOW_CHARS = 100_000  # a little more than the runtime shows
_COUNTED_CHARS = 256 * MIB
_READ_SECONDS = 30


class Window(NamedTuple):
    lines: list[str]
    total: int | None
    """The number of lines in the file, unless it is too large to count them."""


def check_regular(status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, "Is a directory")
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file")


def open_regular(path: str) -> io.BufferedReader:
    check_regular(os.stat(path))
    return io.BufferedReader(io.FileIO(os.open(path, os.O_RDONLY | os.O_NONBLOCK)))


def read_whole(file: BinaryIO, max_bytes: int) -> bytes:
    if os.fstat(file.fileno()).st_size > max_bytes:
        raise OSError(errno.EFBIG, f"The file is larger than {max_bytes // MIB} MiB, the limit of this tool")
    return file.read()


def encoding_of(start: bytes) -> str:
    """A codec that leaves the byte-order mark in the text, so that it is written back."""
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
    """As git decides it, but for UTF-16."""
    start = file.peek(1)
    return b"\0" in start and encoding_of(start) == "utf-8"


def read_lines(file: io.BufferedReader, offset: int, limit: int) -> Window:
    """Up to `limit` lines, after the first `offset`. There are fewer if they are long."""
    lines: list[str] = []
    passed = scanned = size = 0
    full = unfinished = False
    for block in text_blocks(file, time.monotonic() + _READ_SECONDS):
        if full and scanned > _COUNTED_CHARS:
            return Window(lines, None)
        count = block.count("\n")
        if not full and passed + count >= offset:
            for line in block.removesuffix("\n").split("\n")[max(offset - passed, 0) :]:
                lines.append(line)
                size += len(line) + 1
                if full := len(lines) == limit or size > _WINDOW_CHARS:
                    break
        passed += count
        scanned += len(block)
        unfinished = not block.endswith("\n")
    return Window(lines, passed + unfinished)
