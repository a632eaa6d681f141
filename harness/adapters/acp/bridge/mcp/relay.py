"""The loopback port where the agent reaches the MCP server: through `stdio.py`, or as streamable HTTP."""

import asyncio
import hmac
import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress

from harness._util.json_values import JsonObject
from harness.adapters.acp.bridge.correlation import SERVER_NAME
from harness.adapters.acp.bridge.mcp import stdio
from harness.adapters.acp.bridge.mcp.server import McpServer
from harness.errors import LimitError
from harness.protocol.jsonrpc import CHUNK_BYTES, Peer

_Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class Relay:
    """Listens for one transport, behind a random credential. `on_lost` is called whenever `lost` becomes true."""

    def __init__(self, server: McpServer, on_lost: Callable[[], object] = lambda: None) -> None:
        self.lost = False
        """Whether the agent's last `stdio.py` process has died without being asked to end."""
        self._server = server
        self._on_lost = on_lost
        self._credential = os.urandom(32).hex()
        self._listener: asyncio.Server | None = None
        self._stdio_peers: set[Peer] = set()

    async def entry(self, transport: str) -> JsonObject:
        """The server as an item of `mcpServers`, for a new agent process. The first call opens the port."""
        self.lost = False
        self._stdio_peers = set()
        if not self._listener:
            self._listener = await asyncio.start_server(self._handler(transport), "127.0.0.1", 0, limit=CHUNK_BYTES)
        url = f"http://127.0.0.1:{self._listener.sockets[0].getsockname()[1]}/mcp"
        if transport == "http":
            headers = [{"name": "Authorization", "value": f"Bearer {self._credential}"}]
            return {"type": "http", "name": SERVER_NAME, "url": url, "headers": headers}
        env = [{"name": stdio.URL, "value": url}, {"name": stdio.CREDENTIAL, "value": self._credential}]
        # Mistral Vibe keeps a server's tools on disk, by its command line. With a new last word, it asks for them anew.
        args = ["-I", "-S", stdio.__file__, os.urandom(4).hex()]
        return {"name": SERVER_NAME, "command": sys.executable, "args": args, "env": env}

    def close(self) -> None:
        """Stop listening. Connections that are open stay so."""
        if self._listener:
            self._listener.close()

    def _handler(self, transport: str) -> _Handler:
        if transport != "http":
            return self._serve_stdio
        # Few agents need HTTP, and importing h11 would slow the start of every bridge.
        from harness.adapters.acp.bridge.mcp.streamable_http import HttpTransport

        return HttpTransport(self._server, self._credential).serve

    async def _serve_stdio(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """A line with the credential comes first, and then lines of JSON-RPC."""
        with closing(writer), suppress(OSError, EOFError, LimitError, asyncio.LimitOverrunError):
            if hmac.compare_digest(await reader.readuntil(b"\n"), f"{self._credential}\n".encode()):
                await self._relay_lines(reader, writer)

    async def _relay_lines(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = self._server.duplex_peer(writer.write)
        self._stdio_peers.add(peer)
        self.lost = False
        try:
            await peer.read(reader)
        except ConnectionError:
            if self._stdio_peers == {peer}:
                self.lost = True
                self._on_lost()
        finally:
            self._stdio_peers.discard(peer)
            self._server.disconnect(peer)
