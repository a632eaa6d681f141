"""Stands between an app and Vercel's hosts, below its HTTP client, and keeps the SDKs' requests on this machine.

It is an HTTPS proxy, and also takes TLS directly on a Unix socket. Whatever is not an SDK's goes where it was going.
"""

import asyncio
import base64
import logging
import re
import secrets
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self
from urllib.parse import unquote, urlsplit

import h11

from harness._util.codec import dumps
from harness.sandbox.network.host_proxy import ProxyError
from harness.sandbox.network.patterns import normal_host
from harness.terminal import printable
from mock_sandbox import state
from mock_sandbox.gateway.authority import Authority
from mock_sandbox.gateway.http_peer import HttpPeer, pass_exchange
from mock_sandbox.gateway.outbound.dialling import dial_address, explain
from mock_sandbox.gateway.sniff import sniff
from mock_sandbox.gateway.streams import ByteStream, Peekable, SocketStream, splice
from mock_sandbox.gateway.tls import TlsStream
from mock_sandbox.vercel_api.errors import ApiError
from mock_sandbox.vercel_api.outside import Outside
from mock_sandbox.vercel_api.server import VercelApi
from mock_sandbox.vercel_api.terminal_socket import CLI_HOST

_log = logging.getLogger(__name__)

API_HOSTS = ("vercel.com", "api.vercel.com")
_PORT_HOST = re.compile(r"harness-local-(\d{1,5})\.vercel\.run")

_SOCKET = "tls.sock"
_SDK_PATH = re.compile(r"/v\d+/+(sandbox(es)?|drives)\b", re.IGNORECASE)
_SDK_AGENT = re.compile(rb"vercel/(sandbox|drives|oidc)")
# With no usable token, an SDK takes the Vercel CLI's stored login and asks for one, or for a project to use.
_SIGN_IN = re.compile(
    r"(api\.vercel\.com|vercel\.com/api)/v\d+/projects/[^/]+/token\b|vercel\.com/api/v\d+/(user|teams|projects)\b"
)


