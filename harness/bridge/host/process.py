"""A bridge process that this host spawned: its readiness, the end of its output, and its exit (BR-03 to BR-06)."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from harness._util import codec
from harness._util.json_values import JsonObject
from harness._util.redaction import Secrets, keep_start
from harness.errors import BridgeError, HarnessError, SandboxError, SessionStateError
from harness.sandbox.contract import Process, Sandbox
from harness.terminal import printable

POLL_SECONDS = 0.1
EXIT_CODE_SECONDS = 0.25
KILL_SECONDS = 5
TAIL_LINES = 20
LINE_CHARACTERS = 4096
LINE_BYTES = 8 * LINE_CHARACTERS  # more than those can take, so that the cut which shows is marked

logger = logging.getLogger("harness.bridge")


def parse_object(data: bytes | None) -> JsonObject:
    """A JSON object that a bridge wrote, or an empty one for anything else."""
    with suppress(ValueError, HarnessError):
        value = codec.loads(data or b"")
        if isinstance(value, dict):
            return value
    return {}


class BridgeProcess:
    """Watches a spawned bridge, and keeps the end of its output, without secrets, to explain a failure."""

    def __init__(self, process: Process, bridge_type: str, secrets: Secrets) -> None:
        self._process = process
        self._type = bridge_type
        self._secrets = secrets
        self._tails: dict[str, deque[str]] = {name: deque(maxlen=TAIL_LINES) for name in ("stdout", "stderr")}
        self._port: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._refusal: str | None = None
        self._stdout = asyncio.create_task(self._read("stdout", process.stdout))
        self._stderr = asyncio.create_task(self._read("stderr", process.stderr))
        self._exit = asyncio.create_task(self._wait())

    async def ready(self, sandbox: Sandbox, meta_path: str, seconds: float) -> int:
        """Wait for the port that the bridge announces, on its stdout or in the file `meta_path`.

        Raises:
            BridgeError: It ended first, or took longer than `seconds`.
            SessionStateError: It said that it cannot use its state directory.
        """
        watched: list[asyncio.Future[Any]] = [self._port, self._stdout, self._exit]
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while True:
                    await asyncio.wait(watched, timeout=POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                    if self._port.done():
                        return self._port.result()
                    if self._stdout.done() or self._exit.done():
                        ending = await self._ending() or "closed its stdout"
                        if self._refusal:
                            raise SessionStateError(self._refusal)
                        raise self.error(f"{ending} before it was ready")
                    meta = parse_object(await sandbox.read_bytes(meta_path))
                    port = _port_in(meta)
                    if port and meta.get("type") == self._type and meta.get("state") == "waiting":
                        return port
        raise self.error(f"was not ready within {seconds:g} s")

    async def explain_exit(self) -> BridgeError | None:
        """An error that says how the bridge ended, or None if it is still running."""
        ending = await self._ending()
        return self.error(ending) if ending else None

    async def end(self, grace_seconds: float = 0) -> None:
        """Kill the bridge and its children, unless it exits by itself first."""
        try:
            await asyncio.wait([self._exit], timeout=grace_seconds)
        finally:
            with suppress(SandboxError, TimeoutError):
                async with asyncio.timeout(KILL_SECONDS):
                    await self._process.kill()
                    await asyncio.wait([self._exit])
            await self.release()

    async def release(self) -> None:
        """Stop watching, and leave the process as it is."""
        tasks = [self._stdout, self._stderr, self._exit]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def error(self, what_happened: str) -> BridgeError:
        """An error that says `what_happened` to the bridge, and quotes the end of its output."""
        lines = [f"The {self._type} bridge {what_happened}."]
        for name, tail in self._tails.items():
            if tail:
                lines += [f"Its last {name}:", *tail]
        return BridgeError("\n".join(lines))

    async def _ending(self) -> str | None:
        await asyncio.wait([self._exit, self._stderr], timeout=EXIT_CODE_SECONDS)
        return self._exit.result() if self._exit.done() else None

    async def _wait(self) -> str:
        try:
            return f"exited with code {await self._process.wait()}"
        except SandboxError as error:
            return f"was lost with its sandbox ({error})"

    async def _read(self, name: str, stream: AsyncIterator[bytes]) -> None:
        partial = b""
        with suppress(SandboxError):
            async for chunk in stream:
                *lines, partial = (partial + chunk).split(b"\n")
                partial = partial[:LINE_BYTES]
                for line in lines:
                    self._take_line(name, line[:LINE_BYTES])
        self._take_line(name, partial)

    def _take_line(self, name: str, line: bytes) -> None:
        if name == "stdout" and not self._port.done():
            announcement = parse_object(line)
            port = _port_in(announcement)
            if port and announcement.get("type") == "bridge-ready":
                self._port.set_result(port)
                return
            if announcement.get("type") == "bridge-state-unusable":
                self._refusal = printable(self._secrets.hide(str(announcement.get("message"))))
        start = keep_start(line.decode(errors="replace"), LINE_CHARACTERS)
        text = printable(self._secrets.hide(start.rstrip()))
        if text:
            self._tails[name].append(text)
            if name == "stderr":
                logger.warning("[harness:%s:stderr] %s", self._type, text)


def _port_in(announcement: JsonObject) -> int | None:
    port = announcement.get("port")
    return port if isinstance(port, int) and 0 < port < 65536 else None
