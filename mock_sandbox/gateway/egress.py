"""The way out, as one sandbox's rules allow it: which destinations are open, and the dialling itself."""

import asyncio
import os
import socket
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Any
from urllib.parse import SplitResult

from harness.sandbox.network.access import Decision
from harness.sandbox.network.patterns import Address, literal_address
from harness.sandbox.network.rules import covers
from mock_sandbox.gateway.registries import Registries
from mock_sandbox.gateway.rules import Rule, Rulebook
from mock_sandbox.gateway.streams import CHUNK_BYTES, ByteStream, SocketStream

Resolver = Callable[[str], Awaitable[Sequence[str]]]
Dialler = Callable[[str, int], Awaitable[ByteStream]]
RegistryFinder = Callable[[Mapping[str, str]], Registries]
Record = dict[str, Any]

LOG_RECORDS = 10_000
_DIAL_SECONDS = 15
_BOOTSTRAP = Decision("package registry")


class DeniedError(Exception):
    def __init__(self, decision: Decision) -> None:
        super().__init__(decision.refusal)
        self.rule = decision.rule


@dataclass(frozen=True, slots=True)
class Destination:
    host: str
    port: int
    tls: bool


@dataclass(frozen=True, slots=True)
class OutboundConnection:
    """An open connection to the outside, and the leave on which it was made."""

    stream: ByteStream
    rule: str
    address: Address


async def resolve_name(name: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    # IPv4 goes first, because a host with IPv6 but no route for it would stall on every connection.
    return [str(entry[4][0]) for entry in sorted(found, key=lambda entry: entry[0] != socket.AF_INET)]


async def dial_address(address: str, port: int) -> ByteStream:
    return SocketStream(*await asyncio.open_connection(address, port, limit=CHUNK_BYTES))


def explain(error: Exception) -> str:
    """Why a connection failed, in words that a sandbox may read."""
    if isinstance(error, TimeoutError):
        return "it timed out"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return str(error) or type(error).__name__


class Egress:
    def __init__(
        self, book: Rulebook, env: Mapping[str, str], resolve: Resolver, dial: Dialler, find_registries: RegistryFinder
    ) -> None:
        self.book = book
        self.env = env
        self.bootstrap: Registries | None = None
        self.log: deque[Record] = deque(maxlen=LOG_RECORDS)
        self._resolve = resolve
        self._dial = dial
        self._find_registries = find_registries
        self._registries = Registries()

    def record(self, host: str, port: int | None, verdict: str, **details: object) -> Record:
        """Add an `EgressRecord`, in its wire shape, that the caller may go on filling in."""
        self.log.append(record := {"time": time.time(), "host": host, "port": port, "verdict": verdict, **details})
        return record

    async def registries(self) -> Registries:
        self._registries = await asyncio.to_thread(self._find_registries, self.env)
        return self._registries

    def judge(self, to: Destination, address: Address | None = None) -> Decision:
        """The verdict on a name or, given one, on the address that it led to."""
        if self.bootstrap and (to.host, to.port) in self.bootstrap.origins:
            return _BOOTSTRAP
        by_name = self.book.access.judge_name(to.host, tls=to.tls)
        if by_name.refusal or address is None or self.route(to):
            return by_name
        is_registry = (to.host, to.port) in self._registries.origins
        return self.book.access.judge_address(to.host, address, tls=to.tls, is_registry=is_registry)

    def route(self, to: Destination) -> SplitResult | None:
        return self.book.route(to.host) if self.book.access.listing(to.host, tls=to.tls) else None

    def rules(self, to: Destination) -> list[Rule]:
        """The rules that are active for `to`, in order."""
        rules = self.book.transformations if self.book.access.listing(to.host) else []
        logins = self.bootstrap.logins if self.bootstrap else []
        return [rule for rule in (*rules, *logins) if to.tls and covers(rule.match, to.host, to.port)]

    async def connect(self, to: Destination) -> OutboundConnection:
        """Raises `DeniedError` or `OSError`. The name is looked up once, and the address judged is the one dialled."""
        if (decision := self.judge(to)).refusal:
            raise DeniedError(decision)
        host, port = to.host, to.port
        if route := self.route(to):
            host, port = route.hostname or "", route.port or (443 if route.scheme == "https" else 80)
        literal = literal_address(host)
        addresses = [literal] if literal else [ip_address(found) for found in await self._resolve(host)]
        if any(self.judge(to, address).refusal for address in addresses):
            await self.registries()  # asking the installers is slow, so it waits until the answer can matter

        failure: Exception | None = None
        for address in addresses:
            if (decision := self.judge(to, address)).refusal:
                failure = failure or DeniedError(decision)
                continue
            try:
                async with asyncio.timeout(_DIAL_SECONDS):
                    stream = await self._dial(str(address), port)
            except OSError as error:
                failure = error
                continue
            if (decision := self.judge(to, address)).refusal:  # the policy changed meanwhile
                stream.close()
                raise DeniedError(decision)
            return OutboundConnection(stream, decision.rule, address)
        raise failure or OSError(f"{host} has no address")
