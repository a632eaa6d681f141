import json
import os
import signal
from pathlib import Path

import pytest

from harness.sandbox.bootstrap import apply_recipe
from mock_sandbox import LocalSandbox
from tests.support.acp import agent_for, is_gone, scripted_acp
from tests.support.engines import eventually


class Box:
    """A sandbox in which one session is opened again and again."""

    def __init__(self, sandbox, home):
        self.sandbox, self.home, self.sessions = sandbox, Path(home), []

    async def open(self, agent=None, **options):
        agent = agent or agent_for()
        self.sessions.append(await agent.create_session(session_id="s", sandbox_session=self.sandbox, **options))
        return self.sessions[-1]

    async def suspend_at(self, kind, session, prompt):
        stream = session.stream(prompt)
        while (await anext(stream)).type != kind:
            pass
        return (await session.suspend_turn()).model_dump_json()

    def state_dir(self):
        return next(self.home.glob(".ai-sdk/harness-acp/*/*/bridge"))

    def bridge_pid(self):
        return json.loads((self.state_dir() / "bridge-meta.json").read_text())["pid"]

    async def kill_bridge(self):
        os.kill(pid := self.bridge_pid(), signal.SIGKILL)
        await eventually(lambda: is_gone(pid))


@pytest.fixture
async def box():
    recipe = scripted_acp().recipe()
    template = {"identity": recipe.identity, "on_first_create": lambda sandbox: apply_recipe(sandbox, recipe)}
    async with LocalSandbox(engine="process").create_session(**template) as sandbox:
        box = Box(sandbox, await sandbox.home_directory())
        yield box
        for session in box.sessions:
            await session.destroy()
