"""The runtime's local backend, with commands that end when their turn is aborted."""

import asyncio
import os
import signal
import subprocess
from contextlib import suppress

from deepagents.backends import LocalShellBackend
from deepagents.backends.local_shell import DEFAULT_EXECUTE_TIMEOUT
from deepagents.backends.protocol import ExecuteResponse

from harness.bridge.guard import Guard

OUTPUT_BYTES = 100_000
_LAST_OUTPUT_SECONDS = 0.1
_STANDARD_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Shell(LocalShellBackend):
    def __init__(self, work_dir: str, guard: Guard) -> None:
        # With real paths, the file tools and the shell mean the same file by one name.
        super().__init__(work_dir, virtual_mode=False)
        self._guard = guard
        self._jobs: set[int] = set()

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        seconds = timeout or DEFAULT_EXECUTE_TIMEOUT
        self._guard.start()
        transport, output = await asyncio.get_running_loop().subprocess_shell(
            _Output,
            command,
            stdin=subprocess.DEVNULL,
            cwd=self.cwd,
            env={"PATH": _STANDARD_PATH, **os.environ, **self._guard.mark},
            process_group=0,
        )
        group = transport.get_pid()
        self._jobs.add(group)
        self._guard.watch(self._jobs)
        try:
            await asyncio.wait([output.exited], timeout=seconds)
        finally:
            if not (in_time := output.exited.done()):
                _signal(group, signal.SIGKILL)
                self._jobs.discard(group)
                self._guard.watch(self._jobs)
        # A job in the background may hold the pipes open for good, so their end is not waited for.
        await asyncio.wait([output.closed], timeout=_LAST_OUTPUT_SECONDS)
        self._jobs = {job for job in self._jobs if _signal(job, 0)}
        self._guard.watch(self._jobs)
        text = output.text()
        if not in_time:
            notice = f"Error: The command was killed after {seconds} seconds. A larger timeout gives it more time."
            return ExecuteResponse(f"{text.rstrip()}\n\n{notice}", 124, output.truncated)
        code = transport.get_returncode()
        return ExecuteResponse(f"{text.rstrip()}\n\nExit code: {code}" if code else text, code, output.truncated)


class _Output(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.exited = asyncio.Future[None]()
        self.closed = asyncio.Future[None]()
        self.truncated = False
        self._streams = {1: bytearray(), 2: bytearray()}

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        room = OUTPUT_BYTES - len(self._streams[fd])
        self.truncated |= len(data) > room
        self._streams[fd] += data[:room]

    def process_exited(self) -> None:
        self.exited.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport.close()
        self.closed.set_result(None)

    def text(self) -> str:
        stdout, stderr = (stream.decode(errors="replace") for stream in self._streams.values())
        parts = [stdout, *(f"[stderr] {line}" for line in stderr.strip().splitlines())]
        return "\n".join(filter(None, parts)) or "<no output>"


def _signal(group: int, number: int) -> bool:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
        return True
    return False
