"""Duplex byte streams, and the few things that are done to them."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

CHUNK_BYTES = 256 * 1024
_LINGER_SECONDS = 30


class Stream(Protocol):
    """`read` and `write` raise `OSError` once the stream is broken."""

    async def read(self) -> bytes:
        """Some bytes, or none at the end. Cancelling loses nothing."""

    async def write(self, data: bytes) -> None:
        """Waits while the other side lags."""

    def write_eof(self) -> None: ...

    def close(self) -> None:
        """What was written is still delivered."""


class SocketStream:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def read(self) -> bytes:
        return await self._reader.read(CHUNK_BYTES)

    async def write(self, data: bytes) -> None:
        self._writer.write(data)
        await self._writer.drain()

    def write_eof(self) -> None:
        self._writer.write_eof()

    def close(self) -> None:
        self._writer.close()
        if self._writer.transport.get_write_buffer_size():  # a peer that never reads would hold the socket for ever
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._writer.transport.abort)


class Peekable:
    """A stream whose next bytes can be looked at, in `ahead`, without taking them."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.ahead = b""

    async def peek(self) -> bool:
        """Wait for more bytes. False at the end."""
        data = await self._stream.read()
        self.ahead += data
        return bool(data)

    async def read(self) -> bytes:
        data, self.ahead = self.ahead, b""
        return data or await self._stream.read()

    async def write(self, data: bytes) -> None:
        await self._stream.write(data)

    def write_eof(self) -> None:
        with suppress(OSError):
            self._stream.write_eof()

    def close(self) -> None:
        self._stream.close()


@asynccontextmanager
async def background(work: Coroutine[Any, Any, T]) -> AsyncIterator[asyncio.Task[T]]:
    """Run `work` beside the block and no longer. Its failure counts only if the block asks for its result."""
    task = asyncio.create_task(work)
    task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
    try:
        yield task
    finally:
        if task.cancel():
            await asyncio.wait([task])


async def splice(one: Peekable, other: Peekable) -> None:
    """Copy both ways until both have ended, or until either can no longer be read."""
    async with background(_copy(one, other)) as there, background(_copy(other, one)) as back:
        await asyncio.wait([there, back], return_when=asyncio.FIRST_EXCEPTION)


async def _copy(source: Peekable, sink: Peekable) -> None:
    while data := await source.read():
        try:
            await sink.write(data)
        except OSError:
            return  # the sink's last words may still be on their way in the other direction
    sink.write_eof()
