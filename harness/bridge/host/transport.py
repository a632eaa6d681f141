"""The socket under a link. A bridge in the cloud is reached through the host's proxy, with the host's trust."""

import asyncio
import os
import ssl
from collections.abc import Callable
from typing import TypeVar

from harness.sandbox.network.host_proxy import ProxyServer, ProxySettings
from harness.sandbox.network.trust import ADD_THE_CA, client_context, host_bundle, tells_of_unknown_ca

P = TypeVar("P", bound=asyncio.Protocol)


async def open_link(make_protocol: Callable[[], P], host: str, port: int, is_tls: bool) -> P:
    """Connect a new protocol. Raises `OSError`, and `SettingsError` for a CA bundle that cannot be used."""
    loop = asyncio.get_running_loop()
    if not is_tls:
        return (await loop.create_connection(make_protocol, host, port))[1]
    context = await asyncio.to_thread(lambda: client_context(host_bundle(os.environ)))
    try:
        proxy = ProxySettings(os.environ).server_for(host, port)
        if not proxy:
            return (await loop.create_connection(make_protocol, host, port, ssl=context))[1]
        return await _through(proxy, make_protocol(), host, port, context)
    except ssl.SSLCertVerificationError as error:
        if tells_of_unknown_ca(str(error)):
            raise ConnectionError(f"{error}. {ADD_THE_CA}") from None
        raise


async def _through(proxy: ProxyServer, protocol: P, host: str, port: int, context: ssl.SSLContext) -> P:
    loop = asyncio.get_running_loop()
    try:
        tunnel, answer = await loop.create_connection(
            _TunnelAnswer, proxy.host, proxy.port, ssl=context if proxy.is_tls else None
        )
    except OSError as error:
        raise proxy.unreachable(str(error)) from None
    try:
        tunnel.write(proxy.tunnel_request(host, port))
        await answer.has_ended.wait()
        proxy.check_tunnel(answer.head, host, port)
        secure = await loop.start_tls(tunnel, protocol, context, server_hostname=host)
        if secure is None:
            raise ConnectionResetError("the connection closed after the TLS handshake")
    except BaseException:
        tunnel.abort()
        raise
    protocol.connection_made(secure)
    return protocol


class _TunnelAnswer(asyncio.Protocol):
    """Collects the proxy's answer. In TLS the client speaks first, so nothing of the server's follows it."""

    def __init__(self) -> None:
        self.head = b""
        self.has_ended = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self.head += data
        if b"\r\n\r\n" in self.head:
            self.has_ended.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.has_ended.set()
