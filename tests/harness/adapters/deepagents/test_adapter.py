"""The adapter, with the bridge as its recipe installs it, started cold."""

import re
import subprocess
import sys

import pytest

from harness import HarnessAgent
from harness.adapters import DeepAgents
from harness.errors import CapabilityUnsupportedError
from mock_sandbox import LocalSandbox, ScriptedModel, say, shell
from tests.support.engines import need_engine, need_isolating_engine
from tests.support.needs import ROOT

pytestmark = pytest.mark.slow

KEY, TOKEN = "real-dummy-key", "real-dummy-token"


def test_the_host_does_not_import_the_runtime():
    code = "import sys; from harness.adapters import DeepAgents; DeepAgents().recipe(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "harness.adapters.deepagents.adapter" in modules
    assert not {"deepagents", "langchain_core", "anthropic"} & set(modules)


def test_the_offline_example_runs():
    need_isolating_engine()
    output = subprocess.check_output([sys.executable, ROOT / "examples/offline.py"], text=True)
    assert output.split("\n")[:2] == ["I wrote the note.", "hello"]


async def test_a_key_is_not_let_into_a_sandbox_that_cannot_swap_it(rig):
    adapter = DeepAgents(auth={"ANTHROPIC_API_KEY": KEY}, bridge_command="false")
    with pytest.raises(CapabilityUnsupportedError, match="forward_credentials=True"):
        await rig.open(HarnessAgent(harness=adapter))


async def test_in_docker_the_model_gets_the_real_credentials_and_the_sandbox_never_does():
    search = shell("cat /proc/[0-9]*/environ | tr '\\0' '\\n' | grep ^ANTHROPIC")
    async with ScriptedModel([search, say("Done."), say("Again.")]) as model:
        agent = HarnessAgent(
            harness=DeepAgents(auth={"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_AUTH_TOKEN": TOKEN}),
            sandbox=LocalSandbox(
                engine=need_engine("docker"), network="routes-only", routes={"api.anthropic.com": model.url}
            ),
        )
        async with agent.create_session() as session:
            found = (await session.generate("Look for keys.")).tool_results[0].output
            state = (await session.stop()).model_dump_json()
        async with agent.create_session(session_id=session.id, resume_from=state) as session:
            assert (await session.generate("And now?")).text == "Again."
    placeholders = set(re.findall(r"=(aisdkhc_\S+)", found))
    assert len(placeholders) == 2
    assert all(placeholder in state for placeholder in placeholders)
    assert "real-dummy" not in found + state
    assert {(r.headers["x-api-key"], r.headers["authorization"]) for r in model.requests} == {(KEY, f"Bearer {TOKEN}")}
    assert "Look for keys." in model.requests[-1].text


async def test_in_docker_an_openai_key_stays_outside_and_commands_keep_the_sandboxes_own():
    search = shell("cat /proc/[0-9]*/environ | tr '\\0' '\\n' | grep OPENAI; echo own=$OPENAI_API_KEY")
    async with ScriptedModel([search, say("Done.")]) as model:
        sandbox = LocalSandbox(
            engine=need_engine("docker"),
            network="routes-only",
            routes={"api.openai.com": model.url},
            env={"OPENAI_API_KEY": "for-commands"},
        )
        adapter = DeepAgents(auth={"OPENAI_API_KEY": KEY}, max_tokens=99)
        async with HarnessAgent(harness=adapter, model="openai:gpt-5", sandbox=sandbox).create_session() as session:
            found = (await session.generate("Look for keys.")).tool_results[0].output
    assert "=aisdkhc_" in found
    assert "own=for-commands" in found
    assert KEY not in found
    assert {(r.headers["authorization"], r.body["max_completion_tokens"]) for r in model.requests} == {
        (f"Bearer {KEY}", 99)
    }
