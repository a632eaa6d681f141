"""One running agent, and the record of all that passes between it and the client."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any

from conformance.acp.live.client import CheckClient
from conformance.acp.live.timeouts import Timeouts
from conformance.acp.shapes import advertised
from conformance.acp.traffic import Traffic, TrafficEntry
from conformance.core.json_text import quote
from harness import limits
from harness._util.json_values import JsonObject, as_object, dig
from harness._util.redaction import CUT
from harness.errors import LimitError, SandboxError
from harness.protocol.jsonrpc import Direction, Peer
from mock_sandbox.local.process import LocalProcess

MOST_MESSAGES = 100_000
MOST_STRAY_LINES = 2_000
MOST_BYTES = 128 * limits.MIB
_STDERR_BYTES = 4096


class Failed(Exception):
    """A request got no answer, or an error where a result was due."""

    def __init__(self, request: TrafficEntry, detail: str) -> None:
        super().__init__(detail)
        self.request = request

    @property
    def code(self) -> Any:
        return dig(self.request.response and self.request.response.error, "code")


class AgentConnection:
    def __init__(self, process: LocalProcess, client: CheckClient, patience: Timeouts) -> None:
        self.traffic = Traffic()
        self.client = client
        self.introduction: JsonObject = {}
        """The result of `initialize`."""
        self.ended = ""
        """Why nothing more will come."""
        self.stderr = ""
        self.changed = asyncio.Event()
        self._process = process
        self._patience = patience
        self._ids = count(1)
        self._strays = 0
        self._outbox: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._peer = Peer(self._outbox.put_nowait, on_request=client.serve, on_notification=self._hear, tap=self._tap)
        self._tasks = [asyncio.create_task(pump) for pump in (self._read_stderr(), self._read(), self._write())]

    @property
    def is_sound(self) -> bool:
        """Whether the next scenario can start on this process."""
        return not self.ended and all(request.response for request in self.traffic.sent_by("client", "request"))

    def has(self, capability: str) -> bool:
        return advertised(as_object(self.introduction, "agentCapabilities"), capability)

    def send(self, method: str, params: JsonObject, *, id: str | int | None = None) -> TrafficEntry:
        """Send a request. Its entry gets the response."""
        id = next(self._ids) if id is None else id
        self._peer.send({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        return self.traffic.entries[-1]

    def notify(self, method: str, params: JsonObject) -> TrafficEntry:
        self._peer.notify(method, params)
        return self.traffic.entries[-1]

    async def until(self, condition: Callable[[], object], seconds: float) -> bool:
        await self._patience.until(lambda: condition() or self.ended, seconds, self.changed)
        return bool(condition())

    async def response(self, request: TrafficEntry) -> TrafficEntry:
        """The response, which may be an error."""
        deadline = self._patience.deadline
        await self.until(lambda: request.response, deadline)
        if request.response:
            return request.response
        if self.ended:
            raise Failed(request, f"The agent {self.ended} before it answered {request.method}.")
        raise Failed(request, f"The agent did not answer {request.method} within {deadline:.0f} s.")

    async def result(self, request: TrafficEntry) -> JsonObject:
        response = await self.response(request)
        if response.error is not None:
            raise Failed(request, f"{request.method} got the error {quote(response.error, 400)}")
        return response.result

    async def call(self, method: str, params: JsonObject) -> JsonObject:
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
            await self.client.close()

    async def _end_process(self) -> None:
        with suppress(SandboxError):
            await self._process.signal(signal.SIGTERM)  # an agent may save its sessions only now
        await asyncio.wait([self._process.receiving], timeout=3 * self._patience.moment)
        await self._process.kill()

    def _tap(self, direction: Direction, line: bytes) -> None:
        self._strays += self.traffic.add_line("agent" if direction == "in" else "client", line).kind == "stray"
        if self._strays > MOST_STRAY_LINES or len(self.traffic.entries) > MOST_MESSAGES:
            raise LimitError(f"{len(self.traffic.entries):,} lines")

    def _hear(self, method: str, params: Any) -> None:
        if method == "$/cancel_request":
            self._peer.cancel_serving(dig(params, "requestId"))

    async def _read(self) -> None:
        size = 0
        last = b"\n"
        try:
            async for last in self._process.stdout:
                if (size := size + len(last)) > MOST_BYTES:
                    raise LimitError(f"more than {MOST_BYTES // limits.MIB} MiB")
                self._peer.feed(last)
                self.changed.set()
            if not last.endswith(b"\n"):
                self._peer.feed(b"\n")
            await asyncio.wait(self._tasks[:1])
            self.ended = f"exited with code {await self._process.wait()}"
        except LimitError as error:
            self.ended = f"flooded its output ({error})"
            await self._process.kill()
        except SandboxError as error:
            self.ended = f"was lost with its sandbox ({error})"
        self.traffic.note("agent", "agent", self.ended)
        self.changed.set()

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
