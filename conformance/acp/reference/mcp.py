"""An MCP client for the three transports."""

import asyncio
import os
from collections.abc import Awaitable, Coroutine
from typing import Any
from urllib.parse import urljoin

from conformance.acp.reference import web
from conformance.acp.reference.faults import has_fault
from harness._util.codec import loads
from harness._util.json_values import JsonObject
from harness.protocol.jsonrpc import Peer

_tasks: set[asyncio.Task[Any]] = set()


def _in_background(work: Coroutine[Any, Any, Any]) -> None:
    task = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)


async def connect(server: JsonObject) -> list[tuple[JsonObject, Peer]]:
    """The server's tools, each with the connection to call it on."""
    transport = server.get("type", "stdio")
    if has_fault(f"mcp.{transport}"):
        return []
    peer = await {"stdio": _stdio, "http": _http, "sse": _sse}[transport](server)
    client = {"name": "reference", "version": "1"}
    await peer.request("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client})
    peer.notify("notifications/initialized")
    if has_fault(f"mcp.{transport}:never-lists"):
        return []
    return [(tool, peer) for tool in (await peer.request("tools/list", {}))["tools"]]


async def _stdio(server: JsonObject) -> Peer:
    pipe = asyncio.subprocess.PIPE
    env = os.environ | _pairs(server.get("env", []))
    process = await asyncio.create_subprocess_exec(
        server["command"], *server.get("args", []), env=env, stdin=pipe, stdout=pipe
    )
    assert process.stdin and process.stdout
    peer = Peer(process.stdin.write)
    _in_background(_until_lost(peer, peer.read(process.stdout)))
    return peer


async def _http(server: JsonObject) -> Peer:
    return _posting(server["url"], server)


async def _sse(server: JsonObject) -> Peer:
    stream = web.events(server["url"], _pairs(server["headers"]))
    peer = _posting(urljoin(server["url"], await anext(stream)), server)

    async def listen() -> None:
        async for data in stream:
            peer.receive_line(data.encode())

    _in_background(_until_lost(peer, listen()))
    return peer


def _posting(url: str, server: JsonObject) -> Peer:
    async def post(line: bytes) -> None:
        try:
            async for data in web.events(url, _pairs(server.get("headers", [])), loads(line)):
                peer.receive_line(data.encode())
        except (OSError, web.HttpError) as error:
            peer.close(error)

    peer = Peer(lambda line: _in_background(post(line)))
    return peer


async def _until_lost(peer: Peer, reading: Awaitable[None]) -> None:
    try:
        await reading
    finally:
        peer.close()


def _pairs(items: list[dict[str, str]]) -> dict[str, str]:
    return {item["name"]: item["value"] for item in items}