class Interceptor:
    """It listens during an `async with` block. `folder` is private to it, and is deleted at the end."""

    proxy_url: str
    folder: Path

    def __init__(self, api: VercelApi, outside: Outside) -> None:
        self.api = api
        self.outside = outside
        self.authority = Authority()
        self._login = f"harness:{secrets.token_hex(16)}"
        self._tasks: set[asyncio.Task[None]] = set()
        self._told: set[str] = set()
        self._resources = AsyncExitStack()

    @property
    def socket_path(self) -> Path:
        """The Unix socket on which it takes TLS with no CONNECT first."""
        return self.folder / _SOCKET

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as resources:
            self.folder = await resources.enter_async_context(_private_folder())
            resources.push_async_callback(self._end_connections)
            proxy = await asyncio.start_server(partial(self._accept, self._serve_proxy), "127.0.0.1", 0)
            resources.callback(proxy.close)
            direct = await asyncio.start_unix_server(partial(self._accept, self._serve_direct), self.socket_path)
            resources.callback(direct.close)
            self.proxy_url = f"http://{self._login}@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
            self._resources = resources.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._resources.aclose()

    async def _end_connections(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _accept(
        self, serve: Callable[[ByteStream], Awaitable[None]], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        task = asyncio.create_task(_use_and_close(SocketStream(reader, writer), partial(self._tell_problem, serve)))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _tell_problem(self, serve: Callable[[ByteStream], Awaitable[None]], stream: ByteStream) -> None:
        """The app sees only a reset, so what the user can mend is logged, once."""
        try:
            await serve(stream)
        except (ProxyError, ssl.SSLCertVerificationError) as error:
            if (problem := explain(error)) not in self._told:
                self._told.add(problem)
                _log.warning("A connection of the app's failed: %s.", printable(problem))
            raise

    async def _serve_direct(self, stream: ByteStream) -> None:
        client = Peekable(stream)
        greeting = sniff(client.ahead)
        while not greeting:
            if not await client.peek():
                return
            greeting = sniff(client.ahead)
        if greeting.server_name and _is_intercepted(greeting.server_name):
            await self._open_tls(client, greeting.server_name)

    async def _serve_proxy(self, stream: ByteStream) -> None:
        client = HttpPeer(h11.SERVER, stream)
        request = await client.receive()
        if not isinstance(request, h11.Request):
            return
        try:
            host, port = self._admit(request)
        except ApiError as error:
            return await _refuse(client, request, error)
        if _is_intercepted(host):
            return await self._open_tls(await client.accept_tunnel(), host)

        async def tunnel(server: ByteStream) -> None:
            await splice(await client.accept_tunnel(), Peekable(server))

        # A host that cannot be reached gives a reset, as some clients would take our 502 for the host's answer.
        await _use_and_close(await self.outside.connect(host, port), tunnel, client.stream)

    def _admit(self, request: h11.Request) -> tuple[str, int]:
        """Where a request to the proxy wants to go. Other users of the machine can reach it too."""
        presented = dict(request.headers).get(b"proxy-authorization", b"")
        if not secrets.compare_digest(presented, b"Basic " + base64.b64encode(self._login.encode())):
            raise ApiError(407, "forbidden", "This proxy needs the password in its URL (HTTPS_PROXY)")
        with suppress(ValueError):
            target = urlsplit("//" + request.target.decode())
            if request.method == b"CONNECT" and target.hostname and target.port:
                return normal_host(target.hostname), target.port
        raise ApiError(400, "bad_request", "The proxy of `harness sandbox serve` takes only CONNECT host:port")

    async def _open_tls(self, stream: ByteStream, host: str) -> None:
        tls = TlsStream(stream, self.authority.server_context(host))
        await tls.handshake()
        if port := _PORT_HOST.fullmatch(host):
            server = await dial_address("127.0.0.1", int(port[1]))
            await _use_and_close(server, lambda server: splice(Peekable(tls), Peekable(server)), tls)
        else:
            await self._serve_requests(HttpPeer(h11.SERVER, tls), host)
        await tls.say_goodbye()

    async def _serve_requests(self, client: HttpPeer, host: str) -> None:
        """Each is judged by itself, as an SDK and the rest of the app may share a connection."""
        while True:
            request = await client.receive()
            if not isinstance(request, h11.Request):
                return
            if (host, request.target) == (CLI_HOST, b"/health"):
                return await client.respond(request, 200, [("connection", "close")], b"")
            try:
                stream, request = await self._destination(request, host)
            except ApiError as error:
                return await _refuse(client, request, error)
            await _use_and_close(stream, partial(_exchange, client, request), client.stream)
            if not client.start_next():
                return

    async def _destination(self, request: h11.Request, host: str) -> tuple[ByteStream, h11.Request]:
        """A connection to whoever is to answer, and the request to send on it."""
        path = unquote(request.target.decode("latin-1").partition("?")[0])
        if _SDK_PATH.search(path):
            api = urlsplit(self.api.url)
            return await dial_address("127.0.0.1", api.port or 80), self._for_the_api(request, api.netloc)
        if _SIGN_IN.match(host + path) or _SDK_AGENT.search(dict(request.headers).get(b"user-agent", b"")):
            advice = "Leave VERCEL_OIDC_TOKEN as it sets it"
            raise ApiError(403, "forbidden", f"`harness sandbox serve` keeps the SDK from signing in. {advice}.")
        stream = await self.outside.connect(host, 443)
        return await self.outside.secure(stream, host), request

    def _for_the_api(self, request: h11.Request, address: str) -> h11.Request:
        replaced = {b"host": address.encode(), b"authorization": f"Bearer {self.api.token}".encode()}
        headers = [(name, replaced.get(name, value)) for name, value in request.headers]
        return h11.Request(method=request.method, target=request.target, headers=headers)


@asynccontextmanager
async def _private_folder() -> AsyncIterator[Path]:
    """A new folder, which is locked during the block and then deleted."""
    _remove_folders_of_killed_servers()
    with TemporaryDirectory(prefix="serve-", dir=state.runtime_folder()) as name:
        async with state.locked(Path(name)):
            yield Path(name)


def _remove_folders_of_killed_servers() -> None:
    """A server locks its folder before it makes the socket, so one with a socket and no lock has lost its server."""
    for socket_path in state.runtime_folder().glob(f"serve-*/{_SOCKET}"):
        if not state.is_locked(socket_path.parent):
            with suppress(FileNotFoundError):  # another new server is removing it too
                state.remove_tree(socket_path.parent)


def _is_intercepted(host: str) -> bool:
    return host in API_HOSTS or bool(_PORT_HOST.fullmatch(host))


async def _use_and_close(
    stream: ByteStream, work: Callable[[ByteStream], Awaitable[None]], *others: ByteStream
) -> None:
    """Close `stream` after `work`. If that breaks off, reset it and the `others`."""
    try:
        await work(stream)
        stream.close()
    except (OSError, h11.ProtocolError):
        for other in others:
            other.abort()
    finally:
        stream.abort()


async def _exchange(client: HttpPeer, request: h11.Request, stream: ByteStream) -> None:
    server = HttpPeer(h11.CLIENT, stream)
    server.queue(request)
    await pass_exchange(client, server, lambda status: None)


async def _refuse(client: HttpPeer, request: h11.Request, error: ApiError) -> None:
    headers = [("content-type", "application/json"), ("connection", "close")]
    if error.status == 407:  # some clients send their password only when asked
        headers.append(("proxy-authenticate", 'Basic realm="harness"'))
    await client.respond(request, error.status, headers, dumps(error.body))
