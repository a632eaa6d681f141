"""Plain HTTP through the host's proxy. Most proxies tunnel only to port 443, so they get the requests themselves."""

from collections import deque
from urllib.parse import unquote_to_bytes

import h11
from typing_extensions import override

from harness.sandbox.network.host_proxy import ProxyError, ProxyServer, host_and_port
from mock_sandbox.gateway.http_peer import HttpPeer, encoded
from mock_sandbox.gateway.streams import ByteStream

_PAGE_BYTES = 1024 * 1024
# With Max-Forwards a proxy answers by itself, and may repeat the request.
_NOT_PASSED_ON = (b"host", b"max-forwards", b"proxy-authorization", b"proxy-connection")


class ForwardingPeer(HttpPeer):
    """A proxy, in the place of the server at `host` and `port`. Requests reach no other, whatever they name.

    The proxy's own error pages may repeat the request, login and all. So each error is read whole before any of it is
    passed on, and one that is the proxy's raises `ProxyError`.
    """

    def __init__(self, stream: ByteStream, proxy: ProxyServer, host: str, port: int) -> None:
        super().__init__(h11.CLIENT, stream)
        self._proxy = proxy
        self._host = host
        self._port = port
        self._error: h11.Response | None = None
        self._page = bytearray()
        self._checked: deque[h11.Event] = deque()

    @override
    def queue(self, event: h11.Event) -> None:
        super().queue(self._for_the_proxy(event) if isinstance(event, h11.Request) else event)

    @override
    def next_event(self) -> object:
        while not self._checked:
            event = super().next_event()
            if isinstance(event, h11.Response) and event.status_code >= 400:
                self._error = event
            elif not self._error or not isinstance(event, h11.Event):
                return event
            elif isinstance(event, h11.Data):
                self._page += event.data
                if len(self._page) > _PAGE_BYTES:
                    self._release(self._error)
            else:
                self._release(self._error)
                self._checked.append(event)
        return self._checked.popleft()

    def _for_the_proxy(self, request: h11.Request) -> h11.Request:
        path = request.target
        if path.lower().startswith(b"http://"):
            path = b"/" + path[len("http://") :].partition(b"/")[2]
        if request.method.upper() in (b"CONNECT", b"TRACE") or not path.startswith(b"/"):
            raise ProxyError(f"only a request for a path is sent to {self._proxy}, and no TRACE or CONNECT")
        place = host_and_port(self._host, self._port).removesuffix(":80")
        kept = [(name, value) for name, value in request.headers.raw_items() if name.lower() not in _NOT_PASSED_ON]
        headers = [*encoded([("Host", place), *self._proxy.headers]), *kept]
        return h11.Request(method=request.method, target=f"http://{place}".encode() + path, headers=headers)

    def _release(self, error: h11.Response) -> None:
        page = bytes(self._page)
        self._error = None
        self._page.clear()
        if is_from_a_proxy(error) or self._has_login(b"\n".join([page, *(value for _, value in error.headers)])):
            raise self._proxy.refusal(error.status_code, self._host, self._port)
        self._checked += [error, h11.Data(data=page)] if page else [error]

    def _has_login(self, text: bytes) -> bool:
        token = self._proxy.token
        return token is not None and token.rstrip("=").encode() in unquote_to_bytes(text)


def is_from_a_proxy(error: h11.Response) -> bool:
    """Whether it has the marks of RFC 9209, Squid or tinyproxy. Another proxy's page passes for the server's."""
    headers = dict(error.headers)
    return (
        error.status_code == 407
        or b"error=" in headers.get(b"proxy-status", b"")
        or b"x-squid-error" in headers
        or headers.get(b"server", b"").startswith(b"tinyproxy")
    )
