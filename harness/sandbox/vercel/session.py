"""A handle on one Vercel sandbox."""

import asyncio
import posixpath
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any
from urllib.parse import urlsplit

from typing_extensions import override
from vercel import sandbox as sdk

from harness._util.asyncs import uninterrupted
from harness.errors import CapabilityUnsupportedError, SandboxError
from harness.sandbox.contract import NetworkSandbox, PortEndpoint, PortProtocol, Process, Transformations
from harness.sandbox.network.model_api import is_local_host
from harness.sandbox.network.patterns import normal_host
from harness.sandbox.network.policy import NetworkPolicy, RequestTransformation, parse_policy, parse_transformations
from harness.sandbox.network.rules import merged
from harness.sandbox.vercel import tags
from harness.sandbox.vercel.errors import translating, unless_gone
from harness.sandbox.vercel.policy import from_vercel, ruled_domains, to_vercel
from harness.sandbox.vercel.process import VercelProcess
from harness.sandbox.vercel.resuming import ResumeSettings

BRIDGE_PORT = 24680
_PIECE_BYTES = 256 * 1024


class VercelSession(NetworkSandbox):
    """A handle on one Vercel sandbox.

    It works on the SDK's session and not on its sandbox, which would start again unasked once it had stopped.
    """

    transforms_requests = True

    def __init__(
        self,
        session_id: str,
        sandbox: sdk.Sandbox,
        client: sdk.SandboxClient,
        connect: Callable[[], sdk.SandboxClient],
        given: ResumeSettings | None = None,
    ) -> None:
        """`given` comes with a resume. Without it, this handle has made the sandbox and holds it."""
        self.id = session_id
        self.incarnation = tags.incarnation(sandbox)
        self.is_holder = given is None
        self._resume_settings = given or ResumeSettings()
        self._holder_tag = tags.HolderTag.of(sandbox) if self.is_holder else None
        self.term = self._holder_tag.term if self._holder_tag else 0
        self._found: sdk.Sandbox | None = None
        """The sandbox as it was before this handle took hold."""
        self._client = client
        self._connect = connect
        self._ended: str | None = None
        self._processes: set[VercelProcess] = set()
        self._changing = asyncio.Lock()
        self._describe(sandbox)

    @property
    def bridge_port(self) -> int:
        """A fixed port, which every sandbox of ours exposes."""
        return BRIDGE_PORT

    @override
    async def spawn(
        self, command: str, *, working_directory: str | None = None, env: Mapping[str, str] | None = None
    ) -> Process:
        cwd = posixpath.join(self.default_working_directory, working_directory or ".")
        process = VercelProcess(self._running(), command, posixpath.normpath(cwd), env)
        self._processes.add(process)
        process.following.add_done_callback(lambda _: self._processes.discard(process))
        try:
            await process.started()
        except asyncio.CancelledError:
            await asyncio.shield(process.kill())
            raise
        return process

    @override
    async def read_stream(self, path: str) -> AsyncIterator[bytes] | None:
        async def pieces() -> AsyncGenerator[bytes]:
            with translating(f"Cannot read {path}"), suppress(sdk.SandboxPathNotFoundError):
                async with self._running().fs.open(path, "rb") as file:
                    yield b""  # it exists
                    while piece := await file.read(_PIECE_BYTES):
                        yield piece

        stream = pieces()
        return None if await anext(stream, None) is None else stream

    @override
    async def write_stream(self, path: str, chunks: AsyncIterable[bytes]) -> None:
        with translating(f"Cannot write {path}"):
            async with self._running().fs.open(path, "wb") as file:
                async for chunk in chunks:
                    await file.write(chunk)

    @override
    async def port_endpoint(self, port: int, protocol: PortProtocol = "https") -> PortEndpoint:
        self._running()
        for route in self._sandbox.routes:
            if route.port == port:
                return PortEndpoint(f"ws{route.url.removeprefix('http')}" if protocol == "ws" else route.url)
        raise CapabilityUnsupportedError(f"Port {port} is not exposed. Add it to `ports`, or call set_ports.")

    @override
    async def set_ports(self, ports: Sequence[int]) -> None:
        await self._require_hold()
        with translating("Cannot change the ports"):
            await self._sandbox.update(ports=with_bridge_port(ports))
        self.ports = list(dict.fromkeys(ports))

    @override
    async def set_network_policy(self, policy: str | NetworkPolicy | Mapping[str, Any]) -> None:
        async with self._changing:
            self._refuse_to_lose(self._unknown_rules)
            await self._install(parse_policy(policy), self._rules)

    @override
    async def route_model(self, name: str, url: str | None) -> str | None:
        host = urlsplit(url or "").hostname
        if host and is_local_host(host):
            raise CapabilityUnsupportedError(
                f"A Vercel sandbox cannot reach the model at {host}, which is on this machine or its network. "
                "Use LocalSandbox(), or give the model a public https:// URL."
            )
        return url

    @override
    async def set_request_transformations(self, rules: Transformations) -> None:
        async with self._changing:
            await self._install(self._policy, parse_transformations(rules))

    @override
    async def add_request_transformations(self, rules: Transformations) -> None:
        added = parse_transformations(rules)
        async with self._changing:
            self._refuse_to_lose(self._unknown_rules - set(ruled_domains(self._policy, added)))
            await self._install(self._policy, merged(self._rules, added, lambda rule: rule.transform.headers))

    @override
    async def hold(self) -> None:
        self._running()
        sandbox = await self._look_up()
        if not sandbox or tags.incarnation(sandbox) != self.incarnation:
            raise SandboxError(f"The sandbox {self.id!r} was destroyed")
        if not self._has_latest_term(sandbox):
            await self.take(sandbox)

    async def take(self, found: sdk.Sandbox) -> None:
        """Write this handle's tag and settings, and then start the sandbox if it is stopped."""
        self._resume_settings.check(found, self.id)
        changes = self._resume_settings.changes(found)
        holder_tag = tags.HolderTag.of(found).next()
        changes["tags"] = {**(found.tags or {}), **changes["tags"], **holder_tag.as_tag()}
        self._found = found
        self._holder_tag = holder_tag
        self.term = holder_tag.term
        with translating(f"Cannot resume the sandbox {self.id!r}"):
            sandbox = await self._client.get_sandbox(name=found.name)
            await sandbox.update(**changes)
            self._describe(await self._client.resume_sandbox(name=found.name))
        self.is_holder = self._has_latest_term(self._sandbox)

    @override
    async def was_taken_over(self) -> bool:
        sandbox = await self._look_up()
        taken = sandbox is not None and not self._has_latest_term(sandbox)
        self.is_holder = not (taken or self._ended)
        return taken

    @override
    async def release(self, *, seems_running: bool = True) -> None:
        async def restore(sandbox: sdk.Sandbox) -> None:
            found = self._found
            if not found:
                await self._mark_free(sandbox)
                return
            if not tags.is_running(found):
                await sandbox.stop()
            before = tags.HolderTag.of(found).as_tag(let_go=not tags.is_held(found))
            await sandbox.update(tags={**(sandbox.tags or {}), **before})

        await uninterrupted(self._end("detached", restore))

    @override
    async def leave(self) -> None:
        async def destroy_unless_stopped(sandbox: sdk.Sandbox) -> None:
            if sandbox.status not in ("stopping", "snapshotting", "stopped"):
                await sandbox.destroy(delete_orphan_snapshots=True)

        if self._ended not in ("stopped", "detached"):
            await uninterrupted(self._end("left", destroy_unless_stopped))

    @override
    async def detach(self) -> None:
        await uninterrupted(self._end("detached", self._mark_free))

    @override
    async def stop(self) -> None:
        await uninterrupted(self._end("stopped", lambda sandbox: sandbox.stop()))

    @override
    async def destroy(self) -> None:
        await uninterrupted(self._end("destroyed", lambda sandbox: sandbox.destroy(delete_orphan_snapshots=True)))

    async def _end(self, outcome: str, action: Callable[[sdk.Sandbox], Awaitable[object]]) -> None:
        if self._ended in (outcome, "destroyed"):
            return
        try:
            with translating(f"The sandbox {self.id!r} was not {outcome}"), unless_gone():
                async with aclosing(self._connect()) as client:  # this handle's own client may have been closed
                    sandbox = await client.get_sandbox(name=self._sandbox.name)
                    if self._has_latest_term(sandbox):
                        await action(sandbox)
        except BaseException:
            await self._let_go("let go of")
            raise
        await self._let_go(outcome)

    async def _mark_free(self, sandbox: sdk.Sandbox) -> None:
        await sandbox.update(tags={**(sandbox.tags or {}), **tags.HolderTag.of(sandbox).as_tag(let_go=True)})

    async def _look_up(self) -> sdk.Sandbox | None:
        with translating(f"Cannot look up the sandbox {self.id!r}"), unless_gone():
            async with aclosing(self._connect()) as client:
                return await client.get_sandbox(name=self._sandbox.name)
        return None

    def _has_latest_term(self, sandbox: sdk.Sandbox) -> bool:
        if tags.incarnation(sandbox) != self.incarnation or not self._holder_tag:
            return False
        stored = tags.HolderTag.of(sandbox)
        # Tags cannot be swapped atomically, so an earlier holder that is letting go may overwrite this handle's.
        was_overwritten = stored.term < self._holder_tag.term and not self._ended
        return stored == self._holder_tag or was_overwritten

    async def _require_hold(self) -> None:
        self._running()
        if await self.was_taken_over():
            raise SandboxError(
                f"The sandbox {self.id!r} is held by another handle. "
                "Only its holder can change it; `hold()` takes it over."
            )

    def _describe(self, sandbox: sdk.Sandbox) -> None:
        if sandbox.current_session is None or sandbox.current_session.cwd is None:
            raise SandboxError(f"Vercel gave no session for the sandbox {sandbox.name!r}")
        self.default_working_directory = sandbox.current_session.cwd
        self.description = f"Vercel sandbox. The working directory is {self.default_working_directory}."
        self.ports = [route.port for route in sandbox.routes if route.port != BRIDGE_PORT]
        self._sandbox = sandbox
        self._session = sandbox.current_session
        installed = self._session.network_policy
        self._policy = from_vercel(installed)
        self._rules: list[RequestTransformation] = []
        self._unknown_rules = {normal_host(rule.domain) for rule in installed.injection_rules} if installed else set()

    async def _let_go(self, outcome: str) -> None:
        self._ended = outcome
        self.is_holder = False
        if following := [process.following for process in self._processes]:
            for task in following:
                task.cancel()
            await asyncio.wait(following)
        await self._client.aclose()

    def _running(self) -> sdk.SandboxRuntimeSession:
        if self._ended:
            raise SandboxError(f"The sandbox {self.id!r} was {self._ended}")
        return self._session

    async def _install(self, policy: NetworkPolicy, rules: list[RequestTransformation]) -> None:
        await self._require_hold()
        with translating("Cannot change the network policy"):
            await self._sandbox.update(network_policy=to_vercel(policy, rules))
        self._policy = policy
        self._rules = rules
        self._unknown_rules = set()

    def _refuse_to_lose(self, domains: set[str]) -> None:
        if domains:
            raise CapabilityUnsupportedError(
                f"This change would drop the rules for {', '.join(sorted(domains))}, whose values cannot be read back "
                "from Vercel. Add them again in one call, or replace them with set_request_transformations."
            )


def with_bridge_port(ports: Sequence[int]) -> list[int]:
    """The ports to expose: these and the bridge's, each once."""
    return list(dict.fromkeys([*ports, BRIDGE_PORT]))
