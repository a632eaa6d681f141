"""What a program does with a local sandbox: commands, files, ports and its network."""

import os
import secrets
import signal
from collections.abc import AsyncIterable, AsyncIterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import TypeAdapter
from typing_extensions import override

from harness._util.json_values import JsonObject
from harness._util.models import validating
from harness.errors import CapabilityUnsupportedError, SandboxError, SettingsError
from harness.sandbox.contract import PortEndpoint, PortProtocol, Transformations
from harness.sandbox.network import policy
from harness.sandbox.network.host_proxy import ProxySettings, in_both_cases
from mock_sandbox import gateway
from mock_sandbox.guest.link import ChannelError, LinkChannel
from mock_sandbox.guest.operation import NoFields, Operation
from mock_sandbox.guest.requests import READ, RUN, SIGNAL, TERMINAL, WRITE, PortRequest, RunRequest, TerminalRequest
from mock_sandbox.local.handle import LocalHandle
from mock_sandbox.local.process import LocalProcess
from mock_sandbox.local.terminal import COLUMNS, ROWS, TERM, LocalTerminal, check_size
from mock_sandbox.settings import BRIDGE_PORT, Port, Seconds
from mock_sandbox.state import SandboxRecord, Snapshot
from mock_sandbox.supervisor import requests
from mock_sandbox.supervisor.client import translating
from mock_sandbox.supervisor.namespace import network_namespace

if TYPE_CHECKING:
    from harness.sandbox.network.policy import EgressRecord, NetworkPolicy

_RunRequestT = TypeVar("_RunRequestT", bound=RunRequest)
_ProcessT = TypeVar("_ProcessT", bound=LocalProcess)


