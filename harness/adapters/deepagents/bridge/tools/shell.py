"""Runs the model's commands. They end when their turn is aborted."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory

from deepagents.backends.local_shell import DEFAULT_EXECUTE_TIMEOUT
from deepagents.backends.protocol import ExecuteResponse
from typing_extensions import override

from harness.adapters.deepagents.bridge.tools import changes
from harness.bridge.reaper import Reaper
from harness.limits import MIB

_OUTPUT_BYTES = 100_000
# Together these stay below the size at which Deep Agents would show only a few lines.
_SHOWN_START_BYTES = 5_000
_SHOWN_END_BYTES = 25_000
_KEPT_BYTES = 8 * MIB  # of each end of a stream
_LAST_OUTPUT_SECONDS = 0.1
_TIMEOUT_EXIT_CODE = 124  # as the `timeout` command has it
_STANDARD_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Shell:
    """Runs commands in the work directory, each in a process group of its own."""

    def __init__(self, work_dir: str, artifacts_dir: str, reaper: Reaper) -> None:
        self._work_dir = work_dir
        self._artifacts_dir = artifacts_dir
        self._reaper = reaper
        self._groups: set[int] = set()

    async def run(self, command: str, timeout: int | None) -> ExecuteResponse:
        """Run `command` and describe its output and exit for the model. It is killed on timeout or cancellation."""
        seconds = timeout or DEFAULT_EXECUTE_TIMEOUT
        with self._directory() as (directory, notices):
            output, code = await self._run_in(directory, command, seconds)
        if code is None:
            advice = "A larger timeout gives it more time."
            notices.append(f"Error: The command was killed after {seconds} seconds. {advice}")
        elif code:
            notices.append(f"Exit code: {code}")
        truncated = any(stream.size > _OUTPUT_BYTES for stream in output.streams)
        stdout, stderr = [await self._text_of(stream) for stream in output.streams]
        parts = [stdout, *(f"[stderr] {line}" for line in stderr.strip().splitlines())]
        text = "\n".join(part for part in parts if part)
        if not text:
            text = "<no output>"
        if notices:
            text = "\n\n".join([text.rstrip(), *notices])
        return ExecuteResponse(text, _TIMEOUT_EXIT_CODE if code is None else code, truncated)

    @contextmanager
    def _directory(self) -> Iterator[tuple[str, list[str]]]:
        """The directory to run in, and notes on it for the model. Never a parent, where `rm -r *` would do harm."""
        notices = []
        if not os.path.lexists(self._work_dir):
            with suppress(OSError):
                os.makedirs(self._work_dir)
                notices.append("Note: The working directory was gone, and was made again for this command.")
        if os.path.isdir(self._work_dir) and os.access(self._work_dir, os.X_OK):
            yield self._work_dir, notices
            return
        with TemporaryDirectory(ignore_cleanup_errors=True) as empty:
            yield empty, [f"Note: {self._work_dir} cannot be entered. This ran in a temporary directory, now removed."]

    async def _run_in(self, directory: str, command: str, seconds: int) -> tuple["_OutputCollector", int | None]:
        """The command's output and its exit code, which is None if the time ran out."""
        self._reaper.start()
        spawn = asyncio.get_running_loop().subprocess_shell(
            _OutputCollector,
            command,
            stdin=subprocess.DEVNULL,
            cwd=directory,
            env={"PATH": _STANDARD_PATH, **os.environ, **self._reaper.mark},
            process_group=0,
        )
        # Were this cancelled, asyncio would kill the shell alone, and leave what that has already started.
        starting = asyncio.ensure_future(spawn)
        try:
            transport, output = await asyncio.shield(starting)
        except asyncio.CancelledError:
            starting.add_done_callback(_kill_group)
            raise
        group = transport.get_pid()
        self._watch(self._groups | {group})
        try:
            await asyncio.wait([output.exited], timeout=seconds)
        finally:
            in_time = output.exited.done()
            if not in_time:
                _signal(group, signal.SIGKILL)
                self._watch(self._groups - {group})
        # A job in the background may hold the pipes open for good, so their end is not waited for.
        await asyncio.wait([output.closed], timeout=_LAST_OUTPUT_SECONDS)
        self._watch({other for other in self._groups if _signal(other, 0)})
        output.stop_collecting()
        exit_code = transport.get_returncode() if in_time else None
        return output, exit_code

    def _watch(self, groups: set[int]) -> None:
        """Name the process groups to kill when the bridge ends."""
        self._groups = groups
        self._reaper.watch(groups)

    async def _text_of(self, stream: "_CapturedStream") -> str:
        """Of a long stream the model sees both ends, and is told where the rest is."""
        kept = stream.kept()
        if stream.size > _OUTPUT_BYTES:
            path = os.path.join(self._artifacts_dir, "command_output", f"{os.urandom(6).hex()}.txt")
            try:
                await asyncio.to_thread(changes.write, path, kept)
                rest = f"The output is saved in {path}"
            except OSError as error:
                rest = f"The output could not be saved: {error.strerror}"
            gap = f"\n[{stream.size - _SHOWN_START_BYTES - _SHOWN_END_BYTES} bytes are left out here. {rest}]\n"
            kept = kept[:_SHOWN_START_BYTES] + gap.encode() + kept[-_SHOWN_END_BYTES:]
        return kept.decode(errors="replace")


def _kill_group(starting: "asyncio.Future[tuple[asyncio.SubprocessTransport, _OutputCollector]]") -> None:
    if not starting.cancelled() and not starting.exception():
        transport, _ = starting.result()
        _signal(transport.get_pid(), signal.SIGKILL)


class _CapturedStream:
    """The start and the end of stdout or stderr."""

    def __init__(self) -> None:
        self.size = 0
        self._start = bytearray()
        self._end = bytearray()

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = _KEPT_BYTES - len(self._start)
        self._start += data[:room]
        self._end += data[room:]
        del self._end[:-_KEPT_BYTES]

    def kept(self) -> bytes:
        dropped = self.size - len(self._start) - len(self._end)
        gap = b"\n[%d bytes were not kept]\n" % dropped if dropped else b""
        return b"".join([self._start, gap, self._end])


class _OutputCollector(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.exited = asyncio.Future[None]()
        self.closed = asyncio.Future[None]()
        self.streams = _CapturedStream(), _CapturedStream()
        self._collecting = True

    def stop_collecting(self) -> None:
        """Drop what comes from now on, which only jobs in the background can write."""
        self._collecting = False

    @override
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    @override
    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if self._collecting:
            self.streams[fd - 1].add(data)

    @override
    def process_exited(self) -> None:
        self.exited.set_result(None)

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        self._transport.close()
        self.closed.set_result(None)


def _signal(group: int, number: int) -> bool:
    """Send a signal to a process group, and return whether it could be sent."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
        return True
    return False
