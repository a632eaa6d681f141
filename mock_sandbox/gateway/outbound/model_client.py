"""An HTTP client for this program's own requests to a model."""

import os
from contextlib import AsyncExitStack
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from harness.sandbox.network.host_proxy import ProxyError
from harness.sandbox.network.trust import client_context, host_bundle
from mock_sandbox.gateway.model_routes import needs_model_route
from mock_sandbox.gateway.outbound.relay import PROBLEM_HEADER, ProxyRelay


class ModelClient:
    """It trusts what the host trusts, and takes the host's proxy unless the model is on this machine or its network.

    The relay talks to the proxy, so that none of aiohttp's errors, and no recorded response, can have its password.
    """

    def __init__(self, timeout: aiohttp.ClientTimeout) -> None:
        connector = aiohttp.TCPConnector(limit=0)
        self._session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar(), timeout=timeout)
        self._relays: dict[str, ProxyRelay | None] = {}
        self._resources = AsyncExitStack()

    async def request(self, method: str, url: str, **options: Any) -> aiohttp.ClientResponse:
        """Send a request. A redirect is not followed, since it would take a key along.

        Raises `ProxyError`, `SettingsError` for a bundle that cannot be used, and aiohttp's errors.
        """
        trust = client_context(host_bundle(os.environ)) if url.startswith("https:") else True
        relay = await self._relay_for(url)
        try:
            response = await self._session.request(
                method, url, allow_redirects=False, ssl=trust, proxy=relay.url if relay else None, **options
            )
        except aiohttp.ClientHttpProxyError as error:
            problem = error.headers.get(PROBLEM_HEADER) if error.headers else None
            raise ProxyError(problem or error.message) from None
        if relay and PROBLEM_HEADER in response.headers:
            response.close()
            raise ProxyError(response.headers[PROBLEM_HEADER])
        return response

    async def close(self) -> None:
        """Close the connections."""
        await self._session.close()
        await self._resources.aclose()

    async def _relay_for(self, url: str) -> ProxyRelay | None:
        parts = urlsplit(url)
        origin = f"{parts.scheme}://{parts.netloc}"
        if origin not in self._relays:
            relay = ProxyRelay(os.environ)
            is_proxied = relay.is_needed_for(url) and not await needs_model_route(parts.hostname or "", ())
            self._relays[origin] = await self._resources.enter_async_context(relay) if is_proxied else None
        return self._relays[origin]
