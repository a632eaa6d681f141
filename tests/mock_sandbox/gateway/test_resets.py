"""A connection that did not end well never looks as if it had."""

import asyncio
import socket
from contextlib import suppress

import pytest

from mock_sandbox.gateway.streams import SocketStream
from tests.support.gateway import ending, reset, swap

GET = b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n"
UPGRADE = b"Connection: upgrade\r\nUpgrade: x\r\n\r\n"
OK = b"HTTP/1.1 200 OK\r\n"

EXCHANGES = {
    "no HTTP": (b"dump", b"half"),
    "no response yet": (GET, b""),
    "a body with no length": (GET, OK + b"\r\nhalf"),
    "a body for HTTP/1.0": (GET.replace(b"1.1", b"1.0"), OK + b"Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n"),
    "a body with a length": (GET, OK + b"Content-Length: 8\r\n\r\nhalf"),
    "an upload": (b"PUT / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 8\r\n\r\nhalf", b""),
    "an upgrade": (GET[:-2] + UPGRADE, b"HTTP/1.1 101 OK\r\n" + UPGRADE + b"half"),
}


async def under_way(world, transport, exchange):
    """The client's and the server's reader and writer, once each has what the other sent."""
    request, response = EXCHANGES[exchange]
    accepted = asyncio.Queue()

    async def serve(*ends):
        accepted.put_nowait(ends)
        await asyncio.Future()

    await world.service("a.test", 443, serve, tls=transport != "plain")
    if transport == "opened TLS":
        world.gateway.update({"transformations": [swap("a.test")]})
    client = await world.connect("a.test", server_name=None if transport == "plain" else "a.test")
    client[1].write(request)
    server = await accepted.get()
    await server[0].readuntil(request[-4:])
    if response:
        server[1].write(response)
        await client[0].readuntil(b"half")
    return client, server


@pytest.mark.parametrize("cause", ["server", "client", "policy"])
@pytest.mark.parametrize("exchange", EXCHANGES)
@pytest.mark.parametrize("transport", ["plain", "passed TLS", "opened TLS"])
async def test_a_reset_reaches_the_other_side(world, transport, exchange, cause):
    client, server = await under_way(world, transport, exchange)
    if cause == "policy":
        world.gateway.update({"policy": {"mode": "deny-all"}})
        assert [await ending(client[0]), await ending(server[0])] == ["reset", "reset"]
    else:
        one, other = (server, client) if cause == "server" else (client, server)
        reset(one[1])
        assert await ending(other[0]) == "reset"


@pytest.mark.parametrize("transport", ["plain", "opened TLS"])
@pytest.mark.parametrize("exchange", ["a body for HTTP/1.0", "a body with a length"])
async def test_a_body_that_breaks_off_is_a_reset(world, transport, exchange):
    client, server = await under_way(world, transport, exchange)
    server[1].close()
    assert await ending(client[0]) == "reset"


@pytest.mark.parametrize("first", ["client", "server"])
@pytest.mark.parametrize("exchange", ["no HTTP", "an upgrade"])
async def test_after_a_half_close_all_of_the_other_direction_arrives(world, exchange, first):
    client, server = await under_way(world, "plain", exchange)
    one, other = (client, server) if first == "client" else (server, client)
    one[1].write_eof()
    assert await other[0].read() == b""
    other[1].write(bytes(20_000_000))
    other[1].write_eof()
    assert len(await one[0].read()) == 20_000_000


async def test_a_server_that_cannot_be_reached_is_a_reset(world):
    world.names["a.test"] = ["11.0.0.1"]
    with pytest.raises(ConnectionResetError):
        await world.send("a.test", "dump", port=7)


async def test_what_came_before_a_reset_is_read_even_after_a_write_has_failed():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        stream = SocketStream(*await asyncio.open_connection(*listener.getsockname()))
        await stream.write(b"unread, so that closing is a reset")
        with listener.accept()[0] as server:
            server.sendall(b"too large")
    with suppress(OSError):
        await stream.write(b"more")
    stream.abort()
    assert await stream.read() == b"too large"
    with pytest.raises(ConnectionError):
        await stream.read()
