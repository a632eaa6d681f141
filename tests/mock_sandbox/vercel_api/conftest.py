import sys
from contextlib import aclosing

import pytest

pytest.register_assert_rewrite("tests.support.contract")

from mock_sandbox import VercelApi  # noqa: E402
from tests.support.engines import need_engine  # noqa: E402
from tests.support.gateway import http_server  # noqa: E402
from tests.support.sources import source_server  # noqa: E402
from tests.support.vercel import client_for, loopback_only  # noqa: E402, F401


@pytest.fixture
async def echo_url():
    async with http_server() as port:
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def engine(request):
    """The quicker one, unless a test asks for Docker."""
    return need_engine(getattr(request, "param", "bubblewrap" if sys.platform == "linux" else "docker"))


@pytest.fixture
async def sources_url(tmp_path):
    async with source_server(tmp_path) as url:
        yield url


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
