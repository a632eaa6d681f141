"""Each client on the host, through a real proxy to servers on loopback."""

import asyncio
import os
import re
import socket
import ssl
import subprocess
from contextlib import asynccontextmanager
from urllib.parse import unquote

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from harness.bridge.host.transport import open_link
from harness.errors import GitError, SettingsError
from harness.sandbox.network.host_proxy import PROXY_VARIABLE, ProxyError, ProxySettings
from harness.sandbox.project.clone import check_out
from mock_sandbox import CassetteError, RecordedModel
from mock_sandbox.conversation.model_server import list_models
from mock_sandbox.gateway.outbound.diagnosis import diagnose_network, explain_build_failure
from mock_sandbox.gateway.outbound.relay import ProxyRelay
from mock_sandbox.gateway.registries import find_file_hosts
from tests.support.cassettes import post, request
from tests.support.gateway import echo, http_server, swap
from tests.support.squid import BLOCKED, SITE, running_squid

REMEDIES = {
    "wrong password": r"refused the user name or password \(407\)\. Set HTTPS?_PROXY to",
    "no password": r"wants a password \(407\)",
    "blocked": r"does not allow blocked\.example\.test:\d+ \(403\)\. Ask its administrator",
    "dead": r"does not answer \(.*\)\. Check its address",
}


@pytest.fixture(scope="module")
def squid():
    with running_squid() as squid:
        yield squid


