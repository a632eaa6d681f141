"""Many channels over one byte stream, each with its own flow control. Client, supervisor and guest all speak this.

A frame is a kind, a channel number, a length and a payload. A channel opens with a JSON request and then carries
messages both ways. The peer may be hostile: whatever breaks a rule or a limit ends the link, and only the link.
"""

from __future__ import annotations

import asyncio
import json
import os
import struct
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

JsonObject = dict[str, Any]  # the guest cannot import the one in `harness`

HEADER = struct.Struct("!BII")
OPEN, DATA, END, CLOSE, CREDIT, PING, PONG = range(1, 8)

CHUNK = 256 * 1024  # the most that one read puts in a message
WINDOW = 4 * CHUNK  # unread bytes at which a sender waits
MESSAGE_COST = 64  # charged on top of a message's length, so that tiny ones cannot pile up
MAX_FRAME = 16 * CHUNK
MAX_ANSWER = 256 * CHUNK
MAX_UNREAD = 4 * WINDOW
MAX_CHANNELS = 1024
MAX_UNSENT = 2 * MAX_CHANNELS * CHUNK
ERROR_CHARACTERS = 10_000
PING_SECONDS = 2
SILENT_PINGS = 15

_encode_request = json.JSONEncoder(default=os.fspath).encode  # `json.dumps` would make an encoder at each call


class ChannelError(ConnectionError):
    """The peer failed the request, or the link is gone. `kind` names the class of the peer's error."""

    def __init__(self, message: str, kind: str = "") -> None:
        super().__init__(message)
        self.kind = kind


class LinkChannel:
    """One conversation. It has one reader at a time; leaving a `with` block closes it."""

    def __init__(self, link: Link, number: int) -> None:
        self._link = link
        self._number = number
        self._inbox: deque[bytes] = deque()
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()
        self._in_flight = 0  # sent, and not yet read by the peer
        self._unread = 0
        self._owed = 0  # read, and not yet credited
        self._ended = False
        self._error: ChannelError | None = None
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def __enter__(self) -> LinkChannel:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def read(self) -> bytes:
        """The next message, or b"" after the last. Cancelling loses nothing."""
        while not self._inbox:
            if self._error:
                raise self._error
            if self._ended:
                return b""
            self._readable.clear()
            await self._readable.wait()
        message = self._inbox.popleft()
        self._unread -= len(message) + MESSAGE_COST
        self._owed += len(message) + MESSAGE_COST
        if self._owed >= CHUNK:
            self._send(CREDIT, self._owed.to_bytes(4, "big"))
            self._owed = 0
        return message

    def post(self, message: bytes) -> None:
        """Send one message without waiting for room. On a closed channel it is dropped."""
        self._in_flight += len(message) + MESSAGE_COST
        self._send(DATA, message)

    async def write(self, data: bytes) -> None:
        """Send bytes, in messages of at most `CHUNK`, as fast as the peer reads them."""
        if isinstance(data, str):  # it would spoil the one write that the frames of all channels share
            raise TypeError("Bytes were expected, not text")
        for start in range(0, len(data), CHUNK):
            if self.closed.done():
                raise self._error or ChannelError("The other end has closed the channel")
            self.post(data[start : start + CHUNK])
            while self._in_flight >= WINDOW and not self.closed.done():
                self._writable.clear()
                await self._writable.wait()
            await self._link.writable.wait()

    def write_eof(self) -> None:
        """Tell the peer that no more messages follow. Its own can still be read."""
        self._send(END)

    def post_json(self, value: JsonObject) -> None:
        """`post` an object as one message."""
        self.post(json.dumps(value).encode())

    async def read_json(self) -> JsonObject:
        """The next message. Raises `ChannelError` unless it is a JSON object."""
        return _parse_object(await self.read())

    def close(self, error: BaseException | None = None) -> None:
        """End both directions. The peer can still read what was sent, and then gets `error`."""
        self._send(CLOSE, _encode_error(error) if error else b"")
        self.finish(None)

    def abort(self, reason: str = "The connection was reset") -> None:
        """End both directions as a reset does: each side reads what it has been sent, and then fails."""
        if not self.closed.done():
            reset = ChannelError(reason, "ConnectionResetError")
            self.close(reset)
            self._error = reset

    def finish(self, error: ChannelError | None) -> None:
        """Close this end without telling the peer. Reads raise `error` once the messages that arrived are read."""
        if not self.closed.done():
            self._link.forget(self._number)
            self._error = error
            self._ended = True
            self.closed.set_result(None)
            self._readable.set()
            self._writable.set()

    def receive(self, kind: int, payload: bytes) -> None:
        """Take a frame from the link. Raises `ValueError` if the peer has ignored flow control."""
        if kind == DATA and payload:
            self._unread += len(payload) + MESSAGE_COST
            if self._unread > MAX_UNREAD:
                raise ValueError("it ignored flow control")
            self._inbox.append(payload)
            self._readable.set()
        elif kind == CREDIT:
            self._in_flight -= int.from_bytes(payload[:4], "big")
            self._writable.set()
        elif kind == END:
            self._ended = True
            self._readable.set()
        elif kind == CLOSE:
            self.finish(_decode_error(payload) if payload else None)

    def _send(self, kind: int, payload: bytes = b"") -> None:
        if not self.closed.done():
            self._link.send(kind, self._number, payload)


