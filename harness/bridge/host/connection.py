"""One connection to a bridge, from dialling to `bridge-hello`, with a heartbeat after that (BR-14, BX-03, BX-06)."""

import asyncio
from collections.abc import Callable
from urllib.parse import quote, urlsplit, urlunsplit

from websockets.client import ClientProtocol
from websockets.frames import CloseCode
from websockets.http11 import Request, Response
from websockets.uri import parse_uri

from harness import limits
from harness.bridge.host.transport import open_link
from harness.bridge.websocket import EXCLUSIVE_HEADER, TAKEN_OVER_CODE, WebSocket
from harness.errors import BridgeError, HarnessError, LimitError, ProtocolError, SessionStateError
from harness.protocol.events import Hello, parse_event
from harness.sandbox.contract import PortEndpoint

SILENT_BEATS = 4
TAKEN_OVER = "The session was taken over by another handle, resumed from the same state"


class BridgeConnection(WebSocket):
    """The host's end of one socket to a bridge. `hello` gets its first frame, or None if that is no `bridge-hello`."""

    protocol: ClientProtocol

    def __init__(self, protocol: ClientProtocol, request: Request) -> None:
        super().__init__(protocol)
        self.hello: asyncio.Future[Hello | None] = asyncio.get_running_loop().create_future()
        self._request = request
        self._backlog: list[bytes] = []
        self._deliver: Callable[[list[bytes]], None] = self._backlog.extend
        self._silent_beats = 0
        self._heartbeat: asyncio.TimerHandle | None = None

    def listen(self, deliver: Callable[[list[bytes]], None], heartbeat_seconds: float) -> None:
        """Give `deliver` the messages since the hello and all later ones, and start the heartbeat."""
        self._deliver = deliver
        deliver(self._backlog)
        if not self.closed.done():
            self._beat(heartbeat_seconds)

    def final_error(self) -> HarnessError | None:
        """Why the link closed, if connecting again cannot help."""
        codes = {close.code for close in (self.protocol.close_rcvd, self.protocol.close_sent) if close}
        if CloseCode.POLICY_VIOLATION in codes:
            return BridgeError("The bridge refused the session's token")
        if TAKEN_OVER_CODE in codes:
            return SessionStateError(TAKEN_OVER)
        if CloseCode.MESSAGE_TOO_BIG in codes:
            return LimitError(f"A frame on the bridge link was over the limit of {limits.FRAME_BYTES} bytes")
        return None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """Ask for the upgrade."""
        super().connection_made(transport)
        self.protocol.send_request(self._request)
        self.flush()

    def on_handshake(self, message: Request | Response) -> None:
        """Drop the socket if the upgrade was refused."""
        if self.protocol.handshake_exc:
            self.transport.abort()

    def on_messages(self, messages: list[bytes]) -> None:
        """Take the first message for the hello, and pass the others on."""
        if not self.hello.done():
            try:
                first = parse_event(messages.pop(0))
            except ProtocolError:
                first = None
            self.hello.set_result(first if isinstance(first, Hello) else None)
        self._deliver(messages)

    def data_received(self, data: bytes) -> None:
        """Count any data as a sign of life."""
        self._silent_beats = 0
        super().data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        """Stop the heartbeat, and end the wait for the hello."""
        super().connection_lost(exc)
        if self._heartbeat:
            self._heartbeat.cancel()
        if not self.hello.done():
            self.hello.set_result(None)

    def _beat(self, seconds: float) -> None:
        # Beats are counted, not seconds, so that neither a blocked host nor a lagging reader blames the bridge.
        if self.transport.is_reading():
            self._silent_beats += 1
        if self._silent_beats > SILENT_BEATS:
            self.transport.abort()
            return
        if self._silent_beats > 1 and self.is_open:
            self.protocol.send_ping(b"")
            self.flush()
        self._heartbeat = asyncio.get_running_loop().call_later(seconds, self._beat, seconds)


async def dial(endpoint: PortEndpoint, token: str, seconds: float, handle: str = "1") -> tuple[BridgeConnection, Hello]:
    """Connect, and wait up to `seconds` for the hello. The bridge knows the sockets of one handle by `handle`.

    Raises:
        ConnectionError: Another try might work.
        BridgeError: The token was refused.
    """
    uri = parse_uri(_url_with_token(endpoint.url, token))
    protocol = ClientProtocol(uri, max_size=limits.FRAME_BYTES)
    # Its debug log would show the token.
    protocol.debug = False
    request = protocol.connect()
    request.headers.update({**endpoint.headers, EXCLUSIVE_HEADER: handle})
    place = f"{uri.host}:{uri.port}"
    connection = None
    try:
        async with asyncio.timeout(seconds):
            connection = await open_link(lambda: BridgeConnection(protocol, request), uri.host, uri.port, uri.secure)
            if hello := await connection.hello:
                return connection, hello
        cause = protocol.handshake_exc or "it did not answer with bridge-hello"
        raise connection.final_error() or ConnectionError(cause)
    except BaseException as error:
        if connection:
            connection.transport.abort()
        if isinstance(error, TimeoutError):
            raise ConnectionError(f"{place} sent no bridge-hello within {seconds:.3g} s") from None
        if isinstance(error, OSError):
            raise ConnectionError(f"{place}: {error}") from None
        raise


def _url_with_token(url: str, token: str) -> str:
    scheme, host, path, query, fragment = urlsplit(url)
    parameter = f"agent_bridge_token={quote(token, safe='')}"
    query = f"{query}&{parameter}" if query else parameter
    return urlunsplit((scheme.replace("http", "ws"), host, path, query, fragment))