@pytest.fixture(autouse=True)
def host(monkeypatch, squid):
    """A host with no proxy of the machine's, which knows no names. Calling it sets variables."""
    look_up = socket.getaddrinfo

    def only_loopback(name, *rest, **options):
        if name != "127.0.0.1":
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return look_up(name, *rest, **options)

    def set_variables(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    for name in filter(PROXY_VARIABLE.fullmatch, list(os.environ)):
        monkeypatch.delenv(name)
    set_variables({"SSL_CERT_FILE": squid.servers_file, "GIT_SSL_CAINFO": squid.servers_file})
    return set_variables


@pytest.fixture(params=REMEDIES)
def trouble(request, squid):
    """Variables and a host with which the proxy does not serve, and what the user must then be told."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        variables = {
            "wrong password": squid.variables(password="wr0ng-4711"),
            "no password": dict.fromkeys(squid.variables(), f"127.0.0.1:{squid.port}"),
            "blocked": squid.variables(),
            "dead": squid.variables(closed.getsockname()[1]),
        }
        yield variables[request.param], BLOCKED if request.param == "blocked" else SITE, REMEDIES[request.param]


def assert_tells(text, remedy, variables):
    token = ProxySettings(variables).server().token
    assert re.search(remedy, text), text
    assert "4711" not in text and not (token and token in text)


@asynccontextmanager
async def site(squid, handler=echo):
    """Gives the URLs of a server that only the proxy can find: HTTPS, then HTTP."""
    server = RawTestServer(handler, port=squid.tls_port)
    await server.start_server(ssl=squid.servers.server_context(SITE))
    try:
        async with http_server(handler) as port:
            yield f"https://{SITE}:{squid.tls_port}", f"http://{SITE}:{port}"
    finally:
        await server.close()


def behind(world, squid, variables, trusted):
    for port in (squid.port, squid.opening_port):
        world.reachable(f"http://127.0.0.1:{port}")
    world.gateway = world.new_gateway(**variables, SSL_CERT_FILE=str(trusted))


@pytest.mark.parametrize("opens_tls", [False, True])
async def test_the_gateway_carries_https_plain_http_and_header_rules(world, squid, opens_tls):
    port, trusted = (squid.opening_port, squid.ca_file) if opens_tls else (squid.port, squid.servers_file)
    behind(world, squid, squid.variables(port), trusted)
    async with site(squid) as (secure, plain):
        passed = [await world.seen(f"{url}/a?b", "POST", data="x" * 300_000) for url in (secure, plain)]
        world.gateway.update({"transformations": [swap(SITE)]})
        rewritten = await world.seen(secure, headers={"x-api-key": "placeholder"})
    assert [(seen["target"], len(seen["body"])) for seen in passed] == [("/a?b", 300_000)] * 2
    assert ["via" in seen["headers"] for seen in passed] == [opens_tls, True]
    assert rewritten["headers"]["x-api-key"] == "real-key"
    assert not any("proxy-authorization" in seen["headers"] for seen in (*passed, rewritten))
    log = [(record["verdict"], record.get("status")) for record in world.gateway.log() if record["host"] == SITE]
    cut_by_the_new_rule = ("denied", None)
    assert log == [("allowed", None), ("allowed", 200), cut_by_the_new_rule, ("rewritten", 200)]
    assert "4711" not in str(world.gateway.saved())


@pytest.mark.parametrize("way", ["tunnel", "opened", "plain"])
async def test_a_sandbox_and_the_egress_log_are_told_what_is_wrong(world, squid, trouble, way):
    variables, name, remedy = trouble
    behind(world, squid, variables, squid.servers_file)
    world.gateway.update({"transformations": [swap(name)] if way == "opened" else []})
    response = await world.fetch(f"{'http' if way == 'plain' else 'https'}://{name}:{squid.tls_port}/")
    assert response.status == 502
    assert_tells(await response.text(), remedy, variables)
    assert_tells(world.gateway.log()[-1]["reason"], remedy, variables)


async def test_an_unknown_ca_gets_no_key_and_the_answer_says_how_to_add_it(world, squid):
    behind(world, squid, squid.variables(squid.opening_port), squid.servers_file)
    world.gateway.update({"transformations": [swap(SITE)]})
    async with site(squid) as (secure, _):
        response = await world.fetch(secure)
    assert response.status == 502
    assert_tells(
        await response.text(), "certificate verify failed.*update-ca-certificates.*Keychain", squid.variables()
    )


async def curl(*arguments, env):
    process = await asyncio.create_subprocess_exec(
        "curl", "-sS", *arguments, env={"PATH": os.environ["PATH"], **env}, stdout=subprocess.PIPE
    )
    return (await process.communicate())[0].decode()


async def test_the_relay_serves_those_who_have_its_own_login_while_it_runs(squid):
    async with site(squid) as urls, ProxyRelay(squid.variables()) as relay:
        env = relay.variables()
        assert "4711" not in str(env)
        fetched = await curl("--cacert", squid.servers_file, *(f"{url}/{n}" for url in urls for n in "ab"), env=env)
        assert (fetched.count('"target": "/a"'), fetched.count('"target": "/b"')) == (2, 2)
        assert "proxy-" not in fetched
        stranger = {"http_proxy": relay.url.rpartition("@")[2]}
        assert await curl("-o", os.devnull, "-w", "%{http_code}", urls[1], env=stranger) == "407"
    assert await curl("-w", "%{exitcode}", urls[1], env=env) == "7"  # curl's code for a failure to connect


async def test_the_relay_keeps_what_was_wrong(squid, trouble):
    variables, name, remedy = trouble
    async with ProxyRelay(variables) as relay:
        await curl(f"https://{name}/", env=relay.variables())
        assert_tells(await curl(f"http://{name}/", env=relay.variables()), remedy, variables)
    assert len(relay.problems) == 2
    assert_tells(relay.problems[0], remedy, variables)


async def test_the_index_probe_the_model_probe_and_a_recording_take_the_proxy(squid, host, tmp_path):
    async def answer(_):
        return web.json_response({"data": [{"id": "m"}], "link": "href='https://files.example.test/a'"})

    host(squid.variables(squid.opening_port) | {"SSL_CERT_FILE": squid.ca_file})
    async with site(squid, answer) as urls:
        for url in urls:
            assert await asyncio.to_thread(find_file_hosts, url, os.environ) == ["https://files.example.test"]
            assert (await list_models(url, "openai", {})).names == ["m"]
            async with RecordedModel(tmp_path / "cassette.json", record_from=url) as model:
                assert (await post(model, request("Go.")))[0] == 200


@pytest.mark.parametrize("scheme", ["https", "http"])
async def test_the_model_probe_and_a_recording_say_what_is_wrong(host, trouble, scheme, tmp_path):
    variables, name, remedy = trouble
    host(variables)
    with pytest.raises(SettingsError) as raised:
        await list_models(f"{scheme}://{name}", "openai", {})
    assert_tells(str(raised.value), remedy, variables)
    with pytest.raises(CassetteError) as raised:
        async with RecordedModel(tmp_path / "cassette.json", record_from=f"{scheme}://{name}") as model:
            await post(model, request("Go."))
    assert_tells(str(raised.value), remedy, variables)
    assert list(tmp_path.iterdir()) == []


async def test_a_local_model_is_asked_directly(squid, host):
    host(squid.variables(password="wrong"))
    async with http_server() as port:
        assert (await list_models(f"http://127.0.0.1:{port}", "openai", {})).status == 200


class Reader(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.first = transport, asyncio.get_running_loop().create_future()
        transport.write(f"GET / HTTP/1.1\r\nHost: {SITE}\r\n\r\n".encode())

    def data_received(self, data):
        self.first.set_result(data)
        self.transport.abort()


async def test_the_link_to_a_bridge_in_the_cloud_takes_the_proxy(squid, host):
    async with site(squid):
        host(squid.variables())
        link = await open_link(Reader, SITE, squid.tls_port, True)
        assert (await link.first).startswith(b"HTTP/1.1 200")
        host(squid.variables(squid.opening_port))
        with pytest.raises(ConnectionError, match="update-ca-certificates"):
            await open_link(Reader, SITE, squid.tls_port, True)


async def test_the_link_says_what_is_wrong(host, trouble):
    variables, name, remedy = trouble
    host(variables)
    with pytest.raises(ProxyError) as raised:
        await open_link(Reader, name, 443, True)
    assert_tells(str(raised.value), remedy, variables)


async def test_git_gets_a_careless_proxy_url_in_a_form_that_it_takes(squid, host, tmp_path):
    asked = []

    async def answer(http):
        asked.append(http.path)
        return web.Response(status=404)

    host(dict.fromkeys(squid.variables(), f"ada:p@ss/w0rd#4711@127.0.0.1:{squid.port}"))
    async with site(squid, answer) as urls:
        for url in urls:
            with pytest.raises(GitError, match="not found"):
                await check_out(f"{url}/repo", "HEAD", tmp_path)
        host(squid.variables(squid.opening_port))
        with pytest.raises(GitError, match="update-ca-certificates"):
            await check_out(f"{urls[0]}/repo", "HEAD", tmp_path)
    assert asked == ["/repo/info/refs"] * 2


async def test_git_says_what_is_wrong(host, trouble, tmp_path):
    variables, name, remedy = trouble
    host(variables)
    with pytest.raises(GitError) as raised:
        await check_out(f"https://{name}/repo", "HEAD", tmp_path)
    words = next((code for code in ("407", "403") if code in remedy), "not answer")
    assert_tells(str(raised.value), f"\nThe proxy .*{words}", variables)


async def test_a_refusal_within_opened_tls_is_found_and_its_page_has_no_password(world, squid):
    env = squid.variables(squid.opening_port)
    proxy, _ = await diagnose_network(env | {"SSL_CERT_FILE": str(squid.ca_file)}, f"https://{BLOCKED}")
    assert_tells(proxy.detail, REMEDIES["blocked"], env)
    behind(world, squid, env, squid.ca_file)
    not_strict = ssl.create_default_context(cafile=squid.ca_file)
    not_strict.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the certificate of Squid's error page lacks an extension
    page = await (await world.fetch(f"https://{BLOCKED}/", ssl=not_strict)).text()
    assert_tells(unquote(page), "Access Denied", env)


async def test_the_diagnosis_passes_a_working_proxy_and_finds_an_unknown_ca(squid):
    trust = {"SSL_CERT_FILE": str(squid.servers_file)}
    async with site(squid) as urls:
        for url in urls:
            proxy, certificates = await diagnose_network(squid.variables() | trust, url)
            assert (proxy.works, certificates.works, f"leads to {SITE}" in proxy.detail) == (True, True, True)
        proxy, certificates = await diagnose_network(squid.variables(squid.opening_port) | trust, urls[0])
    assert (proxy.works, certificates.works, "update-ca-certificates" in certificates.detail) == (True, False, True)


@pytest.mark.parametrize("scheme", ["https", "http"])
async def test_the_diagnosis_says_what_is_wrong(trouble, scheme):
    variables, name, remedy = trouble
    proxy, certificates = await diagnose_network(variables, f"{scheme}://{name}")
    assert (proxy.works, certificates.works) == (False, True)
    assert_tells(proxy.detail, remedy, variables)


@pytest.mark.parametrize(
    ("variables", "subject", "remedy"),
    [
        ({"ALL_PROXY": "socks5://127.0.0.1:1"}, "proxy", "unset ALL_PROXY"),
        ({"http_proxy": "http://me:secret"}, "proxy", "http_proxy is not a proxy's URL"),
        ({"HTTPS_PROXY": "https://127.0.0.1:{port}"}, "proxy", "Most proxies take http://"),
        ({"SSL_CERT_FILE": "/missing.pem"}, "certificates", "Cannot read the CA bundle /missing.pem"),
        ({"SSL_CERT_FILE": os.devnull}, "certificates", "not in PEM form"),
    ],
)
async def test_the_diagnosis_finds_bad_settings(squid, variables, subject, remedy):
    env = {name: value.format(port=squid.port) for name, value in variables.items()}
    [failed] = [finding for finding in await diagnose_network(env, f"https://{SITE}") if not finding.works]
    assert (failed.subject, remedy in failed.detail) == (subject, True)


@pytest.mark.parametrize(
    ("log", "remedy"),
    [
        ("E: Failed to fetch http://mirror.test/a.deb  403  Forbidden", "Ask its administrator"),
        ("Could not connect to 127.0.0.1:3128 (127.0.0.1). - connect (111: Connection refused)", "virtual machine"),
        ("npm error code SELF_SIGNED_CERT_IN_CHAIN", "update-ca-certificates"),
        ("E: No space left on device", "^[^\n]*$"),
    ],
)
async def test_a_failed_build_gets_a_remedy_for_what_the_proxy_caused_and_loses_the_password(squid, log, remedy):
    async with site(squid) as (secure, _):
        env = squid.variables() | {"SSL_CERT_FILE": str(squid.servers_file), "UV_DEFAULT_INDEX": secure}
        text = await asyncio.to_thread(explain_build_failure, f"Using {squid.url()}: {log}", env)
    assert_tells(text, remedy, env)
