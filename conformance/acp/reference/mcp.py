"""An MCP client for the three transports."""

import asyncio
import os
from collections.abc import Awaitable, Coroutine
from typing import Any
from urllib.parse import urljoin

from conformance.acp.reference import web
from conformance.acp.reference.faults import has
from harness._util.codec import loads
from harness.protocol.jsonrpc import Peer

_tasks: set[asyncio.Task[Any]] = set()


def in_background(work: Coroutine[Any, Any, Any]) -> None:
    _tasks.add(task := asyncio.create_task(work))
    task.add_done_callback(_tasks.discard)


async def connect(server: dict[str, Any]) -> list[tuple[dict[str, Any], Peer]]:
    """The server's tools, each with the connection to call it on."""
    transport = server.get("type", "stdio")
    if has(f"mcp.{transport}"):
        return []
    peer = await {"stdio": _stdio, "http": _http, "sse": _sse}[transport](server)
    client = {"name": "reference", "version": "1"}
    await peer.request("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client})
    peer.notify("notifications/initialized")
    if has(f"mcp.{transport}:never-lists"):
        return []
    return [(tool, peer) for tool in (await peer.request("tools/list", {}))["tools"]]


async def _stdio(server: dict[str, Any]) -> Peer:
    pipe, env = asyncio.subprocess.PIPE, os.environ | _pairs(server["env"])
    process = await asyncio.create_subprocess_exec(server["command"], *server["args"], env=env, stdin=pipe, stdout=pipe)
    assert process.stdin and process.stdout
    peer = Peer(process.stdin.write)
    in_background(_until_lost(peer, peer.read(process.stdout)))
    return peer


async def _http(server: dict[str, Any]) -> Peer:
    return _posting(server["url"], server)


async def _sse(server: dict[str, Any]) -> Peer:
    stream = web.events(server["url"], _pairs(server["headers"]))
    peer = _posting(urljoin(server["url"], await anext(stream)), server)

    async def listen() -> None:
        async for data in stream:
            peer.receive_line(data.encode())

    in_background(_until_lost(peer, listen()))
    return peer


def _posting(url: str, server: dict[str, Any]) -> Peer:
    async def post(line: bytes) -> None:
        try:
            async for data in web.events(url, _pairs(server["headers"]), loads(line)):
                peer.receive_line(data.encode())
        except (OSError, web.HttpError) as error:
            peer.close(error)

    peer = Peer(lambda line: in_background(post(line)))
    return peer


async def _until_lost(peer: Peer, reading: Awaitable[None]) -> None:
    try:
        await reading
    finally:
        peer.close()


def _pairs(items: list[dict[str, str]]) -> dict[str, str]:
    return {item["name"]: item["value"] for item in items}
