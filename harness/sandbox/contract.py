"""The sandbox contract. Relative paths resolve against the sandbox's default directory."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from harness import limits
from harness._util.asyncs import uninterrupted
from harness._util.opening import Opening
from harness.errors import CapabilityUnsupportedError, LimitError, SandboxError
from harness.sandbox.network.policy import NetworkPolicy, RequestTransformation

PortProtocol = Literal["http", "https", "ws"]
Transformations = Sequence[RequestTransformation | Mapping[str, Any]]


@dataclass(frozen=True, slots=True)
class RunResult:
    exit_code: int
    stdout: str
    stderr: str


@dataclass(frozen=True, slots=True)
class PortEndpoint:
    url: str
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


class Process(ABC):
    """A running command. It outlives the program that spawned it, for as long as its sandbox runs."""

    pid: int | None = None
    stdout: AsyncIterator[bytes]
    stderr: AsyncIterator[bytes]

    @abstractmethod
    async def wait(self) -> int:
        """The exit code, 128 + n for signal n. Raises `SandboxError` if the sandbox was lost first."""

    @abstractmethod
    async def kill(self) -> None:
        """Kill the command and its children. Does nothing if it has ended."""


class Sandbox(ABC):
    """A basic sandbox: commands and files."""

    description: str = ""

    @abstractmethod
    async def spawn(
        self, command: str, *, working_directory: str | None = None, env: Mapping[str, str] | None = None
    ) -> Process:
        """Start a shell command. `env` overlays the sandbox's environment."""

    @abstractmethod
    async def read_stream(self, path: str) -> AsyncIterator[bytes] | None:
        """A file's bytes, or None if it is missing."""

    @abstractmethod
    async def write_stream(self, path: str, chunks: AsyncIterable[bytes]) -> None:
        """Write a file, creating its parent directories."""

    async def run(
        self, command: str, *, working_directory: str | None = None, env: Mapping[str, str] | None = None
    ) -> RunResult:
        """Run a shell command to its end. A non-zero exit does not raise; cancelling kills the command."""
        process = await self.spawn(command, working_directory=working_directory, env=env)
        readers = asyncio.gather(*(_collect(pipe, "A command's output") for pipe in (process.stdout, process.stderr)))
        try:
            stdout, stderr = await readers
            return RunResult(await process.wait(), stdout.decode(errors="replace"), stderr.decode(errors="replace"))
        except BaseException:
            await uninterrupted(process.kill())
            raise

    async def read_bytes(self, path: str) -> bytes | None:
        stream = await self.read_stream(path)
        return None if stream is None else await _collect(stream, path)

    async def read_text(
        self, path: str, *, encoding: str = "utf-8", start_line: int | None = None, end_line: int | None = None
    ) -> str | None:
        """A file's text. Lines count from 1, and the range is inclusive."""
        data = await self.read_bytes(path)
        if data is None:
            return None
        text = data.decode(encoding, errors="replace")
        if start_line is None and end_line is None:
            return text
        newline = next((ending for ending in ("\r\n", "\n", "\r") if ending in text), "\n")
        return newline.join(text.split(newline)[max(start_line or 1, 1) - 1 : end_line])

    async def write_bytes(self, path: str, content: bytes) -> None:
        async def whole() -> AsyncIterator[bytes]:
            yield content

        await self.write_stream(path, whole())

    async def write_text(self, path: str, content: str, *, encoding: str = "utf-8") -> None:
        await self.write_bytes(path, content.encode(encoding))

    async def default_directory(self) -> str:
        return await self._ask_for_path("pwd")

    async def home_directory(self) -> str:
        return await self._ask_for_path('echo "$HOME"')

    async def _ask_for_path(self, command: str) -> str:
        path = (await self.run(command)).stdout.rstrip("\n")
        if not path.startswith("/"):
            raise SandboxError(f"`{command}` in the sandbox gave {path!r}, which is not an absolute path")
        return path


