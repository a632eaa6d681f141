"""Who gets through. The resolver and the dialler are fakes, so no guarded address is ever really dialled."""

import asyncio
import json
from urllib.parse import urlsplit

import pytest
from aiohttp import web

from harness.errors import SettingsError
from harness.sandbox.network.policy import EgressRecord
from mock_sandbox.gateway import gateway as gateway_module
from mock_sandbox.gateway import policy_for
from mock_sandbox.gateway.registries import Registries
from tests.support.gateway import PUBLIC, swap

GET = "GET / HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n"


def allow(world, *hosts, **more):
    world.gateway.update({"policy": {"mode": "custom", "allowedHosts": list(hosts), **more}})


async def shout(reader, writer):
    while data := await reader.read(100):
        writer.write(data.upper())
    writer.write(b"bye")


async def test_a_denied_host_sees_no_connection_and_the_client_learns_why(world):
    await world.web_server("a.test")
    await world.web_server("b.test", address="11.0.0.2")
    allow(world, "a.test")
    await world.seen("https://a.test/")
    for url in ("https://b.test/x?token=hunter2", "http://b.test/x"):
        response = await world.fetch(url, "POST", data=b"x" * 1_000_000)
        assert response.status == 403
        assert "b.test is not among the hosts" in await response.text()
    assert (world.looked_up, world.dialled) == (["a.test"], [(PUBLIC, 443)])
    log = [EgressRecord.model_validate(record) for record in world.gateway.log()]
    assert [(r.host, r.port, r.verdict, r.rule, r.path, r.status) for r in log] == [
        ("a.test", 443, "allowed", "a.test", None, None),
        ("b.test", 443, "denied", "custom", "/x", 403),
        ("b.test", 80, "denied", "custom", "/x", 403),
    ]


async def test_deny_all_stops_dns_routes_and_addresses(world):
    world.gateway.update({"routes": {"a.test": await world.local()}, "transformations": [swap("a.test")]})
    assert world.gateway.may_resolve("a.test")
    world.gateway.update({"policy": policy_for("deny-all", [])})
    assert not world.gateway.may_resolve("a.test")
    assert "deny-all" in await world.send("a.test", GET, server_name="a.test")
    assert "deny-all" in await world.send(PUBLIC, GET, port=80)
    with pytest.raises(ConnectionResetError):
        await world.send(PUBLIC, "hello", port=7)
    assert world.looked_up == world.dialled == []
    assert [(r["port"], r["verdict"]) for r in world.gateway.log()] == [(p, "denied") for p in (None, 443, 80, 7)]


@pytest.mark.parametrize("address", ["127.0.0.1", "10.0.0.5", "169.254.1.1", "::ffff:10.0.0.5"])
async def test_allow_all_does_not_dial_a_private_address(world, address):
    world.names["a.test"] = [address]
    assert "not a public address" in await world.send("a.test", GET, server_name="a.test")
    assert "not a public address" in await world.send(address, GET, port=80)
    assert world.dialled == []


async def test_of_a_names_addresses_only_the_allowed_are_dialled_in_turn(world):
    await world.web_server("a.test")
    world.names["a.test"] = ["10.0.0.5", "11.0.0.9", PUBLIC]
    await world.seen("https://a.test/")
    assert (world.looked_up, world.dialled) == (["a.test"], [("11.0.0.9", 443), (PUBLIC, 443)])


@pytest.mark.parametrize("policy", [{"allowedHosts": ["a.test"]}, {"allowedCIDRs": ["10.0.0.0/8"]}])
async def test_a_private_host_is_opened_by_its_name_or_its_range(world, policy):
    await world.web_server("a.test", address="10.0.0.5")
    world.gateway.update({"policy": {"mode": "custom", **policy}})
    await world.seen("https://a.test/")
    world.gateway.update({"policy": {"mode": "custom", **policy, "deniedCIDRs": ["10.0.0.4/30"]}})
    assert "10.0.0.4/30" in await (await world.fetch("https://a.test/")).text()


