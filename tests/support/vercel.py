"""Runs programs against `harness sandbox serve`, in such a way that none can reach the real service."""

import asyncio
import os
import socket
import subprocess
import sys
from contextlib import AsyncExitStack, closing, suppress
from functools import cache, partial
from pathlib import Path

from mock_sandbox.gateway.streams import Peekable, SocketStream, background, splice
from mock_sandbox.supervisor import client
from mock_sandbox.supervisor.namespace import network_namespace
from mock_sandbox.vercel_api.records import ApiSandbox
from tests.support.needs import require

SDKS = {3: "@vercel/sandbox", 5: "vercel-sandbox-5"}
"""The names under which the peers have each major version of the JavaScript SDK."""

_INHERITED = (
    "PATH",
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "DOCKER_CONFIG",
    "HARNESS_HOME",
    "HARNESS_BASE_IMAGE",
    "SSL_CERT_FILE",
)
_NO_NETWORK = Path(__file__).with_name("no_network.py")
_SPARE_SOCKETS = 32
# Each namespace has its own supervisor. Since its ports are forwarded, the server may pass for a program of the host's.
_AS_IF_ON_THE_HOST = f"""
from mock_sandbox.supervisor import namespace
namespace.network_namespace = lambda: {network_namespace()}
from harness.cli import main
main(prog_name="harness")
"""


def clean_env(**more):
    inherited = {name: os.environ[name] for name in (*_INHERITED, "HOME") if name in os.environ}
    return {**inherited, **more}


async def start_serve(*arguments, host_ports=(), own_supervisor=False, **env):
    """The server and its app have a loopback of their own as their only network. Hand the process to `finish`.

    `host_ports` and the sandboxes' exposed ports lead from there to the host's loopback. The supervisor is the host's,
    so that routes reach the test's servers. With `own_supervisor`, which needs a state folder of its own, it is inside.
    """
    require(sys.platform == "linux", "needs Linux, to keep the SDKs off the network")
    problem = _namespace_problem()
    require(not problem, f"needs a network namespace, to keep the SDKs off the network: {problem}")
    ours, theirs = socket.socketpair()
    async with AsyncExitStack() as resources:
        resources.enter_context(ours)
        if not own_supervisor:
            await resources.enter_async_context(client.connection())
        command = [sys.executable, "-S", _NO_NETWORK, theirs.fileno(), _SPARE_SOCKETS]
        program = ["-m", "harness"] if own_supervisor else ["-c", _AS_IF_ON_THE_HOST]
        command += [sys.executable, *program, "sandbox", "serve", *arguments]
        pipes = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.PIPE)
        with theirs:
            process = await asyncio.create_subprocess_exec(
                *map(str, command), env=clean_env(**env), pass_fds=[theirs.fileno()], **pipes
            )
        descriptors = (await asyncio.to_thread(socket.recv_fds, ours, 1, _SPARE_SOCKETS))[1]
        spare = [resources.enter_context(socket.socket(fileno=descriptor)) for descriptor in descriptors]
        await resources.enter_async_context(background(_forward_ports(spare, host_ports)))
        process.resources = resources.pop_all()
    return process


@cache
def _namespace_problem():
    """Why this user cannot leave the network, or nothing."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        command = [sys.executable, "-S", _NO_NETWORK, str(theirs.fileno()), "1", sys.executable, "-S", "-c", ""]
        done = subprocess.run(command, pass_fds=[theirs.fileno()], capture_output=True, text=True, check=False)
    if done.returncode == 0:
        return None
    lines = done.stderr.strip().splitlines()
    return lines[-1] if lines else f"exit code {done.returncode}"


async def _forward_ports(spare, host_ports):
    """Listen inside the namespace on `host_ports`, and on each port that a sandbox exposes from now on."""
    known = _exposed_urls()
    wanted = list(host_ports)
    async with AsyncExitStack() as servers:
        while True:
            for port in wanted:
                listener = spare.pop()
                listener.bind(("127.0.0.1", port))
                servers.callback((await asyncio.start_server(partial(_forward, port), sock=listener)).close)
            await asyncio.sleep(0.02)
            new = _exposed_urls() - known
            known |= new
            wanted = [int(url.rpartition(":")[2]) for url in new]


def _exposed_urls():
    urls = set()
    for sandbox in ApiSandbox.all():
        urls.update(route.url for route in sandbox.routes)
    return urls


async def _forward(port, *inside):
    with suppress(OSError), closing(SocketStream(*inside)) as one:
        other = SocketStream(*await asyncio.open_connection("127.0.0.1", port))
        with closing(other):
            await splice(Peekable(one), Peekable(other))


async def finish(process):
    """Its exit code, stdout and stderr. It is ended if the test is."""
    try:
        out, err = await process.communicate()
        return process.returncode, out.decode(), err.decode()
    finally:
        if process.returncode is None:
            process.terminate()
            await process.wait()
        await process.resources.aclose()


async def serve(*arguments, **env):
    """The output of an app that succeeds."""
    code, out, err = await finish(await start_serve(*arguments, **env))
    assert code == 0, out + err
    return out


def client_for(api, token=None):
    from vercel import sandbox as sdk

    async def credentials():
        return sdk.SandboxCredentials(token or api.token, "team", "project")

    return sdk.SandboxClient.create(
        options=sdk.SandboxServiceOptions(base_url=api.url, credentials_factory=credentials)
    )
