"""A model's URL opens its API, and nothing else of its server."""

import asyncio
import socket
from urllib.parse import urlsplit

import pytest
from aiohttp import web

from harness.errors import SettingsError
from mock_sandbox.gateway import model_route_to, needs_model_route, policy_for
from tests.support.gateway import echo, ending, swap

NAME = "a.model.internal"
CHAT = f"https://{NAME}/v1/chat/completions"


@pytest.fixture
async def reached(world):
    """The paths that the model's server was asked for."""
    paths = []

    async def serve(request):
        paths.append(request.raw_path)
        if "redirect" in request.query:
            raise web.HTTPTemporaryRedirect("/api/pull")
        return await echo(request)

    world.url = await world.local(serve)
    world.gateway.update({"modelRoutes": {NAME: f"{world.url}/v1"}, "addTransformations": [swap(NAME)]})
    return paths


def raw(line, *headers, body=""):
    return "\r\n".join([f"{line} HTTP/1.1", f"host: {NAME}", *headers, "", body])


@pytest.mark.parametrize(
    "policy",
    ["allow-all", "routes-only", {"mode": "custom", "allowedHosts": ["a.test"], "deniedCIDRs": ["127.0.0.0/8"]}],
)
async def test_the_model_gets_its_own_host_and_the_key_under_any_policy(world, reached, policy):
    world.gateway.update({"policy": policy_for(policy, []), "routes": {}})
    assert world.gateway.may_resolve(NAME)
    seen = await world.seen(f"{CHAT}?beta=true", "POST", data="{}")
    assert (seen["target"], seen["body"]) == ("/v1/chat/completions?beta=true", "{}")
    assert (seen["headers"]["host"], seen["headers"]["x-api-key"]) == (urlsplit(world.url).netloc, "real-key")
    direct = await world.send("127.0.0.1", raw("GET /v1/models"), port=urlsplit(world.url).port)
    assert direct.startswith("HTTP/1.1 403")


@pytest.mark.parametrize(
    "request_text",
    [
        raw("POST /api/pull"),
        raw("DELETE /api/delete"),
        raw("GET /slots"),
        raw("POST /v1/load_lora_adapter"),
        raw("POST /v1/models/load"),
        raw("DELETE /v1/models/qwen3"),
        raw("POST /chat/completions"),
        raw("GET /v1/models/.."),
        raw("GET /v1/models/../../slots"),
        raw("GET /v1/models/%2e%2e%2f%2e%2e%2fslots"),
        raw("GET /v1/models/a\\..\\..\\..\\slots"),
        raw("POST /v1/chat/completions;/../../../api/pull"),
        raw("POST //v1/chat/completions"),
        raw("POST /api/pull?/v1/chat/completions"),
        raw(f"POST https://{NAME}/v1/chat/completions"),
        raw(f"CONNECT {NAME}:443"),
        raw("GET /v1/models", "connection: upgrade", "upgrade: websocket"),
        raw("GET /v1/models", "content-length: 2", body="{}"),
        raw("POST /v1/chat/completions", "x-original-url: /api/pull"),
    ],
    ids=lambda text: text.replace(f" HTTP/1.1\r\nhost: {NAME}", "").strip(),
)
async def test_any_other_request_is_refused(world, reached, request_text):
    assert (await world.send(NAME, request_text, server_name=NAME)).startswith("HTTP/1.1 403")
    assert (world.dialled, world.gateway.log()[-1]["verdict"]) == ([], "denied")


async def test_a_second_request_on_the_connection_does_not_pass(world, reached):
    answer = await world.send(NAME, raw("GET /v1/models") + raw("POST /api/pull"), server_name=NAME)
    assert '"connection": "close"' in answer
    assert reached == ["/v1/models"]


async def test_a_redirect_is_judged_like_any_request(world, reached):
    assert (await world.fetch(f"{CHAT}?redirect=1", "POST")).status == 403
    assert reached == ["/v1/chat/completions?redirect=1"]


