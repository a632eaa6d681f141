"""The Docker sandbox against the Docker SDK, and against the same work done directly."""

import asyncio
import os
import shlex
import statistics
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import docker
from aiohttp import web
from docker.models.containers import Container

from benchmarks.measure import Measure
from benchmarks.setting import median_time, peak_megabytes, time_of
from harness.sandbox.contract import Sandbox
from mock_sandbox import LocalSandbox
from mock_sandbox.engines.docker_image import default_tag
from mock_sandbox.supervisor import client, requests

MEGABYTE = bytes(1 << 20)

KEPT_ALIVE = """
import http.client, statistics, sys, time
link = getattr(http.client, sys.argv[1])(sys.argv[2])
times = []
for _ in range(int(sys.argv[4])):
    start = time.perf_counter()
    link.request("GET", "/", headers={"x-api-key": "placeholder"})
    assert link.getresponse().read().decode() == sys.argv[3]
    times.append(time.perf_counter() - start)
print(1000 * statistics.median(times))
"""

SINK = """
import socket
server = socket.create_server(("127.0.0.1", 4000))
print(flush=True)
link = server.accept()[0]
while link.recv(1 << 20): pass
"""


def bare_container() -> Container:
    image = default_tag(os.environ.get("HARNESS_BASE_IMAGE"))
    return docker.from_env().containers.run(image, ["sleep", "600"], detach=True, init=True, network_mode="none")


async def bare_start() -> float:
    await template_start(1)  # builds the image
    containers: list[Container] = []
    try:
        return await median_time(lambda: asyncio.to_thread(lambda: containers.append(bare_container())), 3)
    finally:
        for container in containers:
            container.remove(force=True)


async def sdk_exec() -> float:
    await template_start(1)
    container = bare_container()
    try:
        return await median_time(lambda: asyncio.to_thread(container.exec_run, ["sh", "-c", "true"]), 20)
    finally:
        container.remove(force=True)


async def our_exec() -> float:
    async with LocalSandbox(engine="docker").create_session() as box:
        return await median_time(lambda: box.run("true"), 200)


async def fill_template(box: Sandbox) -> None:
    await box.write_text("ready", "")


async def template_start(repeats: int = 3, pool: int = 0) -> float:
    times = []
    async with LocalSandbox(engine="docker", pool=pool) as provider:
        for _ in range(repeats + 1):
            await provider.pool_ready()
            opening = asyncio.ensure_future(provider.create_session(identity="bench", on_first_create=fill_template))
            times.append(await time_of(opening))
            await opening.result().destroy()
    return statistics.median(times[1:])


@asynccontextmanager
async def key_echo() -> AsyncIterator[str]:
    async def echo(request: web.BaseRequest) -> web.Response:
        return web.Response(text=request.headers["x-api-key"])

    runner = web.ServerRunner(web.Server(echo, access_log=None))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def request_time(box: Sandbox, *arguments: str) -> float:
    return float((await box.run(shlex.join(["python3", "-c", KEPT_ALIVE, *arguments]))).stdout)


async def swapped_request(count: int = 300) -> float:
    async with key_echo() as address:
        provider = LocalSandbox(engine="docker", network="routes-only", routes={"api.test": f"http://{address}"})
        async with provider.create_session() as box:
            rule = {"match": {"host": "api.test"}, "transform": {"headers": {"x-api-key": "real"}}}
            await box.add_request_transformations([rule])
            return await request_time(box, "HTTPSConnection", "api.test", "real", str(count))


async def direct_request_plus_allowance() -> float:
    async with key_echo() as address, LocalSandbox(engine="process").create_session() as box:
        return 2 + await request_time(box, "HTTPConnection", address, "placeholder", "300")


async def transfer_memory(megabytes: int) -> float:
    """The peak of this process and the supervisor, once that much has gone through a file and a port."""

    async def chunks() -> AsyncIterator[bytes]:
        for _ in range(megabytes):
            yield MEGABYTE

    async with LocalSandbox(engine="docker", ports=[4000]).create_session() as box, client.connection() as link:
        pids = ["self", (await requests.HELLO.call(link, {}))["pid"]]
        for pid in pids:
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # forgets the peak so far
        await box.write_stream("large", chunks())
        assert sum([len(chunk) async for chunk in await box.read_stream("large")]) == megabytes << 20
        sink = await box.spawn(shlex.join(["python3", "-c", SINK]))
        await anext(sink.stdout)
        port = int((await box.port_endpoint(4000, "http")).url.rstrip("/").rpartition(":")[2])
        _, writer = await asyncio.open_connection("127.0.0.1", port)
        async for chunk in chunks():
            writer.write(chunk)
            await writer.drain()
        writer.close()
        await sink.wait()
        return sum(map(peak_megabytes, pids))


DOCKER_MEASURES = [
    Measure("docker_exec", "ms", our_exec, sdk_exec, 20),
    Measure("template_start", "ms", template_start, bare_start, 1 / 1.5),
    Measure("pooled_start", "ms", lambda: template_start(pool=1), bare_start, 10),
    Measure("header_swap", "ms", swapped_request, direct_request_plus_allowance, 1),
    Measure("transfer_memory_1g", "MB", lambda: transfer_memory(1024), lambda: transfer_memory(100), 0.9, rounds=1),
]
