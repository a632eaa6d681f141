"""The loopback port where the agent reaches the MCP server: as streamable HTTP, or through `stdio.py`.

Only the standard library is at hand, so the little HTTP that MCP needs is read here.
"""

import asyncio
import hmac
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from harness import limits
from harness._util import codec
from harness._util.json_values import JsonObject
from harness.adapters.acp.bridge.correlation import SERVER_NAME
from harness.adapters.acp.bridge.mcp import stdio
from harness.adapters.acp.bridge.mcp.server import McpServer, stated_version
from harness.errors import LimitError
from harness.protocol.jsonrpc import CHUNK_BYTES, Peer


class _Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Relay:
    def __init__(self, server: McpServer, on_lost: Callable[[], object] = lambda: None) -> None:
        self.lost = False
        """Whether the agent's last `stdio.py` process has died without being asked to end."""
        self._on_lost = on_lost
        self._stdio: set[Peer] = set()
        self._server = server
        self._credential = os.urandom(32).hex()
        self._listener: asyncio.Server | None = None
        self._posts: set[Peer] = set()

    async def entry(self, transport: str) -> JsonObject:
        """The server as an item of `mcpServers`. The first call opens the port, and each is for a new agent."""
        self.lost, self._stdio = False, set()
        self._listener = self._listener or await asyncio.start_server(self._serve, "127.0.0.1", 0, limit=CHUNK_BYTES)
        url = f"http://127.0.0.1:{self._listener.sockets[0].getsockname()[1]}/mcp"
        if transport == "http":
            headers = [{"name": "Authorization", "value": f"Bearer {self._credential}"}]
            return {"type": "http", "name": SERVER_NAME, "url": url, "headers": headers}
        env = [{"name": stdio.URL, "value": url}, {"name": stdio.CREDENTIAL, "value": self._credential}]
        return {"name": SERVER_NAME, "command": sys.executable, "args": ["-I", "-S", stdio.__file__], "env": env}

    def close(self) -> None:
        if self._listener:
            self._listener.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError, EOFError):
                while True:
                    await self._exchange(reader, writer)
        except _Refusal as refusal:
            _respond(writer, refusal.status, codec.dumps({"error": str(refusal)}), "Connection: close\r\n")
        except (ValueError, LimitError, asyncio.LimitOverrunError) as error:
            _respond(writer, 400, codec.dumps({"error": f"Bad request: {error}"}), "Connection: close\r\n")
        finally:
            writer.close()

    async def _exchange(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        request, *lines = (await reader.readuntil(b"\r\n\r\n")).rstrip().split(b"\r\n")
        method, path, _ = request.split(b" ")
        headers = {name.lower(): value.strip() for name, _, value in (line.partition(b":") for line in lines)}
        if not hmac.compare_digest(headers.get(b"authorization", b""), f"Bearer {self._credential}".encode()):
            raise _Refusal(401, "The bearer credential is missing or wrong")
        if (method, path) == (b"CONNECT", b"/stdio"):
            await self._serve_stdio(reader, writer)
        elif path != b"/mcp":
            raise _Refusal(404, "There is nothing at this path")
        elif method == b"POST":
            if headers.get(b"expect") == b"100-continue":
                writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            await self._post(await _read_body(reader, headers), reader, writer)
        elif method == b"GET":
            self._server.listen(peer := Peer(_open_events(writer)))
            await self._listen(peer, reader)
        else:
            raise _Refusal(405, "Use POST or GET")

    async def _serve_stdio(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client: set[Peer] = set()
        client.add(peer := self._server.peer(writer.write, client, is_duplex=True))
        self._stdio.add(peer)
        self.lost = False
        try:
            await self._listen(peer, reader)
        except ConnectionError:
            if self._stdio == {peer}:
                self.lost = True
                self._on_lost()
            raise
        finally:
            self._stdio.discard(peer)

    async def _listen(self, peer: Peer, reader: asyncio.StreamReader) -> None:
        try:
            with suppress(LimitError):
                await peer.read(reader)
            raise EOFError
        finally:
            self._server.listeners.pop(peer, None)
            peer.close()

    async def _post(self, body: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        message = codec.loads(body)
        if type(message) is not dict:
            raise _Refusal(400, "The body must be one JSON-RPC message")
        if message.get("method") == "subscriptions/listen":
            (peer := self._server.peer(_open_events(writer), set())).receive(message)
            await self._listen(peer, reader)
        reply: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        peer = self._server.peer(reply.set_result, self._posts)
        self._posts.add(peer)
        try:
            peer.receive(message)
            asks = "id" in message and type(message.get("method")) is str
            if asks and stated_version(message.get("params")):
                await _cancel_on_hang_up(peer, reply, reader)
            # Some clients open the stream for notifications only if they are given a session.
            _respond(writer, *((200, await reply) if asks else (202, b"")), "Mcp-Session-Id: harness\r\n")
        finally:
            self._posts.discard(peer)


async def _cancel_on_hang_up(peer: Peer, reply: asyncio.Future[bytes], reader: asyncio.StreamReader) -> None:
    """Wait for the reply to a stateless client, which cancels a request by closing its connection."""
    hang_up = asyncio.create_task(reader.read(1))
    await asyncio.wait([reply, hang_up], return_when=asyncio.FIRST_COMPLETED)
    hang_up.cancel()
    await asyncio.gather(hang_up, return_exceptions=True)
    if not reply.done():
        peer.close()
        raise EOFError


def _open_events(writer: asyncio.StreamWriter) -> Callable[[bytes], None]:
    """Answer with a stream of events. Returns what sends a line as one."""
    writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")
    return lambda line: writer.write(b"data: " + line + b"\n")


async def _read_body(reader: asyncio.StreamReader, headers: dict[bytes, bytes]) -> bytes:
    if headers.get(b"transfer-encoding") != b"chunked":
        return await reader.readexactly(_within_limit(int(headers.get(b"content-length", 0))))
    body = bytearray()
    while size := int((await reader.readline()).partition(b";")[0], 16):
        _within_limit(len(body) + size)
        body += (await reader.readexactly(size + 2))[:-2]
    await reader.readline()
    return bytes(body)


def _within_limit(size: int) -> int:
    if size > limits.LINE_BYTES:
        raise _Refusal(413, f"The body is larger than the limit of {limits.LINE_BYTES // limits.MIB} MiB")
    return size


def _respond(writer: asyncio.StreamWriter, status: int, body: bytes, headers: str) -> None:
    head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nContent-Type: application/json\r\n{headers}"
    writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
