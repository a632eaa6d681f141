"""Serves a `respx.Router` on loopback, showing it each request as the sandbox made it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx
import respx
from aiohttp import web
from respx.models import AllMockedAssertionError, PassThrough

from harness import limits
from mock_sandbox.loopback import serving


@asynccontextmanager
async def serve_router(router: respx.Router) -> AsyncIterator[str]:
    """Serve the router for the length of a block, and give its URL."""

    async def answer(request: web.Request) -> web.StreamResponse:
        return await _answer(router, request)

    app = web.Application(client_max_size=limits.FILE_BYTES)
    app.router.add_route("*", "/{path:.*}", answer)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1, auto_decompress=False)
    async with serving(runner, "A respx router") as url:
        yield url


async def _answer(router: respx.Router, request: web.Request) -> web.StreamResponse:
    origin = f"{request.headers.get('x-forwarded-proto', 'http')}://{request.host}"
    headers = [(name, value) for name, value in request.raw_headers if name.lower() != b"x-forwarded-proto"]
    asked = httpx.Request(request.method, origin + request.raw_path, headers=headers, content=await request.read())
    try:
        canned = await router.async_handler(asked)
    except (AllMockedAssertionError, PassThrough):
        return web.Response(
            status=501, text=f"The respx router has no answer for {asked.method} {origin}{request.path}"
        )
    except httpx.TransportError:  # a side effect that stands for a network fault
        if request.transport:
            request.transport.abort()
        return web.Response(status=502)

    response = web.StreamResponse(status=canned.status_code, headers=canned.headers.multi_items())
    response.headers.popall("transfer-encoding", None)
    await response.prepare(request)
    if request.method == "HEAD":
        return response
    if isinstance(canned.stream, httpx.AsyncByteStream):
        async for chunk in canned.stream:
            await response.write(chunk)
    else:
        for chunk in canned.stream:
            await response.write(chunk)
    return response
