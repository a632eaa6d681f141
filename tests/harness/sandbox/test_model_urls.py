"""A model on this machine, given by its URL alone, from a real isolated sandbox."""

import pytest

from harness import HarnessAgent
from harness.adapters import DeepAgents
from harness.errors import SettingsError
from mock_sandbox import LocalSandbox, ScriptedModel, say, shell
from tests.support.engines import need_engine

pytestmark = pytest.mark.slow

KEY = "sk-only-on-the-host"


def agent_for(auth, sandbox, **settings):
    return HarnessAgent(harness=DeepAgents(auth=auth), sandbox=sandbox, **settings)


async def test_it_lasts_through_detach_stop_a_new_port_and_a_new_policy_and_the_key_stays_outside():
    sandbox = LocalSandbox(engine=need_engine("docker"))
    look = shell("cat /proc/[0-9]*/environ | tr '\\0' '\\n' | grep ^ANTHROPIC")
    async with ScriptedModel([look, say("One.")]) as first, ScriptedModel([say("Two."), say("Three.")]) as second:
        agent = agent_for({"ANTHROPIC_BASE_URL": first.url, "ANTHROPIC_API_KEY": KEY}, sandbox)
        async with agent.create_session() as session:
            seen = (await session.generate("Look.")).tool_results[0].output
            state = await session.detach()
        agent = agent_for({"ANTHROPIC_BASE_URL": second.url.replace("127.0.0.1", "localhost")}, sandbox)
        async with agent.create_session(session_id=session.id, resume_from=state) as session:
            assert (await session.generate("Again.")).text == "Two."
            state = await session.stop()
        closed = LocalSandbox(engine="docker", network="routes-only")
        agent = agent_for({"ANTHROPIC_BASE_URL": second.url.replace("127.0.0.1", "0.0.0.0")}, closed)
        async with agent.create_session(session_id=session.id, resume_from=state) as session:
            assert (await session.generate("And again.")).text == "Three."
        for hidden in (KEY, first.url, second.url):
            assert hidden not in seen + state.model_dump_json()
    assert "aisdkhc_" in seen
    assert [request.api_key == KEY for request in first.requests + second.requests] == [True, True, False, False]


async def test_a_server_with_openais_api_needs_no_key():
    async with ScriptedModel([say("Local.")]) as model:
        auth = {"OPENAI_BASE_URL": model.url.replace("127.0.0.1", "localhost") + "/v1"}
        agent = agent_for(auth, LocalSandbox(engine=need_engine("docker")), model="openai:qwen3")
        async with agent.create_session() as session:
            assert (await session.generate("Go.")).text == "Local."
    assert (model.requests[0].path, model.requests[0].model) == ("/v1/chat/completions", "qwen3")


async def test_under_deny_all_the_session_does_not_start():
    sandbox = LocalSandbox(engine=need_engine("docker"), network="deny-all")
    with pytest.raises(SettingsError, match=r"model at http://127.0.0.1:9, because its network policy is deny-all"):
        await agent_for({"ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}, sandbox).create_session()


async def test_a_sandbox_from_the_pool_gets_the_url_of_the_environment(monkeypatch):
    async with ScriptedModel([say("Pooled.")]) as model, LocalSandbox(engine=need_engine("bubblewrap"), pool=1) as pool:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
        async with agent_for("anthropic", pool).create_session() as session:
            assert (await session.generate("Go.")).text == "Pooled."
