"""What the launcher passes on of the supervisor's errors."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager
from urllib.parse import urlencode

import pytest

from harness.errors import SandboxError
from harness.sandbox.network.host_proxy import ProxySettings
from mock_sandbox import LocalSandbox
from mock_sandbox.guest.link import Link
from mock_sandbox.supervisor import client


@asynccontextmanager
async def linked_to(handler):
    links = Link("The supervisor", dialled=True), Link("The caller", handler, dialled=False)
    for link, end in zip(links, socket.socketpair(), strict=True):
        await asyncio.get_running_loop().create_connection(lambda link=link: link, sock=end)
    yield links[0]
    links[1].close("The test is over")


async def test_an_error_that_quotes_the_builds_arguments_loses_the_proxys_password(monkeypatch):
    async def supervisor(channel, request):
        if request["op"] != "plan":
            return {}
        arguments = ProxySettings(request["host"]["environment"]).variables()
        raise SandboxError(f"Max retries exceeded with url: /build?{urlencode({'buildargs': json.dumps(arguments)})}")

    monkeypatch.setenv("https_proxy", "me:zq/7@proxy.test:1")
    monkeypatch.setenv("no_proxy", "other.test")
    async with linked_to(supervisor) as link:
        monkeypatch.setattr(client, "connect", lambda preferred: asyncio.sleep(0, link))
        with pytest.raises(SandboxError, match=r"Max retries.*proxy\.test") as raised:
            await LocalSandbox(engine="docker").create_session()
    assert "zq" not in str(raised.value)
