"""A command that runs in a local sandbox."""

import asyncio
import signal
from collections import deque
from contextlib import suppress
from typing import Self

from harness import limits
from harness.errors import HarnessError, LimitError, SandboxError
from harness.sandbox.contract import Process
from mock_sandbox.guest.commands import EXIT, STDERR, STDOUT
from mock_sandbox.guest.link import ChannelError, Link, LinkChannel
from mock_sandbox.supervisor.client import translating

BACKLOG_BYTES = 16 * limits.MIB


class OutputStream:
    """One stream of a command. Once it is being read, a slow reader holds the command up, as a pipe would.

    A stream that nobody reads never does: past the backlog it is dropped, and a late reader gets an error.
    """

    def __init__(self) -> None:
        self._chunks: deque[bytes] = deque()
        self._size = 0
        self._changed = asyncio.Event()
        self._ended = False
        self._error: HarnessError | None = None
        self.wanted = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        self.wanted = True
        while not self._chunks:
            if self._ended:
                raise self._error or StopAsyncIteration
            await self._wait()
        self._size -= len(self._chunks[0])
        self._changed.set()
        return self._chunks.popleft()

    async def put(self, chunk: bytes) -> None:
        while self._size >= BACKLOG_BYTES and not self._ended:
            if self.wanted:
                await self._wait()
            else:
                self.end(LimitError(f"Output past {BACKLOG_BYTES} unread bytes was dropped; read it as it comes"))
        if chunk and not self._ended:
            self._chunks.append(chunk)
            self._size += len(chunk)
            self._changed.set()

    def abandon(self) -> None:
        self.wanted = False
        self._changed.set()

    def end(self, error: HarnessError | None) -> None:
        if not self._ended:
            self._ended, self._error = True, error
            self._changed.set()

    async def _wait(self) -> None:
        self._changed.clear()
        await self._changed.wait()


class LocalProcess(Process):
    stdout: OutputStream
    stderr: OutputStream

    def __init__(self, link: Link, channel: LinkChannel, token: str, pid: int, stdin: bool) -> None:
        self.pid = pid
        self.stdout, self.stderr = OutputStream(), OutputStream()
        self._link = link
        self._channel = channel
        self._token = token
        self._stdin_open = stdin
        self.receiving = asyncio.create_task(self._receive())

    async def wait(self) -> int:
        outcome = await asyncio.shield(self.receiving)
        if isinstance(outcome, HarnessError):
            raise outcome
        return outcome

    async def kill(self) -> None:
        if not self.receiving.done():
            with suppress(SandboxError):  # a sandbox that has gone has taken its commands along
                await self.signal(signal.SIGKILL)
            await self.abandon()

    async def abandon(self) -> None:
        """Wait for the end of a command that is already doomed, whether or not its output is read."""
        self.stdout.abandon()
        self.stderr.abandon()
        await asyncio.wait([self.receiving])

    async def signal(self, number: int) -> None:
        """Send a signal to the command's process group. Does nothing if it has ended."""
        if not self.receiving.done():
            with translating():
                await self._link.call({"op": "signal", "token": self._token, "signal": int(number)})

    async def write_stdin(self, data: bytes) -> None:
        """Waits while the command is not reading, and raises once it has ended."""
        if not self._stdin_open:
            raise SandboxError("Cannot write to the command: its stdin is closed, or was not asked for with stdin=True")
        with translating("Cannot write to the command"):
            await self._channel.write(data)

    async def close_stdin(self) -> None:
        self._stdin_open = False
        self._channel.write_eof()

    async def _receive(self) -> int | HarnessError:
        outputs = {STDOUT: self.stdout, STDERR: self.stderr}
        outcome: int | HarnessError = SandboxError("The command's exit code was lost")
        try:
            with self._channel, translating():
                while (message := await self._channel.read())[:1] in outputs:
                    await outputs[message[:1]].put(message[1:])
                if message[:1] != EXIT or not message[1:4].isdigit():
                    raise ChannelError("The sandbox gave no exit code for the command")
                outcome = int(message[1:4])
        except HarnessError as error:
            outcome = error
        finally:
            for output in outputs.values():
                output.end(outcome if isinstance(outcome, HarnessError) else None)
        return outcome
