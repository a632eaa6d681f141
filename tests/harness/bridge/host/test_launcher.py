"""Launching a bridge, and what is said when that fails."""

import asyncio
import json
import shlex

import psutil
import pytest

from harness.errors import BridgeError
from tests.support.bridge_rig import BRIDGE_COMMAND
from tests.support.cuttable_proxy import CuttableProxy


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo hello; echo broken >&2; exit 3", "(?s)exited with code 3 before it was ready.*hello.*broken"),
        (f'BRIDGE_CHANNEL_TOKEN= exec {BRIDGE_COMMAND} "$@"', "does not run without a token"),
        (f'BRIDGE_CHANNEL_TOKEN=other exec {BRIDGE_COMMAND} "$@"', "refused the session's token"),
    ],
)
async def test_a_bridge_that_does_not_start_says_why(rig, script, message):
    with pytest.raises(BridgeError, match=message):
        await rig.open(bridge_command=shlex.join(["sh", "-c", script, "sh"]))


async def test_a_silent_bridge_is_killed_at_the_deadline(rig):
    with pytest.raises(BridgeError, match="not ready within 2 s") as caught:
        await rig.open(bridge_command="sh -c 'echo $$; exec sleep 600'", startup_timeout_ms=2000)
    assert not psutil.pid_exists(int(str(caught.value).split()[-1]))


async def test_readiness_may_come_from_the_meta_file_alone(rig):
    hushed = shlex.join(["sh", "-c", f'{BRIDGE_COMMAND} "$@" >/dev/null; exit', "sh"])
    assert (await (await rig.open(bridge_command=hushed)).run())[-1].type == "finish"


async def test_a_first_connection_that_is_cut_does_not_cost_the_start(rig):
    async def port():
        if proxy.connections == 1:
            raise ConnectionError
        return rig.meta["port"]

    async with CuttableProxy(port) as proxy:
        runtime = await rig.open(port_endpoint={"url": proxy.url})
        assert (await runtime.run(["count", 1]))[-1].type == "finish"
        await runtime.destroy()
    assert proxy.connections == 2


async def test_a_port_that_never_upgrades_gives_a_timeout_and_no_open_socket(rig):
    hung_up = asyncio.Event()

    async def ignore(reader, writer):
        await reader.read()
        writer.close()
        hung_up.set()

    async with await asyncio.start_server(ignore, "127.0.0.1", 0) as server:
        ready = json.dumps({"type": "bridge-ready", "port": server.sockets[0].getsockname()[1]})
        command = shlex.join(["sh", "-c", f"echo '{ready}'; exec sleep 600"])
        with pytest.raises(BridgeError, match=r"cannot be reached in 3 tries .*sent no bridge-hello"):
            await rig.open(bridge_command=command, startup_timeout_ms=2000)
        await hung_up.wait()
