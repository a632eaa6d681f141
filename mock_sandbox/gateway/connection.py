"""One connection from a sandbox: learn what it speaks, then pass it through untouched or read its requests."""

import asyncio
import ssl
from collections.abc import Callable
from dataclasses import replace
from urllib.parse import SplitResult

from harness.sandbox.network.access import Decision
from harness.sandbox.network.host_proxy import ProxyError
from harness.sandbox.network.patterns import literal_address
from mock_sandbox.gateway.egress import DeniedError, Destination, Egress, LogEntry, OutboundConnection
from mock_sandbox.gateway.outbound.dialling import explain
from mock_sandbox.gateway.proxy import Proxy, tell_failure
from mock_sandbox.gateway.sniff import OTHER, Greeting, sniff
from mock_sandbox.gateway.streams import ByteStream, Peekable, background, splice
from mock_sandbox.gateway.tls import TlsStream

_CLIENT_SPEAKS_FIRST = (80, 443)
_SILENCE_SECONDS = 0.2  # after which the client is taken to be waiting for the server, as in SMTP or MySQL
_SLOW_CLIENT_SECONDS = 3  # for a slow client to speak, so that it can be told why it gets nowhere


class SandboxConnection:
    """The connection `client`, which a sandbox made to `host` and `port`."""

    def __init__(
        self, egress: Egress, server_context: Callable[[str], ssl.SSLContext], client: ByteStream, host: str, port: int
    ) -> None:
        self._egress = egress
        self._server_context = server_context
        self._client = Peekable(client)
        self._to = Destination(host, port, tls=False)
        self._server: OutboundConnection | None = None
        self._server_route: SplitResult | None = None
        self._spare: OutboundConnection | None = None  # dialled before the client spoke
        self._is_read = False
        self._is_opaque_tls = False

    async def run(self) -> None:
        """Carry the connection to its end. Unless that is clean, it resets the server's side and raises."""
        try:
            greeting = await self._greeting()
            self._settle_destination(greeting)
            if greeting.protocol == "http":
                self._start_reading()
                await Proxy(self._egress, self._to, self._client, self._connect).run()
            elif greeting.protocol == "tls" and self._must_open(self._to):
                await self._open_tls()
            else:
                await self._pass_through(greeting)
            self._close_server()
        finally:
            if self._server:
                self._server.stream.abort()

    def objection(self) -> str | None:
        """Why this connection cannot go on under the rules as they now are."""
        if self._server is None:
            return None
        if refusal := self._egress.judge_way(self._to, self._server.way).refusal:
            return refusal
        if self._egress.route(self._to) != self._server_route:
            return "its route changed"
        if self._is_opaque_tls and self._must_open(self._to):
            return "a new rule needs to see its requests"
        return None

    async def _greeting(self) -> Greeting:
        if self._to.port in _CLIENT_SPEAKS_FIRST:
            return await self._listen()
        async with background(self._listen()) as listening:
            await asyncio.wait([listening], timeout=_SILENCE_SECONDS)
            if not listening.done():
                await self._let_the_server_speak(listening)
            return listening.result() if listening.done() else OTHER

    async def _listen(self) -> Greeting:
        while await self._client.peek():
            if greeting := sniff(self._client.ahead):
                return greeting
        return OTHER

    async def _let_the_server_speak(self, listening: asyncio.Task[Greeting]) -> None:
        """Wait for whichever side speaks first. A client that was merely slow still gets its rules."""
        try:
            outbound = await self._connect()
        except (DeniedError, OSError):
            await asyncio.wait([listening], timeout=_SLOW_CLIENT_SECONDS)
            return
        server = Peekable(outbound.stream)
        self._spare = replace(outbound, stream=server)
        async with background(server.peek()) as speaking:
            await asyncio.wait([listening, speaking], return_when=asyncio.FIRST_COMPLETED)

    def _settle_destination(self, greeting: Greeting) -> None:
        """TLS goes to the server that it names, so an allowed address is no way to another server that shares it."""
        dialled = replace(self._to, tls=greeting.protocol in ("tls", "postgres-tls"))
        named = replace(dialled, host=greeting.server_name or dialled.host)
        address = literal_address(dialled.host)
        is_open_address = address and not self._egress.judge(dialled, address).refusal
        self._to = dialled if is_open_address and not self._must_open(named) else named
        if self._to.host != dialled.host:
            self._close_server()

    def _must_open(self, to: Destination) -> bool:
        return bool(self._egress.route(to) or self._egress.rules(to))

    async def _accept_tls(self) -> TlsStream:
        client = TlsStream(self._client, self._server_context(self._to.host))
        await client.handshake()
        return client

    async def _open_tls(self) -> None:
        try:
            client = await self._accept_tls()
        except OSError as error:
            reason = f"the client broke off the TLS handshake; does it trust the sandbox's CA? ({explain(error)})"
            self._egress.record(self._to.host, self._to.port, "denied", reason=reason)
            return
        self._client = Peekable(client)
        self._start_reading()
        if (await self._greeting()).protocol == "http":
            await Proxy(self._egress, self._to, self._client, self._connect).run()
        elif self._client.ahead or self._spare:  # a database, say, on a host that has a rule for its HTTP
            await self._pass_through(OTHER)
        await client.say_goodbye()

    async def _pass_through(self, greeting: Greeting) -> None:
        host, port = self._to.host, self._to.port
        self._is_opaque_tls = greeting.protocol == "tls"
        try:
            if self._egress.settings.model_route(host):
                raise DeniedError(Decision(self._egress.judge(self._to).rule, "the model takes only HTTP requests"))
            outbound = await self._connect()
        except DeniedError as denial:
            record = self._egress.record(host, port, "denied", rule=denial.rule, reason=str(denial))
            if greeting.protocol != "tls":
                raise ConnectionRefusedError(str(denial)) from None
            await self._tell_over_tls(record, 403)
        except OSError as error:
            rule = self._egress.judge(self._to).rule
            reason = f"it cannot be reached: {explain(error)}"
            record = self._egress.record(host, port, "allowed", rule=rule, reason=reason)
            if not (isinstance(error, ProxyError) and greeting.protocol == "tls"):
                raise
            await self._tell_over_tls(record, 502)  # a reset would hide that it is the user's proxy that needs mending
        else:
            self._egress.record(host, port, "allowed", rule=outbound.rule, routed=self._server_route is not None)
            await splice(self._client, Peekable(outbound.stream))

    async def _tell_over_tls(self, record: LogEntry, status: int) -> None:
        client = await self._accept_tls()  # no server is behind it: this only carries the reason to the client
        await tell_failure(client, record, status)
        await client.say_goodbye()

    async def _connect(self, for_request: bool = False) -> OutboundConnection:
        """`for_request` says that it is for an HTTP request which asks for no other protocol."""
        outbound = self._spare
        self._spare = None
        if outbound and self._egress.route(self._to) == self._server_route:
            return outbound
        self._close_server()
        route = self._server_route = self._egress.route(self._to)
        needs_tls = route.scheme == "https" if route else self._to.tls
        outbound = self._server = await self._egress.connect(self._to, plain_http=for_request and not needs_tls)
        if self._is_read and needs_tls:
            name = (route and route.hostname) or self._to.host
            return replace(outbound, stream=await self._egress.network.secure(outbound.stream, name))
        return outbound

    def _start_reading(self) -> None:
        """From here on the gateway speaks to the server itself, over its own TLS where that is due."""
        self._is_read = True
        if self._to.tls or self._server_route or self._egress.network.proxies.is_used:
            self._close_server()

    def _close_server(self) -> None:
        if self._server:
            self._server.stream.close()
        self._server = None
        self._spare = None
