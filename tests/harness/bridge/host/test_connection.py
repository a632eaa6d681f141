"""Dialling, against the `websockets` library's own server."""

import logging

import pytest
from websockets.asyncio.server import serve

from harness.bridge.host.connection import dial
from harness.sandbox.contract import PortEndpoint


def url_of(server):
    return f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def test_a_hello_sent_with_the_accept_is_never_missed():
    async def greet(connection):
        await connection.send(['{"type":"bridge-', 'hello","lastSeq":4}'])
        await connection.wait_closed()

    async with serve(greet, "127.0.0.1", 0) as server:
        for _ in range(200):
            link, hello = await dial(PortEndpoint(url_of(server)), "token", 30)
            assert hello.last_seq == 4
            link.close()
            await link.closed


async def test_the_endpoints_query_and_headers_are_kept_and_the_token_is_not_logged(caplog):
    caplog.set_level(logging.DEBUG, "websockets.client")
    requests = []

    async def greet(connection):
        requests.append(connection.request)
        await connection.send(b'{"type":"bridge-hello"}')

    async with serve(greet, "127.0.0.1", 0) as server:
        link, _ = await dial(PortEndpoint(f"{url_of(server)}/p?x=a%20b", {"x-gate": "open"}), "se&cret", 30)
        await link.closed
    assert requests[0].path == "/p?x=a%20b&agent_bridge_token=se%26cret"
    assert requests[0].headers["x-gate"] == "open"
    assert "cret" not in caplog.text


async def test_a_refused_upgrade_names_its_status():
    async with serve(print, "127.0.0.1", 0, process_request=lambda link, _: link.respond(502, "")) as server:
        with pytest.raises(ConnectionError, match="502"):
            await dial(PortEndpoint(url_of(server)), "token", 30)
