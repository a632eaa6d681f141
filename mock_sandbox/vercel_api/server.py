"""`VercelApi`: the server, who may call it, and how its failures look."""

import asyncio
import base64
import logging
import re
import secrets
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any, Literal, Self

from aiohttp import web
from aiohttp.typedefs import Handler

from harness import limits
from harness._util.asyncs import uninterrupted
from harness._util.codec import dumps
from harness.errors import CapabilityUnsupportedError, HarnessError, LimitError, SettingsError
from mock_sandbox.engine_names import EngineName
from mock_sandbox.engines import choose_engine
from mock_sandbox.local.provider import LocalSandbox
from mock_sandbox.loopback import serving
from mock_sandbox.vercel_api import sandbox_endpoints, session_endpoints, terminal_socket
from mock_sandbox.vercel_api.errors import ApiError, bad_request
from mock_sandbox.vercel_api.messages import REGISTRY, SANDBOXES, reply
from mock_sandbox.vercel_api.package_hosts import package_hosts
from mock_sandbox.vercel_api.registry import SandboxRegistry
from mock_sandbox.vercel_api.sandboxes import Sandboxes
from mock_sandbox.vercel_api.settings import ServerSettings

TEAM_ID = "team_local"
PROJECT_ID = "prj_local"
BODY_BYTES = 16 * limits.MIB  # of JSON; uploads have the limit on files

_LOOPBACK = r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?"
_log = logging.getLogger(__name__)


class VercelApi:
    """Serves the Vercel Sandbox API on loopback, from local sandboxes.

    Use it with `async with`, and give an SDK its `url` and `token`. At the end of the block, the sandboxes that run
    under it are stopped, and the persistent ones are saved as snapshots.

    Args:
        engine: The engine of the local sandboxes.
        network: With `"routes-only"`, no sandbox reaches more than the routes and this machine's package
            registries, whatever its own policy.
        routes: For each host, where the sandboxes' requests for it go, as in `LocalSandbox`.
        images: The Docker image to use for each of these names of Vercel's images or runtimes.
        temporary: Delete the sandboxes and snapshots that this server made, at the end of the block.
        port: The port to listen on. With 0, a free one is chosen.

    Attributes:
        url: The base URL for an SDK. It is set once the block is entered.
        token: The only bearer token that the server accepts.

    Raises:
        SettingsError: `engine`, `network` or `routes` is invalid.
    """

    url: str

    def __init__(
        self,
        *,
        engine: EngineName = "auto",
        network: Literal["allow-all", "routes-only"] = "allow-all",
        routes: Mapping[str, Any] | None = None,
        images: Mapping[str, str] | None = None,
        temporary: bool = False,
        port: int = 0,
    ) -> None:
        if network not in ("allow-all", "routes-only"):
            raise SettingsError(f"network must be 'allow-all' or 'routes-only', not {network!r}")
        LocalSandbox(engine=engine, network=network, routes=routes)  # refuses bad settings now
        self.token = _new_token()
        self._engine = engine
        self._network = network
        self._routes = dict(routes or {})
        self._images = dict(images or {})
        self._temporary = temporary
        self._port = port
        self._resources = AsyncExitStack()

    async def __aenter__(self) -> Self:
        settings = await asyncio.to_thread(self._find_settings)
        await settings.prepare()
        registry = SandboxRegistry()
        sandboxes = Sandboxes(settings, registry, temporary=self._temporary)
        await sandboxes.sweep()
        app = web.Application(middlewares=[self._guard], client_max_size=BODY_BYTES)
        app[REGISTRY] = registry
        app[SANDBOXES] = sandboxes
        _add_routes(app)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        async with AsyncExitStack() as resources:
            resources.push_async_callback(sandboxes.close)
            self.url = await resources.enter_async_context(serving(runner, "The API", self._port))
            self._resources = resources.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await uninterrupted(self._resources.aclose())

    def _find_settings(self) -> ServerSettings:
        only_hosts = None
        if self._network == "routes-only":
            only_hosts = [*self._routes, *package_hosts()]
        return ServerSettings(choose_engine(self._engine), self._routes, self._images, only_hosts)

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self._admit(request)
            return await handler(request)
        except ConnectionError:
            raise
        except Exception as error:
            failure = _as_api_error(error, request)
            return reply(failure.body, failure.status)

    def _admit(self, request: web.Request) -> None:
        """A web page can reach loopback too, by a name of its own or across origins."""
        if not re.fullmatch(_LOOPBACK, request.headers.get("host", ""), re.IGNORECASE):
            raise ApiError(403, "forbidden", "The Host header must name this machine's loopback")
        if request.headers.get("origin") not in (None, f"http://{request.host}"):
            raise ApiError(403, "forbidden", "Requests from other origins are refused")
        if request.match_info.handler is terminal_socket.serve:
            token = terminal_socket.token_for(request)
            if not token or not _same(request.query.get("token", ""), token):
                raise ApiError(403, "forbidden", "Not authorized: a terminal needs the token of its running session")
        elif not _same(request.headers.get("authorization", ""), f"Bearer {self.token}"):
            raise ApiError(403, "forbidden", "Not authorized: this local server needs its own token (VERCEL_TOKEN)")
        size = request.content_length or 0
        limit = limits.FILE_BYTES + limits.MIB if _is_upload(request) else BODY_BYTES
        if size > limit:
            raise web.HTTPRequestEntityTooLarge(limit, size)


def _add_routes(app: web.Application) -> None:
    """Each is served as on api.vercel.com, and under `/api` as on vercel.com."""
    for prefix in ("", "/api"):
        for route in (*sandbox_endpoints.routes, *session_endpoints.routes):
            assert isinstance(route, web.RouteDef)
            app.router.add_route(route.method, prefix + route.path, route.handler)
    app.router.add_get(terminal_socket.PATH, terminal_socket.serve, allow_head=False)


def _same(presented: str, secret: str) -> bool:
    return secrets.compare_digest(presented.encode(errors="replace"), secret.encode())


def _is_upload(request: web.Request) -> bool:
    return request.path.endswith("/fs/write")


def _as_api_error(error: Exception, request: web.Request) -> ApiError:
    match error:
        case ApiError():
            return error
        case web.HTTPRequestEntityTooLarge():
            return ApiError(413, "payload_too_large", error.text or "")
        case LimitError():
            return ApiError(413 if _is_upload(request) else 400, "limit_exceeded", str(error))
        case web.HTTPException():
            code = error.reason.lower().replace(" ", "_")
            return ApiError(error.status, code, f"This local server has no endpoint {request.method} {request.path}")
        case CapabilityUnsupportedError():
            return ApiError(400, "not_supported", str(error))
        case SettingsError() | web.RequestPayloadError():
            return bad_request(str(error))
        case HarnessError():
            return ApiError(500, "internal_server_error", str(error))
    _log.error("%s %s failed", request.method, request.path, exc_info=error)
    return ApiError(500, "internal_server_error", f"The server failed with {type(error).__name__}; see its output")


def _new_token() -> str:
    """It has the form of an OIDC token, the only kind that the JavaScript SDK takes from the environment."""
    claims = {"owner_id": TEAM_ID, "project_id": PROJECT_ID, "exp": 2**32}
    parts = (dumps({"alg": "none"}), dumps(claims), secrets.token_bytes(32))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
