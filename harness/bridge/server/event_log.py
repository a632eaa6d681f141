"""The numbered frames of the current turn: all of them on disk, the newest in memory.

Memory stays flat however long the turn is. If the disk fails, frames are kept in memory until they are sent.
"""

from __future__ import annotations

import os
from bisect import bisect_right
from contextlib import suppress
from typing import TYPE_CHECKING

from harness import limits
from harness._util import codec
from harness.errors import LimitError

if TYPE_CHECKING:
    from harness.protocol.frames import BridgeFrame

PAGE_BYTES = 256 * 1024
UNSAVED_BYTES = 32 * limits.MIB


class EventLog:
    """Numbers frames and keeps them for replay. With `replay`, it begins with what the file at `path` holds."""

    _disk_failed: bool
    _tail: list[bytes]
    _tail_bytes: int

    def __init__(self, path: str, *, replay: bool) -> None:
        self.last_seq = 0
        self._fd = -1
        self._file_is_stale = False
        with suppress(OSError):
            self._fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._reset()
        if replay and self._fd >= 0:
            self._load()
        else:
            self._truncate()

    @property
    def full(self) -> bool:
        """Whether the disk has failed and memory holds all that it should."""
        return self._tail_bytes > UNSAVED_BYTES

    def append(self, frame: BridgeFrame) -> int:
        """Number a frame and return its size. Raises `LimitError` if it, or the turn, is too large."""
        frame["seq"] = self.last_seq + 1
        line = codec.dumps(frame)
        size = len(line)
        if size > limits.FRAME_BYTES:
            raise LimitError(f"A {frame['type']} frame of {size} bytes is over the limit of {limits.FRAME_BYTES}")
        if self._total_bytes + size > limits.EVENT_LOG_BYTES and frame["type"] != "error":
            raise LimitError(f"The turn's events are over the limit of {limits.EVENT_LOG_BYTES} bytes")
        self.last_seq += 1
        self._total_bytes += size
        self._tail_bytes += size
        self._tail.append(line)
        return size

    def save(self) -> None:
        """Write the frames that the file does not have yet. If that fails, they stay in memory."""
        count = self.last_seq - self._saved_seq
        if not count or self._disk_failed:
            return
        if self._file_is_stale:
            self._truncate()
        lines = b"\n".join(self._tail[-count:])  # one large frame is not copied
        try:
            self._disk_failed = os.pwritev(self._fd, [lines, b"\n"], self._saved_bytes) <= len(lines)
        except OSError:
            self._disk_failed = True
        if not self._disk_failed:
            self._mark_saved(count, len(lines) + 1)

    def trim(self, sent: int) -> None:
        """Drop from memory what the disk has or, failing that, the oldest of what was sent."""
        if not self._disk_failed:
            if self._tail_bytes > PAGE_BYTES and self._saved_seq == self.last_seq:
                self._tail = []
                self._tail_bytes = 0
        elif self.full:
            unsent = max(self.last_seq - sent, 0)
            droppable = len(self._tail) - unsent
            count = 0
            while count < droppable and self._tail_bytes > UNSAVED_BYTES // 2:
                self._tail_bytes -= len(self._tail[count])
                count += 1
            del self._tail[:count]

    def read(self, after: int) -> tuple[list[bytes], int]:
        """Some frames that follow `after`, and the `seq` of the last. Older frames than the log has are skipped."""
        after = max(after, self._base_seq)
        before_tail = self.last_seq - len(self._tail)
        if after >= min(before_tail, self._saved_seq):
            return self._tail[max(after - before_tail, 0) :], self.last_seq
        page = bisect_right(self._pages, after, key=lambda entry: entry[0]) - 1
        before_page, start = self._pages[page]
        if page + 1 < len(self._pages):
            last, end = self._pages[page + 1]
        else:
            last, end = self._saved_seq, self._saved_bytes
        lines = os.pread(self._fd, end - start, start).split(b"\n")
        return lines[after - before_page : -1], last

    def clear(self) -> None:
        """Drop all frames. The file is emptied with the next save, which keeps that off the start of a turn."""
        self._reset()
        self._file_is_stale = True

    def _truncate(self) -> None:
        self._file_is_stale = False
        # If this fails, so does the write that follows.
        with suppress(OSError):
            os.ftruncate(self._fd, 0)

    def _reset(self) -> None:
        self._base_seq = self._saved_seq = self.last_seq
        self._total_bytes = self._tail_bytes = self._saved_bytes = 0
        self._tail = []
        # Each page is the seq before its first frame, and its offset in the file.
        self._pages = [(self.last_seq, 0)]
        self._disk_failed = False

    def _mark_saved(self, count: int, size: int) -> None:
        self._saved_seq += count
        self._saved_bytes += size
        if self._saved_bytes - self._pages[-1][1] >= PAGE_BYTES:
            self._pages.append((self._saved_seq, self._saved_bytes))

    def _load(self) -> None:
        """Load the file's valid prefix (BX-08)."""
        with open(self._fd, "rb", closefd=False) as file, suppress(ValueError, LookupError, TypeError, LimitError):
            for line in file:
                seq = int(codec.loads(line)["seq"])
                if not line.endswith(b"\n") or (self._saved_bytes and seq != self.last_seq + 1):
                    return
                if not self._saved_bytes:
                    self.last_seq = seq - 1
                    self._reset()
                self.last_seq = seq
                self._mark_saved(1, len(line))
