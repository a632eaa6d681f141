"""Carries the HTTP requests of one connection, applying the rule that claims each."""

from collections.abc import Awaitable, Callable

import h11

from harness.sandbox.network.host_proxy import ProxyError
from harness.sandbox.network.policy import DirectResponse, RequestTransformation
from harness.sandbox.network.rules import Request, first_match
from mock_sandbox.gateway.egress import DeniedError, Destination, Egress, LogEntry, OutboundConnection
from mock_sandbox.gateway.http_peer import HttpPeer, encoded, pass_exchange
from mock_sandbox.gateway.model_routes import model_refusal
from mock_sandbox.gateway.outbound.dialling import explain
from mock_sandbox.gateway.outbound.forwarding import ForwardingPeer
from mock_sandbox.gateway.rules import LostTransformation, Rule, header_names
from mock_sandbox.gateway.streams import ByteStream, background

_LOGGED_CHARACTERS = 200


class Proxy:
    """Reads requests from `client`, and sends those that it does not answer itself over what `connect` opens."""

    def __init__(
        self,
        egress: Egress,
        to: Destination,
        client: ByteStream,
        connect: Callable[[bool], Awaitable[OutboundConnection]],
    ) -> None:
        self._egress = egress
        self._to = to
        self._client = HttpPeer(h11.SERVER, client)
        self._connect = connect
        self._server: HttpPeer | None = None
        self._admitted_by = egress.judge(to).rule

    async def run(self) -> None:
        """Serve requests until the client is done. If it raises, the caller must reset the server's connection."""
        try:
            while True:
                request = await self._next_request()
                if not isinstance(request, h11.Request):
                    break
                await self._exchange(request)
                if not self._client.start_next():
                    break
        except h11.RemoteProtocolError as error:
            if self._client.http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
                # h11's own message may quote a header, so it stays out of the log.
                record = self._egress.record(self._to.host, self._to.port, "denied")
                await _fail(
                    self._client, None, record, error.error_status_hint, "the request is not well-formed HTTP/1.1"
                )
        self._drop_server()

    async def _next_request(self) -> object:
        if self._server is None:
            return await self._client.receive()
        async with background(self._server.stream.peek()) as peeking:
            request = await self._client.receive()
            if peeking.done():  # the idle server has closed, or has sent what nobody asked for
                self._drop_server()
        return request

    async def _exchange(self, request: h11.Request) -> None:
        method = request.method.decode()
        target = request.target.decode("latin-1")
        headers = [(name.decode(), value.decode(errors="replace")) for name, value in request.headers]
        record = self._egress.record(self._to.host, self._to.port, "allowed", **_summary(request))
        if {"content-length", "transfer-encoding"} <= {name for name, _ in headers}:
            # A server that frames it the other way would read the next request, credential and all, as a body.
            record["verdict"] = "denied"
            return await _fail(
                self._client, request, record, 400, "the request has both Content-Length and Transfer-Encoding"
            )

        model = self._egress.settings.model_route(self._to.host)
        if model and (refusal := model_refusal(model, method, target, headers)):
            record.update(verdict="denied", rule=self._admitted_by)
            return await _fail(self._client, request, record, 403, refusal)

        rule = first_match(self._egress.rules(self._to), Request(self._to.host, self._to.port, method, target, headers))
        if isinstance(rule, DirectResponse):
            return await self._respond_directly(request, record, rule)
        if method == "TRACE":  # its answer would hand the credential to the sandbox
            rule = None
        if isinstance(rule, LostTransformation):
            record.update(verdict="denied", rule=rule.match.host)
            reason = (
                f"the value for {', '.join(rule.lost_headers)} was lost when the supervisor ended; set the rule again"
            )
            return await _fail(self._client, request, record, 502, reason)

        is_websocket = "websocket" in dict(headers).get("upgrade", "").lower()
        if is_websocket and isinstance(self._server, ForwardingPeer):  # through a proxy, a WebSocket needs a tunnel
            self._drop_server()
        is_reused = self._server is not None
        try:
            if self._server is None:
                self._server = await self._open_server(is_websocket)
            server = self._server
        except DeniedError as denial:
            record.update(verdict="denied", rule=denial.rule)
            return await _fail(self._client, request, record, 403, str(denial))
        except OSError as error:
            record["rule"] = self._admitted_by
            server_name = f"the model at {model.geturl()}" if model else "it"
            reason = f"{server_name} cannot be reached: {explain(error)}"
            return await _fail(self._client, request, record, 502, reason)

        record.update(rule=self._admitted_by, routed=self._egress.route(self._to) is not None)
        if rule:
            record.update(verdict="rewritten", rule=rule.match.host, headerNames=header_names(rule))
        try:
            server.queue(self._rewritten(request, rule))
            await pass_exchange(self._client, server, lambda status: record.update(status=status))
        except ProxyError as error:
            await _fail(self._client, request, record, 502, f"it cannot be reached: {error}")
        except (OSError, h11.ProtocolError) as error:
            record["reason"] = reason = "the connection broke before the response was complete"
            if isinstance(error, OSError) or self._client.http.our_state is not h11.SEND_RESPONSE:
                raise ConnectionResetError(reason) from None
            # A kept-alive connection may close just as it is used. Clients know that case if they see it as it is.
            if not is_reused:
                await _fail(self._client, request, record, 502, reason)
        if not server.start_next() or server.http.trailing_data[0]:
            self._drop_server()

    async def _open_server(self, is_websocket: bool) -> HttpPeer:
        outbound = await self._connect(not is_websocket)
        self._admitted_by = outbound.rule
        return outbound.forwarder or HttpPeer(h11.CLIENT, outbound.stream)

    def _rewritten(self, request: h11.Request, rule: Rule | None) -> h11.Request:
        target = request.target
        added = {}
        if request.http_version != b"1.1" and b"host" not in dict(request.headers):
            added["host"] = self._to.host
        if model := self._egress.settings.model_route(self._to.host):
            # With one request to a connection, a server that leaves a body unread cannot take it for the next request.
            added |= {"host": model.netloc, "connection": "close"}
        elif route := self._egress.route(self._to):
            added["x-forwarded-proto"] = "https" if self._to.tls else "http"
            if target.startswith(b"/"):
                target = route.path.rstrip("/").encode() + target
        if isinstance(rule, RequestTransformation):
            added |= {name.lower(): value for name, value in rule.transform.headers.items()}
        if not added and request.http_version == b"1.1":
            return request
        kept = [(name, value) for name, value in request.headers.raw_items() if name.lower().decode() not in added]
        return h11.Request(method=request.method, target=target, headers=kept + encoded(added.items()))

    async def _respond_directly(self, request: h11.Request, record: LogEntry, rule: DirectResponse) -> None:
        response = rule.response
        record.update(verdict="rewritten", rule=rule.match.host, status=response.status_code)
        headers = {name.lower(): value for name, value in (response.headers or {}).items()}
        if response.content_type:
            headers["content-type"] = response.content_type
        await self._client.respond(request, response.status_code, headers.items(), (response.body or "").encode())

    def _drop_server(self) -> None:
        if self._server:
            self._server.stream.close()
        self._server = None


