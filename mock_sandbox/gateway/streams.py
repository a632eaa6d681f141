"""Duplex byte streams, and the few things that are done to them."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, Protocol, TypeVar

from typing_extensions import override

from mock_sandbox.guest.receiver import Receiver
from mock_sandbox.guest.relay import close_cleanly, close_flushed, reset_on_close
from mock_sandbox.tasks import ignore_failure

T = TypeVar("T")

CHUNK_BYTES = 256 * 1024
_LINGER_SECONDS = 30

_closing: set[asyncio.Task[None]] = set()


class ByteStream(Protocol):
    """`read` and `write` raise `OSError` once the stream is broken."""

    async def read(self) -> bytes:
        """Some bytes, or none at the end. Cancelling loses nothing."""

    async def write(self, data: bytes) -> None:
        """Waits while the other side lags."""

    def write_eof(self) -> None:
        """End this direction only."""

    def close(self) -> None:
        """What was written is still delivered."""

    def abort(self) -> None:
        """End it so that the other side's next read fails. Closing it afterwards changes nothing."""


class SocketStream(ByteStream):
    """A TCP or Unix connection. Unless it is closed, the other side sees a reset."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._receiver = Receiver(reader, writer)
        self._is_closed = False
        reset_on_close(writer)

    @override
    async def read(self) -> bytes:
        return await self._receiver.read()

    @override
    async def write(self, data: bytes) -> None:
        self._writer.write(data)
        await self._writer.drain()

    @override
    def write_eof(self) -> None:
        self._writer.write_eof()

    @override
    def close(self) -> None:
        if not self._writer.transport.get_write_buffer_size():
            close_flushed(self._writer)
        elif not self._is_closed:
            task = asyncio.create_task(self._flush_and_close())
            _closing.add(task)
            task.add_done_callback(_closing.discard)
        self._is_closed = True

    @override
    def abort(self) -> None:
        if not self._is_closed and not self._writer.is_closing():  # one that broke by itself may have more to read
            self._reader.set_exception(ConnectionResetError("The connection was reset"))
            self._writer.transport.abort()

    async def _flush_and_close(self) -> None:
        try:
            async with asyncio.timeout(_LINGER_SECONDS):  # a peer that never reads would hold the socket for ever
                await close_cleanly(self._writer)
        except OSError:
            self._writer.transport.abort()


class Peekable(ByteStream):
    """A stream whose next bytes can be looked at, in `ahead`, without taking them."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self.ahead = b""

    async def peek(self) -> bool:
        """Wait for more bytes. False at the end."""
        data = await self._stream.read()
        self.ahead += data
        return bool(data)

    @override
    async def read(self) -> bytes:
        if not self.ahead:
            return await self._stream.read()
        data = self.ahead
        self.ahead = b""
        return data

    def put_back(self, data: bytes) -> None:
        """Have the next read start with `data`."""
        self.ahead = data + self.ahead

    @override
    async def write(self, data: bytes) -> None:
        await self._stream.write(data)

    @override
    def write_eof(self) -> None:
        with suppress(OSError):
            self._stream.write_eof()

    @override
    def close(self) -> None:
        self._stream.close()

    @override
    def abort(self) -> None:
        self._stream.abort()


@asynccontextmanager
async def background(work: Coroutine[Any, Any, T]) -> AsyncIterator[asyncio.Task[T]]:
    """Run `work` beside the block and no longer. Its failure counts only if the block asks for its result."""
    task = asyncio.create_task(work)
    task.add_done_callback(ignore_failure)
    try:
        yield task
    finally:
        if task.cancel():
            await asyncio.wait([task])


async def splice(one: Peekable, other: Peekable) -> None:
    """Copy both ways until both have ended, and raise as soon as either can no longer be read."""
    async with background(_copy(one, other)) as there, background(_copy(other, one)) as back:
        ended, _ = await asyncio.wait([there, back], return_when=asyncio.FIRST_EXCEPTION)
        for copy in ended:
            copy.result()


async def _copy(source: Peekable, sink: Peekable) -> None:
    while data := await source.read():
        try:
            await sink.write(data)
        except OSError:
            return  # what the sink sent last may still be on its way in the other direction
    sink.write_eof()
