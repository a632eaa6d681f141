"""A JSON-RPC 2.0 peer over lines, for either end of ACP and for MCP.

Lines are handled synchronously and in order, at a cost linear in the input. The peer owns no stream: it is given
a `write` function, and bytes through `feed` or `read`.
"""

import asyncio
import inspect
import re
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import count, islice
from typing import Any, Literal

from harness import limits
from harness._util.codec import dumps, loads
from harness._util.json_values import JsonObject, present
from harness.errors import HarnessError, LimitError, ProtocolError

INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
REQUEST_CANCELLED = -32800

CHUNK_BYTES = 256 * 1024

Direction = Literal["in", "out"]

_MESSAGE_START = re.compile(r'\{\s*"(?:jsonrpc|id|method|params|result|error)"')
_SALVAGE_TRIES = 16  # each try parses the rest of the line


class RpcError(HarnessError):
    """The error of a reply. A request handler raises it to send one."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data

    @classmethod
    def from_wire(cls, error: Any) -> "RpcError":
        """Read the `error` of a reply, whatever its shape."""
        if not isinstance(error, dict):
            return cls(INTERNAL_ERROR, str(error))
        return cls(error.get("code", INTERNAL_ERROR), str(error.get("message", "Unknown error")), error.get("data"))

    def to_wire(self) -> JsonObject:
        """The `error` of a reply."""
        return {"code": self.code, "message": self.message, **present(data=self.data)}


def method_not_found(method: str, params: Any = None) -> Any:
    """A request handler that knows no method. Always raises `RpcError`."""
    raise RpcError(METHOD_NOT_FOUND, f'"Method not found": {method}', {"method": method})


def _ignore(*arguments: Any) -> None:
    pass


class Lines:
    """Cuts a byte stream at each newline, and refuses a line as soon as it passes the limit."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        """The lines that `chunk` completes, without their newlines. Raises `LimitError` for one that is too long."""
        lines = chunk.split(b"\n") if b"\n" in chunk else [chunk]  # looking is far quicker than splitting
        if self._size + len(lines[0]) > limits.LINE_BYTES:
            raise LimitError(f"A line of JSON-RPC is longer than the limit of {limits.LINE_BYTES // limits.MIB} MiB")
        rest = lines.pop()
        if lines and self._pieces:
            self._pieces.append(lines[0])
            lines[0] = self.flush()
        if rest:
            self._pieces.append(rest)
            self._size += len(rest)
        return lines

    def flush(self) -> bytes:
        """What follows the last newline."""
        rest = b"".join(self._pieces)
        self._pieces = []
        self._size = 0
        return rest


class Peer:
    """One end of a conversation.

    `on_request(method, params)` returns the result, or an awaitable of it, or raises `RpcError`.
    `on_stray(text)` gets output that is no message, and replies to nothing that was asked.
    `tap(direction, line)` sees every raw line, without its newline, before anything else does.
    """

    def __init__(
        self,
        write: Callable[[bytes], object],
        *,
        on_request: Callable[[str, Any], Any] = method_not_found,
        on_notification: Callable[[str, Any], None] = _ignore,
        on_stray: Callable[[str], None] = _ignore,
        tap: Callable[[Direction, bytes], None] | None = None,
    ) -> None:
        self._write = write
        self._on_request = on_request
        self._on_notification = on_notification
        self._on_stray = on_stray
        self._tap = tap
        self._lines = Lines()
        self._ids = count()
        self._asked: dict[int | str, asyncio.Future[Any]] = {}
        self._serving: dict[asyncio.Future[Any], Any] = {}
        self._closed: BaseException | None = None
        self.latest_request_id: Any = None
        """While `on_request` runs, the id of that request."""

    def request(self, method: str, params: Any = None, *, id: int | str | None = None) -> asyncio.Future[Any]:
        """Send at once. The future has the result, an `RpcError`, or the error given to `close`."""
        reply = asyncio.get_running_loop().create_future()
        if self._closed:
            reply.set_exception(self._closed)
            return reply
        id = next(self._ids) if id is None else id
        self._asked[id] = reply
        self.send({"jsonrpc": "2.0", "id": id, "method": method, **present(params=params)})
        return reply

    def notify(self, method: str, params: Any = None) -> None:
        """Send a notification, unless the peer is closed."""
        self.send({"jsonrpc": "2.0", "method": method, **present(params=params)})

    def send(self, message: JsonObject) -> None:
        """Send a whole message, unless the peer is closed."""
        self.send_line(dumps(message))

    def send_line(self, line: bytes) -> None:
        """Send `line` as it is, and a newline, unless the peer is closed."""
        if not self._closed:
            if self._tap:
                self._tap("out", line)
            self._write(line + b"\n")

    def cancel_serving(self, request_id: Any) -> None:
        """Stop working on one of the other end's requests, which then gets the error "request cancelled"."""
        for work, served in self._serving.items():
            if served == request_id:
                work.cancel()

    async def read(self, reader: asyncio.StreamReader, drain: Callable[[], Awaitable[None]] | None = None) -> None:
        """Feed until the stream ends, awaiting `drain` after each chunk. The caller then calls `close`."""
        while chunk := await reader.read(CHUNK_BYTES):
            self.feed(chunk)
            if drain:
                await drain()
        if rest := self._lines.flush():
            self.receive_line(rest)

    def feed(self, chunk: bytes) -> None:
        """Take more input. Raises `LimitError` for a line too long or too deep, after which the peer is of no use."""
        lines = deque(self._lines.feed(chunk))
        while lines:
            self.receive_line(lines.popleft())  # not kept here, so that `receive_line` can free it

    def receive_line(self, line: bytes) -> None:
        """Act on one line, without its newline. Raises `LimitError` if it is nested too deeply."""
        if self._tap:
            self._tap("in", line)
        try:
            message = loads(line)
        except ValueError:
            self._salvage(line.decode(errors="replace"))
            return
        if type(message) is dict and type(message.get("method")) is str:
            del line  # it may be many megabytes, and the handler is quicker with that memory than with new
            self.receive(message)
        elif not self.receive(message):
            self._on_stray(line.decode(errors="replace"))

    def close(self, error: BaseException | None = None) -> None:
        """Fail open and later requests with `error`, and cancel the handlers that still run."""
        self._closed = self._closed or error or ProtocolError("The JSON-RPC connection is closed")
        while self._asked:
            _, reply = self._asked.popitem()
            if not reply.done():
                reply.set_exception(self._closed)
                reply.exception()  # nobody need be waiting
        for work in self._serving:
            work.cancel()

    def _salvage(self, text: str) -> None:
        """Text printed without a newline shares its line with the next message, which must not be lost."""
        for start in islice(_MESSAGE_START.finditer(text), _SALVAGE_TRIES):
            message = None
            with suppress(ValueError):
                message = loads(text[start.start() :])
            if message and message.get("jsonrpc") == "2.0":
                if before := text[: start.start()].strip():
                    self._on_stray(before)
                if not self.receive(message):
                    self._on_stray(text[start.start() :])
                return
        if text.strip():
            self._on_stray(text)

    def receive(self, message: Any) -> bool:
        """Act on a parsed message. False if it is none, or answers nothing that was asked."""
        if type(message) is not dict:
            return False
        method = message.get("method")
        if type(method) is str:
            if "id" in message:
                self._serve(message["id"], method, message.get("params"))
            else:
                self._on_notification(method, message.get("params"))
            return True
        id = message.get("id")
        if type(id) not in (int, str) or id not in self._asked or not message.keys() & {"result", "error"}:
            return False
        reply = self._asked.pop(id)
        if not reply.done():
            if message.get("error") is None:
                reply.set_result(message.get("result"))
            else:
                reply.set_exception(RpcError.from_wire(message["error"]))
        return True

    def _serve(self, id: Any, method: str, params: Any) -> None:
        self.latest_request_id = id
        try:
            result = self._on_request(method, params)
        except RpcError as error:
            self._refuse(id, error)
            return
        if inspect.isawaitable(result):
            work = asyncio.ensure_future(result)
            self._serving[work] = id
            work.add_done_callback(partial(self._served, id))
        else:
            self.send({"jsonrpc": "2.0", "id": id, "result": result})

    def _served(self, id: Any, work: asyncio.Future[Any]) -> None:
        del self._serving[work]
        if work.cancelled():
            self._refuse(id, RpcError(REQUEST_CANCELLED, "Request cancelled"))
        elif error := work.exception():
            self._refuse(id, error if isinstance(error, RpcError) else RpcError(INTERNAL_ERROR, str(error)))
        else:
            self.send({"jsonrpc": "2.0", "id": id, "result": work.result()})

    def _refuse(self, id: Any, error: RpcError) -> None:
        self.send({"jsonrpc": "2.0", "id": id, "error": error.to_wire()})
