"""The link to one agent process. However the process ends, its open requests fail with the cause (CX-10)."""

import asyncio
import fcntl
import re
import signal
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, Protocol

from harness._util.json_values import JsonObject
from harness._util.redaction import keep_start
from harness.adapters.acp.bridge.launch import ChildProcess
from harness.errors import BridgeError
from harness.protocol.jsonrpc import CHUNK_BYTES, Peer
from harness.terminal import printable

EXIT_SECONDS = 1
STDERR_LINES = 20
LINE_CHARACTERS = 2000
STRAY_WARNINGS = 10

_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# Grok prints this, and then never answers the prompt.
_FATAL_LINE = "failed to deserialize responsestreamevent from stream"


class ClientHandler(Protocol):
    """What takes an agent's output."""

    def request(self, method: str, params: Any) -> Any:
        """Give the result of the agent's request, or an awaitable of it, or raise `RpcError`."""

    def notification(self, method: str, params: Any) -> None:
        """Take one of the agent's notifications."""

    def drain(self) -> Awaitable[None]:
        """Called after each batch of output. No more is read until the awaitable is done."""

    def warn(self, message: str) -> None:
        """Take a warning about output that is not ACP."""

    def stderr(self, line: str) -> None:
        """Take a line of the agent's stderr, cut short and without secrets."""


