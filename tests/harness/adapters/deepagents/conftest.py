"""Most tests fork the bridge from one fork server that runs the source tree, so the runtime is imported once."""

import json
import os
import signal
from contextlib import AsyncExitStack
from pathlib import Path

import psutil
import pytest

from harness import HarnessAgent
from harness.adapters import DeepAgents
from harness.adapters.deepagents.settings import DeepAgentsSettings
from mock_sandbox import LocalSandbox, ScriptedModel
from tests.support.engines import eventually
from tests.support.fork_server import standby  # noqa: F401


class Rig:
    """Agents that share one scripted model and one sandbox."""

    def __init__(self, model, box, bridge_command, stack):
        self.model, self.box, self._bridge_command, self._stack = model, box, bridge_command, stack

    def agent(self, **settings):
        """Each setting goes to the adapter or to the agent, whichever has it."""
        own = {name: settings.pop(name) for name in list(settings) if name in DeepAgentsSettings.model_fields}
        auth = {"ANTHROPIC_API_KEY": "dummy-model-key", "ANTHROPIC_BASE_URL": self.model.url}
        adapter = DeepAgents(**{"auth": auth, "bridge_command": self._bridge_command, **own})
        return HarnessAgent(harness=adapter, forward_credentials=True, **settings)

    async def open(self, agent, **options):
        return await self._stack.enter_async_context(agent.create_session(sandbox_session=self.box, **options))

    async def session(self, *steps, **settings):
        self.model.add(*steps)
        return await self.open(self.agent(**settings))

    async def restarted(self, session, **settings):
        """The session after a stop, with a new bridge."""
        return await self.open(self.agent(**settings), session_id=session.id, resume_from=await session.stop())

    def state_dir(self, session):
        return Path(self.box.default_working_directory, ".agent-runs", session.id, "bridge")

    async def kill_bridge(self, session):
        pid = json.loads((self.state_dir(session) / "bridge-meta.json").read_text())["pid"]
        os.kill(pid, signal.SIGKILL)
        await self.gone(pid)

    async def logged(self, session, frame_type):
        log = self.state_dir(session) / "event-log.ndjson"
        await eventually(lambda: log.exists() and f'"type":"{frame_type}"' in log.read_text())

    async def pid_in(self, session, name):
        path = Path(session.work_dir, name)
        return int(await eventually(lambda: path.exists() and path.read_text()))

    async def gone(self, pid):
        def ended():
            try:
                return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        await eventually(ended)


@pytest.fixture(params=["claude-sonnet-4-6", "openai:qwen3"], ids=["anthropic", "openai"])
def api(request, rig):
    """The settings of an agent that can reach both APIs, with a model of each in turn."""
    auth = {"ANTHROPIC_BASE_URL": rig.model.url, "OPENAI_BASE_URL": f"{rig.model.url}/v1"}
    return {
        "auth": auth | {"ANTHROPIC_API_KEY": "anthropic-key", "OPENAI_API_KEY": "openai-key"},
        "model": request.param,
    }


@pytest.fixture
async def rig(standby):  # noqa: F811
    async with AsyncExitStack() as stack:
        model = await stack.enter_async_context(ScriptedModel([], side_calls=False))
        box = await stack.enter_async_context(LocalSandbox(engine="process").create_session())
        yield Rig(model, box, standby.bridge_command, stack)
