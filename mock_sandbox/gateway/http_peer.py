"""One side of an HTTP/1.1 conversation. Bodies move piece by piece and are never held."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress

import h11

from mock_sandbox.gateway.streams import ByteStream, Peekable, background, splice

_HEAD_BYTES = 256 * 1024


class HttpPeer:
    """An h11 connection on a stream. `our_role` is the side that the gateway takes."""

    def __init__(self, our_role: type[h11.CLIENT] | type[h11.SERVER], stream: ByteStream) -> None:
        self.stream = Peekable(stream)
        self.http = h11.Connection(our_role, max_incomplete_event_size=_HEAD_BYTES)
        self._unsent: list[bytes] = []

    def next_event(self) -> object:
        """The next h11 event among the bytes that have been read."""
        return self.http.next_event()

    async def receive(self) -> object:
        """The next h11 event. Raises `h11.RemoteProtocolError` or `OSError`."""
        event = self.next_event()
        while event is h11.NEED_DATA:
            self.http.receive_data(await self.stream.read())
            event = self.next_event()
        return event

    def queue(self, event: h11.Event) -> None:
        """Add an event to what the next `flush` sends."""
        self._unsent.extend(self.http.send_with_data_passthrough(event) or ())

    async def flush(self) -> None:
        """Send all that is queued, in one write."""
        data = b"".join(self._unsent)
        self._unsent = []
        if data:
            await self.stream.write(data)

    async def pass_message_to(self, other: "HttpPeer", on_head: Callable[[int], None] = lambda status: None) -> None:
        """Pass on the rest of the message being received, with one write for all that came in one read."""
        while True:
            event = self.next_event()
            if event is h11.NEED_DATA:
                await other.flush()
                self.http.receive_data(await self.stream.read())
                continue
            if not isinstance(event, h11.Event):  # paused: the protocol has been switched
                break
            if isinstance(event, h11.Response | h11.InformationalResponse):
                on_head(event.status_code)
                event = type(event)(status_code=event.status_code, headers=event.headers, reason=event.reason)
                if isinstance(event, h11.InformationalResponse) and other.http.their_http_version == b"1.0":
                    continue
            elif isinstance(event, h11.EndOfMessage) and other.http.their_http_version == b"1.0":
                event = h11.EndOfMessage()  # HTTP/1.0 has no trailers
            other.queue(event)
            if isinstance(event, h11.EndOfMessage):
                break
        await other.flush()

    async def respond(
        self, request: h11.Request | None, status: int, headers: Iterable[tuple[str, str]], body: bytes
    ) -> None:
        """Answer in the server's stead, then read off the request's body: a client may not listen until it is sent."""
        will_send_body = not self.http.they_are_waiting_for_100_continue
        length = [] if status in (204, 304) else [("content-length", str(len(body)))]
        self.queue(h11.Response(status_code=status, headers=encoded([*headers, *length])))
        if body and not (request and request.method == b"HEAD"):
            self.queue(h11.Data(data=body))
        self.queue(h11.EndOfMessage())
        await self.flush()
        with suppress(h11.RemoteProtocolError):
            while will_send_body and self.http.their_state is h11.SEND_BODY:
                await self.receive()

    def start_next(self) -> bool:
        """Get ready for another exchange, if the connection can carry one."""
        reusable = self.http.our_state is h11.DONE and self.http.their_state is h11.DONE
        if reusable:
            self.http.start_next_cycle()
        return reusable

    async def accept_tunnel(self) -> Peekable:
        """Answer a CONNECT, and give the tunnel."""
        await self.receive()  # the end of the request
        self.queue(h11.Response(status_code=200, headers=[], reason=b"OK"))
        await self.flush()
        return self.switched_stream()

    def switched_stream(self) -> Peekable:
        """The stream after an upgrade, with the bytes that were read past the last message."""
        self.stream.put_back(self.http.trailing_data[0])
        return self.stream


async def pass_exchange(client: HttpPeer, server: HttpPeer, on_head: Callable[[int], None]) -> None:
    """Carry a request whose head is queued on `server`, its response, and whatever follows an upgrade.

    Both directions run at once: a server may answer early, and a client may wait for 100 Continue.
    """
    sent = asyncio.Event()
    async with background(_upload(client, server, sent)):
        await server.pass_message_to(client, on_head)
        await sent.wait()
    if client.http.our_state is h11.SWITCHED_PROTOCOL:
        await splice(client.switched_stream(), server.switched_stream())


async def _upload(client: HttpPeer, server: HttpPeer, sent: asyncio.Event) -> None:
    """Send the request, then tell the server if the client gives up: that is how a model call is aborted."""
    try:
        try:
            await client.pass_message_to(server)
        finally:
            sent.set()
        if not (client.stream.ahead or await client.stream.peek()):
            server.stream.write_eof()
    except h11.ProtocolError:
        server.stream.write_eof()
    except OSError:
        server.stream.abort()


def encoded(headers: Iterable[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    """Headers as h11 takes them: bytes, with no space around a value."""
    return [(name.encode(), value.strip(" \t").encode()) for name, value in headers]
