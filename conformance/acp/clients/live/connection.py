"""One connection from the client under test, and the record of all that passes over it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from conformance.acp.clients.rules.messages import FLOOD
from conformance.acp.traffic import Party, Traffic, TrafficEntry
from conformance.core.waiting import Waiter
from harness import limits
from harness._util.codec import dumps
from harness._util.json_values import JsonObject
from harness.errors import LimitError
from harness.protocol.jsonrpc import CHUNK_BYTES, Lines

_MAX_LINES = 5_000
_MAX_BYTES = 128 * limits.MIB


class CheckedConnection:
    """Speaks JSON-RPC to a client, and drops one that floods it."""

    def __init__(self, writer: asyncio.StreamWriter, waiter: Waiter) -> None:
        self.traffic = Traffic()
        self.ended = ""
        """Why nothing more will come, as a sentence without its full stop."""
        self._writer = writer
        self._waiter = waiter
        self._lines = Lines()
        self._ids = count(1001)  # apart from the client's, so that only a clash on purpose confuses it

    def request(self, method: str, params: JsonObject, id: str | int | None = None) -> TrafficEntry:
        """Send a request. Its entry gets the response."""
        return self._send({"id": next(self._ids) if id is None else id, "method": method, "params": params})

    def notify(self, method: str, params: JsonObject) -> TrafficEntry:
        """Send a notification."""
        return self._send({"method": method, "params": params})

    def answer(self, request: TrafficEntry, result: JsonObject) -> TrafficEntry:
        """Answer one of the client's requests."""
        return self._send({"id": request.body["id"], "result": result})

    def refuse(self, request: TrafficEntry, error: JsonObject) -> TrafficEntry:
        """Answer one of the client's requests with an error."""
        return self._send({"id": request.body["id"], "error": error})

    async def read(self, reader: asyncio.StreamReader, on_request: Callable[[TrafficEntry], None]) -> None:
        """Record what the client sends, until it stops."""
        size = 0
        try:
            with suppress(ConnectionError):
                while not self.ended and (chunk := await reader.read(CHUNK_BYTES)):
                    size += len(chunk)
                    if size > _MAX_BYTES:
                        raise LimitError(f"more than {_MAX_BYTES // limits.MIB} MiB")
                    for line in self._lines.feed(chunk):
                        self._receive(line, on_request)
                    self._waiter.notify()
        except LimitError as error:
            self.traffic.note("client", "agent", FLOOD, str(error))
            self._end("agent", "The agent dropped the connection")
        self._end("client", "The client closed the connection")

    def close(self) -> None:
        """End the connection, and so the agent's process."""
        self._end("agent", "The agent exited")

    def _receive(self, line: bytes, on_request: Callable[[TrafficEntry], None]) -> None:
        if len(self.traffic.entries) > _MAX_LINES:
            raise LimitError(f"more than {_MAX_LINES:,} lines")
        entry = self.traffic.add_line("client", line)
        if entry.kind == "request":
            on_request(entry)

    def _send(self, message: JsonObject) -> TrafficEntry:
        message = {"jsonrpc": "2.0", **message}
        if self.ended:
            return self.traffic.note("agent", "client", "too late to send", message)
        self._writer.write(dumps(message) + b"\n")
        return self.traffic.add("agent", message)

    def _end(self, party: Party, why: str) -> None:
        if self.ended:
            return
        self.ended = why
        # Later, the rest of a line may be that of a client that was stopped while it wrote.
        if not self.traffic.entries and (rest := self._lines.flush()):
            self.traffic.add("client", f"{rest.decode(errors='replace')} (and no newline)")
        if self.traffic.entries:
            self.traffic.note(party, party, why.lower())
        self._writer.close()
        self._waiter.notify()
