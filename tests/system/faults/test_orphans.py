"""What a bridge has started ends with it, though its sandbox goes on."""

import sys
from itertools import product
from pathlib import Path

import psutil
import pytest

from mock_sandbox import LocalSandbox, ScriptedModel, shell
from tests.support.acp import script
from tests.support.engines import eventually
from tests.support.programs import has_exited
from tests.system.faults import scripted_turn
from tests.system.faults.environment import bridge_meta, jobs_in
from tests.system.faults.matrix import ADAPTERS

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="processes that leave their group are found in /proc"),
]

# An orphan in a session of its own, an orphan with an empty environment, and a command that is waited for.
COMMAND = "(setsid sleep 600 &); (env -i sleep 600 &); sleep 600"


@pytest.mark.parametrize(
    ("adapter", "ending"), [*product(ADAPTERS, ["killed", "destroyed"]), ("deepagents", "frozen and attached")]
)
async def test_running_commands_end_with_their_bridge(standby, adapter, ending):
    async with ScriptedModel([shell(COMMAND)]) as model, LocalSandbox(engine="process").create_session() as box:
        files = Path(box.default_working_directory).parent
        agent = scripted_turn.agent_for(
            adapter,
            "process",
            model_url=model.url,
            standby=standby.bridge_command,
            link={},
            permission_mode="allow-all",
        )
        session = await agent.create_session(sandbox_session=box)
        await session.start(script(("shell", COMMAND)))
        await eventually(lambda: len(jobs_in(files)) == 3)
        bridge = psutil.Process(bridge_meta(files)["pid"])
        family = [bridge, *bridge.children(recursive=True), *jobs_in(files)]
        if ending == "frozen and attached":
            state = await session.detach()
            session = await agent.create_session(session_id=session.id, resume_from=state, sandbox_session=box)
            bridge.suspend()
        if ending == "killed":
            bridge.kill()
        else:
            await session.destroy()
        await eventually(lambda: all(map(has_exited, family)), 20)
        await session.destroy()
        assert (await box.run("echo alive")).stdout == "alive\n"
