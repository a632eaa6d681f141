"""The host tools' MCP server, against the official client."""

import asyncio
import json
import re
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import aiohttp
import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from harness import limits
from harness.adapters.acp.bridge.mcp.relay import Relay
from harness.adapters.acp.bridge.mcp.server import McpServer
from harness.errors import SettingsError
from tests.support.engines import eventually

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}


class Host:
    def __init__(self):
        self.holding, self.cancelled = asyncio.Event(), asyncio.Event()
        self.server = McpServer(self.invoke)
        self.server.offer([{"name": "echo", "description": "Echoes", "inputSchema": SCHEMA}, {"name": "hold"}])
        self.relay = Relay(self.server)

    async def invoke(self, invocation):
        if invocation.tool == "hold":
            self.holding.set()
            try:
                await asyncio.Future()
            finally:
                self.cancelled.set()
        return {"output": invocation.input.get("bare", invocation.input), "isError": not invocation.input}

    @asynccontextmanager
    async def client(self, transport, **options):
        entry = await self.relay.entry(transport)
        pairs = {pair["name"]: pair["value"] for pair in entry.get("env") or entry["headers"]}
        async with httpx2.AsyncClient(headers=pairs, trust_env=False, timeout=None) as http:
            if transport == "http":
                target = streamable_http_client(entry["url"], http_client=http)
            else:
                target = mcp.StdioServerParameters(command=entry["command"], args=entry["args"], env=pairs)
            async with mcp.Client(target, **options) as client:
                yield client


@pytest.fixture
async def host():
    host = Host()
    yield host
    host.relay.close()


both_transports = pytest.mark.parametrize("transport", ["stdio", "http"])


@both_transports
async def test_tools_are_listed_and_called(host, transport):
    big = {"text": "é" * 1_000_000}
    async with host.client(transport) as client:
        tools = (await client.list_tools()).tools
        assert [(tool.name, tool.input_schema) for tool in tools] == [("echo", SCHEMA), ("hold", {"type": "object"})]
        assert host.server.listed.is_set()
        large, failed = await asyncio.gather(client.call_tool("echo", big), client.call_tool("echo"))
        assert (json.loads(large.content[0].text), large.is_error, failed.is_error) == (big, False, True)
        assert large.meta["ai-sdk-harness-acp-correlation"] != failed.meta["ai-sdk-harness-acp-correlation"]
        with pytest.raises(mcp.MCPError, match="Unknown host tool: nope"):
            await client.call_tool("nope")


@both_transports
async def test_a_client_is_told_when_the_tools_change(host, transport):
    messages = asyncio.Queue()
    async with host.client(transport, message_handler=messages.put, mode="legacy") as client:
        await client.list_tools()
        assert host.server.offer([{"name": "other"}])
        assert not host.server.listed.is_set()
        assert (await messages.get()).method == "notifications/tools/list_changed"
        assert [tool.name for tool in (await client.list_tools()).tools] == ["other"]


@both_transports
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_cancelled_call_stops_waiting_for_the_host(host, transport, mode):
    async with host.client(transport, mode=mode) as client:
        call = asyncio.create_task(client.call_tool("hold"))
        await host.holding.wait()
        call.cancel()
        await host.cancelled.wait()
        assert not (await client.call_tool("echo", {"text": "still served"})).is_error


@both_transports
async def test_a_stateless_client_is_told_of_other_tools_once_it_subscribes(host, transport):
    async with host.client(transport, mode="2026-07-28") as client:
        await client.list_tools()
        assert not host.server.lists_unprompted
        async with client.listen(tools_list_changed=True) as changes:
            assert host.server.lists_unprompted
            host.server.offer([{"name": "other"}])
            await anext(changes)
        assert [tool.name for tool in (await client.list_tools()).tools] == ["other"]
        await eventually(lambda: not host.server.listeners)


