"""Transformations, routes and streaming, between real HTTP clients and servers."""

import asyncio
import gzip
import json
import shutil
import ssl
import tracemalloc

import aiohttp
import httpx
import pytest
import respx
from aiohttp import web

from mock_sandbox.gateway import Routes
from mock_sandbox.gateway.authority import Authority
from tests.support import needs
from tests.support.gateway import PUBLIC, echo, http_server, swap


async def ruled(world, handler=echo, rules=None):
    await world.web_server("a.test", handler)
    world.gateway.update({"transformations": rules or [swap("a.test")]})


async def key_seen(world, url="https://a.test/"):
    return (await world.seen(url))["headers"].get("x-api-key")


async def test_a_header_is_replaced_and_the_rest_is_kept(world):
    await ruled(world)
    seen = await world.seen("https://a.test/p?q=1", "POST", data="é", headers={"X-API-Key": "fake", "X-Other": "1"})
    assert (seen["target"], seen["body"]) == ("/p?q=1", "é")
    assert (seen["headers"]["x-api-key"], seen["headers"]["x-other"]) == ("real-key", "1")
    [record] = world.gateway.log()
    assert (record["verdict"], record["status"], record["headerNames"]) == ("rewritten", 200, ["x-api-key"])
    assert "real-key" not in json.dumps([record, world.gateway.saved()])


async def test_tls_is_opened_only_where_there_is_a_rule(world):
    await ruled(world, rules=[swap("b.test"), swap("a.test", port=8443)])

    async def issuer():
        _, writer = await world.connect("a.test", server_name="a.test")
        return writer.get_extra_info("peercert")["issuer"]

    untouched = await issuer()
    world.gateway.update({"addTransformations": [swap("a.test")]})
    ours = await issuer()
    world.gateway = world.new_gateway(world.gateway.saved())
    assert len({untouched, ours, await issuer()}) == 3


async def test_the_first_rule_wins_and_an_equal_one_is_replaced_in_place(world):
    narrow = swap("*.test", {"x-api-key": "1"}, path={"exact": "/one"})
    await ruled(world, rules=[narrow, swap("a.test", {"x-api-key": "2"})])
    assert [await key_seen(world, "https://a.test/one"), await key_seen(world)] == ["1", "2"]
    world.gateway.update({"addTransformations": [narrow | {"transform": {"headers": {"X-Api-Key": "3"}}}]})
    world.gateway.update({"addTransformations": [swap("a.test", {"x-api-key": "4", "x-more": "4"})]})
    assert [await key_seen(world, "https://a.test/one"), await key_seen(world)] == ["3", "2"]
    world.gateway.update({"transformations": []})
    assert await key_seen(world) is None


async def test_a_rule_grants_nothing_and_waits_for_a_policy_that_names_its_host(world):
    await ruled(world)
    world.gateway.update({"policy": {"mode": "custom", "allowedHosts": ["b.test"]}})
    assert (await world.fetch("https://a.test/")).status == 403
    world.gateway.update({"policy": {"mode": "custom", "allowedCIDRs": [PUBLIC]}})
    assert await key_seen(world) is None
    world.gateway.update({"policy": {"mode": "custom", "allowedHosts": ["*.test"]}})
    assert await key_seen(world) == "real-key"


@pytest.mark.parametrize(
    "head",
    [
        "GET / HTTP/1.1\r\nHost: b.test",
        "GET https://b.test/ HTTP/1.1\r\nHost: a.test",
        "TRACE / HTTP/1.1\r\nHost: a.test",
    ],
)
async def test_a_request_that_could_carry_the_key_elsewhere_gets_none(world, head):
    await ruled(world, rules=[swap("*.test")])
    reply = await world.send("a.test", f"{head}\r\nConnection: close\r\n\r\n", server_name="a.test")
    assert "200 OK" in reply
    assert "real-key" not in reply


async def test_plain_http_gets_no_credential(world):
    await world.web_server("a.test", port=80, tls=False)
    world.gateway.update({"transformations": [swap("a.test")]})
    assert await key_seen(world, "http://a.test/") is None


