"""The real model: where a request is sent when it is recorded, and with which key."""

import os
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

import aiohttp

from harness._util.codec import dumps
from harness.adapters.acp.profile import DUMMY_KEY
from harness.errors import SettingsError
from mock_sandbox.gateway.outbound.model_client import ModelClient
from mock_sandbox.gateway.routes import check_route_url
from mock_sandbox.model.request import ApiName, ModelRequest

CONNECT_SECONDS = 30
SILENCE_SECONDS = 900  # longer than the official clients wait

# These are about one connection or one encoding of the body. The client library writes its own.
_NOT_PASSED_ON = {
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "te",
    "transfer-encoding",
    "upgrade",
    "x-forwarded-proto",
}


class _Provider(NamedTuple):
    url: str
    key_variables: tuple[str, ...]


_OPENAI = _Provider("https://api.openai.com", ("OPENAI_API_KEY", "CODEX_API_KEY"))
_PROVIDERS: dict[ApiName, _Provider] = {
    "anthropic": _Provider("https://api.anthropic.com", ("ANTHROPIC_API_KEY",)),
    "openai-responses": _OPENAI,
    "openai-chat": _OPENAI,
    "gemini": _Provider("https://generativelanguage.googleapis.com", ("GEMINI_API_KEY", "GOOGLE_API_KEY")),
}


def check_record_from(record_from: str) -> None:
    """Raise `SettingsError` unless it is `auto` or a base URL. The message does not quote it, as it may hold a key."""
    try:
        if record_from != "auto":
            check_route_url(record_from)
    except ValueError as error:
        raise SettingsError(f"The model to record from cannot be used: {error}") from None


def upstream_url(record_from: str, api: ApiName, path: str) -> SplitResult:
    """Join a base URL and a request's path. What both have, such as `/v1`, is there once."""
    base = urlsplit(_PROVIDERS[api].url if record_from == "auto" else record_from)
    prefix = base.path.rstrip("/")
    for start, letter in enumerate(prefix):
        if letter == "/" and path.startswith(prefix[start:] + "/"):
            prefix = prefix[:start]
            break
    return SplitResult(base.scheme, base.netloc, prefix + path, "", "")


def real_key(api: ApiName) -> str | None:
    """The key for an API in this program's environment."""
    keys = (os.environ.get(name, "").strip() for name in _PROVIDERS[api].key_variables)
    return next(filter(None, keys), None)


class Upstream:
    """A connection pool for the model that is recorded.

    Args:
        record_from: Its base URL, or `auto` for each API's own provider.
    """

    def __init__(self, record_from: str) -> None:
        self._record_from = record_from
        self._client = ModelClient(
            aiohttp.ClientTimeout(connect=CONNECT_SECONDS, sock_read=SILENCE_SECONDS),
        )

    def base_url(self, api: ApiName) -> str:
        """Where an API's requests go, for messages."""
        return upstream_url(self._record_from, api, "").geturl()

    async def send(self, request: ModelRequest, query: Mapping[str, str]) -> aiohttp.ClientResponse:
        """Pass a request on. Raises as `ModelClient.request` does."""
        key = real_key(request.api) or DUMMY_KEY
        headers = {name: value for name, value in request.headers.items() if name not in _NOT_PASSED_ON}
        url = upstream_url(self._record_from, request.api, request.path)
        return await self._client.request(
            "POST",
            url.geturl(),
            params={name: value.replace(DUMMY_KEY, key) for name, value in query.items()},
            headers={name: value.replace(DUMMY_KEY, key) for name, value in headers.items()},
            data=dumps(request.body),
        )

    async def close(self) -> None:
        """Close the connections."""
        await self._client.close()
