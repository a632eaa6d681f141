"""A handle on one local sandbox."""

import asyncio
import secrets
import signal
from collections.abc import AsyncIterable, AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, Self

from pydantic import TypeAdapter

from harness._util.asyncs import uninterrupted
from harness._util.models import validating
from harness.errors import CapabilityUnsupportedError, SandboxError, SettingsError
from harness.sandbox.contract import NetworkSandbox, PortEndpoint, PortProtocol, Transformations
from harness.sandbox.network import policy
from mock_sandbox import gateway
from mock_sandbox.guest.link import ChannelError, JsonObject, Link, LinkChannel
from mock_sandbox.local.process import LocalProcess
from mock_sandbox.settings import BRIDGE_PORT, Port, Seconds
from mock_sandbox.state import EXPIRED, NO_TERM, SandboxRecord, Snapshot
from mock_sandbox.supervisor import client
from mock_sandbox.supervisor.client import Failure, translating

if TYPE_CHECKING:
    from harness.sandbox.network.policy import EgressRecord, NetworkPolicy


class LocalSession(NetworkSandbox):
    """The supervisor knows which handle holds the sandbox, and lets only that one change or end it."""

    bridge_bind_address = "127.0.0.1"

    def __init__(
        self,
        link: Link,
        description: JsonObject,
        resources: AsyncExitStack | None = None,
        settings: JsonObject | None = None,
    ) -> None:
        """`settings` are those that this handle gives the sandbox when it resumes it or takes it over."""
        self._settings = settings or {}
        self._resumed = False
        self._term: int | None = None
        self.detached = False
        self.extra_env: dict[str, str] = {}
        self._stopped = self._asked_to_keep = False
        self._link = link
        self._resources = resources or AsyncExitStack()
        self._processes: set[LocalProcess] = set()
        self._describe(description)
        link.lost.add_done_callback(self._link_lost)

    def __repr__(self) -> str:
        return f"<LocalSession {self.id!r} on {self.engine}>"

    @classmethod
    @asynccontextmanager
    async def visit(cls, name: str, key: str | None = None, term: int | None = None) -> AsyncIterator[Self]:
        """A handle that neither starts the sandbox nor holds it. With `term`, it acts for the handle of that term."""
        record = SandboxRecord.find(name)
        async with client.connection(record.supervisor if record else "") as link:
            yield cls(link, await link.call({"op": "attach", "name": name, "key": key, "term": term}))

    @property
    def bridge_port(self) -> int:
        return 0 if self.engine == "process" else BRIDGE_PORT

    async def spawn(
        self,
        command: str | Sequence[str],
        *,
        working_directory: str | None = None,
        env: Mapping[str, str] | None = None,
        stdin: bool = False,
        user: str | None = None,
    ) -> LocalProcess:
        """Start a shell command, or an argument vector with no shell. `user`, such as "root", needs `sudo=True`."""
        if user and not self._record.spec.sudo:
            raise CapabilityUnsupportedError("Running as another user needs a Docker sandbox with sudo=True")
        if not isinstance(command, str) and not command:
            raise SettingsError("The command has no program to run")
        token = secrets.token_hex(8)
        request: JsonObject = {"op": "run", "token": token, "cwd": working_directory, "stdin": stdin, "user": user}
        request |= {"command": command} if isinstance(command, str) else {"argv": list(command)}
        with translating("Cannot start the command"):
            channel = self._link.open({**request, "env": {**self.extra_env, **(env or {})}})
            try:
                started = await channel.read_json()
            except BaseException:
                with channel, suppress(ChannelError):
                    self._link.open({"op": "signal", "token": token, "signal": signal.SIGKILL})
                raise
        process = LocalProcess(self._link, channel, token, started.get("pid", 0), stdin)
        self._processes.add(process)
        process.receiving.add_done_callback(lambda _: self._processes.discard(process))
        return process

    async def read_stream(self, path: str) -> AsyncIterator[bytes] | None:
        with translating(f"Cannot read {path}"):
            channel = self._link.open({"op": "read", "path": path})
            stream = _FileStream(channel, path)
            return stream if (await channel.read_json()).get("found") else None

    async def write_stream(self, path: str, chunks: AsyncIterable[bytes], *, mode: int | None = None) -> None:
        with translating(f"Cannot write {path}"), self._link.open({"op": "write", "path": path, "mode": mode}) as file:
            async for chunk in chunks:
                await file.write(chunk)
            file.write_eof()
            await file.read_json()

    async def home_directory(self) -> str:
        return self._home

    async def port_endpoint(self, port: int, protocol: PortProtocol = "https") -> PortEndpoint:
        """A plain TCP port on loopback, so the URL is `http` or `ws`, never their TLS forms."""
        exposed = await self.ask("expose", port=port)
        return PortEndpoint(f"{'ws' if protocol == 'ws' else 'http'}://127.0.0.1:{exposed['port']}")

    async def set_ports(self, ports: Sequence[int]) -> None:
        checked = checked_ports(ports)
        await self.ask("set_ports", ports=checked)
        self.ports = checked

    async def set_lifetime(self, seconds: float) -> None:
        """Stop the sandbox that long from now, in place of its present limit."""
        with validating("lifetime"):
            seconds = TypeAdapter(Seconds).validate_python(seconds)
        await self.ask("set_lifetime", seconds=seconds)

    async def set_network_policy(self, policy: "str | NetworkPolicy | Mapping[str, Any]") -> None:
        """It takes whatever `LocalSandbox(network=...)` does."""
        parsed = gateway.policy_for(policy, (self._record.gateway or {}).get("routes", ()))
        if self.transforms_requests or parsed.mode != "allow-all":
            await self.update_gateway({"policy": parsed.to_wire()})

    async def set_request_transformations(self, rules: Transformations) -> None:
        await self.update_gateway({"transformations": _wire(rules)})

    async def add_request_transformations(self, rules: Transformations) -> None:
        await self.update_gateway({"addTransformations": _wire(rules)})

    async def update_gateway(self, changes: JsonObject) -> None:
        """Apply several changes at once; see `Gateway.update`."""
        await self.ask("update_gateway", changes=changes)

    async def egress_log(self) -> "list[EgressRecord]":
        """What was allowed, denied and rewritten, oldest first. It holds no header value."""
        return [policy.EgressRecord.model_validate(entry) for entry in (await self._ask_anyway("egress_log"))["log"]]

    async def snapshot(self, name: str) -> Snapshot:
        """Save the files of a running or stopped sandbox, for `LocalSandbox(snapshot=name)`."""
        return Snapshot.model_validate(await self._ask_anyway("snapshot", name=name))

    async def claim(self, name: str | None) -> None:
        self._describe(await self.ask("claim", name=name))

    async def resume(self, *, take: bool = False) -> None:
        """Start the sandbox if it is stopped, and hold it if it is free."""
        self._describe(await self.ask("attach", **self._settings, name=self.id, key=self._record.key, take=take))
        self._resumed = True

    async def hold(self) -> None:
        if await self.was_taken_over():
            await self.resume(take=True)

    async def was_taken_over(self) -> bool:
        stored = SandboxRecord.find(self.id)
        taken = stored is not None and (stored.key, stored.term) != (self._record.key, self._term)
        self.is_holder = not (taken or self._link.lost.done())
        return taken

    async def release(self, *, seems_running: bool = True) -> None:
        if not self._resumed:
            return await self.detach()
        self.detached, self._term = True, NO_TERM
        try:
            if not self._link.lost.done():
                await self.ask("undo")
        finally:
            await self._let_go("let go of")

    async def keep(self) -> None:
        """From now on the files outlive this program, however it ends. This handle goes on holding the sandbox."""
        if not self._record.kept:
            await self.ask("keep")
        self._record.kept = self._asked_to_keep = True

    async def leave(self) -> None:
        if self.detached or self._stopped:
            return
        stored = SandboxRecord.find(self.id)
        has_expired = stored and (stored.ended_because or "").startswith(EXPIRED)
        await (self.stop() if self._asked_to_keep or has_expired else self.destroy())

    async def detach(self) -> None:
        if not self._link.lost.done():
            await self.ask("detach")
        self.detached = True
        await self._let_go("detached")

    async def stop(self) -> None:
        if not self._stopped:  # a second call must not stop a later resume
            await uninterrupted(self._end("stop", "stopped"))
            self._stopped = True

    async def destroy(self) -> None:
        await uninterrupted(self._end("destroy", "destroyed"))

    async def ask(self, op: str, **arguments: object) -> JsonObject:
        with translating():
            return await self._link.call({"op": op, **arguments})

    async def _ask_anyway(self, op: str, **arguments: object) -> JsonObject:
        """For what does not need a running sandbox, and so works after `stop` or the supervisor's death."""
        try:
            return await self.ask(op, **arguments)
        except SandboxError:
            if not self._link.lost.done():
                raise
        async with LocalSession.visit(self.id, self._record.key, self._term) as visitor:
            return await visitor.ask(op, **arguments)

    async def _end(self, op: str, outcome: str) -> None:
        try:
            if (stored := SandboxRecord.find(self.id)) and stored.key == self._record.key:
                await self._ask_anyway(op)
        except Failure as failure:
            if failure.kind != "NoSuchSandbox":
                raise
        except SandboxError:
            self._leave_word(kept=op == "stop")
            raise
        finally:
            await self._let_go(outcome)

    def _link_lost(self, lost: asyncio.Future[str]) -> None:
        """A frozen supervisor that wakes would take the closed connection for this program's end."""
        if client.was_silent(self._link):
            self._leave_word(kept=True)

    def _leave_word(self, *, kept: bool) -> None:
        """Tell a supervisor that does not answer whether to keep the files."""
        with suppress(SandboxError, OSError):
            if (stored := SandboxRecord.find(self.id)) and (stored.key, stored.term) == (self._record.key, self._term):
                stored.kept = kept
                stored.save()

    async def _let_go(self, outcome: str) -> None:
        self.is_holder = False
        self._link.close(f"The sandbox {self.id!r} was {outcome}")
        for process in list(self._processes):
            await process.abandon()
        await self._resources.aclose()

    def _describe(self, description: JsonObject) -> None:
        self._record = SandboxRecord.model_validate(description["record"])
        self._home: str = description["home"]
        # A sandbox may still run under the supervisor of an earlier release, for which every handle holds it.
        self.is_holder = description.get("holds", True)
        self._term = description.get("term", self._record.term)
        self.term = max(self._term or 0, 0)
        self.id = self._record.name
        self.incarnation = self._record.key
        self.engine = self._record.spec.engine
        self.ports = self._record.ports
        self.default_working_directory = description["cwd"]
        self.transforms_requests = self.engine != "process"
        self.description = f"Local {self.engine} sandbox. The working directory is {description['cwd']}."


def checked_ports(ports: Sequence[int]) -> list[int]:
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
