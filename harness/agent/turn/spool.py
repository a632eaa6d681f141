"""The parts of one turn in a temporary file, from which any number of readers take their own copies."""

import pickle
import weakref
from tempfile import SpooledTemporaryFile

from harness.agent.parts import DeltaPart, Part

MEMORY_BYTES = 256 * 1024


class PartSpool:
    """Batches of parts, each at an offset. The file has no name, and goes when the last reference to this does.

    Attributes:
        size: The offset after the last batch.
    """

    def __init__(self) -> None:
        self.size = 0
        self._file = SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, parts: list[Part]) -> None:
        """Append a batch, unless it is empty. Raises `OSError` if the disk is full."""
        if not parts:
            return
        # A tuple is several times quicker to pickle than a dataclass.
        rows = [
            (part.type, part.id, part.text, part.provider_metadata) if type(part) is DeltaPart else part
            for part in parts
        ]
        data = pickle.dumps(rows, pickle.HIGHEST_PROTOCOL)
        self._file.seek(self.size)
        self._file.write(len(data).to_bytes(8))
        self._file.write(data)
        self._file.flush()
        self.size += 8 + len(data)

    def read(self, offset: int) -> tuple[list[Part], int]:
        """Return the batch at `offset`, and the offset of the next."""
        self._file.seek(offset)
        length = int.from_bytes(self._file.read(8))
        rows = pickle.loads(self._file.read(length))  # only `add` has written it
        return [DeltaPart(*row) if type(row) is tuple else row for row in rows], offset + 8 + length
