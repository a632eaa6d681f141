import asyncio

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from mock_sandbox.gateway.registries import Registries
from mock_sandbox.vercel_api import package_hosts


async def test_the_default_index_is_asked_for_its_file_host_until_it_has_answered_once(tmp_path, monkeypatch):
    statuses = [503, 200]

    async def project_page(request):
        return web.Response(status=statuses.pop(0), text='<a href="https://files.test/a/pip-1.whl">1</a>')

    monkeypatch.setenv("HARNESS_HOME", str(tmp_path))
    async with RawTestServer(project_page) as server:
        index = str(server.make_url("/simple"))
        monkeypatch.setattr(package_hosts, "find_registries", lambda env: Registries((index,), default_index=index))
        found = [sorted(await asyncio.to_thread(package_hosts.package_hosts)) for _ in range(3)]
    assert found == [["127.0.0.1"], ["127.0.0.1", "files.test"], ["127.0.0.1", "files.test"]]
