"""MCP's streamable HTTP transport: each message is a POST, and notifications go out on a stream of events."""

import asyncio
import hmac
from contextlib import closing, suppress
from http import HTTPStatus
from typing import Any

import h11

from harness import limits
from harness._util import codec
from harness.adapters.acp.bridge.mcp.server import McpServer, stated_version
from harness.errors import LimitError
from harness.protocol.jsonrpc import CHUNK_BYTES, Peer

_JSON = ("Content-Type", "application/json")
_CLOSE = ("Connection", "close")
# Some clients open the stream for notifications only if they are given a session.
_SESSION = ("Mcp-Session-Id", "harness")


class _RequestRefused(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class HttpTransport:
    """Serves the MCP server at `/mcp`, to clients that have the credential as their bearer token."""

    def __init__(self, server: McpServer, credential: str) -> None:
        self._server = server
        self._authorization = f"Bearer {credential}".encode()
        self._posts: set[Peer] = set()  # one for each POST that is being served, so that another can cancel it

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answer the requests of one connection. A faulty one gets an error with its cause, and ends the connection."""
        client = _HttpClient(reader, writer)
        with closing(writer), suppress(OSError):
            try:
                while request := await client.next_request():
                    await self._answer(request, client)
            except _RequestRefused as refusal:
                client.refuse(refusal.status, str(refusal))
            except h11.RemoteProtocolError as error:
                client.refuse(error.error_status_hint, f"Bad request: {error}")
            except (ValueError, LimitError) as error:
                client.refuse(400, f"Bad request: {error}")

    async def _answer(self, request: h11.Request, client: "_HttpClient") -> None:
        headers = dict(request.headers)
        if not hmac.compare_digest(headers.get(b"authorization", b""), self._authorization):
            raise _RequestRefused(401, "The bearer credential is missing or wrong")
        if request.target != b"/mcp":
            raise _RequestRefused(404, "There is nothing at this path")
        if request.method == b"POST":
            _check_size(int(headers.get(b"content-length", 0)))
            await self._answer_post(await client.read_body(), client)
        elif request.method == b"GET":
            client.open_event_stream()
            peer = Peer(client.send_event)
            self._server.listen(peer)
            await self._keep_stream_open(peer, client)
        else:
            raise _RequestRefused(405, "Use POST or GET")

    async def _answer_post(self, body: bytes, client: "_HttpClient") -> None:
        message = codec.loads(body)
        if type(message) is not dict:
            raise _RequestRefused(400, "The body must be one JSON-RPC message")
        if message.get("method") == "subscriptions/listen":
            client.open_event_stream()
            peer = self._server.peer(client.send_event, set())
            peer.receive(message)
            await self._keep_stream_open(peer, client)
            return
        reply: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        peer = self._server.peer(reply.set_result, self._posts)
        self._posts.add(peer)
        try:
            peer.receive(message)
            is_request = "id" in message and type(message.get("method")) is str
            if not is_request:
                client.respond(202, b"", _SESSION)
            elif stated_version(message.get("params")) and await client.hangs_up_before(reply):
                peer.close()  # this is how a stateless client cancels a request
            else:
                client.respond(200, await reply, _SESSION)
        finally:
            self._posts.discard(peer)

    async def _keep_stream_open(self, peer: Peer, client: "_HttpClient") -> None:
        try:
            await client.wait_for_hang_up()
        finally:
            self._server.disconnect(peer)


class _HttpClient:
    """The other end of one HTTP/1.1 connection. Reading raises `h11.RemoteProtocolError` for what is no HTTP."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=CHUNK_BYTES)
        self._method = b""

    async def next_request(self) -> h11.Request | None:
        """The head of the next request, or None if the connection cannot carry another."""
        if self._http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            self._http.start_next_cycle()
        if self._http.our_state is not h11.IDLE:
            return None
        event = await self._next_event()
        if not isinstance(event, h11.Request):
            return None
        self._method = event.method
        return event

    async def read_body(self) -> bytes:
        if self._http.they_are_waiting_for_100_continue:
            self._send(h11.InformationalResponse(status_code=100, headers=[], reason="Continue"))
        body = bytearray()
        while True:
            event = await self._next_event()
            if not isinstance(event, h11.Data):
                return bytes(body)
            body += event.data
            _check_size(len(body))

    def respond(self, status: int, body: bytes, header: tuple[str, str]) -> None:
        headers = [_JSON, header, ("Content-Length", str(len(body)))]
        head = h11.Response(status_code=status, headers=headers, reason=HTTPStatus(status).phrase)
        data = h11.Data(b"" if self._method == b"HEAD" else body)
        self._send(head, data, h11.EndOfMessage())

    def refuse(self, status: int, message: str) -> None:
        """Answer with an error, unless the answer has begun."""
        if self._http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            self.respond(status, codec.dumps({"error": message}), _CLOSE)

    def open_event_stream(self) -> None:
        self._send(h11.Response(status_code=200, headers=[("Content-Type", "text/event-stream"), _CLOSE], reason="OK"))

    def send_event(self, line: bytes) -> None:
        self._send(h11.Data(b"data: " + line + b"\n"))

    async def wait_for_hang_up(self) -> None:
        while await self._reader.read(CHUNK_BYTES):
            pass

    async def hangs_up_before(self, reply: asyncio.Future[bytes]) -> bool:
        hang_up = asyncio.create_task(self.wait_for_hang_up())
        either: list[asyncio.Future[Any]] = [reply, hang_up]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        hang_up.cancel()
        await asyncio.gather(hang_up, return_exceptions=True)
        return not reply.done()

    async def _next_event(self) -> object:
        while True:
            event = self._http.next_event()
            if event is not h11.NEED_DATA:
                return event
            self._http.receive_data(await self._reader.read(CHUNK_BYTES))

    def _send(self, *events: h11.Event) -> None:
        self._writer.write(b"".join(self._http.send(event) or b"" for event in events))


def _check_size(size: int) -> None:
    if size > limits.LINE_BYTES:
        raise _RequestRefused(413, f"The body is larger than the limit of {limits.LINE_BYTES // limits.MIB} MiB")