async def tell_failure(stream: ByteStream, record: LogEntry, status: int) -> None:
    """If a client that gets no connection speaks HTTP, give it the reason."""
    client = HttpPeer(h11.SERVER, stream)
    try:
        request = await client.receive()
    except h11.RemoteProtocolError:
        raise ConnectionRefusedError(record["reason"]) from None
    if isinstance(request, h11.Request):
        record.update(_summary(request))
        await _fail(client, request, record, status, record["reason"])


async def _fail(client: HttpPeer, request: h11.Request | None, record: LogEntry, status: int, reason: str) -> None:
    record.update(status=status, reason=reason)
    outcome = "denied" if record["verdict"] == "denied" else "could not complete"
    text = f"The sandbox gateway {outcome} this request to {record['host']}:{record['port']}: {reason}.\n"
    headers = [("content-type", "text/plain; charset=utf-8"), ("connection", "close")]
    await client.respond(request, status, headers, text.encode())


def _summary(request: h11.Request) -> dict[str, str | None]:
    """What the log keeps. A query or an absolute target may hold a secret."""
    path = request.target.partition(b"?")[0][:_LOGGED_CHARACTERS].decode("latin-1")
    return {"method": request.method[:_LOGGED_CHARACTERS].decode(), "path": path if path.startswith("/") else None}
