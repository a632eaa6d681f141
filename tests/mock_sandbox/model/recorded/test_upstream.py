"""Recording through HTTPS. The resolver is a fake that leads every name to a server on loopback."""

import socket
from functools import partial
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from harness.adapters.acp.profile import DUMMY_KEY
from mock_sandbox import CassetteError, RecordedModel
from mock_sandbox.gateway.authority import Authority
from tests.support.cassettes import post, request

KEYS = {name: f"real-{name.lower()}-4711" for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY")}
GEMINI = {"contents": [{"role": "user", "parts": [{"text": "Go."}]}]}


@pytest.fixture
async def provider(tmp_path, monkeypatch):
    """Starts a server with the certificate of a host. Its lists say what was dialled, and which keys arrived."""
    authority, dialled, keys, servers = Authority(), [], [], []

    async def answer(http):
        keys.append(http.headers["x-api-key"])
        return web.json_response({"echo": keys[-1]})

    async def start(host):
        servers.append(RawTestServer(answer))
        await servers[0].start_server(ssl=authority.server_context(host))

    async def resolve(host, port, family):
        dialled.append((host, port))
        address = {"host": "127.0.0.1", "port": servers[0].port, "family": socket.AF_INET}
        return [address | {"hostname": host, "proto": 0, "flags": 0}]

    (tmp_path / "ca.pem").write_bytes(authority.pem)
    for name, value in (KEYS | {"SSL_CERT_FILE": str(tmp_path / "ca.pem"), "no_proxy": "*"}).items():
        monkeypatch.setenv(name, value)
    connector = partial(aiohttp.TCPConnector, resolver=SimpleNamespace(resolve=resolve))
    monkeypatch.setattr(aiohttp, "TCPConnector", connector)
    yield SimpleNamespace(start=start, dialled=dialled, keys=keys)
    await servers[0].close()


@pytest.mark.parametrize(
    ("host", "variable", "path", "body"),
    [
        ("api.anthropic.com", "ANTHROPIC_API_KEY", "/v1/messages", request("Go.")),
        ("api.openai.com", "OPENAI_API_KEY", "/v1/chat/completions", request("Go.")),
        ("api.openai.com", "OPENAI_API_KEY", "/v1/responses", {"model": "m", "input": "Go."}),
        ("generativelanguage.googleapis.com", "GEMINI_API_KEY", "/v1beta/models/m:generateContent", GEMINI),
    ],
)
async def test_auto_records_each_api_from_its_provider_with_its_key(cassette, provider, host, variable, path, body):
    await provider.start(host)
    for record_from in ("auto", None):
        async with RecordedModel(cassette, record_from=record_from) as model:
            status, text = await post(model, body, path, headers={"x-api-key": DUMMY_KEY})
        assert (status, text.replace(" ", "")) == (200, '{"echo":"<hidden>"}')
    assert (provider.dialled, provider.keys) == ([(host, 443)], [KEYS[variable]])
    assert "4711" not in cassette.read_text()


async def test_a_server_with_another_hosts_certificate_gets_no_key(cassette, provider):
    await provider.start("other.test")
    with pytest.raises(CassetteError, match=r"https://model\.test cannot be reached.*certificate"):
        async with RecordedModel(cassette, record_from="https://model.test") as model:
            await post(model, request("Go."), headers={"x-api-key": DUMMY_KEY})
    assert (provider.keys, cassette.exists()) == ([], False)
