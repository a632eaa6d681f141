"""The way out, as one sandbox's rules allow it: which destinations are open, and the dialling itself."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import SplitResult

from harness._util.json_values import JsonObject
from harness.sandbox.network.access import Decision, is_public
from harness.sandbox.network.host_proxy import ProxyError
from harness.sandbox.network.patterns import Address, literal_address, normal_host
from harness.sandbox.network.rules import covers
from mock_sandbox.gateway.model_routes import MODEL_PORT
from mock_sandbox.gateway.outbound.dialling import Dialler, HostNetwork
from mock_sandbox.gateway.outbound.forwarding import ForwardingPeer
from mock_sandbox.gateway.outbound.lookups import BriefLookups, Resolver
from mock_sandbox.gateway.registries import Registries, find_file_hosts, port_of
from mock_sandbox.gateway.rules import GatewayChanges, GatewaySettings, Rule
from mock_sandbox.gateway.streams import ByteStream

RegistryFinder = Callable[[Mapping[str, str]], Registries]
LogEntry = JsonObject
"""An `EgressRecord` in its wire shape."""

LOG_RECORDS = 10_000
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
class Way:
    """One way to a destination: an address, or a name for the host's proxy to look up."""

    host: str
    is_proxied: bool
    known: Sequence[Address] = ()
    """For a name, the addresses that this machine has for it."""


@dataclass(frozen=True, slots=True)
class OutboundConnection:
    """An open connection to the outside, with the rule that allowed it and the way that it took."""

    stream: ByteStream
    rule: str
    way: Way
    forwarder: ForwardingPeer | None = None
    """What to send requests to, if `stream` leads to the host's proxy and is no tunnel."""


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
        self.network = HostNetwork(env, dial)
        self._bootstrap: Registries | None = None
        self.log: deque[LogEntry] = deque(maxlen=LOG_RECORDS)
        self._resolve = resolve
        self._lookups = BriefLookups(resolve)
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
            self.network = HostNetwork(changes.host_environment, self._dial)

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
        found = await asyncio.to_thread(self._find_registries, self.network.env)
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
            self._file_hosts = await asyncio.to_thread(find_file_hosts, index, self.network.env)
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

    def judge_way(self, to: Destination, way: Way) -> Decision:
        """The verdict on one way to `to`. A proxy may choose any of a name's addresses, so all must be allowed."""
        if address := literal_address(way.host):
            return self.judge(to, address)
        for decision in (self.judge(to), *(self.judge(to, address) for address in way.known)):
            if decision.refusal or decision is _BOOTSTRAP or self.route(to):
                return decision
        is_known = bool(way.known) or (to.host, to.port) in self._registries.origins
        return self.settings.access.judge_for_proxy(to.host, tls=to.tls, is_known=is_known)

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

    async def connect(self, to: Destination, *, plain_http: bool = False) -> OutboundConnection:
        """Dial `to`, or raise `DeniedError` or `OSError`. With `plain_http`, the caller sends only HTTP requests."""
        if self._bootstrap and self.judge(to).refusal:
            await self._load_file_hosts()
        decision = self.judge(to)
        if decision.refusal:
            raise DeniedError(decision)
        host, port = to.host, to.port
        if route := self.route(to):
            host = normal_host(route.hostname or "")
            port = port_of(route)
        ways = await self._ways(to, host, port, plain_http)
        if any(self.judge_way(to, way).refusal for way in ways):
            await self._load_registries()  # asking the installers is slow, so it waits until the answer can matter
            if self._bootstrap:
                await self._load_file_hosts()
        addresses = [address for way in ways for address in way.known or filter(None, [literal_address(way.host)])]
        if self._registries.is_default_index(to.host) and not all(address.is_global for address in addresses):
            await self._load_file_hosts()  # a cache that has the index at a private address has its files there too

        failure: Exception | None = None
        for way in ways:
            decision = self.judge_way(to, way)
            if decision.refusal:
                if failure is None:
                    failure = DeniedError(decision)
                continue
            try:
                # A forwarded request names its server once, so it cannot have both a site's name and an address.
                stream, forwarder = await self._open(way, port, plain_http, forward=plain_http and way.host == host)
            except OSError as error:
                failure = error
                continue
            decision = self.judge_way(to, way)
            if decision.refusal:  # the policy changed meanwhile
                stream.close()
                raise DeniedError(decision)
            return OutboundConnection(stream, decision.rule, way, forwarder)
        if failure:
            raise failure
        raise OSError(f"{host} has no address")

    async def _ways(self, to: Destination, host: str, port: int, plain_http: bool) -> list[Way]:
        """The ways to `host`, which is that of `to` or of its route, in the order in which to try them."""
        proxies = self.network.proxies
        is_proxied = proxies.applies(host, port, plain_http=plain_http) and not self.settings.model_route(to.host)
        if literal_address(host):
            return [Way(host, is_proxied)]
        if not is_proxied:
            try:
                return [Way(address, is_proxied=False) for address in await self._resolve(host)]
            except OSError:
                if variable := proxies.missing_for(host, port, plain_http=plain_http):
                    remedy = f"If only the proxy can reach it, name that in {variable} too"
                    raise ProxyError(
                        f"this machine has no address for {host}, and {variable} is not set. {remedy}"
                    ) from None
                raise
        is_routed = self.route(to) is not None
        if self.judge(to) is _BOOTSTRAP and not is_routed:
            return [Way(host, is_proxied)]
        known = [ip_address(found) for found in await self._lookups.addresses(host)]
        is_near = any(
            address.is_loopback or proxies.excludes(str(address), port) or (is_routed and not is_public(address))
            for address in known
        )
        needs_address = not is_routed and self.settings.access.needs_address(to.host, tls=to.tls)
        if known and (is_near or needs_address):
            return [Way(str(one), proxies.applies(str(one), port, plain_http=plain_http)) for one in known]
        return [Way(host, is_proxied, known)]  # by name, since that is what a company's own rules go by

    async def _open(
        self, way: Way, port: int, plain_http: bool, *, forward: bool
    ) -> tuple[ByteStream, ForwardingPeer | None]:
        proxy = self.network.proxies.server_for(way.host, port, plain_http=plain_http) if way.is_proxied else None
        if not proxy:
            return await self.network.dial(way.host, port), None
        if not forward:
            return await self.network.tunnel(proxy, way.host, port), None
        stream = await self.network.reach(proxy)
        return stream, ForwardingPeer(stream, proxy, way.host, port)