class AgentProcess:
    """Speaks JSON-RPC over the stdio of a spawned agent, and keeps the end of its stderr to explain a failure."""

    def __init__(self, child: ChildProcess, client: ClientHandler, without_secrets: Callable[[str], str]) -> None:
        self.restorable = True
        """Whether a new process may take over if this one dies."""
        self._child = child
        self._client = client
        self._loop = asyncio.get_running_loop()
        self._without_secrets = without_secrets
        self._stderr_tail: deque[str] = deque(maxlen=STDERR_LINES)
        self._strays = 0
        self._unsent = b""  # what was written before stdin was connected
        self._stdin: asyncio.WriteTransport | None = None
        self._exit = self._loop.run_in_executor(None, child.wait)
        self._kill_reason: asyncio.Future[str] = self._loop.create_future()
        self._peer = Peer(
            self._write, on_request=client.request, on_notification=client.notification, on_stray=self._stray
        )
        self._watching = self._loop.create_task(self._watch())

    @property
    def alive(self) -> bool:
        """Whether the process has neither exited nor been killed."""
        return not (self._exit.done() or self._kill_reason.done())

    def request(self, method: str, params: JsonObject) -> asyncio.Future[Any]:
        """Send a request now. The future fails with `RpcError`, or with `BridgeError` if the process ends."""
        return self._peer.request(method, params)

    def notify(self, method: str, params: JsonObject) -> None:
        """Send a notification, unless the process has ended."""
        self._peer.notify(method, params)

    def cancel_serving(self, request_id: Any) -> None:
        """Stop working on one of the agent's requests."""
        self._peer.cancel_serving(request_id)

    @asynccontextmanager
    async def deadline(self, subject: str, seconds: float) -> AsyncIterator[None]:
        """Kill the agent and raise `BridgeError` if the block, which waits for `subject`, takes too long."""
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            reason = f"the agent gave no answer to {subject} within {seconds:g} s"
            self.kill(reason)
            raise BridgeError(self.explain(reason)) from None

    def forbid_restart(self) -> None:
        """Note that the agent has a conversation which no new process could restore."""
        self.restorable = False

    def kill(self, reason: str) -> None:
        """Kill the agent and all that it started. Its open requests fail with the first reason given."""
        if not self._kill_reason.done():
            self._kill_reason.set_result(reason)
        self._child.kill()

    async def end(self) -> None:
        """Give the agent a moment to save its conversation, and leave nothing of it."""
        self._child.signal(signal.SIGTERM)
        if self._stdin:
            self._stdin.close()
        await asyncio.wait([self._exit], timeout=EXIT_SECONDS)
        self.kill("the bridge is closing")
        await self._exit

    def explain(self, reason: str) -> str:
        """`reason`, followed by the last lines of the agent's stderr if there are any."""
        if not self._stderr_tail:
            return reason
        return "\n".join([f"{reason}. The end of its stderr:", *self._stderr_tail])

    async def _watch(self) -> None:
        """Read the agent's output until it ends, and then fail the open requests with the cause."""
        stdin_pipe, stdout_pipe, stderr_pipe = self._child.pipes
        _enlarge(stdout_pipe)
        stdout, stderr = asyncio.StreamReader(CHUNK_BYTES), asyncio.StreamReader()
        self._stdin, _ = await self._loop.connect_write_pipe(asyncio.Protocol, stdin_pipe)
        self._stdin.write(self._unsent)
        transports = [await self._connect(stdout_pipe, stdout), await self._connect(stderr_pipe, stderr)]
        reading_stderr = self._loop.create_task(self._read_stderr(stderr))
        reading = self._loop.create_task(self._read(stdout, throttled=True))

        endings: list[asyncio.Future[Any]] = [self._exit, self._kill_reason]
        await asyncio.wait([reading, *endings], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait(endings, timeout=EXIT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        self.kill(_describe_exit(self._exit.result()) if self._exit.done() else "the agent closed its stdout")

        # What it wrote before it ended still counts, whether or not the host is keeping up.
        reading.cancel()
        await asyncio.wait([reading])
        last_reads = [self._loop.create_task(self._read(stdout, throttled=False)), reading_stderr]
        await asyncio.wait(last_reads, timeout=EXIT_SECONDS)

        cause = f"ACP connection closed: {self._kill_reason.result()}"
        if not self.restorable:
            cause += ", and it has no session/resume or session/load to be restarted with"
        self._peer.close(BridgeError(self.explain(cause)))
        for task in last_reads:
            task.cancel()
        for transport in transports:
            transport.close()
        if not self._stdin.is_closing():
            self._stdin.abort()

    async def _connect(self, pipe: Any, reader: asyncio.StreamReader) -> asyncio.ReadTransport:
        transport, _ = await self._loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe)
        return transport

    def _write(self, data: bytes) -> None:
        if self._stdin is None:
            self._unsent += data
        elif not self._stdin.is_closing():
            self._stdin.write(data)

    async def _read(self, stdout: asyncio.StreamReader, *, throttled: bool) -> None:
        try:
            await self._peer.read(stdout, self._client.drain if throttled else None)
        except Exception as error:
            stdout.set_exception(error)  # a message is lost, so nothing after it can be trusted
            self.kill(f"the agent's output cannot be read: {error}")

    async def _read_stderr(self, stderr: asyncio.StreamReader) -> None:
        while not stderr.at_eof():
            with suppress(ValueError):  # a line too long for the reader is dropped
                data = await stderr.readline()
                if line := self._quotable(data.decode(errors="replace")):
                    self._stderr_tail.append(line)
                    self._client.stderr(line)
                    if _FATAL_LINE in line.lower():
                        self.kill("the agent could not read its model's response")

    def _stray(self, text: str) -> None:
        self._strays += 1
        if self._strays <= STRAY_WARNINGS:
            self._client.warn(f"The agent wrote something other than ACP to its stdout: {self._quotable(text)}")

    def _quotable(self, text: str) -> str:
        plain = _COLOUR.sub("", text).rstrip()
        return printable(self._without_secrets(keep_start(plain, LINE_CHARACTERS)))


def _enlarge(pipe: Any) -> None:
    """Let a pipe hold a whole read, where the system allows it, so that a long line takes fewer turns to pass."""
    if hasattr(fcntl, "F_SETPIPE_SZ"):
        with suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, CHUNK_BYTES)


def _describe_exit(code: int) -> str:
    return f"the agent exited with code {code}" if code >= 0 else f"the agent was killed by signal {-code}"
