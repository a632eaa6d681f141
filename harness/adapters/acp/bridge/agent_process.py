"""The link to one agent process. However the process ends, its open requests fail with the cause (CX-10)."""

import asyncio
import re
import signal
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Protocol

from harness._util.redaction import keep_start
from harness.adapters.acp.bridge.launch import Child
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
    def request(self, method: str, params: Any) -> Any: ...
    def notification(self, method: str, params: Any) -> None: ...
    def drain(self) -> Awaitable[None]: ...
    def warn(self, message: str) -> None: ...
    def stderr(self, line: str) -> None: ...


class AgentProcess:
    def __init__(self, child: Child, client: ClientHandler, without_secrets: Callable[[str], str]) -> None:
        self._child = child
        self._client = client
        self._loop = asyncio.get_running_loop()
        self._without_secrets = without_secrets
        self._tail: deque[str] = deque(maxlen=STDERR_LINES)
        self._strays = 0
        self.restorable = True
        self._unsent = b""
        self._stdin: asyncio.WriteTransport | None = None
        self._exit = self._loop.run_in_executor(None, child.process.wait)
        self._verdict: asyncio.Future[str] = self._loop.create_future()
        self.peer = Peer(
            self._write, on_request=client.request, on_notification=client.notification, on_stray=self._stray
        )
        self._watching = self._loop.create_task(self._watch())

    @property
    def alive(self) -> bool:
        return not (self._exit.done() or self._verdict.done())

    def kill(self, reason: str) -> None:
        if not self._verdict.done():
            self._verdict.set_result(reason)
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
        return "\n".join([f"{reason}. The end of its stderr:", *self._tail]) if self._tail else reason

    async def _watch(self) -> None:
        process = self._child.process
        stdout, stderr = asyncio.StreamReader(CHUNK_BYTES), asyncio.StreamReader()
        self._stdin = (await self._loop.connect_write_pipe(asyncio.Protocol, process.stdin))[0]
        self._stdin.write(self._unsent)
        pipes = [await self._connect(process.stdout, stdout), await self._connect(process.stderr, stderr)]
        logging = self._loop.create_task(self._read_stderr(stderr))
        reading = self._loop.create_task(self._read(stdout, throttled=True))
        endings: list[asyncio.Future[Any]] = [self._exit, self._verdict]
        await asyncio.wait([reading, *endings], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait(endings, timeout=EXIT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        self.kill(_describe_exit(self._exit.result()) if self._exit.done() else "the agent closed its stdout")
        # What it wrote before it ended still counts, whether or not the host is keeping up.
        reading.cancel()
        await asyncio.wait([reading])
        last_words = [self._loop.create_task(self._read(stdout, throttled=False)), logging]
        await asyncio.wait(last_words, timeout=EXIT_SECONDS)
        outlook = "" if self.restorable else ", and it has no session/resume or session/load to be restarted with"
        self.peer.close(BridgeError(self.explain(f"ACP connection closed: {self._verdict.result()}{outlook}")))
        for task in last_words:
            task.cancel()
        for pipe in pipes:
            pipe.close()
        if not self._stdin.is_closing():
            self._stdin.abort()

    async def _connect(self, pipe: Any, reader: asyncio.StreamReader) -> asyncio.ReadTransport:
        return (await self._loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe))[0]

    def _write(self, data: bytes) -> None:
        if self._stdin is None:
            self._unsent += data
        elif not self._stdin.is_closing():
            self._stdin.write(data)

    async def _read(self, stdout: asyncio.StreamReader, *, throttled: bool) -> None:
        try:
            await self.peer.read(stdout, self._client.drain if throttled else None)
        except Exception as error:
            stdout.set_exception(error)  # a message is lost, so nothing after it can be trusted
            self.kill(f"the agent's output cannot be read: {error}")

    async def _read_stderr(self, stderr: asyncio.StreamReader) -> None:
        while not stderr.at_eof():
            with suppress(ValueError):  # a line too long for the reader is dropped
                if line := self._quotable((await stderr.readline()).decode(errors="replace")):
                    self._tail.append(line)
                    self._client.stderr(line)
                    if _FATAL_LINE in line.lower():
                        self.kill("the agent could not read its model's response")

    def _stray(self, text: str) -> None:
        self._strays += 1
        if self._strays <= STRAY_WARNINGS:
            self._client.warn(f"The agent wrote something other than ACP to its stdout: {self._quotable(text)}")

    def _quotable(self, text: str) -> str:
        return printable(self._without_secrets(keep_start(_COLOUR.sub("", text).rstrip(), LINE_CHARACTERS)))


def _describe_exit(code: int) -> str:
    return f"the agent exited with code {code}" if code >= 0 else f"the agent was killed by signal {-code}"
