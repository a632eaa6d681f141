"""The way out, as one sandbox's rules allow it: which destinations are open, and the dialling itself."""

import asyncio
import os
import socket
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import SplitResult

from harness._util.json_values import JsonObject
from harness.sandbox.network.access import Decision
from harness.sandbox.network.patterns import Address, literal_address
from harness.sandbox.network.rules import covers
from mock_sandbox.gateway.model_routes import MODEL_PORT
from mock_sandbox.gateway.registries import Registries, find_file_hosts, port_of
from mock_sandbox.gateway.rules import GatewayChanges, GatewaySettings, Rule
from mock_sandbox.gateway.streams import CHUNK_BYTES, ByteStream, SocketStream

Resolver = Callable[[str], Awaitable[Sequence[str]]]
Dialler = Callable[[str, int], Awaitable[ByteStream]]
RegistryFinder = Callable[[Mapping[str, str]], Registries]
LogEntry = JsonObject
"""An `EgressRecord` in its wire shape."""

LOG_RECORDS = 10_000
_DIAL_SECONDS = 15
_BOOTSTRAP = Decision("package registry")
_MODEL = Decision("model URL")


class DeniedError(Exception):
    """The policy rules the destination out. `rule` names the part of it that decided."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision.refusal)
        self.rule = decision.rule


@dataclass(frozen=True, slots=True)
class Destination:
    """Where a connection wants to go, and whether it speaks TLS."""

    host: str
    port: int
    tls: bool


@dataclass(frozen=True, slots=True)
class OutboundConnection:
    """An open connection to the outside, with the rule that allowed it and the address that was dialled."""

    stream: ByteStream
    rule: str
    address: Address


async def resolve_name(name: str) -> list[str]:
    """A name's addresses, from the host's resolver. Raises `OSError`."""
    found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    # IPv4 goes first, because a host with IPv6 but no route for it would stall on every connection.
    return [str(entry[4][0]) for entry in sorted(found, key=lambda entry: entry[0] != socket.AF_INET)]


async def dial_address(address: str, port: int) -> ByteStream:
    """Open a TCP connection from the host. Raises `OSError`."""
    return SocketStream(*await asyncio.open_connection(address, port, limit=CHUNK_BYTES))


def explain(error: Exception) -> str:
    """Why a connection failed, in words that a sandbox may read."""
    if isinstance(error, TimeoutError):
        return "it timed out"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return str(error) or type(error).__name__


class Egress:
    """The settings and the log that a sandbox's connections share. `env` has the host's variables."""

    def __init__(
        self,
        settings: GatewaySettings,
        env: Mapping[str, str],
        resolve: Resolver,
        dial: Dialler,
        find_registries: RegistryFinder,
    ) -> None:
        self.settings = settings
        self.env = env
        self._bootstrap: Registries | None = None
        self.log: deque[LogEntry] = deque(maxlen=LOG_RECORDS)
        self._resolve = resolve
        self._dial = dial
        self._find_registries = find_registries
        self._registries = Registries()
        self._file_hosts: list[str] | None = None  # until the default index has been asked
        self._asking_for_file_hosts = asyncio.Lock()

    def record(self, host: str, port: int | None, verdict: str, **details: object) -> LogEntry:
        """Add an `EgressRecord`, in its wire shape, that the caller may go on filling in."""
        record = {"time": time.time(), "host": host, "port": port, "verdict": verdict, **details}
        self.log.append(record)
        return record

    def update(self, changes: GatewayChanges) -> None:
        """Apply the changes to all later decisions."""
        self.settings = self.settings.changed(changes)
        if changes.host_environment is not None:
            self.env = changes.host_environment

    async def open_registries(self, also: Iterable[str]) -> Registries:
        """Allow the host's package registries, and the URLs in `also`, whatever the policy says."""
        self._bootstrap = (await self._load_registries()).including(also)
        return self._bootstrap

    def close_registries(self) -> None:
        """Leave the registries to the policy again."""
        self._bootstrap = None

    def judge_lookup(self, name: str) -> Decision:
        """The verdict on a DNS question."""
        if self._bootstrap and any(name == host for host, _ in self._bootstrap.origins):
            return _BOOTSTRAP
        if self.settings.model_route(name):  # even under deny-all, so that the agent can be told why it is refused
            return _MODEL
        return self.settings.access.judge_question(name)

    async def _load_registries(self) -> Registries:
        found = await asyncio.to_thread(self._find_registries, self.env)
        self._registries = found.including(self._file_hosts or ())
        return self._registries

    async def prepare_for_lookup(self, name: str) -> None:
        """Before a bootstrap is refused a name, find out whether the default index keeps its files there."""
        if self._bootstrap and self.judge_lookup(name).refusal:
            await self._load_file_hosts()

    async def _load_file_hosts(self) -> None:
        """This sends a request to the default index, so it is called only when the answer can matter."""
        async with self._asking_for_file_hosts:
            index = self._registries.default_index
            if self._file_hosts is not None or not index:
                return
            self._file_hosts = await asyncio.to_thread(find_file_hosts, index, self.env)
            self._registries = self._registries.including(self._file_hosts)
            if self._bootstrap:
                self._bootstrap = self._bootstrap.including(self._file_hosts)

    def judge(self, to: Destination, address: Address | None = None) -> Decision:
        """The verdict on a name or, given one, on the address that it led to."""
        if self._bootstrap and (to.host, to.port) in self._bootstrap.origins:
            return _BOOTSTRAP
        if self.settings.model_route(to.host) and self.settings.policy.mode != "deny-all":
            is_https = to.tls and to.port == MODEL_PORT
            return _MODEL if is_https else Decision(_MODEL.rule, f"the model takes only HTTPS on port {MODEL_PORT}")
        by_name = self.settings.access.judge_name(to.host, tls=to.tls)
        if by_name.refusal or address is None or self.route(to):
            return by_name
        is_registry = (to.host, to.port) in self._registries.origins
        return self.settings.access.judge_address(to.host, address, tls=to.tls, is_registry=is_registry)

    def route(self, to: Destination) -> SplitResult | None:
        """The URL that takes the place of `to`, if it has a route and the policy allows it by name."""
        if model := self.settings.model_route(to.host):
            return model
        return self.settings.route(to.host) if self.settings.access.listing(to.host, tls=to.tls) else None

    def rules(self, to: Destination) -> list[Rule]:
        """The rules that are active for `to`, in order."""
        is_listed = self.settings.access.listing(to.host)
        rules = self.settings.transformations if is_listed else []
        if self.settings.model_route(to.host):  # a rule for a pattern was not written with this server in mind
            rules = [rule for rule in self.settings.transformations if rule.match.host == to.host]
        logins = self._bootstrap.logins if self._bootstrap else []
        return [rule for rule in (*rules, *logins) if to.tls and covers(rule.match, to.host, to.port)]

    async def connect(self, to: Destination) -> OutboundConnection:
        """Dial `to`, or raise `DeniedError` or `OSError`. The address that is judged is the one that is dialled."""
        if self._bootstrap and self.judge(to).refusal:
            await self._load_file_hosts()
        decision = self.judge(to)
        if decision.refusal:
            raise DeniedError(decision)
        host, port = to.host, to.port
        if route := self.route(to):
            host = route.hostname or ""
            port = port_of(route)
        literal = literal_address(host)
        addresses = [literal] if literal else [ip_address(found) for found in await self._resolve(host)]
        if any(self.judge(to, address).refusal for address in addresses):
            await self._load_registries()  # asking the installers is slow, so it waits until the answer can matter
            if self._bootstrap:
                await self._load_file_hosts()
        if self._registries.is_default_index(to.host) and not all(address.is_global for address in addresses):
            await self._load_file_hosts()  # a cache that has the index at a private address has its files there too

        failure: Exception | None = None
        for address in addresses:
            decision = self.judge(to, address)
            if decision.refusal:
                if failure is None:
                    failure = DeniedError(decision)
                continue
            try:
                async with asyncio.timeout(_DIAL_SECONDS):
                    stream = await self._dial(str(address), port)
            except OSError as error:
                failure = error
                continue
            decision = self.judge(to, address)
            if decision.refusal:  # the policy changed meanwhile
                stream.close()
                raise DeniedError(decision)
            return OutboundConnection(stream, decision.rule, address)
        if failure:
            raise failure
        raise OSError(f"{host} has no address")