async def test_tls_is_judged_by_the_server_it_names(world):
    await world.web_server("a.test")
    allow(world, "a.test")
    assert "b.test is not among" in await world.send("a.test", GET, server_name="b.test")
    assert world.dialled == []
    assert "200 OK" in await world.send("11.9.9.9", GET, server_name="a.test")
    assert world.dialled == [(PUBLIC, 443)]


async def test_any_tcp_protocol_passes_and_may_half_close(world):
    await world.service("a.test", 6379, shout)
    reader, writer = await world.connect("a.test", 6379)
    writer.write(b"ping")
    assert await reader.readexactly(4) == b"PING"
    writer.write_eof()
    assert await reader.read() == b"bye"


@pytest.mark.parametrize("tls", [False, True])
async def test_a_server_may_speak_first_even_on_a_host_with_a_rule(world, tls):
    async def greet(reader, writer):
        writer.write(b"220 ")
        await shout(reader, writer)

    await world.service("a.test", 25, greet, tls=tls)
    world.gateway.update({"transformations": [swap("a.test")]})
    reader, writer = await world.connect("a.test", 25, server_name="a.test" if tls else None)
    assert await reader.readexactly(4) == b"220 "
    writer.write(b"helo")
    assert await reader.readexactly(4) == b"HELO"
    assert tls or world.dialled == [(PUBLIC, 25)]


async def test_a_client_that_is_slow_to_speak_still_gets_its_rule(world):
    await world.web_server("a.test", port=8443)
    world.gateway.update({"transformations": [swap("a.test")]})
    reader, writer = await world.connect("a.test", 8443)
    while not world.dialled:  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    await writer.start_tls(world.trust(), server_hostname="a.test")
    writer.write(GET.encode())
    assert b"real-key" in await reader.read()


async def test_a_new_policy_cuts_only_the_connections_it_rules_out(world):
    ends = {}
    for name, address in (("a.test", PUBLIC), ("b.test", "11.0.0.2")):
        await world.service(name, 7, shout, address=address)
        reader, writer = ends[name] = await world.connect(name, 7)
        writer.write(b"x")
        await reader.readexactly(1)
    allow(world, "a.test")
    with pytest.raises(ConnectionResetError):
        await ends["b.test"][0].read()
    ends["a.test"][1].write(b"y")
    assert await ends["a.test"][0].readexactly(1) == b"Y"
    assert "was cut" in world.gateway.log()[-1]["reason"]


async def test_a_refused_update_changes_nothing(world):
    with pytest.raises(SettingsError, match="line break"):
        world.gateway.update({"policy": {"mode": "deny-all"}, "transformations": [swap("a.test", {"x": "\n"})]})
    assert world.gateway.may_resolve("a.test")


async def test_a_host_that_is_down_gives_502_with_the_cause(world):
    response = await world.fetch("http://nowhere.test/")
    assert (response.status, "not known" in await response.text()) == (502, True)


async def test_tls_only_admits_plain_http_by_range_alone(world):
    await world.web_server("a.test", port=80, tls=False)
    world.gateway.update({"tlsOnly": True})
    allow(world, "a.test")
    assert not world.gateway.may_resolve("b.test")
    assert "over TLS only" in await (await world.fetch("http://a.test/")).text()
    allow(world, "a.test", allowedCIDRs=[PUBLIC])
    await world.seen("http://a.test/")


async def test_a_private_registry_counts_as_public_on_its_own_port(world):
    await world.web_server("mirror.test", address="10.0.0.5")
    world.registries = Registries(("https://mirror.test/simple",))
    await world.seen("https://mirror.test/")
    assert (await world.fetch("https://mirror.test:8443/")).status == 403
    allow(world, "a.test")
    assert (await world.fetch("https://mirror.test/")).status == 403


