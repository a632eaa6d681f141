"""Resets between a real sandbox and the host, through the gateway and through an exposed port."""

import asyncio
import shlex
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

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


# The server refuses each upload without reading it, so the kernel follows its answer with a reset.
EARLY_ANSWERS = """
import socket, sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

def upload(start):
    with socket.create_connection((sys.argv[1], int(sys.argv[2]))) as connection:
        with suppress(OSError):
            connection.sendall(start + b" / HTTP/1.1\\r\\nHost: a.test\\r\\nContent-Length: 3000000\\r\\n\\r\\n")
            connection.sendall(bytes(3_000_000))
        with suppress(OSError):
            return connection.recv(12).decode()

if sys.argv[1] == "serve":
    listener = socket.create_server(("127.0.0.1", int(sys.argv[2])))
    print(listener.getsockname()[1], flush=True)
    while True:
        with listener.accept()[0] as connection:
            connection.recv(100)
            connection.sendall(b"HTTP/1.1 413 Too Large\\r\\nContent-Length: 0\\r\\n\\r\\n")
print(*set(ThreadPoolExecutor(8).map(upload, [b"PUT", b"\\0"] * 80)))
"""


async def test_an_answer_that_comes_just_before_a_reset_arrives(engine):
    program = ["python3", "-c", EARLY_ANSWERS]
    async with LocalSandbox(engine="process").create_session() as host:
        port = int(await first_line(await host.spawn([*program, "serve", "0"])))
        routes = {"a.test": f"http://127.0.0.1:{port}"}
        provider = LocalSandbox(engine=engine, network="routes-only", routes=routes, ports=[4000])
        async with provider.create_session() as box:
            await first_line(await box.spawn([*program, "serve", "4000"]))
            exposed = urlsplit((await box.port_endpoint(4000, "http")).url).port
            assert (await box.run(shlex.join([*program, "a.test", "80"]))).stdout == "HTTP/1.1 413\n"
            assert (await host.run(shlex.join([*program, "127.0.0.1", str(exposed)]))).stdout == "HTTP/1.1 413\n"