Handler = Callable[[LinkChannel, JsonObject], Awaitable["JsonObject | None"]]


class Link(asyncio.Protocol):
    """One end of the stream. `handler` serves each channel that the peer opens, and its outcome is the answer.

    `lost` gets the reason when the link ends. `peer` names the other end in such reasons.
    """

    def __init__(self, peer: str, handler: Handler | None = None, *, dialled: bool) -> None:
        self.channels: dict[int, LinkChannel] = {}
        self.writable = asyncio.Event()
        self.writable.set()
        self.lost: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.tasks: set[asyncio.Future[None]] = set()
        self.timed_out = False
        """Whether `keep_alive` ended the link."""
        self._peer_is_paused = False
        self._peer = peer
        self._handler = handler
        self._next_number = 1 if dialled else 2
        self._buffer = bytearray()
        self._outbox: list[bytes] = []
        self._silent_pings = 0
        self._timer: asyncio.TimerHandle | None = None
        self._transport: Any = None

    def open(self, request: JsonObject) -> LinkChannel:
        """Open a channel with `request`. Raises `ChannelError` if the link has ended or a limit is reached."""
        if self.lost.done():
            raise ChannelError(self.lost.result())
        if asyncio.get_running_loop() is not self.lost.get_loop():
            raise ChannelError("A sandbox's handle works only on the event loop that opened it; detach and resume it")
        payload = _encode_request(request).encode()
        if len(payload) > MAX_FRAME:
            raise ChannelError(f"The request is larger than the limit of {MAX_FRAME} bytes", "LimitError")
        if len(self.channels) >= MAX_CHANNELS:
            raise _too_many_channels()
        number = self._next_number
        self._next_number += 2
        channel = self.channels[number] = LinkChannel(self, number)
        self.send(OPEN, number, payload)
        return channel

    async def call(self, request: JsonObject) -> JsonObject:
        """Send `request` and read its JSON answer. Raises `ChannelError` if the peer fails it or has gone."""
        with self.open(request) as channel:
            answer = bytearray()
            while message := await channel.read():
                answer += message
                if len(answer) > MAX_ANSWER:
                    raise ChannelError(f"The answer is larger than the limit of {MAX_ANSWER} bytes", "LimitError")
            return _parse_object(answer)

    def keep_alive(self) -> None:
        """End the link if the peer stops answering. Pings are counted, not timed, so a laptop may sleep."""
        self._silent_pings = 0 if self._peer_is_paused else self._silent_pings + 1
        if self.lost.done():
            return
        if self._silent_pings > SILENT_PINGS:
            self.timed_out = True
            self.close(f"{self._peer} has not answered for {SILENT_PINGS * PING_SECONDS} seconds")
        else:
            self.send(PING, 0)
            self._timer = asyncio.get_running_loop().call_later(PING_SECONDS, self.keep_alive)

    @contextmanager
    def expecting_silence(self) -> Iterator[None]:
        """Keep `keep_alive` from ending the link during a block in which we have paused the peer."""
        self._peer_is_paused = True
        try:
            yield
        finally:
            self._peer_is_paused = False

    def forget(self, number: int) -> None:
        """Drop a channel that has closed. Frames that still come for it are ignored."""
        del self.channels[number]

    def close(self, reason: str) -> None:
        """Fail every open channel, and every later call, with `reason`."""
        if self.lost.done():
            return
        self.lost.set_result(reason)
        self.writable.set()
        for channel in list(self.channels.values()):
            channel.finish(ChannelError(reason))
        if self._timer:
            self._timer.cancel()
        if self._transport and not self._transport.is_closing():
            self._transport.abort()

    def send(self, kind: int, number: int, payload: bytes = b"") -> None:
        """Queue a frame. Those of one turn of the event loop go in one write, which wakes the peer once."""
        if not self._outbox:
            self.lost.get_loop().call_soon(self._flush)
        self._outbox += (HEADER.pack(kind, number, len(payload)), payload)

    def _flush(self) -> None:
        frames = self._outbox
        self._outbox = []
        if not self.lost.done() and not self._transport.is_closing():
            self._transport.write(b"".join(frames))
            if self._transport.get_write_buffer_size() > MAX_UNSENT:
                self.close(f"{self._peer} has stopped reading")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """Take the transport to write to."""
        if self._transport is None:  # of two pipes, the one for writing comes first
            self._transport = transport
        if self.lost.done():
            transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        """End the link, as the peer has gone."""
        self.close(f"{self._peer} has gone")

    def pause_writing(self) -> None:
        """Hold up the channels' writers while the transport's buffer is full."""
        self.writable.clear()

    def resume_writing(self) -> None:
        """Let the channels' writers go on."""
        self.writable.set()

    def data_received(self, data: bytes) -> None:
        """Dispatch each whole frame, and end the link at the first that breaks the protocol."""
        self._silent_pings = 0
        buffer = self._buffer
        buffer += data
        try:
            while len(buffer) >= HEADER.size and not self.lost.done():
                kind, number, length = HEADER.unpack_from(buffer)
                if not OPEN <= kind <= PONG or length > MAX_FRAME:
                    raise ValueError("it sent something that is not a frame")
                end = HEADER.size + length
                if len(buffer) < end:
                    return
                payload = bytes(memoryview(buffer)[HEADER.size : end])
                del buffer[:end]
                self._dispatch(kind, number, payload)
        except (ValueError, ChannelError) as error:
            self.close(f"{self._peer} broke the protocol: {error}")

    def _dispatch(self, kind: int, number: int, payload: bytes) -> None:
        if kind == OPEN:
            if not self._handler or number % 2 == self._next_number % 2 or number in self.channels:
                raise ValueError("it opened a channel that is not its to open")
            request = _parse_object(payload)
            channel = self.channels[number] = LinkChannel(self, number)
            if len(self.channels) > MAX_CHANNELS:
                channel.close(_too_many_channels())
                return
            task = asyncio.ensure_future(_serve(self._handler, channel, request))
            self.tasks.add(task)
            task.add_done_callback(self.tasks.discard)
        elif kind == PING:
            if self.writable.is_set():
                self.send(PONG, 0)
        elif number in self.channels:
            self.channels[number].receive(kind, payload)


async def _serve(handler: Handler, channel: LinkChannel, request: JsonObject) -> None:
    with channel:
        try:
            answer = await handler(channel, request)
            if answer is not None:
                await channel.write(json.dumps(answer).encode())
        except Exception as error:
            channel.close(error)


def _parse_object(payload: bytes | bytearray) -> JsonObject:
    try:
        value = json.loads(payload)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise ChannelError("a JSON object was expected")
    return value


def _encode_error(error: BaseException) -> bytes:
    kind = error.kind if isinstance(error, ChannelError) else type(error).__name__
    return json.dumps({"message": str(error)[:ERROR_CHARACTERS] or kind, "kind": kind}).encode()


def _decode_error(payload: bytes) -> ChannelError | None:
    error = _parse_object(payload)
    return ChannelError(str(error.get("message")), str(error.get("kind"))) if error else None


def _too_many_channels() -> ChannelError:
    return ChannelError(f"The limit of {MAX_CHANNELS} commands, files and connections at once is reached", "LimitError")