async def test_registries_are_open_under_deny_all_only_while_bootstrapping(world):
    await world.web_server("mirror.test", address="10.0.0.5")
    await world.web_server("npm.test")
    world.registries = Registries(("https://me:p%40ss@mirror.test/simple",))
    world.gateway.update({"policy": {"mode": "deny-all"}})
    await world.gateway.begin_bootstrap(also=["https://npm.test/\n"])
    assert [world.gateway.may_resolve(name) for name in ("mirror.test", "npm.test", "a.test")] == [True, True, False]
    assert (await world.seen("https://mirror.test/"))["headers"]["authorization"] == "Basic bWU6cEBzcw=="
    assert "authorization" not in (await world.seen("https://npm.test/"))["headers"]
    world.gateway.end_bootstrap()
    assert not world.gateway.may_resolve("mirror.test")
    assert (await world.fetch("https://mirror.test/")).status == 403


@pytest.fixture
async def index_requests(world):
    """What is asked of a default index whose files are at files.test, which has a private address."""
    paths = []

    async def project_page(request):
        paths.append(request.path)
        return web.Response(text='<a href="https://files.test/a/pip-1.whl">1</a> <a href="../pip-2.whl">2</a>')

    index = f"{await world.local(project_page)}/simple"
    world.registries = Registries((index,), default_index=index)
    await world.web_server("files.test", address="10.0.0.6")
    return paths


async def test_the_default_index_is_asked_for_its_file_host_once_a_bootstrap_would_be_refused(world, index_requests):
    world.gateway.update({"policy": {"mode": "deny-all"}})
    assert not await world.gateway.answer_lookup("files.test")
    await world.gateway.begin_bootstrap()
    assert index_requests == []
    assert [await world.gateway.answer_lookup(name) for name in ("files.test", "a.test")] == [True, False]
    await world.seen("https://files.test/")
    assert index_requests == ["/simple/pip/"]
    world.gateway.end_bootstrap()
    assert (await world.fetch("https://files.test/")).status == 403


@pytest.mark.parametrize("mode", ["deny-all", "allow-all"])
async def test_a_bootstrap_reaches_the_file_host_without_a_visit_to_the_index(world, index_requests, mode):
    world.gateway.update({"policy": {"mode": mode}})
    await world.gateway.begin_bootstrap()
    await world.seen("https://files.test/")


async def test_a_private_file_host_counts_as_public_after_a_visit_to_its_private_index(world, index_requests):
    assert (await world.fetch("https://files.test/")).status == 403
    assert index_requests == []
    index = urlsplit(world.registries.default_index)
    reader, writer = await world.connect(index.hostname, index.port)
    writer.write(GET.encode())
    assert b" 200 " in await reader.readline()
    await world.seen("https://files.test/")


async def test_a_default_index_that_fails_opens_no_host(world):
    async def fail(request):
        return web.Response(status=503, text='<a href="https://files.test/">status</a>')

    index = await world.local(fail)
    world.registries = Registries((index,), default_index=index)
    world.gateway.update({"policy": {"mode": "deny-all"}})
    await world.gateway.begin_bootstrap()
    assert not await world.gateway.answer_lookup("files.test")


async def test_names_from_a_tampered_guest_are_refused_and_logged_harmlessly(world):
    assert not world.gateway.may_resolve("\x1b[2J" + "a" * 1000)
    for host, port in (("a\n.test", 80), ("a.test", 70000)):
        with pytest.raises(ConnectionResetError):
            await (await world.connect(host, port))[0].read()
    assert world.looked_up == []
    assert all(record["host"].isprintable() for record in world.gateway.log())
    assert len(json.dumps(world.gateway.log())) < 1000


async def test_a_sandbox_cannot_hold_connections_past_the_limit(world, monkeypatch):
    monkeypatch.setattr(gateway_module, "CONNECTIONS", 1)
    await world.service("a.test", 7, shout)
    reader, writer = await world.connect("a.test", 7)
    writer.write(b"x")
    await reader.readexactly(1)
    with pytest.raises(ConnectionResetError):
        await (await world.connect("a.test", 7))[0].read()
    assert "open already" in world.gateway.log()[-1]["reason"]
