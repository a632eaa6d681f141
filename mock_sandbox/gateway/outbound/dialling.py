"""Opens connections from the host."""

import asyncio
import os
import ssl
from collections.abc import Awaitable, Callable, Mapping

import h11

from harness.errors import SettingsError
from harness.sandbox.network.host_proxy import ProxyError, ProxyServer, ProxySettings, host_and_port
from harness.sandbox.network.trust import ADD_THE_CA, client_context, host_bundle, tells_of_unknown_ca
from mock_sandbox.gateway.http_peer import HttpPeer
from mock_sandbox.gateway.outbound.forwarding import ForwardingPeer
from mock_sandbox.gateway.streams import CHUNK_BYTES, ByteStream, Peekable, SocketStream
from mock_sandbox.gateway.tls import TlsStream

Dialler = Callable[[str, int], Awaitable[ByteStream]]

DIAL_SECONDS = 15
_TUNNEL_SECONDS = 30
_HEAD_BYTES = 64 * 1024


async def dial_address(address: str, port: int) -> ByteStream:
    """Open a TCP connection, with no proxy. Raises `OSError`."""
    return SocketStream(*await asyncio.open_connection(address, port, limit=CHUNK_BYTES))


def explain(error: Exception) -> str:
    """Why a connection failed, in words that a sandbox may read."""
    if isinstance(error, TimeoutError):
        return "it timed out"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    if isinstance(error, ssl.SSLCertVerificationError):
        cause = f"certificate verify failed: {error.verify_message.removesuffix('.')}"
        return f"{cause}. {ADD_THE_CA}" if tells_of_unknown_ca(cause) else cause
    return str(error) or type(error).__name__


class HostNetwork:
    """Connects as a program with the variables `env` would. Its methods raise `OSError`, such as `ProxyError`."""

    def __init__(self, env: Mapping[str, str], dial: Dialler = dial_address) -> None:
        self.env = env
        self.proxies = ProxySettings(env)
        self._dial = dial

    def trusted(self) -> bytes:
        """The certificates that servers are verified against."""
        return host_bundle(self.env)

    async def connect(self, host: str, port: int) -> ByteStream:
        """Open a TCP connection, through the proxy if one applies."""
        proxy = self.proxies.server_for(host, port)
        return await (self.tunnel(proxy, host, port) if proxy else self.dial(host, port))

    async def connect_for_http(self, host: str, port: int) -> HttpPeer:
        """Open a connection for plain HTTP requests, through the proxy if one applies."""
        if proxy := self.proxies.server_for(host, port, plain_http=True):
            return ForwardingPeer(await self.reach(proxy), proxy, host, port)
        return HttpPeer(h11.CLIENT, await self.dial(host, port))

    async def dial(self, host: str, port: int) -> ByteStream:
        """Open a TCP connection, with no proxy."""
        async with asyncio.timeout(DIAL_SECONDS):
            return await self._dial(host, port)

    async def reach(self, proxy: ProxyServer) -> ByteStream:
        """Open a connection to the proxy itself."""
        try:
            stream = await self.dial(proxy.host, proxy.port)
        except OSError as error:
            raise proxy.unreachable(explain(error)) from None
        try:
            async with asyncio.timeout(DIAL_SECONDS):  # a plain proxy takes the handshake for the start of a request
                return await self.secure(stream, proxy.host) if proxy.is_tls else stream
        except ssl.SSLCertVerificationError as error:
            raise ProxyError(f"{proxy} cannot be trusted: {explain(error)}") from None
        except OSError as error:
            remedy = f"Most proxies take http:// in {proxy.variable}, also for HTTPS"
            raise ProxyError(f"TLS with {proxy} failed ({explain(error)}). {remedy}") from None

    async def tunnel(self, proxy: ProxyServer, host: str, port: int) -> ByteStream:
        """Open a TCP connection through `proxy`."""
        stream = Peekable(await self.reach(proxy))
        try:
            proxy.check_tunnel(await _ask_for_tunnel(stream, proxy, host, port), host, port)
        except BaseException:
            stream.abort()
            raise
        return stream

    async def secure(self, stream: ByteStream, host: str) -> ByteStream:
        """Start TLS as a client. If that fails, the stream is reset."""
        try:
            server = TlsStream(stream, await self._client_context(), host)
            await server.handshake()
        except BaseException:
            stream.abort()
            raise
        return server

    async def _client_context(self) -> ssl.SSLContext:
        try:
            return await asyncio.to_thread(lambda: client_context(self.trusted()))
        except SettingsError as error:
            raise OSError(str(error).removesuffix(".")) from None


async def _ask_for_tunnel(stream: Peekable, proxy: ProxyServer, host: str, port: int) -> bytes:
    """The head of the proxy's answer. What follows it stays in the stream."""
    try:
        async with asyncio.timeout(_TUNNEL_SECONDS):
            await stream.write(proxy.tunnel_request(host, port))
            while b"\r\n\r\n" not in stream.ahead:
                if len(stream.ahead) > _HEAD_BYTES or not await stream.peek():
                    return b""
    except OSError as error:
        raise proxy.unreachable(f"{explain(error)}, when asked for {host_and_port(host, port)}") from None
    head, _, stream.ahead = stream.ahead.partition(b"\r\n\r\n")
    return head
