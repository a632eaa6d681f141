"""Each case of `overload` has a state folder of its own, so that its supervisor and bridges inherit the cap."""

import asyncio
import os
import subprocess
import sys

import pytest

from harness import prepare_harness_sandbox_template
from mock_sandbox import LocalSandbox
from tests.support.acp import scripted_acp
from tests.support.engines import eventually
from tests.support.fork_server import loaded
from tests.support.marks import soak
from tests.system.faults.environment import processes_in, share_templates

SECONDS = 120

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory"),
]


@pytest.fixture(scope="module")
def overload(tmp_path_factory):
    with loaded("tests.system.faults.overload", tmp_path_factory.mktemp("overload")) as process:
        yield process


@pytest.mark.parametrize(
    "case",
    [
        soak("huge_result_to_the_agent"),
        "huge_result_from_the_agent",
        soak("huge_prompt"),
        "endless_line",
        soak("deep_result_to_the_agent"),
        "deep_result_from_the_agent",
        "deep_call_from_the_model",
        "deep_saved_state",
        soak("endless_turn"),
        soak("huge_file"),
        soak("too_many_sandboxes"),
    ],
)
async def test_input_past_a_limit_is_refused_within_a_cap_on_memory_and_time(case, overload, standby, tmp_path):
    await prepare_harness_sandbox_template(harness=scripted_acp(), sandbox_provider=LocalSandbox(engine="process"))
    share_templates(tmp_path)
    env = os.environ | {"HARNESS_HOME": str(tmp_path), "HARNESS_SUPERVISOR_LINGER": "0.5"}
    command = [*overload.command, case, standby.bridge_command]
    done = await asyncio.to_thread(subprocess.run, command, env=env, timeout=SECONDS, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    await eventually(lambda: not processes_in(tmp_path))
    assert not list(tmp_path.glob("sandboxes/*"))
