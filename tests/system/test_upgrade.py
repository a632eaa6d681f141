"""Sessions that the first release saved resume in this one. That release is installed from git history."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from uv import find_uv_bin

from mock_sandbox import ScriptedModel, call_tool, say, shell
from tests.support.acp import report, script
from tests.support.engines import engine, on_isolating_engines, unique  # noqa: F401
from tests.support.needs import ROOT, require
from tests.system import first_release_program
from tests.system.first_release_program import KEY, agent_for

pytestmark = [pytest.mark.install, pytest.mark.timeout(900), on_isolating_engines]

FIRST_RELEASE = "698309b"
WRITE_NOTE = "echo remember > note.txt"


@pytest.fixture(scope="module")
def old_python(tmp_path_factory):
    archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=ROOT, capture_output=True)
    require(archive.returncode == 0, "needs a checkout with the project's whole history")
    source, env = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("env")
    subprocess.run(["tar", "-x"], cwd=source, input=archive.stdout, check=True)
    subprocess.run([find_uv_bin(), "venv", "--quiet", "--python", sys.executable, env], check=True)
    subprocess.run([find_uv_bin(), "pip", "install", "--quiet", "--python", env, source], check=True)
    python = env / "bin" / "python"
    imported = subprocess.check_output([python, "-I", "-c", "import harness; print(harness.__file__)"], text=True)
    assert Path(imported).is_relative_to(env)
    return python


@pytest.fixture
def resumed(old_python, engine):  # noqa: F811
    @asynccontextmanager
    async def run_and_resume(adapter, model, prompt, ending):
        session_id = unique()
        command = [old_python, "-I", first_release_program.__file__, adapter, engine, model.url, session_id]
        state = await asyncio.to_thread(subprocess.check_output, [*command, prompt, ending])
        agent = agent_for(adapter, engine, model.url)
        async with agent.create_session(session_id=session_id, resume_from=state) as session:
            assert await session.sandbox.read_text(f"{session.work_dir}/note.txt") == "remember\n"
            yield session

    return run_and_resume


@pytest.mark.parametrize("ending", ["stop", "detach"])
async def test_deep_agents_has_its_history_and_files(resumed, ending):
    async with (
        ScriptedModel([shell(WRITE_NOTE), say("Noted."), shell("cat note.txt"), say("Read.")]) as model,
        resumed("deepagents", model, "Write a note.", ending) as session,
    ):
        assert (await session.generate("Read it.")).text == "Read."
    last = model.requests[-1]
    said = [message.text for message in last.messages if message.role in ("user", "assistant") and message.text]
    assert said == ["Write a note.", "Noted.", "Read it."]
    assert last.messages[-1].text.startswith("remember\n")
    assert last.api_key == KEY


@pytest.mark.parametrize("ending", ["stop", "detach"])
async def test_an_acp_agent_has_its_history_and_files(resumed, ending):
    prompt = script(["shell", WRITE_NOTE])
    async with ScriptedModel() as model, resumed("acp", model, prompt, ending) as session:
        assert (await report(session))["history"] == [prompt, script(["report"])]


@pytest.mark.parametrize("adapter", ["deepagents", "acp"])
async def test_a_turn_that_was_detached_at_an_approval_goes_on(resumed, adapter):
    steps = [shell(WRITE_NOTE), call_tool("look_up", word="fig"), say("Found.")]
    prompt = script(["shell", WRITE_NOTE], ["host_tool", "look_up", {"word": "fig"}], ["say", "Found."])
    async with ScriptedModel(steps) as model, resumed(adapter, model, prompt, "detach") as session:
        [approval] = session.pending_approvals
        result = await session.continue_generate([approval.approve()])
    assert "fig is a fruit" in [part.output for part in result.tool_results]
    assert result.text.endswith("Found.")
