"""Routes, on the side of the user's program: host names that lead to a URL on this machine or to a `respx.Router`."""

from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from harness.errors import SettingsError
from harness.sandbox.network.patterns import check_host_pattern
from harness.sandbox.network.policy import NetworkPolicy, parse_policy

if TYPE_CHECKING:
    from respx import Router


def policy_for(network: str | NetworkPolicy | Mapping[str, Any], routed_hosts: Iterable[str]) -> NetworkPolicy:
    """The policy that a `network` setting stands for. Raises `SettingsError` if it is not valid."""
    if network == "routes-only":
        return parse_policy({"mode": "custom", "allowedHosts": list(routed_hosts)})
    if isinstance(network, str) and network not in ("allow-all", "deny-all"):
        raise SettingsError(f"network must be 'allow-all', 'deny-all', 'routes-only' or a policy, not {network!r}")
    return parse_policy(network)


def check_route_url(text: str) -> str:
    """Return `text`, or raise `ValueError` if a route cannot lead there."""
    url = urlsplit(text)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError("its URL must look like http://127.0.0.1:8000")
    if url.username is not None or url.query or url.fragment or not all("!" <= letter <= "~" for letter in text):
        raise ValueError("its URL must be plain ASCII with no login, query or fragment")
    return text


class Routes:
    """The `routes` setting. Making one raises `SettingsError` for a host or target that is not valid."""

    def __init__(self, targets: Mapping[str, "str | Router"]) -> None:
        for host, target in targets.items():
            try:
                check_host_pattern(host)
                _check_target(target)
            except ValueError as error:
                raise SettingsError(f"The route for {host.rpartition('@')[2]!r} cannot be used: {error}") from None
        self._targets = dict(targets)
        self._servers = AsyncExitStack()

    async def open(self) -> dict[str, str]:
        """Each host's URL. Routers are served on loopback until `close`."""
        try:
            return {host: await self._url(target) for host, target in self._targets.items()}
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        """Stop serving the routers."""
        await self._servers.aclose()

    async def _url(self, target: "str | Router") -> str:
        if isinstance(target, str):
            return target
        from mock_sandbox.gateway.router_server import serve_router

        return await self._servers.enter_async_context(serve_router(target))


def _check_target(target: object) -> None:
    if isinstance(target, str):
        check_route_url(target)
        return
    from respx import Router

    if not isinstance(target, Router):
        raise ValueError(f"it must be a URL or a respx.Router, not {type(target).__name__}")