@pytest.mark.parametrize(
    "rest", ["Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", "Host: b.test\r\n\r\n"]
)
async def test_an_ambiguous_request_goes_nowhere(world, rest):
    await ruled(world)
    reply = await world.send("a.test", f"POST / HTTP/1.1\r\nHost: a.test\r\n{rest}", server_name="a.test")
    assert reply.startswith("HTTP/1.1 400")
    assert world.dialled == []


@pytest.mark.parametrize("fault", ["unknown CA", "wrong name"])
async def test_a_server_with_a_bad_certificate_gets_no_request(world, fault):
    if fault == "unknown CA":
        world.public_ca = Authority()
    await world.web_server("a.test" if fault == "unknown CA" else "b.test")
    world.names["a.test"] = [PUBLIC]
    world.gateway.update({"transformations": [swap("a.test")]})
    response = await world.fetch("https://a.test/")
    assert (response.status, "certificate verify failed" in await response.text()) == (502, True)


async def test_a_client_that_distrusts_the_ca_is_explained_in_the_log(world):
    await ruled(world)
    with pytest.raises(aiohttp.ClientConnectorCertificateError):
        await world.fetch("https://a.test/", ssl=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    while not world.gateway.log():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    assert "trust the sandbox's CA" in world.gateway.log()[0]["reason"]


async def test_rules_change_under_a_kept_alive_connection(world):
    await world.web_server("a.test")
    client = await world.client()
    keys = []
    for key in (None, "1", "2", "3"):
        world.gateway.update({"addTransformations": [swap("a.test", {"x-api-key": key})] if key else []})
        async with client.get("https://a.test/") as response:
            keys.append((await response.json())["headers"].get("x-api-key"))
    assert (keys, len(world.dialled)) == ([None, "1", "2", "3"], 2)


async def test_a_restored_rule_fails_loudly_until_it_is_set_again(world):
    await ruled(world)
    world.gateway = world.new_gateway(json.loads(json.dumps(world.gateway.saved())))
    response = await world.fetch("https://a.test/")
    assert (response.status, "set the rule again" in await response.text(), world.dialled) == (502, True, [])
    world.gateway.update({"addTransformations": [swap("a.test")]})
    assert await key_seen(world) == "real-key"


async def test_an_event_arrives_before_the_response_ends_and_giving_up_reaches_the_server(world):
    abandoned = asyncio.Event()

    async def hold(request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"data: 1\n\n")
        try:
            await asyncio.Event().wait()
        finally:
            abandoned.set()

    await ruled(world, hold)
    async with (await world.client()).post("https://a.test/", data="x") as response:
        assert await response.content.readline() == b"data: 1\n"
    await abandoned.wait()


async def test_a_response_that_is_cut_short_is_not_made_to_look_whole(world):
    async def cut(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"half")
        request.transport.abort()
        return response

    await ruled(world, cut)
    with pytest.raises(aiohttp.ClientPayloadError):
        await world.fetch("https://a.test/")


async def test_a_large_body_streams_both_ways_at_once_in_flat_memory(world):
    async def mirror(request):
        response = web.StreamResponse()
        await response.prepare(request)
        async for chunk in request.content.iter_any():
            await response.write(chunk)
        return response

    async def body():
        for _ in range(1000):
            yield bytes(100_000)

    await ruled(world, mirror)
    client = await world.client()
    tracemalloc.start()
    try:
        async with client.post("https://a.test/", data=body(), expect100=True) as response:
            assert sum([len(chunk) async for chunk in response.content.iter_any()]) == 100_000_000
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


async def test_a_websocket_is_upgraded_with_its_credential(world):
    async def talk(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_str(request.headers["x-api-key"])
        async for message in socket:
            await socket.send_str(message.data.upper())
        return socket

    await ruled(world, talk)
    async with (await world.client()).ws_connect("wss://a.test/") as socket:
        assert await socket.receive_str() == "real-key"
        await socket.send_str("hi")
        assert await socket.receive_str() == "HI"


async def test_curl_preferring_http2_falls_back(world, tmp_path):
    needs.require(shutil.which("curl"), "needs curl")
    await ruled(world)
    (tmp_path / "ca.pem").write_bytes(world.gateway.ca_pem)
    entrance = f"::127.0.0.1:{await world.entrance('a.test', 443)}"
    flags = ["-q", "-sS", "--http2", "--noproxy", "*", "--cacert", tmp_path / "ca.pem", "--connect-to", entrance]
    curl = await asyncio.create_subprocess_exec("curl", *flags, "https://a.test/", stdout=asyncio.subprocess.PIPE)
    assert json.loads((await curl.communicate())[0])["headers"]["x-api-key"] == "real-key"


async def test_pipelined_head_and_http10_requests_are_answered(world):
    await ruled(world)
    requests = "HEAD /1 HTTP/1.1\r\nHost: a.test\r\n\r\nGET /2 HTTP/1.1\r\nHost: a.test\r\n\r\nGET /3 HTTP/1.0\r\n\r\n"
    reply = await world.send("a.test", requests, server_name="a.test")
    assert (reply.count("200 OK"), '"/1"' in reply, reply.index('"/2"') < reply.index('"/3"')) == (3, False, True)


async def test_a_server_that_closes_between_requests_is_dialled_again(world):
    closed = asyncio.Event()

    async def once(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 204 \r\n\r\n")
        writer.write_eof()
        asyncio.get_running_loop().call_later(0.05, closed.set)
        await reader.read()

    await world.service("a.test", 80, once)
    reader, writer = await world.connect("a.test", 80)
    for _ in range(2):
        writer.write(b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n")
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 204")
        await closed.wait()
    assert len(world.dialled) == 2


async def test_a_direct_response_takes_its_place_in_the_order(world):
    response = {"statusCode": 418, "body": "tea", "contentType": "text/plain", "headers": {"x-a": "1"}}
    await ruled(
        world, rules=[{"match": {"host": "a.test", "path": {"exact": "/tea"}}, "response": response}, swap("a.test")]
    )
    reply = await world.fetch("https://a.test/tea", "POST", data="x")
    assert (reply.status, await reply.text(), reply.headers["x-a"], world.dialled) == (418, "tea", "1", [])
    assert await key_seen(world) == "real-key"


async def test_a_route_gets_the_swapped_request_under_its_own_path(world):
    routes = {"*.test": await world.local(), "a.test": await world.local() + "/base/"}
    world.gateway.update({"routes": routes, "transformations": [swap("a.test")]})
    seen = await world.seen("https://a.test/v1?x=1")
    assert (seen["target"], seen["headers"]["host"], seen["headers"]["x-api-key"]) == (
        "/base/v1?x=1",
        "a.test",
        "real-key",
    )
    assert await key_seen(world, "http://a.test/") is None
    assert (await world.seen("https://b.test/v1"))["target"] == "/v1"
    assert world.looked_up == []


async def test_a_route_may_lead_to_a_local_https_server(world):
    port = await world.enter_async_context(http_server(tls=world.public_ca.server_context("127.0.0.1")))
    world.gateway.update({"routes": {"a.test": world.reachable(f"https://127.0.0.1:{port}")}})
    for scheme in ("http", "https"):
        assert (await world.seen(f"{scheme}://a.test/"))["headers"]["x-forwarded-proto"] == scheme


async def test_a_route_may_be_a_respx_router(world):
    async def events():
        yield b"one "
        yield b"two"

    router = respx.Router(base_url="https://a.test")
    made = router.post("/items", params={"q": "a b"}, json={"n": 1}).respond(201, json={"ok": True})
    router.get("/zipped").respond(content=gzip.compress(b"unzipped"), headers={"content-encoding": "gzip"})
    router.get("/events").mock(side_effect=lambda request: httpx.Response(200, content=events()))
    router.get("/down").mock(side_effect=httpx.ConnectError)
    routes = Routes({"a.test": router})
    world.push_async_callback(routes.close)
    url = world.reachable((await routes.open())["a.test"])
    world.gateway.update({"routes": {"a.test": url}, "transformations": [swap("a.test")]})

    response = await world.fetch("https://a.test/items?q=a+b", "POST", json={"n": 1})
    assert (response.status, await response.json()) == (201, {"ok": True})
    assert made.calls.last.request.headers["x-api-key"] == "real-key"
    assert await (await world.fetch("https://a.test/zipped")).text() == "unzipped"
    assert await (await world.fetch("https://a.test/events")).text() == "one two"
    assert (await world.fetch("https://a.test/down")).status == 502
    assert "no answer for GET https://a.test/other" in await (await world.fetch("https://a.test/other")).text()
