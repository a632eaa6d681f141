"""A command in a Vercel sandbox. The API carries output as text, so bytes that are not UTF-8 arrive replaced."""

import asyncio
import io
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self, TextIO, cast

from typing_extensions import override
from vercel import sandbox as sdk

from harness import limits
from harness.errors import HarnessError, LimitError, SandboxError
from harness.sandbox.contract import Process
from harness.sandbox.vercel.errors import translating

BACKLOG_BYTES = 64 * limits.MIB


class _OutputWriter(io.TextIOBase):
    """The SDK writes to it as text arrives. The SDK's own readers would hold back a line until it is complete."""

    def __init__(self) -> None:
        self._unread = bytearray()
        self._arrived = asyncio.Event()
        self._end: BaseException | None = None

    def writable(self) -> bool:
        return True

    def write(self, text: str) -> int:
        if len(self._unread) > BACKLOG_BYTES:
            self.end(LimitError(f"Output past {BACKLOG_BYTES} unread bytes was dropped; read it as it comes"))
        if not self._end:
            self._unread += text.encode(errors="replace")
            self._arrived.set()
        return len(text)

    def end(self, error: HarnessError | None) -> None:
        self._end = self._end or error or StopAsyncIteration()
        self._arrived.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        while not self._unread:
            if self._end:
                raise self._end
            self._arrived.clear()
            await self._arrived.wait()
        chunk = bytes(self._unread)
        self._unread.clear()
        return chunk


class VercelProcess(Process):
    """A command, followed by a task that fills its output streams until it ends."""

    stdout: _OutputWriter
    stderr: _OutputWriter

    def __init__(
        self, session: sdk.SandboxRuntimeSession, command: str, cwd: str, env: Mapping[str, str] | None
    ) -> None:
        self.stdout, self.stderr = _OutputWriter(), _OutputWriter()
        self._started: asyncio.Future[sdk.Process] = asyncio.get_running_loop().create_future()
        self._outcome: int | HarnessError = SandboxError("The sandbox was let go of before the command ended")
        self.following = asyncio.create_task(self._follow(session, command, cwd, env))

    async def started(self) -> None:
        """Wait until Vercel has started it. Raises `SandboxError` if it could not."""
        events: list[asyncio.Future[Any]] = [self._started, self.following]
        await asyncio.wait(events, return_when=asyncio.FIRST_COMPLETED)
        if not self._started.done():
            await self.wait()

    @override
    async def wait(self) -> int:
        await asyncio.wait([self.following])
        if isinstance(self._outcome, HarnessError):
            raise self._outcome
        return self._outcome

    @override
    async def kill(self) -> None:
        with suppress(SandboxError):  # a sandbox that has gone has taken its commands along
            await self.started()
            if not self.following.done():
                with translating("Cannot kill the command"):
                    await self._started.result().kill()
                await self.wait()

    async def _follow(
        self, session: sdk.SandboxRuntimeSession, command: str, cwd: str, env: Mapping[str, str] | None
    ) -> None:
        stdout, stderr = cast(TextIO, self.stdout), cast(TextIO, self.stderr)
        try:
            with translating("The command failed"):
                done = await session.run_process(
                    "bash",
                    ["-c", command],
                    cwd=cwd,
                    env=env,
                    stdout=stdout,
                    stderr=stderr,
                    on_start=self._started.set_result,
                )
            self._outcome = done.returncode
        except HarnessError as error:
            self._outcome = error
        finally:
            for output in (self.stdout, self.stderr):
                output.end(self._outcome if isinstance(self._outcome, HarnessError) else None)
