"""Resets between a real sandbox and the host, through the gateway and through an exposed port."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from mock_sandbox import LocalSandbox
from tests.support.contract import dial, first_line
from tests.support.engines import on_engines
from tests.support.gateway import ending, reset, tcp_server
from tests.support.programs import supervisor

pytestmark = on_engines("bubblewrap")

# It holds one connection of each kind, and then does to both what its input says.
PEER = """
import socket, struct
listener = socket.create_server(("127.0.0.1", 4000))
outward = socket.create_connection(("a.test", 7))
outward.sendall(b"hi")
print("listening", flush=True)
inward = listener.accept()[0]
inward.sendall(b"hi")
order = input()
for connection in (outward, inward):
    if order == "reset":
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.close()
        continue
    try:
        print(connection.makefile().read(), "clean")
    except ConnectionResetError:
        print("reset")
"""


@asynccontextmanager
async def connected(engine):
    """The sandbox, its process, and the host's ends of both connections."""
    accepted = asyncio.Queue()

    async def serve(*ends):
        accepted.put_nowait(ends)
        await asyncio.Future()

    async with tcp_server(serve) as port:
        routes = {"a.test": f"http://127.0.0.1:{port}"}
        async with LocalSandbox(
            engine=engine, network="routes-only", routes=routes, ports=[4000]
        ).create_session() as box:
            process = await box.spawn(["python3", "-c", PEER], stdin=True)
            await first_line(process)
            ends = [await accepted.get(), await dial(box, 4000)]
            for reader, _ in ends:
                await reader.readexactly(2)
            yield box, process, ends
            ends[1][1].close()


async def report(process):
    await process.write_stdin(b"read\n")
    return b"".join([chunk async for chunk in process.stdout]).decode().splitlines()


async def test_a_reset_inside_is_one_outside(engine):
    async with connected(engine) as (_, process, ends):
        await process.write_stdin(b"reset\n")
        assert [await ending(reader) for reader, _ in ends] == ["reset", "reset"]


@pytest.mark.parametrize("end", ["reset", "close"])
async def test_an_end_outside_is_the_same_inside(engine, end):
    async with connected(engine) as (_, process, ends):
        for _, writer in ends:
            writer.write(b"bye")
            reset(writer) if end == "reset" else writer.close()
        assert await report(process) == ["reset" if end == "reset" else "bye clean"] * 2


async def test_closing_a_port_and_changing_the_policy_reset_both_sides(engine):
    async with connected(engine) as (box, process, ends):
        await box.set_ports([])
        await box.set_network_policy("deny-all")
        assert [await ending(reader) for reader, _ in ends] + await report(process) == ["reset"] * 4


@pytest.mark.parametrize("victim", ["guest", "supervisor"])
async def test_connections_that_die_with_their_carrier_are_reset(engine, own_home, victim):
    async with connected(engine) as (_, _, ends):
        process = await supervisor()
        (process if victim == "supervisor" else process.children()[0]).kill()
        assert [await ending(reader) for reader, _ in ends] == ["reset", "reset"]
