"""A command that runs in a local sandbox."""

import asyncio
import signal
from collections import deque
from contextlib import suppress
from typing import Self

from typing_extensions import override

from harness import limits
from harness.errors import HarnessError, LimitError, SandboxError
from harness.sandbox.contract import Process
from mock_sandbox.guest.link import ChannelError, Link, LinkChannel
from mock_sandbox.guest.requests import EXIT, SIGNAL, STDERR, STDOUT
from mock_sandbox.supervisor.client import translating

BACKLOG_BYTES = 16 * limits.MIB


class OutputStream:
    """A command's stdout or stderr, as an async iterator of bytes. Made by `LocalSession.spawn`.

    Once it is being read, a slow reader holds the command up, as a pipe would. A stream that nobody reads never does:
    past 16 MiB it is dropped, and a late reader gets `LimitError` after the bytes that were kept.
    """

    def __init__(self, backlog: int = BACKLOG_BYTES, *, wanted: bool = False) -> None:
        self._backlog = backlog
        self._chunks: deque[bytes] = deque()
        self._size = 0
        self._changed = asyncio.Event()
        self._ended = False
        self._error: HarnessError | None = None
        self._wanted = wanted

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        self._wanted = True
        while not self._chunks:
            if self._ended:
                if self._error:
                    raise self._error
                raise StopAsyncIteration
            await self._wait()
        self._size -= len(self._chunks[0])
        self._changed.set()
        return self._chunks.popleft()

    async def put(self, chunk: bytes) -> None:
        """Add `chunk` from the command, and wait for room if the stream has a reader."""
        while self._size >= self._backlog and not self._ended:
            if self._wanted:
                await self._wait()
            else:
                self.end(LimitError(f"Output past {self._backlog} unread bytes was dropped; read it as it comes"))
        if chunk and not self._ended:
            self._chunks.append(chunk)
            self._size += len(chunk)
            self._changed.set()

    def abandon(self) -> None:
        """Stop waiting for the reader, until it next reads."""
        self._wanted = False
        self._changed.set()

    def end(self, error: HarnessError | None) -> None:
        """Let the reader finish after the bytes that are kept, with `error` if there is one."""
        if not self._ended:
            self._ended = True
            self._error = error
            self._changed.set()

    async def _wait(self) -> None:
        self._changed.clear()
        await self._changed.wait()


class LocalProcess(Process):
    """A command in a local sandbox. Made by `LocalSession.spawn`.

    Attributes:
        pid: Its process id, as the sandbox sees it.
        stdout: Its standard output, as an async iterator of bytes.
        stderr: Its standard error, likewise.
        receiving: A task that ends when the command has ended or is lost. `wait` gives the outcome.
    """

    pid: int
    stdout: OutputStream
    stderr: OutputStream

    def __init__(
        self, link: Link, channel: LinkChannel, token: str, pid: int, stdin: bool, stdout: OutputStream | None = None
    ) -> None:
        self.pid = pid
        self.stdout = stdout or OutputStream()
        self.stderr = OutputStream()
        self._link = link
        self._channel = channel
        self._token = token
        self._stdin_open = stdin
        self.receiving = asyncio.create_task(self._receive())

    @override
    async def wait(self) -> int:
        """Wait for the command to end. Cancelling the wait leaves it running.

        Returns:
            The exit code, which is 128 + n for signal n.

        Raises:
            SandboxError: The sandbox was stopped, lost or let go of first.
        """
        outcome = await asyncio.shield(self.receiving)
        if isinstance(outcome, HarnessError):
            raise outcome
        return outcome

    @override
    async def kill(self) -> None:
        """Kill the command and its children, and wait for its end. Does nothing if it has ended."""
        if not self.receiving.done():
            with suppress(SandboxError):  # a sandbox that has gone has taken its commands along
                await self.signal(signal.SIGKILL)
            await self.abandon()

    async def abandon(self) -> None:
        """Wait for the end of a command that was killed or lost, whether or not its output is read."""
        self.stdout.abandon()
        self.stderr.abandon()
        await asyncio.wait([self.receiving])

    async def signal(self, number: int) -> None:
        """Send a signal to the command's process group. Does nothing if it has ended.

        Args:
            number: The signal, such as `signal.SIGINT`.

        Raises:
            SandboxError: The sandbox is not running.
        """
        if not self.receiving.done():
            with translating():
                await SIGNAL.call(self._link, {"token": self._token, "signal": int(number)})

    async def write_stdin(self, data: bytes) -> None:
        """Write to the command's standard input, and wait while it is not reading.

        Args:
            data: The bytes to write.

        Raises:
            SandboxError: The command has ended, its stdin is closed, or it was spawned without `stdin=True`.
        """
        if not self._stdin_open:
            raise SandboxError("Cannot write to the command: its stdin is closed, or was not asked for with stdin=True")
        with translating("Cannot write to the command"):
            await self._channel.write(data)

    async def close_stdin(self) -> None:
        """End the command's standard input, after all that was written."""
        self._stdin_open = False
        self._channel.write_eof()

    async def _receive(self) -> int | HarnessError:
        outputs = {STDOUT: self.stdout, STDERR: self.stderr}
        outcome: int | HarnessError = SandboxError("The command's exit code was lost")
        try:
            with self._channel, translating():
                message = await self._channel.read()
                while message[:1] in outputs:
                    await outputs[message[:1]].put(message[1:])
                    message = await self._channel.read()
                if message[:1] != EXIT or not message[1:4].isdigit():
                    raise ChannelError("The sandbox gave no exit code for the command")
                outcome = int(message[1:4])
        except HarnessError as error:
            outcome = error
        finally:
            for output in outputs.values():
                output.end(outcome if isinstance(outcome, HarnessError) else None)
        return outcome
