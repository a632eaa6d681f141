"""The sandbox contract. Relative paths resolve against the sandbox's default directory."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal

from pydantic import PositiveFloat, TypeAdapter
from typing_extensions import override

from harness import limits
from harness._util.asyncs import uninterrupted
from harness._util.models import validating
from harness._util.opening import Opening
from harness.errors import CapabilityUnsupportedError, LimitError, SandboxError
from harness.sandbox.network.policy import NetworkPolicy, RequestTransformation

PortProtocol = Literal["http", "https", "ws"]
Transformations = Sequence[RequestTransformation | Mapping[str, Any]]


@dataclass(frozen=True, slots=True)
class RunResult:
    """What a finished command gave. Bytes that are not UTF-8 are replaced.

    Attributes:
        exit_code: Its exit code, which is 128 + n for signal n.
        stdout: All that it wrote to its standard output.
        stderr: All that it wrote to its standard error.
        timed_out: Whether it was killed for taking longer than its `timeout`. The output is then what came before.
    """

    exit_code: int
    stdout: str
    stderr: str
    timed_out: bool = False


@dataclass(frozen=True, slots=True)
class SandboxInfo:
    """One of a provider's sandboxes, as it was when it was listed.

    Attributes:
        id: The session id, which `resume_session` takes.
        state: Whether it runs. A stopped one still has its files.
        created_at: When it was made.
        expires_at: When its lifetime ends, if it runs and the provider tells.
    """

    id: str
    state: Literal["running", "stopped"]
    created_at: datetime
    expires_at: datetime | None


@dataclass(frozen=True, slots=True)
class PortEndpoint:
    """How this machine reaches a port in a sandbox.

    Attributes:
        url: The address to connect to.
        headers: Headers that each request must carry.
    """

    url: str
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


class Process(ABC):
    """A running command. It outlives the program that spawned it, for as long as its sandbox runs.

    Attributes:
        pid: Its process id in the sandbox, if the provider tells.
        stdout: Its standard output, in pieces as they come.
        stderr: Its standard error, likewise.
    """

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
    """A basic sandbox: commands and files. Tools and hooks are given one.

    Every method raises `SandboxError` if the sandbox has stopped or cannot be reached. A subclass implements
    `spawn`, `read_stream` and `write_stream`, and gets the rest.

    Attributes:
        description: A sentence about the sandbox, fit for a model's instructions.
    """

    description: str = ""

    @abstractmethod
    async def spawn(
        self, command: str, *, working_directory: str | None = None, env: Mapping[str, str] | None = None
    ) -> Process:
        """Start a shell command, and return without waiting for it.

        Args:
            command: A command line for the sandbox's shell.
            working_directory: Where it runs. By default, the sandbox's default directory.
            env: Variables to set on top of the sandbox's own.
        """

    @abstractmethod
    async def read_stream(self, path: str) -> AsyncIterator[bytes] | None:
        """The bytes of the file at `path` in pieces, or None if it is missing. There is no limit on its size."""

    @abstractmethod
    async def write_stream(self, path: str, chunks: AsyncIterable[bytes]) -> None:
        """Write `chunks` to the file at `path`, creating its parent directories."""

    async def run(
        self,
        command: str,
        *,
        working_directory: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> RunResult:
        """Run a shell command to its end. A non-zero exit does not raise, and cancelling kills the command.

        Args:
            command: A command line for the sandbox's shell.
            working_directory: Where it runs. By default, the sandbox's default directory.
            env: Variables to set on top of the sandbox's own.
            timeout: Seconds after which it is killed with its children. The result then has `timed_out`, the exit code
                137 and the output so far.

        Raises:
            SettingsError: `timeout` is not a number above 0.
            LimitError: Its output is larger than `limits.FILE_BYTES`. Use `spawn` to read it as it comes.
        """
        if timeout is not None:
            with validating("timeout"):
                timeout = TypeAdapter(PositiveFloat).validate_python(timeout, strict=True)
        process = await self.spawn(command, working_directory=working_directory, env=env)
        try:
            return await (_result_of(process) if timeout is None else _result_within(process, timeout))
        except BaseException:
            await uninterrupted(process.kill())
            raise

    async def read_bytes(self, path: str) -> bytes | None:
        """The content of the file at `path`, or None if it is missing.

        Raises:
            LimitError: The file is larger than `limits.FILE_BYTES`. Use `read_stream`.
        """
        stream = await self.read_stream(path)
        return None if stream is None else await _collect(stream, path)

    async def read_text(
        self, path: str, *, encoding: str = "utf-8", start_line: int | None = None, end_line: int | None = None
    ) -> str | None:
        """A file's text, or None if it is missing.

        Args:
            path: The file.
            encoding: Its encoding. Bytes that do not fit it are replaced.
            start_line: The first line to give, counted from 1.
            end_line: The last line to give.

        Raises:
            LimitError: The file is larger than `limits.FILE_BYTES`. Use `read_stream`.
        """
        data = await self.read_bytes(path)
        if data is None:
            return None
        text = data.decode(encoding, errors="replace")
        if start_line is None and end_line is None:
            return text
        newline = next((ending for ending in ("\r\n", "\n", "\r") if ending in text), "\n")
        first = max(start_line or 1, 1)
        return newline.join(text.split(newline)[first - 1 : end_line])

    async def write_bytes(self, path: str, content: bytes) -> None:
        """Write `content` to the file at `path`, creating its parent directories."""

        async def whole() -> AsyncIterator[bytes]:
            yield content

        await self.write_stream(path, whole())

    async def write_text(self, path: str, content: str, *, encoding: str = "utf-8") -> None:
        """Write `content` in `encoding` to the file at `path`, creating its parent directories."""
        await self.write_bytes(path, content.encode(encoding))

    async def default_directory(self) -> str:
        """The absolute path at which commands run and relative paths start."""
        return await self._ask_for_path("pwd")

    async def home_directory(self) -> str:
        """The absolute path of the home directory of the user who runs commands."""
        return await self._ask_for_path('echo "$HOME"')

    async def _ask_for_path(self, command: str) -> str:
        path = (await self.run(command)).stdout.rstrip("\n")
        if not path.startswith("/"):
            raise SandboxError(f"`{command}` in the sandbox gave {path!r}, which is not an absolute path")
        return path


class NetworkSandbox(Sandbox):
    """A handle on a sandbox that has an id, ports and a life cycle. A `SandboxProvider` makes it.

    Several handles can be open on one sandbox. One of them holds it, and only that one can change or end it.

    Attributes:
        id: The session id under which it can be resumed.
        default_working_directory: What `default_directory` returns.
        ports: The ports that are exposed.
    """

    id: str
    default_working_directory: str
    ports: Sequence[int]

    transforms_requests = False
    """Whether headers can be injected outside the sandbox. Credentials are brokered exactly when they can."""

    is_holder = True
    """False if another handle held the sandbox when this one resumed it. Only the holder can change or end it."""

    term = 0
    """1 for the sandbox's first holder, 2 for the next, and so on. 0 if this handle never held it, or none is kept."""

    incarnation: str | None = None
    """Tells this sandbox from an earlier or later one with the same id."""

    bridge_bind_address = "0.0.0.0"
    """Where a bridge must listen for `port_endpoint` to reach it."""

    @property
    def bridge_port(self) -> int | None:
        """The port that a bridge should ask for (BR-07). With 0 it picks one, and `port_endpoint` must reach that."""
        return self.ports[0] if self.ports else None

    @abstractmethod
    async def port_endpoint(self, port: int, protocol: PortProtocol = "https") -> PortEndpoint:
        """How to reach the exposed `port` from this machine, with a URL for `protocol`.

        Raises:
            CapabilityUnsupportedError: The port is not exposed.
        """

    @abstractmethod
    async def stop(self) -> None:
        """End all processes and keep the files. Idempotent."""

    @abstractmethod
    async def destroy(self) -> None:
        """Stop and delete. Idempotent."""

    async def detach(self) -> None:
        """Let go of this handle and leave the sandbox running, even after this program ends."""

    async def keep_running(self) -> None:
        """Go on holding the sandbox, and let it run on if this program ends. By default a sandbox does so anyway."""

    async def hold(self) -> None:
        """Become the holder, in place of any other. The settings that the resume was given then apply."""

    async def was_taken_over(self) -> bool:
        """Whether another handle holds the sandbox, or has held it since this one did."""
        return False

    async def release(self, *, seems_running: bool = True) -> None:
        """Let go, and leave a resumed sandbox as it was found: running or stopped.

        Args:
            seems_running: The caller's guess at how it was found, for a provider that cannot tell.
        """
        if seems_running:
            await self.detach()
        else:
            await self.stop()

    async def leave(self) -> None:
        """What the end of an `async with` block does: `destroy`, unless the sandbox was stopped or detached."""
        await self.destroy()

    async def set_ports(self, ports: Sequence[int]) -> None:
        """Expose exactly `ports`.

        Raises:
            CapabilityUnsupportedError: The provider cannot change them.
        """
        raise CapabilityUnsupportedError("This sandbox cannot change its ports")

    async def set_network_policy(self, policy: str | NetworkPolicy | Mapping[str, Any]) -> None:
        """Replace the rule for what the sandbox may reach.

        Args:
            policy: `allow-all`, `deny-all`, or a policy with the mode `custom` and its lists.

        Raises:
            SettingsError: The policy is not valid.
            CapabilityUnsupportedError: The provider cannot enforce one.
        """
        raise CapabilityUnsupportedError("This sandbox cannot enforce a network policy")

    async def set_request_transformations(self, rules: Transformations) -> None:
        """Replace the `rules` that set headers on outgoing HTTPS requests. Their values never enter the sandbox.

        Raises:
            SettingsError: A rule is not valid.
            CapabilityUnsupportedError: The provider cannot transform requests.
        """
        raise CapabilityUnsupportedError("This sandbox cannot transform requests")

    async def add_request_transformations(self, rules: Transformations) -> None:
        """Add to those `rules`. One with the same match and header names as an earlier one replaces it.

        Raises:
            SettingsError: A rule is not valid.
            CapabilityUnsupportedError: The provider cannot transform requests.
        """
        raise CapabilityUnsupportedError("This sandbox cannot transform requests")

    async def route_model(self, name: str, url: str | None) -> str | None:
        """Let the sandbox call the model at the base URL `url`, and return the URL that it must use for that.

        Args:
            name: The host name that is to stand for the model, if that is on this machine or its network.
            url: The model's URL as this program reaches it. None closes the route of that name.

        Raises:
            SettingsError: The network policy is `deny-all`, or no route can lead to such a URL.
            CapabilityUnsupportedError: The sandbox cannot reach that model.
        """
        return url

    @override
    async def default_directory(self) -> str:
        return self.default_working_directory

    def restricted(self) -> Sandbox:
        """The same sandbox with commands and files only: what tools and hooks get."""
        return SandboxView(self)


