"""What the gateway asks of the host's proxy, and what it does not. This proxy only takes notes: it dials nothing."""

import asyncio
import base64
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from mock_sandbox.gateway.outbound import dialling, lookups
from mock_sandbox.gateway.registries import Registries
from tests.support.gateway import PUBLIC, ending, tcp_server

URL = "http://me:hunter2~~@proxy.test:3128"
TOKEN = base64.b64encode(b"me:hunter2~~").decode()
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


@pytest.fixture
async def proxy(world):
    """`asked` has the first line of each request, and `heads` all of it. It gives `answer` to each."""
    notes = SimpleNamespace(asked=[], heads=[], answer=OK)

    async def serve(reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        notes.heads.append(head)
        notes.asked.append(head.partition(" HTTP/")[0])
        if head.startswith("CONNECT"):
            writer.write(b"HTTP/1.0 200 OK\r\n\r\n")
            await reader.readuntil(b"\r\n\r\n")
        writer.write(notes.answer)
        await reader.read()

    world.listeners["proxy.test", 3128] = await world.enter_async_context(tcp_server(serve))
    world.gateway = world.new_gateway(HTTPS_PROXY=URL, HTTP_PROXY=URL, NO_PROXY="direct.test,12.0.0.0/8")
    return notes


async def get(world, host, target="/", method="GET", more=""):
    request = f"{method} {target} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n{more}\r\n"
    return await world.send(host, request, port=80)


def custom(**lists):
    return {"policy": {"mode": "custom", **lists}}


@pytest.mark.parametrize("addresses", [None, [PUBLIC]])
async def test_allow_all_gives_the_proxy_a_public_name_whether_or_not_the_host_knows_it(world, proxy, addresses):
    if addresses:
        world.names["a.example.test"] = addresses
    assert "200 OK" in await get(world, "a.example.test", "/x?y")
    assert proxy.asked == ["GET http://a.example.test/x?y"]
    assert f"Proxy-Authorization: Basic {TOKEN}\r\n" in proxy.heads[0]
    assert world.dialled == [("proxy.test", 3128)]


@pytest.mark.parametrize(
    "host",
    [
        *("10.0.0.5", "127.0.0.1", "169.254.0.9", "::1", "::ffff:10.0.0.5"),
        *("2130706433", "127.1", "0x7f.0.0.0x1", "012.0.0.5"),
        *("wiki", "localhost", "a.localhost", "printer.local", "db.internal", "git.corp", "nas.home.arpa"),
        *("private.example.test", "mixed.example.test"),
    ],
)
async def test_allow_all_keeps_private_places_from_the_proxy(world, proxy, host):
    world.names = {"private.example.test": ["10.0.0.5"], "mixed.example.test": [PUBLIC, "10.0.0.5"]}
    world.names |= {name: ["127.0.0.1"] for name in ("localhost", "a.localhost", "printer.local")}
    assert "is not a public" in await get(world, host)
    assert (world.dialled, world.gateway.log()[-1]["verdict"]) == ([], "denied")


async def test_a_host_that_the_policy_rules_out_reaches_neither_the_resolver_nor_the_proxy(world, proxy):
    world.gateway.update(custom(allowedHosts=["a.example.test"]))
    assert "403" in await get(world, "b.example.test")
    assert (world.looked_up, world.dialled) == ([], [])


async def test_an_internal_name_passes_by_its_exact_name_or_as_a_registry(world, proxy):
    world.registries = Registries(("http://mirror/simple",))
    world.gateway.update(custom(allowedHosts=["*", "wiki"]))
    assert ["200 OK" in await get(world, host) for host in ("wiki", "mirror", "other")] == [True, True, False]
    assert proxy.asked == ["GET http://wiki/", "GET http://mirror/"]


@pytest.mark.parametrize(
    "lists", [{"allowedHosts": ["a.example.test"], "deniedCIDRs": ["13.0.0.0/8"]}, {"allowedCIDRs": ["11.0.0.0/8"]}]
)
async def test_where_a_range_decides_the_proxy_gets_the_address_that_was_judged_or_nothing(world, proxy, lists):
    world.gateway.update(custom(**lists))
    assert "ranges cannot be applied" in await get(world, "a.example.test")
    assert world.dialled == []

    world.gateway = world.new_gateway(world.gateway.saved(), HTTP_PROXY=URL)
    world.names["a.example.test"] = ["13.0.0.1", PUBLIC]
    assert "200 OK" in await get(world, "a.example.test")
    assert proxy.asked == [f"CONNECT {PUBLIC}:80"]


async def test_a_new_denied_range_cuts_a_connection_whose_address_the_proxy_chose(world, proxy):
    reader, writer = await world.connect("a.example.test", 443)
    writer.write(b"\0not HTTP\r\n\r\n")
    assert await reader.readexactly(len(OK)) == OK
    world.gateway.update(custom(allowedHosts=["*"], deniedCIDRs=["13.0.0.0/8"]))
    assert await ending(reader) == "reset"
    assert "ranges cannot be applied" in world.gateway.log()[-1]["reason"]


async def test_a_bootstrap_reaches_its_registries_under_any_policy_with_no_lookup(world, proxy):
    world.registries = Registries(("http://mirror.corp/simple",))
    world.gateway.update(custom(allowedHosts=[], deniedCIDRs=["0.0.0.0/0"]))
    await world.gateway.begin_bootstrap()
    assert "200 OK" in await get(world, "mirror.corp")
    assert (proxy.asked, world.looked_up) == (["GET http://mirror.corp/"], [])


async def test_routes_models_private_ranges_and_no_proxy_go_directly(world, proxy):
    await world.web_server("www.direct.test", port=80, tls=False)
    await world.web_server("ranged.example.test", address="12.0.0.1", port=80, tls=False)
    await world.web_server("gpu.example.test", address="10.0.0.5", port=80, tls=False)
    routes = {"routed.test": await world.local(), "near.test": "http://gpu.example.test"}
    world.gateway.update({"routes": routes, "modelRoutes": {"m.model.internal": "http://gpu.example.test/v1"}})
    world.gateway.update(custom(allowedHosts=["*"], allowedCIDRs=["10.0.0.0/8"]))
    urls = ["http://www.direct.test/", "http://ranged.example.test/", "https://routed.test/"]
    for url in (*urls, "https://near.test/", "https://m.model.internal/v1/models"):
        assert "proxy-authorization" not in (await world.seen(url))["headers"]
    assert "200 OK" in await get(world, "10.0.0.5")
    assert proxy.asked == []


async def test_a_route_to_a_server_outside_takes_the_proxy(world, proxy):
    world.gateway.update({"routes": {"api.test": "http://staging.example.test:8080/v2"}})
    assert (await world.fetch("https://api.test/x")).status == 200
    assert proxy.asked == ["GET http://staging.example.test:8080/v2/x"]


async def test_a_resolver_that_never_answers_is_asked_once_and_not_waited_for(world, proxy, monkeypatch):
    monkeypatch.setattr(lookups, "_WAIT_SECONDS", 0.05)
    gives_up, asked = asyncio.Event(), []

    async def silent(name):
        asked.append(name)
        await gives_up.wait()
        raise OSError("Temporary failure in name resolution")

    monkeypatch.setattr(world, "_resolve", silent)
    world.gateway = world.new_gateway(HTTP_PROXY=URL)
    answers = await asyncio.gather(*(get(world, "a.example.test") for _ in range(3)))
    gives_up.set()
    assert (["200 OK" in answer for answer in answers], asked) == ([True] * 3, ["a.example.test"])


async def test_a_request_cannot_name_another_server_to_the_proxy(world, proxy):
    more = "Proxy-Authorization: theirs\r\nMax-Forwards: 0\r\n"
    await world.send("a.example.test", f"GET http://wiki/x HTTP/1.0\r\nHost: wiki\r\n{more}\r\n", port=80)
    assert proxy.asked == ["GET http://a.example.test/x"]
    assert [word for word in ("wiki", "theirs", "Max-Forwards") if word in proxy.heads[0]] == []
    for method, target in [("CONNECT", "wiki:443"), ("TRACE", "/"), ("GET", "@wiki/"), ("GET", "ftp://wiki/")]:
        assert "200 OK" not in await get(world, "a.example.test", target, method)
    assert len(proxy.asked) == 1


async def test_a_websocket_gets_a_tunnel(world, proxy):
    await get(world, "a.example.test", more="Upgrade: websocket\r\n")
    assert proxy.asked == ["CONNECT a.example.test:80"]


@pytest.mark.parametrize("spelling", [TOKEN, quote(TOKEN, safe="")])
async def test_an_error_page_that_repeats_the_login_stays_outside(world, proxy, spelling):
    page = f"{'.' * 500_000}Your request had Proxy-Authorization: Basic {spelling}"
    proxy.answer = f"HTTP/1.1 400 Bad\r\nContent-Length: {len(page)}\r\n\r\n{page}".encode()
    answer = await get(world, "a.example.test")
    assert "proxy.test:3128 (HTTP_PROXY) does not allow a.example.test:80 (400)" in answer
    assert spelling not in answer + str(world.gateway.log())


@pytest.mark.parametrize("size", [0, 10, 3_000_000])
async def test_a_servers_own_error_page_passes_whole(world, proxy, size):
    proxy.answer = f"HTTP/1.1 404 Not Found\r\nContent-Length: {size}\r\n\r\n{'x' * size}".encode()
    response = await world.fetch("http://a.example.test/")
    assert (response.status, await response.text()) == (404, "x" * size)


async def test_a_socks_proxy_stops_what_would_take_it_and_nothing_goes_directly_instead(world):
    await world.web_server("a.example.test")
    world.gateway = world.new_gateway(ALL_PROXY="socks5://proxy.test:1080")
    response = await world.fetch("https://a.example.test/")
    assert (response.status, "ALL_PROXY names a socks5 proxy" in await response.text()) == (502, True)
    assert world.dialled == []
    world.gateway.update({"routes": {"routed.test": await world.local()}})
    await world.seen("https://routed.test/")


@pytest.mark.parametrize(("given", "scheme"), [("HTTPS_PROXY", "http"), ("HTTP_PROXY", "https")])
async def test_an_unknown_name_points_to_the_variable_that_is_not_set(world, given, scheme):
    world.gateway = world.new_gateway(**{given: URL}, NO_PROXY="direct.test")
    response = await world.fetch(f"{scheme}://a.example.test/")
    assert (response.status, f"{scheme.upper()}_PROXY is not set" in await response.text()) == (502, True)
    assert "_PROXY" not in await get(world, "direct.test")
    assert world.dialled == []


async def test_a_plain_proxy_that_is_given_as_https_is_not_waited_for(world, proxy, monkeypatch):
    monkeypatch.setattr(dialling, "DIAL_SECONDS", 0.2)
    world.gateway = world.new_gateway(HTTP_PROXY="https://proxy.test:3128")
    assert "Most proxies take http://" in await asyncio.wait_for(get(world, "a.example.test"), 10)
