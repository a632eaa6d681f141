"""A session of the API while it runs, and the local sandbox behind it."""

import asyncio
import posixpath
import secrets
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Sequence
from typing import TypeVar

from harness.errors import HarnessError, SandboxError
from mock_sandbox.engines import engine_named
from mock_sandbox.gateway.rules import GatewaySettings
from mock_sandbox.local.process import LocalProcess
from mock_sandbox.local.provider import LocalSandbox
from mock_sandbox.local.session import LocalSession
from mock_sandbox.local.terminal import LocalTerminal
from mock_sandbox.supervisor.client import SandboxSystemError
from mock_sandbox.vercel_api import archives, snapshots
from mock_sandbox.vercel_api.commands import Command
from mock_sandbox.vercel_api.errors import ApiError, not_found, not_supported
from mock_sandbox.vercel_api.inputs import LONGEST_TIMEOUT_MS, FetchedSource, PathRequest, RunCommandRequest
from mock_sandbox.vercel_api.policy import gateway_changes
from mock_sandbox.vercel_api.records import ApiSandbox, Route, SnapshotMethod, Status, now
from mock_sandbox.vercel_api.settings import ServerSettings
from mock_sandbox.vercel_api.sources import fetch_source

_ProcessT = TypeVar("_ProcessT", bound=LocalProcess)

# Longer than any session, so that the server stops the local sandbox first, and saves its files.
_LOCAL_LIFETIME_SECONDS = LONGEST_TIMEOUT_MS / 1000 + 600


