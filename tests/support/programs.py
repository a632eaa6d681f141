"""Other programs that use local sandboxes, and what a sandbox leaves on this machine."""

import asyncio
import sys
import textwrap
from contextlib import asynccontextmanager, suppress

import docker
import psutil

from harness.sandbox.contract import RunResult
from mock_sandbox.engines import docker_client
from mock_sandbox.supervisor import client, requests


@asynccontextmanager
async def program(body, prefix=(), **options):
    """Runs `body` inside an async function of a new Python process, which is killed afterwards."""
    source = f"import asyncio\nfrom mock_sandbox import *\nasync def main():\n{textwrap.indent(body, ' ')}\n"
    process = await asyncio.create_subprocess_exec(
        *prefix, sys.executable, "-u", "-c", f"{source}asyncio.run(main())", stdout=asyncio.subprocess.PIPE, **options
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def supervisor():
    async with client.connection() as link:
        return psutil.Process((await requests.HELLO.call(link, {}))["pid"])


async def force_stop(name):
    """Stop a sandbox behind its holder's back."""
    async with client.attached(name) as (link, _):
        await requests.STOP.call(link, {"force": True})


def has_exited(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def processes_with(word):
    """The live processes with that exact argument. Those of containers show too, where Docker runs on this kernel."""
    return [process for process in psutil.process_iter(["cmdline"]) if word in (process.info["cmdline"] or ())]


def containers_of(home):
    api = docker.APIClient(docker_client.address())
    with api:
        found = api.containers(all=True, filters={"label": f"harness-kit.home={home}"})
        return [api.inspect_container(container) for container in found]


async def harness_command(*arguments, stdin=b""):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", "harness", *arguments, **pipes)
    stdout, stderr = await process.communicate(stdin)
    return RunResult(process.returncode, stdout.decode(), stderr.decode())
