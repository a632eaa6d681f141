"""A container's attached stdio: how the guest gets in, and how its output is told from its stderr."""

import asyncio
import marshal
import struct
from functools import cache

from typing_extensions import override

from mock_sandbox import state
from mock_sandbox.engines.base import GUEST, RUN_GUEST, STDERR_BYTES
from mock_sandbox.guest.link import Link

_HEADER = struct.Struct("!BxxxI")
_STDOUT = 1

# The guest's source is the first thing on stdin, so any image with Python will do and nothing is mounted.
# It is unpacked once: a template keeps it with its bytecode, and later starts compile nothing.
LOADER = f"""import marshal, os, sys
def take(size, data=b""):
    while len(data) < size: data += os.read(0, size - len(data)) or sys.exit("stdin closed")
    return data
root, sources = marshal.loads(take(int(take(10))))
if not os.path.exists(root):
    os.makedirs(root + "~/guest", exist_ok=True)
    for name, source in sources.items():
        with open(root + "~/guest/" + name, "wb") as file: file.write(source)
    os.rename(root + "~", root)
sys.path.append(root); {RUN_GUEST}"""


@cache
def _guest_package() -> bytes:
    sources = {path.name: path.read_bytes() for path in sorted(GUEST.glob("*.py"))}
    package = marshal.dumps((f"/opt/harness/{state.digest(sources)}", sources), 4)
    return b"%010d%s" % (len(package), package)


class AttachedStream(asyncio.Protocol):
    """Docker wraps each piece of output in a header that names its stream. Input goes in bare."""

    def __init__(self, link: Link) -> None:
        self.stderr = b""
        self._link = link
        self._header = b""
        self._stream = 0
        self._remaining = 0  # bytes of the present piece of output

    @override
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.WriteTransport)
        transport.write(_guest_package())
        self._link.connection_made(transport)

    @override
    def data_received(self, data: bytes) -> None:
        position = 0
        while position < len(data):
            wanted = self._remaining if self._remaining else _HEADER.size - len(self._header)
            piece = data[position : position + wanted]
            position += len(piece)
            if not self._remaining:
                self._header += piece
                if len(self._header) == _HEADER.size:
                    self._stream, self._remaining = _HEADER.unpack(self._header)
                    self._header = b""
                continue
            self._remaining -= len(piece)
            if self._stream == _STDOUT:
                self._link.data_received(piece)
            else:
                self.stderr = (self.stderr + piece)[-STDERR_BYTES:]

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        self._link.connection_lost(exc)

    @override
    def pause_writing(self) -> None:
        self._link.pause_writing()

    @override
    def resume_writing(self) -> None:
        self._link.resume_writing()
