"""The app's own way to the internet: the proxy and the certificates that its variables name."""

import asyncio
import base64
import ssl
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

import certifi
import h11

from harness.errors import SettingsError
from mock_sandbox.gateway.host import client_context, host_bundle
from mock_sandbox.gateway.http_peer import HttpPeer
from mock_sandbox.gateway.streams import CHUNK_BYTES, ByteStream, SocketStream
from mock_sandbox.gateway.tls import TlsStream


class Outside:
    """Connects as an app with these variables would. Raises `SettingsError` if its proxy is not HTTP or HTTPS."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self.unproxied = self._setting("no_proxy").replace(",", " ").split()
        """The entries of `NO_PROXY`."""
        url = self._setting("https_proxy") or self._setting("all_proxy")
        if url and "://" not in url:
            url = f"http://{url}"
        self._proxy = urlsplit(url) if url else None
        if self._proxy and self._proxy.scheme not in ("http", "https"):
            raise SettingsError(
                f"The app's traffic cannot be passed on to a {self._proxy.scheme} proxy. "
                "Name an HTTP proxy in HTTPS_PROXY, or unset it and ALL_PROXY."
            )

    def default_bundle(self) -> bytes:
        """What `SSL_CERT_FILE` names, or else the system's bundle, Python clients' usual one and `SSL_CERT_DIR`."""
        if self._env.get("SSL_CERT_FILE"):
            return host_bundle(self._env)
        folders = filter(None, self._env.get("SSL_CERT_DIR", "").split(":"))
        more = [_read(Path(path)) for path in (certifi.where(), *folders)]
        return b"\n".join([host_bundle(self._env), *more])

    def bundle_in(self, variable: str) -> bytes:
        """The certificates in the file or folder that a variable names, or none."""
        path = self._env.get(variable)
        return _read(Path(path)) if path else b""

    def bypasses_proxy(self, host: str, port: int) -> bool:
        """Whether `NO_PROXY` is `*`, or names the host or a domain above it, with this port or with none."""
        if self.unproxied == ["*"]:
            return True
        endings = tuple(f".{entry.lstrip('.').lower()}" for entry in self.unproxied if entry.lstrip("."))
        dotted = f".{host.lower()}"
        return dotted.endswith(endings) or f"{dotted}:{port}".endswith(endings)

    async def connect(self, host: str, port: int) -> ByteStream:
        """Open a TCP connection, through the proxy if one applies. Raises `OSError` if that fails."""
        if not self._proxy or self.bypasses_proxy(host, port):
            return await dial(host, port)
        is_tls = self._proxy.scheme == "https"
        name = self._proxy.hostname or ""
        stream = await dial(name, self._proxy.port or (443 if is_tls else 80))
        if is_tls:
            stream = await self.secure(stream, name)
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        try:
            return await self._tunnel(HttpPeer(h11.CLIENT, stream), address)
        except BaseException:
            stream.abort()
            raise

    async def secure(self, stream: ByteStream, host: str) -> ByteStream:
        """Start TLS as a client. If that fails, the stream is reset."""
        try:
            server = TlsStream(stream, self._client_context, host)
            await server.handshake()
        except BaseException:
            stream.abort()
            raise
        return server

    @cached_property
    def _client_context(self) -> ssl.SSLContext:
        """It trusts what the app's clients trust between them."""
        return client_context(b"\n".join([self.default_bundle(), self.bundle_in("NODE_EXTRA_CA_CERTS")]))

    async def _tunnel(self, proxy: HttpPeer, address: str) -> ByteStream:
        headers = [("host", address)]
        if self._proxy and self._proxy.username:
            login = unquote(f"{self._proxy.username}:{self._proxy.password or ''}")
            headers.append(("proxy-authorization", f"Basic {base64.b64encode(login.encode()).decode()}"))
        proxy.queue(h11.Request(method="CONNECT", target=address, headers=headers))
        proxy.queue(h11.EndOfMessage())
        await proxy.flush()
        await proxy.receive()
        if proxy.http.their_state is not h11.SWITCHED_PROTOCOL:
            raise ConnectionRefusedError("your proxy refused the connection")
        return proxy.switched_stream()

    def _setting(self, name: str) -> str:
        return self._env.get(name) or self._env.get(name.upper(), "")


async def dial(host: str, port: int) -> ByteStream:
    """Open a TCP connection, with no proxy."""
    return SocketStream(*await asyncio.open_connection(host, port, limit=CHUNK_BYTES))


def _read(path: Path) -> bytes:
    """A bundle, or a folder of hashed certificates. What cannot be read gave the app no trust either."""
    if path.is_dir():
        return b"\n".join(map(_read, path.glob("*.[0-9]")))
    try:
        return path.read_bytes()
    except OSError:
        return b""
