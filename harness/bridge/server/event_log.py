"""The numbered frames of the current turn: all of them on disk, the newest in memory.

Memory stays flat however long the turn is. If the disk fails, frames are kept in memory until they are sent.
"""

from __future__ import annotations

import copy
import os
from bisect import bisect_right
from contextlib import suppress
from typing import TYPE_CHECKING

from harness import limits
from harness._util import codec
from harness.errors import LimitError

if TYPE_CHECKING:
    from harness.protocol.frames import BridgeFrame, HostNoteFrame

PAGE_BYTES = 256 * 1024
UNSAVED_BYTES = 32 * limits.MIB
NOTE_PREFIX = b'{"type":"host-note",'
LAST_TURN_NAME = "last-turn.ndjson"


class EventLog:
    """Numbers frames and keeps them for replay. With `replay`, it begins with what the file at `path` holds.

    A turn that opens with a host's note can be watched. Until the next such turn, its file is not emptied but set aside
    as `LAST_TURN_NAME`, so that it outlasts a new bridge process and the turns that no consumer sees.

    Attributes:
        last_seq: The number of the newest frame.
        turn_id: The `id` in the turn's first note, if it has one.
        last_note: The number of the turn's newest note.
        last_note_seq: The `seq` of that note, or 0.
    """

    turn_id: str | None
    _disk_failed: bool
    _tail: list[bytes]
    _tail_bytes: int

    def __init__(self, path: str, *, replay: bool) -> None:
        self.last_seq = 0
        self._path = path
        self._last_turn_path = os.path.join(os.path.dirname(path), LAST_TURN_NAME)
        self._may_have_last_turn = True
        self._file_is_stale = False
        self._open()
        self._reset()
        if replay and self._fd >= 0:
            self._load()
        elif self._file_opens_with_note():
            self._set_aside()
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

    def mark_note(self, frame: HostNoteFrame) -> None:
        """Remember that the newest frame is this note."""
        self.last_note = frame["number"]
        self.last_note_seq = self.last_seq
        if not self.last_note:
            self.turn_id = str(frame["note"].get("id"))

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

    def clear(self, *, next_has_notes: bool = False, was_copied: bool = False) -> None:
        """Drop all frames. The file is emptied with the next save, which keeps that off the start of a turn."""
        if self.turn_id and not next_has_notes:
            self._set_aside()
        elif was_copied:
            with suppress(OSError):
                os.unlink(self._path)
            self.close()
            self._open()
        if next_has_notes and self._may_have_last_turn:
            self._may_have_last_turn = False
            with suppress(OSError):
                os.unlink(self._last_turn_path)
        self._reset()
        self._file_is_stale = True

    def copy(self) -> EventLog:
        """The frames so far, only to be read, and then closed. The next `clear` must be told of it."""
        twin = copy.copy(self)
        twin._fd = os.dup(self._fd) if self._fd >= 0 else -1
        return twin

    def close(self) -> None:
        """Close the file."""
        with suppress(OSError):
            os.close(self._fd)

    def _open(self) -> None:
        self._fd = -1
        with suppress(OSError):
            self._fd = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)

    def _file_opens_with_note(self) -> bool:
        with suppress(OSError):
            return os.pread(self._fd, len(NOTE_PREFIX), 0) == NOTE_PREFIX
        return False

    def _set_aside(self) -> None:
        self._may_have_last_turn = True
        self._file_is_stale = True  # if it cannot be moved
        with suppress(OSError):
            os.replace(self._path, self._last_turn_path)
        self.close()
        self._open()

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
        self.turn_id = None
        self.last_note = self.last_note_seq = 0

    def _mark_saved(self, count: int, size: int) -> None:
        self._saved_seq += count
        self._saved_bytes += size
        if self._saved_bytes - self._pages[-1][1] >= PAGE_BYTES:
            self._pages.append((self._saved_seq, self._saved_bytes))

    def _load(self) -> None:
        """Load the file's valid prefix (BX-08)."""
        with open(self._fd, "rb", closefd=False) as file, suppress(ValueError, LookupError, TypeError, LimitError):
            for line in file:
                frame = codec.loads(line)
                seq = int(frame["seq"])
                if not line.endswith(b"\n") or (self._saved_bytes and seq != self.last_seq + 1):
                    return
                if not self._saved_bytes:
                    self.last_seq = seq - 1
                    self._reset()
                self.last_seq = seq
                self._mark_saved(1, len(line))
                if line.startswith(NOTE_PREFIX):
                    self.mark_note(frame)
