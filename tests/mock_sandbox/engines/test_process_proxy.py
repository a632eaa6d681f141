"""The proxy variables of a sandbox that has no gateway. Nothing here connects through them."""

import os
import socket
from urllib.parse import urlsplit

import pytest

from harness.sandbox.network.host_proxy import PROXY_VARIABLE
from mock_sandbox import LocalSandbox


@pytest.fixture(autouse=True)
def behind_a_proxy(monkeypatch):
    for name in filter(PROXY_VARIABLE.fullmatch, list(os.environ)):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HTTPS_PROXY", "me:hunter22@127.0.0.1:1")


async def proxy_variables(box):
    pairs = (line.partition("=") for line in (await box.run("env")).stdout.splitlines())
    return {name: value for name, _, value in pairs if PROXY_VARIABLE.fullmatch(name)}


async def test_each_start_gets_a_relay_that_ends_with_it(monkeypatch):
    provider = LocalSandbox(engine="process")
    async with provider.create_session() as box:
        variables = await proxy_variables(box)
        assert set(variables) == {"https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY"}
        relay = urlsplit(variables["https_proxy"])
        assert (relay.hostname, relay.username) == ("127.0.0.1", "harness")
        socket.create_connection((relay.hostname, relay.port)).close()
        await box.stop()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((relay.hostname, relay.port))
        monkeypatch.delenv("HTTPS_PROXY")
        async with provider.resume_session(box.id) as again:
            assert await proxy_variables(again) == {}


async def test_a_proxy_that_the_user_names_for_the_sandbox_is_the_only_one():
    async with LocalSandbox(engine="process", env={"HTTPS_PROXY": "http://own.test:1"}).create_session() as box:
        assert await proxy_variables(box) == {"HTTPS_PROXY": "http://own.test:1"}


async def test_a_model_on_the_local_network_is_kept_from_the_proxy(monkeypatch):
    addresses = {"gpu.example.test": "10.0.0.5", "api.example.test": "11.0.0.1"}
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_: [(2, 1, 6, "", (addresses[host], 0))])
    async with LocalSandbox(engine="process").create_session() as box:
        for host in addresses:
            assert await box.route_model("m.model.internal", f"http://{host}/v1") == f"http://{host}/v1"
        assert (await proxy_variables(box))["no_proxy"] == "localhost,127.0.0.1,::1,gpu.example.test"


async def test_a_local_model_leaves_the_users_own_exceptions_in_place():
    env = {"HTTPS_PROXY": "http://own.test:1", "NO_PROXY": ".corp.test"}
    async with LocalSandbox(engine="process", env=env).create_session() as box:
        await box.route_model("m.model.internal", "http://localhost:1/v1")
        assert await proxy_variables(box) == env | dict.fromkeys(("no_proxy", "NO_PROXY"), ".corp.test,localhost")