@pytest.mark.parametrize(("mode", "version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
async def test_any_json_value_arrives_as_text_and_as_structured_content(host, mode, version):
    async with host.client("http", mode=mode) as client:
        assert client.protocol_version == version
        for value in ("x", "", 0, 2**70, 1.5, False, None, [], [1, None], {}, {"a": [{"": None}]}):
            result = await client.call_tool("echo", {"bare": value})
            wrapped = mode == "legacy" and not isinstance(value, dict)
            assert json.loads(result.content[0].text) == value
            assert result.structured_content == ({"result": value} if wrapped else value)


async def test_tools_whose_names_an_agent_would_confuse_are_offered_apart():
    async def own_name(invocation):
        return {"output": invocation.tool}

    names, host = ["a.b", "a_b", "a b", "a_b_2", "c.d"], Host()
    host.relay = Relay(server := McpServer(own_name))
    server.offer([{"name": name} for name in names])
    async with host.client("http") as client:
        offered = [tool.name for tool in (await client.list_tools()).tools]
        assert offered == ["a_b_3", "a_b", "a_b_4", "a_b_2", "c.d"]
        assert [(await client.call_tool(name)).structured_content for name in offered] == names
    host.relay.close()


async def test_bad_requests_are_refused_with_their_cause(host, monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", 1000)
    entry = await host.relay.entry("http")
    url, good = entry["url"], {"Authorization": entry["headers"][0]["value"]}
    ping = b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}'

    async def in_pieces():
        yield ping[:9]
        yield ping[9:]

    async with aiohttp.ClientSession() as http:

        async def status(method="POST", url=url, headers=good, data=ping):
            async with http.request(method, url, headers=headers, data=data) as response:
                assert ("result" if response.ok else "error") in await response.json()
                return response.status

        assert await status(headers={}) == await status(headers={"Authorization": "Bearer wrong"}) == 401
        assert await status(url=f"{url}/other") == 404
        assert await status("DELETE") == 405
        assert await status(data=b"{") == await status(data=b"[]") == 400
        assert await status(data=b" " * 1001) == 413
        assert await status() == await status(data=in_pieces()) == 200


async def exchange(entry, *pieces):
    """Send each piece once the one before has had an answer, and return all that comes until the relay hangs up."""
    url = urlsplit(entry.get("url") or entry["env"][0]["value"])
    reader, writer = await asyncio.open_connection(url.hostname, url.port)
    received = b""
    for piece in pieces:
        writer.write(piece)
        received += await reader.read(4096)
    received += await reader.read()
    writer.close()
    return received


async def test_one_connection_carries_requests_until_one_is_no_http(host):
    entry = await host.relay.entry("http")
    ping = b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}'
    head = f"POST /mcp HTTP/1.1\r\nHost: relay\r\nAuthorization: {entry['headers'][0]['value']}\r\n"
    head += f"Content-Length: {len(ping)}\r\nExpect: 100-continue\r\n\r\n"
    received = await exchange(entry, head.encode(), ping, head.encode(), ping, b"nonsense\r\n\r\n")
    assert re.findall(rb"HTTP/1.1 (\d+)", received) == [b"100", b"200", b"100", b"200", b"400"]


async def test_the_refusal_of_a_head_request_has_no_body(host):
    received = await exchange(await host.relay.entry("http"), b"HEAD /mcp HTTP/1.1\r\nHost: relay\r\n\r\n")
    assert received.startswith(b"HTTP/1.1 401") and received.endswith(b"\r\n\r\n")


async def test_a_stdio_link_without_the_credential_is_not_served(host):
    listing = b'{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}\n'
    assert await exchange(await host.relay.entry("stdio"), b"wrong\n" + listing) == b""
    assert not host.server.ever_listed


def test_a_schema_that_is_not_for_an_object_is_refused():
    with pytest.raises(SettingsError, match="host tool list must describe an object"):
        Host().server.offer([{"name": "list", "inputSchema": {"type": "array"}}])
