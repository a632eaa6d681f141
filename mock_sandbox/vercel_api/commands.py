"""A command of the API: a local process, with a log that can be read from its start any number of times."""

import asyncio
import codecs
import os
from collections.abc import AsyncIterator
from contextlib import suppress
from tempfile import SpooledTemporaryFile

from harness import limits
from harness._util.codec import dumps
from harness._util.json_values import JsonObject
from harness.errors import SandboxError
from mock_sandbox.local.process import LocalProcess
from mock_sandbox.vercel_api.errors import ApiError, bad_request, stopped
from mock_sandbox.vercel_api.inputs import RunCommandRequest, StdinRequest
from mock_sandbox.vercel_api.records import new_id, now

STDIN_SECONDS = 30
_PIECE_BYTES = 256 * 1024


class StreamClosedError(Exception):
    """The session ended before the whole log was read."""


class Command:
    """It logs the process's output from the start, and kills the process at the request's timeout."""

    def __init__(self, process: LocalProcess, run: RunCommandRequest, cwd: str, session_id: str) -> None:
        self.id = new_id("cmd")
        self._process = process
        self.view: JsonObject = {
            "id": self.id,
            "name": run.command,
            "args": run.args,
            "cwd": cwd,
            "sessionId": session_id,
            "startedAt": now(),
            "exitCode": None,
        }
        """The `command` of a response."""
        self._log = SpooledTemporaryFile(_PIECE_BYTES)  # noqa: SIM115 - it lasts as long as the session
        self._log_bytes = 0
        self._changed = asyncio.Event()
        self._stdin_is_open = run.attach_stdin
        self._stdin_bytes = 0
        self._stdin_lock = asyncio.Lock()
        self._writing: asyncio.Task[bool] | None = None
        self._running = asyncio.create_task(self._run(run.timeout))

    async def wait(self) -> None:
        """Wait for its exit code. Raises `ApiError` if the session stops first."""
        await asyncio.wait([self._running])
        if self.view["exitCode"] is None:
            raise stopped("The session stopped before the command ended")

    async def follow(self) -> AsyncIterator[bytes]:
        """The log as NDJSON, from its start to the command's end. Raises `StreamClosedError` if that never comes."""
        offset = 0
        while offset < self._log_bytes or not self._running.done():
            if self._log.closed:
                raise StreamClosedError
            if offset == self._log_bytes:
                await self._changed.wait()
                continue
            self._log.seek(offset)
            lines = self._log.read(_PIECE_BYTES)
            if not lines.endswith(b"\n"):
                lines += self._log.readline()
            offset += len(lines)
            yield lines
        if self.view["exitCode"] is None:
            raise StreamClosedError

    async def signal(self, number: int) -> None:
        """Send a signal to its process group."""
        await self._process.signal(number)

    async def write_stdin(self, stdin: StdinRequest) -> int:
        """Write what is new, skipping what a retry repeats. Returns how many bytes have been taken in all."""
        try:
            async with asyncio.timeout(STDIN_SECONDS), self._stdin_lock:
                await self._finish_write()
                if data := self._unseen(stdin):
                    self._stdin_bytes += len(data)
                    self._writing = asyncio.create_task(self._write(data))
                    await self._finish_write()
                if stdin.close:
                    self._stdin_is_open = False
                    await self._process.close_stdin()
        except TimeoutError:
            message = f"The command read nothing for {STDIN_SECONDS} seconds"
            raise ApiError(504, "command_stdin_timeout", message, bytesWritten=self._stdin_bytes) from None
        return self._stdin_bytes

    async def close(self) -> None:
        """Drop the log. Call it once the sandbox has stopped, which ends the process."""
        await asyncio.wait([task for task in (self._running, self._writing) if task])
        self._log.close()

    def _unseen(self, stdin: StdinRequest) -> bytes:
        offset = self._stdin_bytes if stdin.offset is None else stdin.offset
        if offset > self._stdin_bytes:
            raise bad_request(f"offset {offset} is past the {self._stdin_bytes} bytes received")
        data = stdin.data[self._stdin_bytes - offset :]
        is_repeat = not data and (stdin.data or stdin.close)
        if not is_repeat and (not self._stdin_is_open or self._running.done()):
            raise _no_stdin()
        return data

    async def _write(self, data: bytes) -> bool:
        with suppress(SandboxError):
            await self._process.write_stdin(data)
            return True
        return False

    async def _finish_write(self) -> None:
        """A write outlives the request that made it, so one that times out or is dropped loses no bytes."""
        if self._writing and not await asyncio.shield(self._writing):
            raise _no_stdin()

    async def _run(self, timeout_ms: int | None) -> None:
        streams = {"stdout": self._process.stdout, "stderr": self._process.stderr}
        copies = [asyncio.create_task(self._copy(name, chunks)) for name, chunks in streams.items()]
        try:
            _, unfinished = await asyncio.wait(copies, timeout=timeout_ms / 1000 if timeout_ms else None)
            if unfinished:
                await self._process.kill()
                await asyncio.wait(copies)
            with suppress(SandboxError):
                self.view |= {"exitCode": await self._process.wait(), "durationMs": now() - self.view["startedAt"]}
        finally:
            self._wake_readers()

    async def _copy(self, stream: str, chunks: AsyncIterator[bytes]) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with suppress(SandboxError):
            async for chunk in chunks:
                self._append(stream, decoder.decode(chunk))
        self._append(stream, decoder.decode(b"", final=True))

    def _append(self, stream: str, text: str) -> None:
        if not text or self._log_bytes > limits.FILE_BYTES:
            return
        line = dumps({"stream": stream, "data": text}) + b"\n"
        if self._log_bytes + len(line) > limits.FILE_BYTES:
            line += error_line("log_limit", f"The log is cut here, at its limit of {limits.FILE_BYTES} bytes")
        self._log.seek(0, os.SEEK_END)
        self._log_bytes += self._log.write(line)
        self._wake_readers()

    def _wake_readers(self) -> None:
        self._changed.set()
        self._changed.clear()


def error_line(code: str, message: str) -> bytes:
    """A line of a log that reports an error, for a response whose status has been sent."""
    return dumps({"stream": "error", "data": {"code": code, "message": message}}) + b"\n"


def _no_stdin() -> ApiError:
    return ApiError(400, "command_stdin_unavailable", "The command has no open stdin")