class RunningSession:
    """The local sandbox of a sandbox's latest session, with its timeout and the commands that were run in it."""

    def __init__(self, settings: ServerSettings, sandbox: ApiSandbox, box: LocalSession) -> None:
        self.sandbox = sandbox
        self.session = sandbox.session
        self.id = sandbox.session.id
        self.terminal_token = secrets.token_urlsafe(32)
        """It travels in a URL, so it opens this session's terminals and nothing else."""
        self._settings = settings
        self._box = box
        self._commands: dict[str, Command] = {}
        self._on_timeout: Callable[[], object] = lambda: None
        self._timer: asyncio.TimerHandle | None = None

    @classmethod
    async def start(cls, settings: ServerSettings, sandbox: ApiSandbox) -> "RunningSession":
        """Start a local sandbox for the sandbox's latest session, which gives it its id."""
        spec = sandbox.spec
        session = sandbox.session
        # Vercel's default size applies where the engine can enforce it. A size that the app chose must be enforced.
        unenforced = await engine_named(spec.engine).unenforced_limits()
        is_docker = spec.engine == "docker"
        chosen = sandbox.options.resources
        limits_memory = is_docker and (chosen.memory or "memory_mb" not in unenforced)
        limits_cpus = is_docker and (chosen.vcpus or "cpus" not in unenforced)
        provider = LocalSandbox(
            engine=spec.engine,
            image=spec.image,
            snapshot=session.source_snapshot_id,
            user=spec.user,
            home=spec.home,
            working_directory=spec.working_directory,
            routes=settings.routes,
            env={"NODE_USE_SYSTEM_CA": "1"},
            sudo=is_docker,
            memory_mb=session.memory if limits_memory else None,
            cpus=session.vcpus if limits_cpus else None,
            lifetime=_LOCAL_LIFETIME_SECONDS,
        )
        box = await provider.create_session(session_id=session.id)
        session.set_cwd(box.default_working_directory)
        return cls(settings, sandbox, box)

    async def fetch(self, source: FetchedSource) -> None:
        """Fill the working directory. This lifts the network policy, so call `enforce` after it."""
        await self.enforce(GatewaySettings())
        await fetch_source(self._box, source)

    async def enforce(self, network: GatewaySettings) -> None:
        """Apply network rules. An engine with no gateway raises `CapabilityUnsupportedError` if there are any."""
        if self._box.transforms_requests or network != GatewaySettings() or self._settings.only_hosts is not None:
            await self._box.update_gateway(gateway_changes(network, self._settings.only_hosts))

    async def expose(self, ports: Sequence[int]) -> None:
        """Make these the exposed ports, and note their URLs in the sandbox's record."""
        await self._box.set_ports(ports)
        routes = {}
        for port in ports:
            url = (await self._box.port_endpoint(port, "http")).url
            # An SDK's `domain()` uses only the subdomain, so the preload reads the local port from that.
            local_port = url.rpartition(":")[2]
            routes[port] = Route(url=url, subdomain=f"harness-local-{local_port}", port=port)
        self.sandbox.set_routes(list(routes.values()))

    async def keep_files(self) -> None:
        """Have the files outlast this server, should it be killed."""
        await self._box.keep()

    def call_at_timeout(self, callback: Callable[[], object]) -> None:
        """Have `callback` called when the session's time is up, unless it has ended by then."""
        self._on_timeout = callback
        self._restart_timer()

    def extend_timeout(self, duration: int) -> None:
        """Add milliseconds to the session's time. Raises `ApiError` if that would pass the limit."""
        self.session.extend_timeout(duration)
        self.sandbox.save()
        self._restart_timer()

    async def run(self, request: RunCommandRequest) -> Command:
        """Start a command. Raises `ApiError` if its program is missing, or if `sudo` is not to be had."""
        process = await self._start(self._box.spawn, request, stdin=request.attach_stdin)
        command = Command(process, request, self._directory_of(request), self.id)
        self._commands[command.id] = command
        return command

    async def open_terminal(self, request: RunCommandRequest, columns: int, rows: int) -> LocalTerminal:
        """Start a command on a terminal, with the errors of `run`."""
        return await self._start(self._box.open_terminal, request, columns=columns, rows=rows)

    def commands(self) -> list[Command]:
        """All that were started in this session, oldest first."""
        return list(self._commands.values())

    def find_command(self, command_id: str) -> Command:
        """A command of this session, running or ended. Raises `ApiError` if there is none."""
        if command := self._commands.get(command_id):
            return command
        raise not_found(f"The command {command_id!r}")

    async def write_files(self, upload: AsyncIterable[bytes], cwd: str | None) -> None:
        """Unpack a gzipped tar archive into `cwd`, or else into the working directory."""
        await archives.extract(self._box, upload, self._path(cwd))

    async def read_file(self, request: PathRequest) -> AsyncIterator[bytes]:
        """The file's content, in pieces. Raises `ApiError` if there is no such file."""
        content = await self._box.read_stream(self._path(request.cwd, request.path))
        if content is None:
            raise not_found(f"The file {request.path!r}")
        return content

    async def make_directory(self, request: PathRequest) -> None:
        """Run `mkdir`, and raise `ApiError` with its message if it fails."""
        await archives.make_directory(self._box, self._path(request.cwd, request.path), recursive=request.recursive)

    async def is_alive(self) -> bool:
        """Whether the local sandbox still runs commands."""
        return await self._can_run_in(None, None)

    async def end(self, method: SnapshotMethod | None, expiration: int | None) -> None:
        """Stop the session and destroy its local sandbox. With a `method`, its files are saved as a snapshot first.

        If that raises `HarnessError`, the session is `aborted` and the local sandbox stays: it has the only copy.
        """
        self.session.set_status("snapshotting" if method == "manual" else "stopping")
        outcome: Status = "aborted"
        try:
            if method:
                await self._box.stop()
                await snapshots.take(self.sandbox, self._box, method, expiration)
            await self.discard()
            outcome = "stopped"
        except HarnessError:
            await self._release()
            raise
        finally:
            self.session.set_status(outcome)

    async def discard(self) -> None:
        """Destroy the local sandbox and its files."""
        try:
            await self._box.destroy()
        finally:
            await self._release()

    async def _start(
        self, start: Callable[..., Awaitable[_ProcessT]], request: RunCommandRequest, **options: object
    ) -> _ProcessT:
        if request.sudo and self._box.engine != "docker":
            raise not_supported(f"sudo on the {self._box.engine} engine")
        cwd = self._directory_of(request)
        user = "root" if request.sudo else None
        env = {**self.sandbox.options.env, **request.env}
        try:
            return await start([request.command, *request.args], working_directory=cwd, env=env, user=user, **options)
        except SandboxSystemError as failure:
            # A missing program and a missing directory fail in the same way.
            if failure.kind == "FileNotFoundError" and await self._can_run_in(cwd, user):
                raise ApiError(400, "executable_not_found", f"The program {request.command!r} was not found") from None
            raise

    def _directory_of(self, request: RunCommandRequest) -> str:
        return posixpath.normpath(self._path(request.cwd))

    async def _release(self) -> None:
        """Call it once the local sandbox has stopped."""
        if self._timer:
            self._timer.cancel()
        for command in self.commands():
            await command.close()

    def _restart_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        assert self.session.expires_at is not None
        seconds = (self.session.expires_at - now()) / 1000
        self._timer = asyncio.get_running_loop().call_later(seconds, self._on_timeout)

    async def _can_run_in(self, directory: str | None, user: str | None) -> bool:
        try:
            process = await self._box.spawn(":", working_directory=directory, user=user)
            await process.wait()
        except SandboxError:
            return False
        return True

    def _path(self, *parts: str | None) -> str:
        return posixpath.join(self.session.cwd, *filter(None, parts))
