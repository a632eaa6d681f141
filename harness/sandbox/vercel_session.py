"""A handle on one Vercel sandbox."""

import asyncio
import posixpath
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any

from vercel import sandbox as sdk

from harness.errors import CapabilityUnsupportedError, SandboxError
from harness.sandbox.contract import NetworkSandbox, PortEndpoint, PortProtocol, Process, Transformations
from harness.sandbox.network import NetworkPolicy, RequestTransformation, parse_policy, parse_transformations
from harness.sandbox.network_patterns import normal_host
from harness.sandbox.network_rules import merged
from harness.sandbox.vercel_errors import status_of, translating
from harness.sandbox.vercel_policy import from_vercel, ruled_domains, to_vercel
from harness.sandbox.vercel_process import VercelProcess
from harness.waiting import uninterrupted

BRIDGE_PORT = 24680
_PIECE_BYTES = 256 * 1024


class VercelSession(NetworkSandbox):
    """It works on the SDK's session and not on its sandbox, which would start again unasked once it had stopped."""

    transforms_requests = True

    def __init__(
        self, session_id: str, sandbox: sdk.Sandbox, client: sdk.SandboxClient, connect: Callable[[], sdk.SandboxClient]
    ) -> None:
        if sandbox.current_session is None or sandbox.current_session.cwd is None:
            raise SandboxError(f"Vercel gave no session for the sandbox {sandbox.name!r}")
        self.id = session_id
        self.default_working_directory = sandbox.current_session.cwd
        self.description = f"Vercel sandbox. The working directory is {self.default_working_directory}."
        self.ports = [route.port for route in sandbox.routes if route.port != BRIDGE_PORT]
        self._sandbox = sandbox
        self._session = sandbox.current_session
        self._client = client
        self._connect = connect
        self._ended: str | None = None
        self._processes: set[VercelProcess] = set()
        installed = self._session.network_policy
        self._policy = from_vercel(installed)
        self._rules: list[RequestTransformation] = []
        self._unknown_rules = {normal_host(rule.domain) for rule in installed.injection_rules} if installed else set()
        self._changing = asyncio.Lock()

    @property
    def bridge_port(self) -> int:
        return BRIDGE_PORT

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

    async def read_stream(self, path: str) -> AsyncIterator[bytes] | None:
        async def pieces() -> AsyncGenerator[bytes]:
            with translating(f"Cannot read {path}"), suppress(sdk.SandboxPathNotFoundError):
                async with self._running().fs.open(path, "rb") as file:
                    yield b""  # it exists
                    while piece := await file.read(_PIECE_BYTES):
                        yield piece

        stream = pieces()
        return None if await anext(stream, None) is None else stream

    async def write_stream(self, path: str, chunks: AsyncIterable[bytes]) -> None:
        with translating(f"Cannot write {path}"):
            async with self._running().fs.open(path, "wb") as file:
                async for chunk in chunks:
                    await file.write(chunk)

    async def port_endpoint(self, port: int, protocol: PortProtocol = "https") -> PortEndpoint:
        self._running()
        for route in self._sandbox.routes:
            if route.port == port:
                return PortEndpoint(f"ws{route.url.removeprefix('http')}" if protocol == "ws" else route.url)
        raise CapabilityUnsupportedError(f"Port {port} is not exposed. Add it to `ports`, or call set_ports.")

    async def set_ports(self, ports: Sequence[int]) -> None:
        self._running()
        with translating("Cannot change the ports"):
            await self._sandbox.update(ports=with_bridge_port(ports))
        self.ports = list(dict.fromkeys(ports))

    async def set_network_policy(self, policy: str | NetworkPolicy | Mapping[str, Any]) -> None:
        async with self._changing:
            self._refuse_to_lose(self._unknown_rules)
            await self._install(parse_policy(policy), self._rules)

    async def set_request_transformations(self, rules: Transformations) -> None:
        async with self._changing:
            await self._install(self._policy, parse_transformations(rules))

    async def add_request_transformations(self, rules: Transformations) -> None:
        added = parse_transformations(rules)
        async with self._changing:
            self._refuse_to_lose(self._unknown_rules - set(ruled_domains(self._policy, added)))
            await self._install(self._policy, merged(self._rules, added, lambda rule: rule.transform.headers))

    async def detach(self) -> None:
        await self._let_go("detached")

    async def stop(self) -> None:
        await uninterrupted(self._end("stopped"))

    async def destroy(self) -> None:
        await uninterrupted(self._end("destroyed"))

    async def _end(self, outcome: str) -> None:
        if self._ended in (outcome, "destroyed"):
            return
        try:
            with translating(f"The sandbox {self.id!r} was not {outcome}"):
                async with aclosing(self._connect()) as client:  # this handle's own client may have been closed
                    await end_sandbox(client, self._sandbox.name, destroy=outcome == "destroyed")
        except BaseException:
            await self._let_go("let go of")
            raise
        await self._let_go(outcome)

    async def _let_go(self, outcome: str) -> None:
        self._ended = outcome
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
        self._running()
        with translating("Cannot change the network policy"):
            await self._sandbox.update(network_policy=to_vercel(policy, rules))
        self._policy, self._rules, self._unknown_rules = policy, rules, set()

    def _refuse_to_lose(self, domains: set[str]) -> None:
        if domains:
            raise CapabilityUnsupportedError(
                f"This change would drop the rules for {', '.join(sorted(domains))}, whose values cannot be read back "
                "from Vercel. Add them again in one call, or replace them with set_request_transformations."
            )


def with_bridge_port(ports: Sequence[int]) -> list[int]:
    return list(dict.fromkeys([*ports, BRIDGE_PORT]))


async def end_sandbox(client: sdk.SandboxClient, name: str, *, destroy: bool) -> None:
    """One that is already gone is no error."""
    try:
        sandbox = await client.get_sandbox(name=name)
        await (sandbox.destroy(delete_orphan_snapshots=True) if destroy else sandbox.stop())
    except sdk.SandboxApiError as error:
        if status_of(error) != 404:
            raise
