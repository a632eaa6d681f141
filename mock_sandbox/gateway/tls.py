"""TLS over any stream. asyncio's own needs a socket and cannot half-close."""

import asyncio
import ssl
from contextlib import suppress

from typing_extensions import override

from mock_sandbox.gateway.streams import CHUNK_BYTES, ByteStream

_HANDSHAKE_SECONDS = 60


class TlsStream(ByteStream):
    """The client's side if `server_name` is given, and else the server's."""

    def __init__(self, stream: ByteStream, context: ssl.SSLContext, server_name: str | None = None) -> None:
        self._stream = stream
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._writing = asyncio.Lock()
        self._has_ended = False
        self._tls = context.wrap_bio(
            self._incoming, self._outgoing, server_side=server_name is None, server_hostname=server_name
        )

    async def handshake(self) -> None:
        """Agree on TLS with the peer. Raises `OSError` if that fails or takes too long."""
        async with asyncio.timeout(_HANDSHAKE_SECONDS):
            while not self._advance_handshake():
                await self._flush()
                if not await self._receive():
                    raise ConnectionError("the connection closed during the TLS handshake")
            await self._flush()

    @override
    async def read(self) -> bytes:
        while True:
            data = self._decrypt()
            if data is not None:
                return data
            if not await self._receive():
                return b""  # many peers send no close_notify; HTTP's own framing shows a cut

    @override
    async def write(self, data: bytes) -> None:
        self._tls.write(data)
        await self._flush()

    async def say_goodbye(self) -> None:
        """Send close_notify, without which a strict client takes the end for a cut."""
        if self._has_ended:
            return
        with suppress(ssl.SSLError):  # it wants the peer's reply, which we do not need
            self._tls.unwrap()
        await self._flush()

    @override
    def write_eof(self) -> None:
        self._has_ended = True
        self._stream.write_eof()

    @override
    def close(self) -> None:
        self._stream.close()

    @override
    def abort(self) -> None:
        self._stream.abort()

    def _advance_handshake(self) -> bool:
        try:
            self._tls.do_handshake()
        except ssl.SSLWantReadError:
            return False
        return True

    def _decrypt(self) -> bytes | None:
        """Every record that has arrived whole, or None if there is none yet."""
        pieces = []
        try:
            while piece := self._tls.read(CHUNK_BYTES // 16):
                pieces.append(piece)
                if not (self._incoming.pending or self._tls.pending()):
                    break
        except ssl.SSLWantReadError:
            if not pieces:
                return None
        return b"".join(pieces)

    async def _receive(self) -> bool:
        return self._incoming.write(await self._stream.read()) > 0

    async def _flush(self) -> None:
        async with self._writing:  # records must leave in the order in which they were made
            if self._outgoing.pending:
                await self._stream.write(self._outgoing.read())