async def test_other_ports_and_protocols_dial_nothing(world, reached):
    assert (await world.fetch(f"https://{NAME}:8443/v1/models")).status == 403
    assert (await world.fetch(f"http://{NAME}:443/v1/models")).status == 403
    for server_name in (NAME, None):
        reader, writer = await world.connect(NAME, server_name=server_name)
        writer.write(b"\x00\x01 not HTTP\r\n\r\n")
        assert await ending(reader) == "reset"
    assert world.dialled == []


async def test_a_model_on_the_network_is_called_over_tls_that_is_verified(world):
    await world.web_server("gpu.test", address="192.168.1.9", port=8443)
    world.gateway.update({"modelRoutes": {NAME: "https://gpu.test:8443"}})
    assert (await world.seen(f"https://{NAME}/v1/messages", "POST"))["headers"]["host"] == "gpu.test:8443"
    world.gateway.update({"modelRoutes": {NAME: "https://192.168.1.9:8443"}})
    assert (await world.fetch(f"https://{NAME}/v1/messages", "POST")).status == 502


async def test_a_model_on_the_loopback_of_ipv6_is_reached(world):
    await world.web_server("::1", address="::1", port=8080, tls=False)
    world.gateway.update({"modelRoutes": {NAME: "http://[::1]:8080/v1"}})
    assert (await world.seen(CHAT, "POST"))["headers"]["host"] == "[::1]:8080"


async def test_deny_all_refuses_a_new_route_and_closes_an_old_one_while_it_lasts(world, reached):
    world.gateway.update({"policy": policy_for("deny-all", [])})
    with pytest.raises(SettingsError, match=r"deny-all.*routes-only"):
        world.gateway.update({"modelRoutes": {NAME: f"{world.url}/v1"}})
    assert "the network policy is deny-all" in await (await world.fetch(CHAT, "POST")).text()
    world.gateway.update({"policy": policy_for("routes-only", [])})
    assert (await world.fetch(CHAT, "POST")).status == 200


async def test_no_key_follows_the_name_to_another_server(world, reached):
    world.gateway.update({"addTransformations": [swap("*")], "modelRoutes": {NAME: f"{await world.local()}/v1"}})
    assert "x-api-key" not in (await world.seen(CHAT, "POST"))["headers"]


async def test_a_closed_route_leaves_nothing_in_the_saved_settings(world, reached):
    world.gateway.update({"modelRoutes": {NAME: None}})
    assert NAME not in str(world.gateway.saved())


async def test_a_model_that_is_down_is_named(world):
    world.gateway.update({"modelRoutes": {NAME: "http://127.0.0.1:9/v1"}})
    assert "the model at http://127.0.0.1:9/v1 cannot be reached" in await (await world.fetch(CHAT, "POST")).text()


@pytest.mark.parametrize(
    ("host", "routed", "needs"),
    [
        ("LocalHost", ["*"], True),
        ("::1", [], True),
        ("0.0.0.0", [], True),
        ("192.168.1.9", [], True),
        ("gpu.local", [], True),
        ("private.test", [], True),
        ("private.test", ["*.test"], False),
        ("public.test", [], False),
        ("unknown.test", [], False),
        ("11.0.0.1", [], False),
    ],
)
async def test_which_hosts_need_a_model_route(host, routed, needs, monkeypatch):
    async def look_up(name, port):
        if name == "unknown.test":
            raise socket.gaierror
        return [(2, 1, 6, "", ("10.0.0.7" if name == "private.test" else "11.0.0.1", 0))]

    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", look_up)
    assert await needs_model_route(host, routed) == needs


def test_the_address_that_a_server_prints_is_dialled_as_loopback():
    assert model_route_to(urlsplit("http://0.0.0.0:8000/v1")) == "http://127.0.0.1:8000/v1"
    assert model_route_to(urlsplit("http://[::]:8000")) == "http://[::1]:8000"


def test_a_url_with_a_login_is_refused_and_not_quoted():
    with pytest.raises(SettingsError, match="no login") as refusal:
        model_route_to(urlsplit("http://me:quince@localhost:8000"))
    assert "quince" not in str(refusal.value)
