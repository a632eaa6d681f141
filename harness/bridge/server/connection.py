"""A socket that the bridge has accepted, and its token check (BR-12, BR-13, BX-04)."""

from __future__ import annotations

import asyncio
import hmac
import socket
import sys
from typing import TYPE_CHECKING, Protocol
from urllib.parse import parse_qs

from websockets.http11 import Request, Response
from websockets.server import ServerProtocol

from harness import limits
from harness._util import codec
from harness.bridge.websocket import EXCLUSIVE_HEADER, TAKEN_OVER_CODE, WebSocket

if TYPE_CHECKING:
    from harness.protocol.frames import BridgeFrame

HANDSHAKE_SECONDS = 30
KEEPALIVE_SECONDS = 5


class ConnectionListener(Protocol):
    """Is told what happens on the connections that gave the right token."""

    def opened(self, connection: HostConnection) -> None:
        """The connection has passed the token check."""

    def received(self, connection: HostConnection, data: bytes) -> None:
        """A whole message has arrived."""

    def writable(self) -> None:
        """A congested connection can take frames again."""

    def lost(self, connection: HostConnection) -> None:
        """The connection has closed."""


class HostConnection(WebSocket):
    """The bridge's end of one socket from a host."""

    protocol: ServerProtocol

    def __init__(self, token: str, listener: ConnectionListener) -> None:
        super().__init__(ServerProtocol(max_size=limits.FRAME_BYTES))
        self._token = token.encode()
        self._listener = listener
        self._trusted = False
        self.handle: str | None = None
        """The same on all the sockets of one of the host's handles."""
        self.term = 0
        """The term in which that handle holds the sandbox. A later holder has a higher one."""

    def close_as_taken_over(self) -> None:
        """Tell the host that another has taken over. One that names no handle does not expect that (BR-20)."""
        if self.handle is not None:
            self.close(TAKEN_OVER_CODE, "displaced")

    def reply(self, frame: BridgeFrame) -> None:
        """Send an unsequenced frame. A peer that keeps asking and never reads is dropped."""
        self.send([codec.dumps(frame)])
        if self.transport.get_write_buffer_size() > 2 * limits.FRAME_BYTES:
            self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """Give the peer `HANDSHAKE_SECONDS` to send its token."""
        super().connection_made(transport)
        # A lagging host answers no pings, so the kernel is left to notice one that has vanished.
        accepted = transport.get_extra_info("socket")
        accepted.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if sys.platform == "linux":  # where that would take two hours
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, KEEPALIVE_SECONDS)
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, KEEPALIVE_SECONDS)
        self.drop_after(HANDSHAKE_SECONDS)

    def on_handshake(self, message: Request | Response) -> None:
        """Accept the upgrade, and close with 1008 if the token is wrong."""
        assert isinstance(message, Request)
        self.protocol.send_response(self.protocol.accept(message))
        if not self.is_open:
            return
        offered = parse_qs(message.path.partition("?")[2]).get("agent_bridge_token", [""])[0]
        self._trusted = hmac.compare_digest(offered.encode(errors="replace"), self._token)
        if self._trusted:
            for value in message.headers.get_all(EXCLUSIVE_HEADER):
                self.handle, _, term = value.partition(" ")
                self.term = int(term) if term.isdecimal() else 0
            self.drop_after(None)
            self._listener.opened(self)
        else:
            self.close(1008, "unauthorized")

    def on_messages(self, messages: list[bytes]) -> None:
        """Pass the messages to the listener, if the token was right."""
        if self._trusted:
            for data in messages:
                self._listener.received(self, data)

    def resume_writing(self) -> None:
        """Tell the listener that there is room to write."""
        super().resume_writing()
        # Not at once: a write that fails inside this callback makes asyncio close the socket twice.
        asyncio.get_running_loop().call_soon(self._listener.writable)

    def connection_lost(self, exc: Exception | None) -> None:
        """Tell the listener, if it was told of this connection."""
        super().connection_lost(exc)
        if self._trusted:
            self._listener.lost(self)
