"""A sandbox's exposed ports, each behind a port of its own on the host's loopback."""

import asyncio
import socket
from collections.abc import Callable, Collection
from functools import partial

from mock_sandbox.guest.link import CHUNK, ChannelError, Link, LinkChannel
from mock_sandbox.guest.relay import relay, reset_on_close
from mock_sandbox.guest.requests import CONNECT


class PortForwarder:
    """Carries connections into a sandbox. `guest` gives the link, or raises `ChannelError` if there is none."""

    def __init__(self, guest: Callable[[], Link]) -> None:
        self._guest = guest
        self._servers: dict[int, asyncio.Server] = {}
        self._connections: dict[asyncio.StreamWriter, tuple[int, LinkChannel]] = {}
        self._lock = asyncio.Lock()

    async def expose(self, port: int) -> int:
        """The host's port for the sandbox's `port`. It listens from the first call on."""
        async with self._lock:
            if port not in self._servers:
                self._servers[port] = await asyncio.start_server(
                    partial(self._forward, port), "127.0.0.1", 0, limit=CHUNK, backlog=socket.SOMAXCONN
                )
            host_port: int = self._servers[port].sockets[0].getsockname()[1]
            return host_port

    def keep_only(self, ports: Collection[int]) -> None:
        """Close every other port, and reset the connections that came through it."""
        for port in self._servers.keys() - ports:
            self._servers.pop(port).close()
        for writer, (port, channel) in self._connections.items():
            if port not in ports:
                channel.abort()
                writer.transport.abort()

    async def _forward(self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            channel = CONNECT.open(self._guest(), {"port": port})
        except ChannelError:
            reset_on_close(writer)
            writer.close()
            return
        self._connections[writer] = port, channel
        try:
            await relay(channel, reader, writer)
        finally:
            del self._connections[writer]