class LocalSession(LocalHandle):
    """A handle on one local sandbox. Made by `LocalSandbox.create_session`, `resume_session` and `borrow`.

    Any handle can run commands and use files. Only the one that holds the sandbox can change or end it. A handle works
    only on the event loop that opened it.

    Attributes:
        id: The sandbox's name, which `LocalSandbox.resume_session` takes.
        engine: The engine that runs it, which is never `"auto"`.
        ports: The ports that `port_endpoint` may expose.
        default_working_directory: Where commands and relative paths start.
        is_holder: Whether this handle held the sandbox when it last looked. `was_taken_over` looks again.
        transforms_requests: Whether the sandbox has a gateway, as it has on every engine but `process`.
    """

    bridge_bind_address = "127.0.0.1"

    def __repr__(self) -> str:
        return f"<LocalSession {self.id!r} on {self.engine}>"

    @property
    @override
    def bridge_port(self) -> int:
        """The port for a bridge. It is 0 on the process engine, whose sandboxes share the host's ports."""
        return 0 if self.engine == "process" else BRIDGE_PORT

    @override
    async def spawn(
        self,
        command: str | Sequence[str],
        *,
        working_directory: str | None = None,
        env: Mapping[str, str] | None = None,
        stdin: bool = False,
        user: str | None = None,
    ) -> LocalProcess:
        """Start a command, which goes on until it ends, is killed, or the sandbox stops.

        Args:
            command: Text for `bash -c` (`sh -c` where there is no bash), or a program and its arguments, with no shell.
            working_directory: Where it starts, by default in `default_working_directory`.
            env: Variables on top of the sandbox's.
            stdin: Whether it gets a standard input that `LocalProcess.write_stdin` feeds. Otherwise it reads nothing.
            user: Another user to run it as, such as `"root"`. That needs `LocalSandbox(sudo=True)`.

        Raises:
            SandboxError: The sandbox is not running, or the program or the directory does not exist.
            SettingsError: The list of arguments is empty.
            CapabilityUnsupportedError: `user` was given for a sandbox without `sudo`.
            LimitError: The command is too long, or too many commands, files and connections are open.
        """
        request = self._run_request(command, working_directory, env, user)
        request["stdin"] = stdin
        channel, pid = await self._start(RUN, request)
        return self._track(LocalProcess(self._link, channel, request["token"], pid, stdin))

    async def open_terminal(
        self,
        command: str | Sequence[str],
        *,
        columns: int = COLUMNS,
        rows: int = ROWS,
        working_directory: str | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
    ) -> LocalTerminal:
        """Start a command on a new pseudo-terminal. Unlike one from `spawn`, it ends when this handle closes.

        Args:
            command: As for `spawn`.
            columns: The terminal's width in characters.
            rows: Its height in lines.
            working_directory: As for `spawn`.
            env: Variables on top of the sandbox's. `TERM` is `xterm-256color` unless it is given here.
            user: As for `spawn`.

        Raises:
            SandboxError: As for `spawn`, or the sandbox has run since before a release that had terminals.
            SettingsError: The list of arguments is empty, or the size is not from 1 to 65535.
            CapabilityUnsupportedError: As for `spawn`.
            LimitError: As for `spawn`.
        """
        check_size(columns, rows)
        run = self._run_request(command, working_directory, {"TERM": TERM, **(env or {})}, user)
        request: TerminalRequest = {**run, "columns": columns, "rows": rows, "sudo": self._record.spec.sudo}
        channel, pid = await self._start(TERMINAL, request)
        return self._track(LocalTerminal(self._link, channel, request["token"], pid))

    def _run_request(
        self, command: str | Sequence[str], cwd: str | None, env: Mapping[str, str] | None, user: str | None
    ) -> RunRequest:
        if user and not self._record.spec.sudo:
            raise CapabilityUnsupportedError("Running as another user needs a Docker sandbox with sudo=True")
        if not isinstance(command, str) and not command:
            raise SettingsError("The command has no program to run")
        request: RunRequest = {
            "token": secrets.token_hex(8),
            "cwd": cwd,
            "env": {**self._extra_env, **(env or {})},
            "user": user,
        }
        if isinstance(command, str):
            request["command"] = command
        else:
            request["argv"] = list(command)
        return request

    async def _start(self, operation: Operation[_RunRequestT, None], request: _RunRequestT) -> tuple[LinkChannel, int]:
        """The command's channel and pid. If the wait for them is cut short, the command is killed."""
        with translating("Cannot start the command"):
            channel = operation.open(self._link, request)
            try:
                started = await channel.read_json()
            except BaseException:
                with channel, suppress(ChannelError):
                    SIGNAL.open(self._link, {"token": request["token"], "signal": signal.SIGKILL})
                raise
        return channel, started.get("pid", 0)

    def _track(self, process: _ProcessT) -> _ProcessT:
        self._processes.add(process)
        process.receiving.add_done_callback(lambda _: self._processes.discard(process))
        return process

    @override
    async def read_stream(self, path: str) -> AsyncIterator[bytes] | None:
        """Read a file piece by piece.

        Args:
            path: The file's path in the sandbox.

        Returns:
            Its bytes, or None if it does not exist.

        Raises:
            SandboxError: It is not a regular file or cannot be read, or the sandbox is not running.
        """
        with translating(f"Cannot read {path}"):
            channel = READ.open(self._link, {"path": path})
            stream = _FileStream(channel, path)
            answer = await channel.read_json()
        return stream if answer.get("found") else None

    @override
    async def write_stream(self, path: str, chunks: AsyncIterable[bytes], *, mode: int | None = None) -> None:
        """Write a file, and create its parent directories. It is replaced only when all of it has arrived.

        Args:
            path: The file's path in the sandbox. A symbolic link is followed.
            chunks: Its bytes.
            mode: Its permissions, such as `0o755`. By default an existing file keeps its own.

        Raises:
            SandboxError: It is not a regular file or cannot be written, or the sandbox is not running.
        """
        with translating(f"Cannot write {path}"), WRITE.open(self._link, {"path": path, "mode": mode}) as file:
            async for chunk in chunks:
                await file.write(chunk)
            file.write_eof()
            await file.read_json()

    @override
    async def home_directory(self) -> str:
        """The home directory of the sandbox's user."""
        return self._home

    @override
    async def port_endpoint(self, port: int, protocol: PortProtocol = "https") -> PortEndpoint:
        """Expose a port of the sandbox on `127.0.0.1`. It carries any TCP.

        Args:
            port: One of `ports`, or the bridge's. On the process engine any port will do, and keeps its number.
            protocol: `"ws"` gives a `ws://` URL, and the others an `http://` one. There is no TLS.

        Raises:
            CapabilityUnsupportedError: The port is not among `ports`.
            SandboxError: The sandbox is not running, or was started in another network namespace.
        """
        exposed = await self._call(requests.EXPOSE, PortRequest(port=port))
        ours = network_namespace()
        if exposed.get("namespace", ours) != ours:
            raise SandboxError(
                f"The sandbox {self.id!r} was started in another network namespace, so its ports cannot be reached "
                "from here. Stop it and resume it."
            )
        return PortEndpoint(f"{'ws' if protocol == 'ws' else 'http'}://127.0.0.1:{exposed['port']}")

    @override
    async def set_ports(self, ports: Sequence[int]) -> None:
        """Replace the ports that may be exposed, and reset the connections to any other.

        Args:
            ports: The sandbox's port numbers.

        Raises:
            SettingsError: One is not a number from 1 to 65535.
            SandboxError: This handle does not hold the sandbox.
        """
        checked = checked_ports(ports)
        await self._call(requests.SET_PORTS, requests.SetPortsRequest(ports=checked))
        self.ports = checked

    async def set_lifetime(self, seconds: float) -> None:
        """Stop the sandbox that long from now, in place of its present limit.

        Args:
            seconds: How long it may still run.

        Raises:
            SettingsError: `seconds` is not a finite number above 0.
            SandboxError: This handle does not hold the sandbox.
        """
        with validating("lifetime"):
            seconds = TypeAdapter(Seconds).validate_python(seconds)
        await self._call(requests.SET_LIFETIME, requests.SetLifetimeRequest(seconds=seconds))

    @override
    async def set_network_policy(self, policy: "str | NetworkPolicy | Mapping[str, Any]") -> None:
        """Replace the network policy, and reset the open connections that it rules out.

        Args:
            policy: Whatever `LocalSandbox(network=...)` takes.

        Raises:
            SettingsError: The policy is not valid.
            CapabilityUnsupportedError: The engine is `process`, and the policy is not `"allow-all"`.
            SandboxError: This handle does not hold the sandbox.
        """
        parsed = gateway.policy_for(policy, (self._record.gateway or {}).get("routes", ()))
        if self.transforms_requests or parsed.mode != "allow-all":
            await self.update_gateway({"policy": parsed.to_wire()})

    @override
    async def set_request_transformations(self, rules: Transformations) -> None:
        """Replace the rules by which the gateway sets headers on HTTPS requests.

        Args:
            rules: The first that matches a request applies. Their header values stay in the supervisor's memory.

        Raises:
            SettingsError: A rule is not valid.
            CapabilityUnsupportedError: The engine is `process`, which has no gateway.
            SandboxError: This handle does not hold the sandbox.
        """
        await self.update_gateway({"transformations": _wire(rules)})

    @override
    async def add_request_transformations(self, rules: Transformations) -> None:
        """Add to the rules by which the gateway sets headers on HTTPS requests.

        Args:
            rules: Each goes last, or in place of a rule with the same `match` and header names.

        Raises:
            SettingsError: A rule is not valid.
            CapabilityUnsupportedError: The engine is `process`, which has no gateway.
            SandboxError: This handle does not hold the sandbox.
        """
        await self.update_gateway({"addTransformations": _wire(rules)})

    @override
    async def route_model(self, name: str, url: str | None) -> str | None:
        """Open the API of a model on this machine or its network to the sandbox. An adapter calls it.

        Args:
            name: The host name that is to stand for the model in the sandbox.
            url: The model's base URL. None, or one that needs no route, closes the route of that name.

        Returns:
            The URL to use in the sandbox.

        Raises:
            SettingsError: The network policy is `deny-all`, or the URL has a login, a query or a fragment.
            SandboxError: This handle does not hold the sandbox.
        """
        if not self.transforms_requests:
            await self._keep_from_proxy(urlsplit(url or "").hostname)
            return url
        stored = (SandboxRecord.find(self.id) or self._record).gateway or {}
        parts = urlsplit(url or "")
        if parts.hostname and await gateway.needs_model_route(parts.hostname, stored.get("routes", ())):
            await self.update_gateway({"modelRoutes": {name: gateway.model_route_to(parts)}})
            return f"https://{name}{parts.path}"
        if name in stored.get("modelRoutes", ()):
            await self.update_gateway({"modelRoutes": {name: None}})
        return url

    async def _keep_from_proxy(self, host: str | None) -> None:
        """With no gateway, later commands are told to reach a model on this machine's network directly."""
        if host and ProxySettings(os.environ).is_used and await gateway.needs_model_route(host, ()):
            before = (await self.run('printf %s "${no_proxy:-$NO_PROXY}"')).stdout
            self._extra_env |= in_both_cases({"no_proxy": f"{before},{host}".removeprefix(",")})

    async def update_gateway(self, changes: JsonObject) -> None:
        """Change several of the gateway's settings at once, all or none.

        Args:
            changes: Any of `policy`, `tlsOnly`, `routes`, `modelRoutes`, `transformations` and `addTransformations`.

        Raises:
            SettingsError: A change is not valid.
            CapabilityUnsupportedError: The engine is `process`, which has no gateway.
            SandboxError: This handle does not hold the sandbox.
        """
        await self._call(requests.UPDATE_GATEWAY, requests.UpdateGatewayRequest(changes=changes))

    async def egress_log(self) -> "list[EgressRecord]":
        """Read what the gateway allowed, denied and rewrote.

        Returns:
            The last 10,000 records that the supervisor has in memory, oldest first. They hold no header value.

        Raises:
            CapabilityUnsupportedError: The engine is `process`, which has no gateway.
            SandboxError: The sandbox was destroyed.
        """
        answer = await self._call_even_if_lost(requests.EGRESS_LOG, NoFields())
        return [policy.EgressRecord.model_validate(entry) for entry in answer["log"]]

    async def snapshot(self, name: str) -> Snapshot:
        """Save the files of a running or stopped sandbox, without its mounts.

        Args:
            name: What `LocalSandbox(snapshot=...)` is to take.

        Raises:
            SandboxError: A snapshot of that name exists, or the files cannot be saved.
        """
        saved = await self._call_even_if_lost(requests.SNAPSHOT, requests.SaveSnapshotRequest(name=name))
        return Snapshot.model_validate(saved)


def checked_ports(ports: Sequence[int]) -> list[int]:
    """The ports without repeats. Raises `SettingsError` for one that is not a port's number."""
    with validating("ports"):
        return list(dict.fromkeys(TypeAdapter(list[Port]).validate_python(ports)))


def _wire(rules: Transformations) -> list[JsonObject]:
    return [rule.to_wire() for rule in policy.parse_transformations(rules)]


class _FileStream:
    """Unlike a generator, it closes its channel also when it is dropped unread."""

    def __init__(self, channel: LinkChannel, path: str) -> None:
        self._channel = channel
        self._path = path

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        with translating(f"Cannot read {self._path}"):
            if chunk := await self._channel.read():
                return chunk
        raise StopAsyncIteration

    def __del__(self) -> None:
        with suppress(RuntimeError):  # the loop has closed, and the channel with it
            self._channel.closed.get_loop().call_soon_threadsafe(self._channel.close)