class NetworkSandbox(Sandbox):
    """A sandbox with an identity, ports and a lifecycle."""

    id: str
    default_working_directory: str
    ports: Sequence[int]

    transforms_requests = False
    """Whether headers can be injected outside the sandbox. Credentials are brokered exactly when they can."""

    is_holder = True
    """False if another handle held the sandbox when this one resumed it. Only the holder can change or end it."""

    term = 0
    """This handle's place in the line of the sandbox's holders, or 0 if it has none or the provider keeps no count."""

    incarnation: str | None = None
    """Tells this sandbox from an earlier or later one with the same id."""

    bridge_bind_address = "0.0.0.0"
    """Where a bridge must listen for `port_endpoint` to reach it."""

    @property
    def bridge_port(self) -> int | None:
        """The port that a bridge should ask for (BR-07). With 0 it picks one, and `port_endpoint` must reach that."""
        return self.ports[0] if self.ports else None

    @abstractmethod
    async def port_endpoint(self, port: int, protocol: PortProtocol = "https") -> PortEndpoint: ...

    @abstractmethod
    async def stop(self) -> None:
        """End all processes and keep the files. Idempotent."""

    @abstractmethod
    async def destroy(self) -> None:
        """Stop and delete. Idempotent."""

    async def detach(self) -> None:
        """Let go of this handle and leave the sandbox running, even after this program ends."""

    async def hold(self) -> None:
        """Become the holder, in place of any other. The settings that the resume was given then apply."""

    async def was_taken_over(self) -> bool:
        """Whether another handle holds the sandbox, or has held it since this one did."""
        return False

    async def release(self, *, seems_running: bool = True) -> None:
        """Let go, and leave a resumed sandbox as it was found. A provider that cannot tell goes by `seems_running`."""
        await (self.detach() if seems_running else self.stop())

    async def leave(self) -> None:
        """What the end of an `async with` block does: `destroy`, unless the sandbox was stopped or detached."""
        await self.destroy()

    async def set_ports(self, ports: Sequence[int]) -> None:
        raise CapabilityUnsupportedError("This sandbox cannot change its ports")

    async def set_network_policy(self, policy: str | NetworkPolicy | Mapping[str, Any]) -> None:
        raise CapabilityUnsupportedError("This sandbox cannot enforce a network policy")

    async def set_request_transformations(self, rules: Transformations) -> None:
        raise CapabilityUnsupportedError("This sandbox cannot transform requests")

    async def add_request_transformations(self, rules: Transformations) -> None:
        raise CapabilityUnsupportedError("This sandbox cannot transform requests")

    async def default_directory(self) -> str:
        return self.default_working_directory

    def restricted(self) -> Sandbox:
        """The same sandbox with commands and files only: what tools and hooks get."""
        return _Restricted(self)


class _Restricted(Sandbox):
    def __init__(self, whole: Sandbox) -> None:
        self._whole = whole
        self.description = whole.description

    async def spawn(
        self, command: str, *, working_directory: str | None = None, env: Mapping[str, str] | None = None
    ) -> Process:
        return await self._whole.spawn(command, working_directory=working_directory, env=env)

    async def read_stream(self, path: str) -> AsyncIterator[bytes] | None:
        return await self._whole.read_stream(path)

    async def write_stream(self, path: str, chunks: AsyncIterable[bytes]) -> None:
        await self._whole.write_stream(path, chunks)

    async def default_directory(self) -> str:
        return await self._whole.default_directory()

    async def home_directory(self) -> str:
        return await self._whole.home_directory()


SandboxHook = Callable[[Sandbox], Awaitable[None]]


class SandboxProvider(ABC):
    """Makes sandboxes. It does no I/O when constructed."""

    provider_id: str

    @abstractmethod
    def create_session(
        self,
        *,
        session_id: str | None = None,
        identity: str | None = None,
        on_first_create: SandboxHook | None = None,
        on_standby: SandboxHook | None = None,
    ) -> Opening[NetworkSandbox]:
        """Start a sandbox from the template `identity`, which `on_first_create` fills if it does not exist yet.

        A provider with a warm pool runs `on_standby` in each sandbox that it keeps waiting; others ignore it.
        """

    def resume_session(self, session_id: str) -> Opening[NetworkSandbox]:
        """Attach to that session's sandbox, starting it again if it is stopped."""
        raise CapabilityUnsupportedError(f"The {self.provider_id} sandbox provider cannot resume sessions")

    async def incarnation_of(self, session_id: str) -> str | None:
        """That sandbox's `incarnation`, without touching it. None if there is none, or the provider cannot tell."""
        return None


async def _collect(stream: AsyncIterator[bytes], subject: str) -> bytes:
    chunks = []
    size = 0
    async for chunk in stream:
        size += len(chunk)
        if size > limits.FILE_BYTES:
            raise LimitError(f"{subject} is larger than the limit of {limits.FILE_BYTES} bytes; read it as a stream")
        chunks.append(chunk)
    return b"".join(chunks)