class SandboxView(Sandbox):
    """The commands and files of the sandbox `whole`, and nothing else of it. Its commands get the variables `env`."""

    def __init__(self, whole: Sandbox, env: Mapping[str, str] | None = None) -> None:
        self._whole = whole
        self._env = env
        self.description = whole.description

    @override
    async def spawn(
        self, command: str, *, working_directory: str | None = None, env: Mapping[str, str] | None = None
    ) -> Process:
        if self._env:
            env = {**self._env, **(env or {})}
        return await self._whole.spawn(command, working_directory=working_directory, env=env)

    @override
    async def read_stream(self, path: str) -> AsyncIterator[bytes] | None:
        return await self._whole.read_stream(path)

    @override
    async def write_stream(self, path: str, chunks: AsyncIterable[bytes]) -> None:
        await self._whole.write_stream(path, chunks)

    @override
    async def default_directory(self) -> str:
        return await self._whole.default_directory()

    @override
    async def home_directory(self) -> str:
        return await self._whole.home_directory()


SandboxHook = Callable[[Sandbox], Awaitable[None]]


class SandboxProvider(ABC):
    """Makes sandboxes. It does no I/O when constructed.

    Attributes:
        provider_id: Names the provider in errors and saved states.
    """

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
        """Start a sandbox. `await` the result, or use it with `async with` to destroy the sandbox at the end.

        Args:
            session_id: The id under which it can be resumed. By default a random one.
            identity: Names the template to start from. Sandboxes with one identity share one template.
            on_first_create: Fills the template if it does not exist yet, or this sandbox if there is no identity.
            on_standby: Runs in each sandbox that a warm pool keeps waiting. A provider with no pool ignores it.

        Raises:
            SandboxError: The sandbox cannot be started.
        """

    def resume_session(self, session_id: str) -> Opening[NetworkSandbox]:
        """Attach to the sandbox of `session_id`, starting it again if it is stopped. Use it as `create_session`.

        Raises:
            SandboxError: There is no such sandbox.
            CapabilityUnsupportedError: The provider cannot resume.
        """
        raise CapabilityUnsupportedError(f"The {self.provider_id} sandbox provider cannot resume sessions")

    async def incarnation_of(self, session_id: str) -> str | None:
        """The `incarnation` of the sandbox of `session_id`, which is left as it is. None if it is unknown."""
        return None

    async def list_sandboxes(self) -> list[SandboxInfo]:
        """The sandboxes that can be resumed, running or stopped, oldest first. None of them is touched.

        Raises:
            SandboxError: They cannot be listed.
            CapabilityUnsupportedError: The provider keeps no list.
        """
        raise CapabilityUnsupportedError(f"The {self.provider_id} sandbox provider cannot list its sandboxes")


async def _result_of(process: Process) -> RunResult:
    subject = "A command's output"
    stdout, stderr = await asyncio.gather(_collect(process.stdout, subject), _collect(process.stderr, subject))
    return RunResult(await process.wait(), stdout.decode(errors="replace"), stderr.decode(errors="replace"))


async def _result_within(process: Process, seconds: float) -> RunResult:
    reading = asyncio.create_task(_result_of(process))
    try:
        if (await asyncio.wait([reading], timeout=seconds))[0]:
            return reading.result()
        await process.kill()
        result = await reading
        return replace(result, timed_out=result.exit_code > 128)  # it may have ended by itself just then
    finally:
        reading.cancel()


async def _collect(stream: AsyncIterator[bytes], subject: str) -> bytes:
    chunks = []
    size = 0
    async for chunk in stream:
        size += len(chunk)
        if size > limits.FILE_BYTES:
            raise LimitError(f"{subject} is larger than the limit of {limits.FILE_BYTES} bytes; read it as a stream")
        chunks.append(chunk)
    return b"".join(chunks)
