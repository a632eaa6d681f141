"""Fixtures that give a running `VercelApi` and an SDK client for it. A conftest imports them all."""

import socket
import sys
from contextlib import aclosing

import pytest

from mock_sandbox import VercelApi
from tests.support.engines import need_engine
from tests.support.gateway import http_server
from tests.support.vercel import client_for


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """In this process, no name is looked up and no proxy is used."""
    look_up = socket.getaddrinfo

    def guarded(host, *rest, **options):
        assert host in ("127.0.0.1", b"127.0.0.1", "localhost"), f"a test tried to reach {host}"
        return look_up(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
async def echo_url():
    async with http_server() as port:
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def engine(request):
    """The quicker one, unless a test asks for Docker."""
    return need_engine(getattr(request, "param", "bubblewrap" if sys.platform == "linux" else "docker"))


@pytest.fixture
def routes(echo_url):
    return dict.fromkeys(("api.example.test", "other.example.test"), echo_url)


@pytest.fixture
async def api(engine, routes):
    async with VercelApi(engine=engine, routes=routes, temporary=True) as api:
        yield api


@pytest.fixture
async def client(api):
    async with aclosing(client_for(api)) as client:
        yield client
