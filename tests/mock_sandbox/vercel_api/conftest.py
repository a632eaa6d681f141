import pytest

from tests.support.sources import source_server
from tests.support.vercel_fixtures import api, client, echo_url, engine, loopback_only, routes  # noqa: F401


@pytest.fixture
async def sources_url(tmp_path):
    async with source_server(tmp_path) as url:
        yield url
