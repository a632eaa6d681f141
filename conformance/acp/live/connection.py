"""One running agent, and the record of all that passes between it and the client."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any

from conformance.acp.live.client import CheckClient
from conformance.acp.live.dialects import Dialect
from conformance.acp.live.negotiation import Negotiation
from conformance.acp.live.timeouts import Timeouts
from conformance.acp.rules.tools import PERMISSION
from conformance.acp.traffic import PROMPT, Traffic, TrafficEntry
from conformance.core.json_text import quote
from conformance.core.waiting import Waiter
from harness import limits
from harness._util.json_values import JsonObject, dig
from harness._util.redaction import CUT
from harness.errors import LimitError, SandboxError
from harness.protocol.jsonrpc import Direction, Peer
from mock_sandbox.local.process import LocalProcess

_MAX_MESSAGES = 100_000
_MAX_STRAY_LINES = 2_000
_MAX_BYTES = 128 * limits.MIB
_STDERR_BYTES = 4096


class RequestFailedError(Exception):
    """A request got no answer, or an error where a result was due."""

    def __init__(self, request: TrafficEntry, detail: str, answer: TrafficEntry | None = None) -> None:
        super().__init__(detail)
        self.request = request
        self.answer = answer or request.response
        """The message that shows the failure. For a turn in v2 that is not the response."""


class AgentConnection:
    """Speaks JSON-RPC to an agent's process, and stops an agent that floods its output."""

    negotiation: Negotiation

    def __init__(self, process: LocalProcess, client: CheckClient, timeouts: Timeouts, dialect: Dialect) -> None:
        self.traffic = Traffic()
        self.ended = ""
        """Why nothing more will come."""
        self.stderr = ""
        self._client = client
        self._dialect = dialect
        self._process = process
        self._timeouts = timeouts
        self._waiter = Waiter()
        self._ids = count(1)
        self._stray_lines = 0
        self._outbox: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._peer = Peer(
            self._outbox.put_nowait, on_request=client.serve, on_notification=self._on_notification, tap=self._tap
        )
        self._stderr_task = asyncio.create_task(self._read_stderr())
        self._tasks = [self._stderr_task, asyncio.create_task(self._read()), asyncio.create_task(self._write())]

    @property
    def is_reusable(self) -> bool:
        """Whether the next scenario can start on this process."""
        is_answered = all(request.response for request in self.traffic.sent_by("client", "request"))
        return not self.ended and is_answered and all(prompt.ending for prompt in self.traffic.calls(PROMPT))

    def initialize(self, params: JsonObject) -> None:
        """Send `initialize`, whose outcome is then in `negotiation`."""
        self.negotiation = Negotiation(self.send("initialize", params), self.traffic)

    @property
    def initialize_result(self) -> JsonObject:
        """The result of `initialize`, or an empty object."""
        return self.negotiation.result

    def has(self, capability: str) -> bool:
        """Whether the agent advertised a capability, such as `sessionCapabilities.list`."""
        return self._dialect.has(self.initialize_result, capability)

    def send(self, method: str, params: JsonObject, *, id: str | int | None = None) -> TrafficEntry:
        """Send a request, given as in v1, in the connection's version. Its entry gets the response."""
        method, params = self._dialect.request(method, params)
        if id is None:
            id = next(self._ids)
        self._peer.send({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        return self.traffic.entries[-1]

    def notify(self, method: str, params: JsonObject) -> TrafficEntry:
        """Send a notification, and return its entry in the traffic."""
        self._peer.notify(method, params)
        return self.traffic.entries[-1]

    async def until(self, condition: Callable[[], object], seconds: float) -> bool:
        """Wait until `condition` is true, and return False if the time runs out or the agent ends first."""
        await self._waiter.until(lambda: condition() or self.ended, seconds)
        return bool(condition())

    def wake(self) -> None:
        """Have `until` look at its condition now, as it does whenever the agent writes."""
        self._waiter.notify()

    async def wait_for_response(self, request: TrafficEntry, seconds: float) -> bool:
        """Wait for the response to `request`, and return whether it came."""
        return await self.until(lambda: request.response, seconds)

    async def response(self, request: TrafficEntry) -> TrafficEntry:
        """Wait for the response, which may be an error. Raises `RequestFailedError` if none comes."""
        deadline = self._timeouts.deadline
        await self.wait_for_response(request, deadline)
        if request.response:
            return request.response
        if self.ended:
            raise RequestFailedError(request, f"The agent {self.ended} before it answered {request.method}.")
        raise RequestFailedError(request, f"The agent did not answer {request.method} within {deadline:.0f} s.")

    async def result(self, request: TrafficEntry) -> JsonObject:
        """Wait for the result. Raises `RequestFailedError` if an error comes, or nothing."""
        response = await self.response(request)
        if response.error is not None:
            raise RequestFailedError(request, f"{request.method} got the error {quote(response.error, 400)}")
        return response.result

    async def call(self, method: str, params: JsonObject) -> JsonObject:
        """Send a request, and wait for its `result`."""
        return await self.result(self.send(method, params))

    async def close(self, seconds: float) -> None:
        """Close the agent's input, read on while it exits, and kill it if it takes longer. It need not exit."""
        try:
            self._outbox.put_nowait(None)
            await self.until(lambda: self.ended, seconds)
        finally:
            self._peer.close()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await self._end_process()
            await self._client.close()

    async def _end_process(self) -> None:
        with suppress(SandboxError):
            await self._process.signal(signal.SIGTERM)  # an agent may save its sessions only now
        await asyncio.wait([self._process.receiving], timeout=3 * self._timeouts.quiet)
        await self._process.kill()

    def _tap(self, direction: Direction, line: bytes) -> None:
        entry = self.traffic.add_line("agent" if direction == "in" else "client", line)
        if entry.kind == "stray":
            self._stray_lines += 1
        if self._stray_lines > _MAX_STRAY_LINES or len(self.traffic.entries) > _MAX_MESSAGES:
            raise LimitError(f"{len(self.traffic.entries):,} lines")

    def _on_notification(self, method: str, params: Any) -> None:
        if method != "$/cancel_request":
            return
        id = dig(params, "requestId")
        asked = [entry for entry in self.traffic.calls(PERMISSION) if not entry.response and entry.body.get("id") == id]
        if asked and self._dialect.version == 2:  # which gets the outcome `cancelled`, and no error
            self._client.cancel_permissions()
        else:
            self._peer.cancel_serving(id)

    async def _read(self) -> None:
        size = 0
        last = b"\n"
        try:
            async for last in self._process.stdout:
                size += len(last)
                if size > _MAX_BYTES:
                    raise LimitError(f"more than {_MAX_BYTES // limits.MIB} MiB")
                self._peer.feed(last)
                self.wake()
            if not last.endswith(b"\n"):
                self._peer.feed(b"\n")
            await asyncio.wait([self._stderr_task])
            self.ended = f"exited with code {await self._process.wait()}"
        except LimitError as error:
            self.ended = f"flooded its output ({error})"
            await self._process.kill()
        except SandboxError as error:
            self.ended = f"was lost with its sandbox ({error})"
        self.traffic.note("agent", "agent", self.ended)
        self.wake()

    async def _read_stderr(self) -> None:
        tail = b""
        with suppress(SandboxError):
            async for chunk in self._process.stderr:
                tail = (tail + chunk)[-_STDERR_BYTES:]
                self.stderr = (CUT if len(tail) == _STDERR_BYTES else "") + tail.decode(errors="replace")

    async def _write(self) -> None:
        with suppress(SandboxError):  # the reader reports an agent that has gone
            while data := await self._outbox.get():
                await self._process.write_stdin(data)
            self.traffic.note("client", "agent", "end of input")
            await self._process.close_stdin()
