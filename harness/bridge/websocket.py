"""One end of a WebSocket, for both bridge and host.

It drives the I/O-free layer of `websockets`, so that many messages share one read, one write and one wake-up.
"""

import asyncio
from collections.abc import Iterable
from typing import cast

from websockets.frames import Frame, Opcode
from websockets.http11 import Request, Response
from websockets.protocol import Protocol, State

CLOSE_SECONDS = 2

# A host that sends this header is closed with this code when another takes the stream. Others would wait for ever.
EXCLUSIVE_HEADER = "x-harness-exclusive"
TAKEN_OVER_CODE = 4000


class WebSocket(asyncio.Protocol):
    """The base of both ends. `congested` says that writes are piling up, and `closed` is done once the socket is."""

    def __init__(self, protocol: Protocol) -> None:
        self.protocol = protocol
        self.congested = False
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._fragments: list[bytes] = []
        self._deadline: asyncio.TimerHandle | None = None

    def on_handshake(self, message: Request | Response) -> None:
        """Take the peer's half of the upgrade."""
        raise NotImplementedError

    def on_messages(self, messages: list[bytes]) -> None:
        """Take the whole messages that one read has brought."""
        raise NotImplementedError

    @property
    def is_open(self) -> bool:
        """Whether the upgrade is done and neither end has begun to close."""
        return self.protocol.state is State.OPEN and not self.transport.is_closing()

    def send(self, messages: Iterable[bytes]) -> None:
        """Send text messages. On a socket that is closing they are dropped; both ends can send again."""
        if self.is_open:
            for message in messages:
                self.protocol.send_text(message)
            self.flush()

    def close(self, code: int | None = None, reason: str = "", *, within: float = CLOSE_SECONDS) -> None:
        """Begin the closing handshake, and drop the socket if that is not done `within` so many seconds."""
        if self.is_open:
            self.protocol.send_close(code, reason)
            self.flush()
            self.transport.resume_reading()
            self.drop_after(within)
        elif self.protocol.state is State.CONNECTING:
            self.transport.abort()

    def drop_after(self, seconds: float | None) -> None:
        """Set the deadline at which the socket is dropped, in place of any other. None sets none."""
        if self._deadline:
            self._deadline.cancel()
        self._deadline = asyncio.get_running_loop().call_later(seconds, self.transport.abort) if seconds else None

    def flush(self) -> None:
        """Write all that the protocol has to send, in one piece."""
        chunks = self.protocol.data_to_send()
        if chunks and not self.transport.is_closing():
            self.transport.write(memoryview(b"".join(chunks)))
            if not chunks[-1]:
                # `websockets` asks for the end of the stream with an empty chunk.
                self.transport.close()
                self.drop_after(CLOSE_SECONDS)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """Keep the transport."""
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        """Parse `data`, answer its control frames, and pass its messages on."""
        self.protocol.receive_data(data)
        messages = []
        for event in self.protocol.events_received():
            if not isinstance(event, Frame):
                self.on_handshake(event)
            elif event.opcode is Opcode.TEXT and event.fin:
                messages.append(cast(bytes, event.data))  # or a bytearray, which its readers take as well
            elif event.opcode <= Opcode.BINARY:
                self._fragments.append(bytes(event.data))
                if event.fin:
                    messages.append(b"".join(self._fragments))
                    self._fragments.clear()
        self.flush()
        if messages:
            self.on_messages(messages)
        if self.protocol.close_rcvd:
            self.transport.close()

    def pause_writing(self) -> None:
        """Note that the peer lags."""
        self.congested = True

    def resume_writing(self) -> None:
        """Note that the peer has caught up."""
        self.congested = False

    def connection_lost(self, exc: Exception | None) -> None:
        """Complete `closed`."""
        self.drop_after(None)
        self.congested = False
        self.protocol.receive_eof()
        self.closed.set_result(None)
