"""Model routes: names that lead to the API of a model on the user's machine or network, and to nothing else there."""

import asyncio
from collections.abc import Iterable, Sequence
from urllib.parse import SplitResult

from harness.errors import SettingsError
from harness.sandbox.network.model_api import is_local_host, is_model_request
from harness.sandbox.network.patterns import host_matches, literal_address, normal_host
from mock_sandbox.gateway.routes import check_route_url

MODEL_PORT = 443
_OVERRIDING_HEADERS = (
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
)
"""Some servers take these in place of the method or the path."""

_LOOKUP_SECONDS = 3
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}  # what servers print as their address


async def needs_model_route(host: str, routed_hosts: Iterable[str]) -> bool:
    """Whether `host` is this machine or on its network, and none of the user's own routes takes it."""
    host = normal_host(host)
    address = literal_address(host)
    if host == "localhost" or (address and (address.is_loopback or address.is_unspecified)):
        return True  # in a sandbox these mean the sandbox, so no route applies
    if any(host_matches(pattern, host) for pattern in routed_hosts):
        return False
    if address or is_local_host(host):
        return is_local_host(host)
    try:
        async with asyncio.timeout(_LOOKUP_SECONDS):
            found = await asyncio.get_running_loop().getaddrinfo(host, None)
    except (OSError, UnicodeError):
        return False
    return any(is_local_host(str(entry[4][0])) for entry in found)


def model_route_to(url: SplitResult) -> str:
    """The URL for the gateway to dial. Raises `SettingsError` if a route cannot lead there."""
    try:
        check_route_url(url.geturl())
    except ValueError as error:
        raise SettingsError(f"The model at {url.hostname} cannot be used: {error}") from None
    if loopback := _LOOPBACK_OF.get(url.hostname or ""):
        port = f":{url.port}" if url.port else ""
        return f"{url.scheme}://{loopback}{port}{url.path}"
    return url.geturl()


def model_refusal(route: SplitResult, method: str, target: str, headers: Sequence[tuple[str, str]]) -> str | None:
    """Why a request may not take the model's `route`, if it may not. The headers' names are in lower case."""
    if not is_model_request(route.path, method, target):
        return f"only the model's API under {route.path or '/'} is open, and this is no part of it"
    values = dict(headers)
    if "upgrade" in values:
        return "a connection to the model cannot be upgraded"
    if method == "GET" and ("transfer-encoding" in values or values.get("content-length", "0") != "0"):
        return "a GET request to the model cannot have a body"
    if name := next((name for name in _OVERRIDING_HEADERS if name in values), None):
        return f"a request to the model cannot have the header {name}"
    return None
