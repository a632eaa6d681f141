"""What a policy lets a sandbox reach. A destination is judged twice: by its name, then by each address to dial."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network

from harness.sandbox.network.patterns import Address, host_matches, literal_address, normal_host
from harness.sandbox.network.policy import NetworkPolicy

_NAT64 = IPv6Network("64:ff9b::/96")
# One label, an ending that is not on the internet, or a number that a resolver takes for an address, as in 127.1.
_INTERNAL_NAME = re.compile(
    r"[^.]*|.*\.(arpa|corp|home|internal|intranet|lan|local|localdomain|localhost|private|svc|\d+|0x[0-9a-f]*)"
)


@dataclass(frozen=True, slots=True)
class Decision:
    """The mode, pattern or range that decided, and why it refused if it did."""

    rule: str
    refusal: str | None = None


class NetworkAccess:
    """Judges destinations by one policy.

    With `tls_only`, a host pattern other than `*` admits only TLS, and other names do not resolve, as on Vercel.
    """

    def __init__(self, policy: NetworkPolicy, *, tls_only: bool = False) -> None:
        self._mode = policy.mode
        self._tls_only = tls_only
        self._patterns = [normal_host(pattern) for pattern in policy.allowed_hosts or ()]
        self._allowed = [ip_network(text, strict=False) for text in policy.allowed_cidrs or ()]
        self._denied = [ip_network(text, strict=False) for text in policy.denied_cidrs or ()]

    def listing(self, host: str, *, tls: bool = True) -> str | None:
        """What admits `host` by name. Rules and routes apply only to such hosts: they never grant access."""
        if self._mode == "allow-all":
            return self._mode
        patterns = (pattern for pattern in self._patterns if tls or not self._tls_only or pattern == "*")
        return next((pattern for pattern in patterns if host_matches(pattern, host)), None)

    def judge_question(self, name: str) -> Decision:
        """Whether a DNS query for `name` gets an answer.

        Even a denied name mostly does. The answer is made up and leaks nothing, and a client that then connects can be
        told why it is denied.
        """
        decision = self.judge_name(name)
        is_open = bool(self._patterns or self._allowed)
        if decision.refusal and is_open and not self._tls_only:
            return Decision(self._mode)
        return decision

    def judge_name(self, host: str, *, tls: bool = True) -> Decision:
        """Whether `host` may be looked up. A lookup sends the name out, so it must be allowed too."""
        if listing := self.listing(host, tls=tls):
            return Decision(listing)
        if self._allowed and (not self._patterns or self.listing(host) or literal_address(host)):
            return Decision(self._mode)
        if self._mode == "deny-all":
            return Decision(self._mode, "the network policy is deny-all")
        if self.listing(host):
            return Decision(self._mode, f"the network policy allows {host} over TLS only")
        return Decision(self._mode, f"{host} is not among the hosts that the network policy allows")

    def judge_address(self, host: str, address: Address, *, tls: bool = True, is_registry: bool = False) -> Decision:
        """Whether `address` may be dialled for `host`. A package registry counts as public wherever it is."""
        reached = _unwrapped(address)
        if denied := _first_holding(self._denied, address, reached):
            return Decision(denied, f"{address} is in {denied}, which the network policy denies")
        if allowed := _first_holding(self._allowed, address, reached):
            return Decision(allowed)
        listing = self.listing(host, tls=tls)
        if listing is None:
            return Decision(self._mode, f"{address} is not in a range that the network policy allows")
        if is_registry or host in self._patterns or is_public(address):
            return Decision(listing)
        return Decision(
            listing,
            f"{address} is not a public address; reaching it takes a route, an allowed range, "
            "or the exact host name in the network policy",
        )

    def needs_address(self, host: str, *, tls: bool = True) -> bool:
        """Whether a range has a say on `host`, so that only an address which was judged may be dialled."""
        return bool(self._denied) or self.listing(host, tls=tls) is None

    def judge_for_proxy(self, host: str, *, tls: bool = True, is_known: bool = False) -> Decision:
        """Whether a proxy may be given the name `host`, and choose the address.

        `is_known` says that it is a package registry, or that the addresses which this machine has for it are allowed.
        """
        listing = self.listing(host, tls=tls)
        if listing is None or self._denied:
            return Decision(
                self._mode,
                f"this machine has no address for {host}, so the network policy's ranges cannot be applied; "
                "behind a proxy, use a policy with allowedHosts and no deniedCIDRs",
            )
        if is_known or host in self._patterns or not _INTERNAL_NAME.fullmatch(host):
            return Decision(listing)
        return Decision(
            listing,
            f"{host} is not a public name; reaching it through the proxy takes a route, "
            "or the exact host name in the network policy",
        )


def _unwrapped(address: Address) -> Address:
    """The IPv4 address that an IPv6 address stands for, if it does."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def is_public(address: Address) -> bool:
    """Whether `address`, or the IPv4 address that it stands for, is on the public internet."""
    address = _unwrapped(address)
    is_site_local = isinstance(address, IPv6Address) and address.is_site_local
    return address.is_global and not (address.is_multicast or address.is_reserved or is_site_local)


def _first_holding(ranges: Iterable[IPv4Network | IPv6Network], *addresses: Address) -> str | None:
    return next((str(network) for network in ranges if any(address in network for address in addresses)), None)
