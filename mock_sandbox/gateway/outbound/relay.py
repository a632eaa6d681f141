"""A proxy on loopback that stands in for the host's, for clients that have no gateway and must not get its password."""

import asyncio
import base64
import secrets
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Self
from urllib.parse import urlsplit

import h11

from harness.sandbox.network.host_proxy import LOOPBACK_HOSTS, ProxyError, in_both_cases
from harness.sandbox.network.patterns import is_host, normal_host
from mock_sandbox.gateway.http_peer import HttpPeer, pass_exchange
from mock_sandbox.gateway.outbound.dialling import HostNetwork, explain
from mock_sandbox.gateway.streams import Peekable, SocketStream, splice

PROBLEM_HEADER = "x-harness-problem"
"""In an answer of the relay's own, the reason again. Clients drop the body of a refused CONNECT."""

_PROBLEMS_KEPT = 20


class ProxyRelay:
    """It listens during an `async with` block, if `env` names a proxy. It has a login of its own, good for no longer.

    `url` is None if there is no proxy. `problems` has the latest reasons why the proxy did not serve a request.
    """

    def __init__(self, env: Mapping[str, str]) -> None:
        self.url: str | None = None
        self.problems: deque[str] = deque(maxlen=_PROBLEMS_KEPT)
        self._network = HostNetwork(env)
        self._login = f"harness:{secrets.token_hex(16)}"  # other users of the machine can reach the port
        self._server: asyncio.Server | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        if self._network.proxies.is_used:
            self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
            self.url = f"http://{self._login}@127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        if self._server:
            self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def variables(self) -> dict[str, str]:
        """What aims a program at it. It applies the host's `NO_PROXY` itself, as tools differ in how they read that."""
        if not self.url:
            return {}
        proxies = self._network.proxies
        kinds = {"https_proxy": proxies.is_set(), "http_proxy": proxies.is_set(plain_http=True)}
        urls = {name: self.url for name, is_set in kinds.items() if is_set}
        return in_both_cases(urls | {"no_proxy": ",".join(LOOPBACK_HOSTS)}) | {"NODE_USE_ENV_PROXY": "1"}

    def is_needed_for(self, url: str) -> bool:
        """Whether a request to `url` goes to the host's proxy."""
        parts = urlsplit(url)
        plain_http = parts.scheme == "http"
        port = parts.port or (80 if plain_http else 443)
        return self._network.proxies.applies(parts.hostname or "", port, plain_http=plain_http)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._serve(HttpPeer(h11.SERVER, SocketStream(reader, writer))))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, client: HttpPeer) -> None:
        try:
            with suppress(OSError, h11.ProtocolError):
                while isinstance(request := await client.receive(), h11.Request):
                    await self._answer(client, request)
                    if not client.start_next():
                        break
                client.stream.close()
        finally:
            client.stream.abort()

    async def _answer(self, client: HttpPeer, request: h11.Request) -> None:
        presented = dict(request.headers).get(b"proxy-authorization", b"")
        if not secrets.compare_digest(presented, b"Basic " + base64.b64encode(self._login.encode())):
            return await _refuse(client, request, 407, "this proxy needs the password in its URL")
        target = _target_of(request)
        if not target:
            return await _refuse(client, request, 400, "this proxy takes CONNECT host:port and http:// URLs")
        try:
            if request.method == b"CONNECT":
                await self._tunnel(client, *target)
            else:
                await self._forward(client, request, *target)
        except OSError as error:
            if isinstance(error, ProxyError):
                self.problems.append(str(error))
            if client.http.our_state is not h11.SEND_RESPONSE:
                raise
            await _refuse(client, request, 502, explain(error))

    async def _tunnel(self, client: HttpPeer, host: str, port: int) -> None:
        server = await self._network.connect(host, port)
        try:
            await splice(await client.accept_tunnel(), Peekable(server))
            server.close()
        finally:
            server.abort()

    async def _forward(self, client: HttpPeer, request: h11.Request, host: str, port: int) -> None:
        server = await self._network.connect_for_http(host, port)
        url = urlsplit(request.target)
        path = (url.path or b"/") + (b"?" + url.query if url.query else b"")
        headers = [(name, value) for name, value in request.headers.raw_items() if name.lower()[:6] != b"proxy-"]
        if b"host" not in dict(request.headers):  # HTTP/1.0 needs none
            headers.append((b"Host", url.netloc))
        try:
            server.queue(h11.Request(method=request.method, target=path, headers=headers))
            await pass_exchange(client, server, lambda status: None)
            server.stream.close()
        finally:
            server.stream.abort()


def _target_of(request: h11.Request) -> tuple[str, int] | None:
    with suppress(ValueError):
        url = urlsplit(("http://" if request.method == b"CONNECT" else "") + request.target.decode())
        host = normal_host(url.hostname or "")
        if url.scheme == "http" and is_host(host):
            return host, url.port or 80
    return None


async def _refuse(client: HttpPeer, request: h11.Request, status: int, reason: str) -> None:
    headers = [("content-type", "text/plain; charset=utf-8"), ("connection", "close")]
    headers.append((PROBLEM_HEADER, " ".join(reason.split())))
    if status == 407:  # some clients send their password only when asked
        headers.append(("proxy-authenticate", 'Basic realm="harness"'))
    await client.respond(request, status, headers, f"The request cannot be passed on: {reason}.\n".encode())
