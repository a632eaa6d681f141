"""Our bridges are forked from a fork server, but for one bundled case of each, which starts cold."""

import json

import psutil
import pytest

from conformance.bridge.drivers.bridge_process import BridgeUnderTest
from conformance.bridge.drivers.environment import SuiteEnvironment
from conformance.bridge.transcript.files import BUNDLED, read_transcript

pytestmark = pytest.mark.slow


async def how_it_starts(environment, name):
    """A forked bridge is a child of the fork server, and not the process that was launched with the bridge's flags."""
    bridge = BridgeUnderTest(environment, read_transcript(BUNDLED / f"{name}.ndjson").header)
    async with bridge.prepared():
        await bridge.launch()
        async for _ in bridge.poll():
            if meta := await environment.sandbox.read_text(f"{bridge.state_dir}/bridge-meta.json"):
                break
        serving = psutil.Process(json.loads(meta)["pid"])
        has_own_flags = bridge.work_dir in serving.cmdline()
        is_forked = serving.cmdline() == serving.parent().cmdline()
    return {(True, False): "cold", (False, True): "forked"}[has_own_flags, is_forked]


@pytest.mark.soak
async def test_each_bridge_starts_cold_for_one_bundled_transcript():
    expected = {"acp/text-plain": "forked", "acp/host-tool-ok": "cold", "deepagents/host-tool-ok": "cold"}
    environment = SuiteEnvironment(engine="process", command=None, deadline=60)
    async with environment.opened({"acp", "deepagents"}, 1):
        assert {name: await how_it_starts(environment, name) for name in expected} == expected
