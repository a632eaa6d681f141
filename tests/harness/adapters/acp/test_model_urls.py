"""How an ACP agent is told of its model's URL."""

import json
import re
import shlex

import pytest

from harness import HarnessAgent
from harness.adapter import StartOptions
from harness.adapters import ACP
from harness.adapters.acp.environment import AgentEnvironment
from harness.adapters.acp.profile import DUMMY_KEY, Profile
from mock_sandbox import LocalSandbox
from tests.support.acp import script, scripted_acp
from tests.support.engines import need_engine
from tests.support.gateway import http_server

URL = "http://localhost:9/v1"
STAND_IN = r"https://\w+\.model\.internal/v1"


@pytest.fixture
async def variables():
    """Gives what an agent would get in an isolated sandbox."""
    async with LocalSandbox(engine=need_engine("bubblewrap"), network="routes-only").create_session() as box:

        async def admit(adapter, model=None):
            options = StartOptions(session_id="a", sandbox=box, work_dir="/w", model=model)
            return (await AgentEnvironment(adapter.settings, options).admit(None, [])).env

        yield admit


async def test_codex_gets_a_provider_for_the_url_beside_its_own_settings(variables):
    adapter = ACP.from_profile("codex", auth={"OPENAI_BASE_URL": URL}, env={"CODEX_CONFIG": '{"model": "mine"}'})
    env = await variables(adapter)
    config = json.loads(env["CODEX_CONFIG"])
    provider = config["model_providers"][config["model_provider"]]
    assert re.fullmatch(STAND_IN, provider["base_url"])
    assert (config["model"], env[provider["env_key"]][:8]) == ("mine", "aisdkhc_")
    assert json.loads((await variables(adapter, 'a"b'))["CODEX_CONFIG"])["model"] == 'a"b'


async def test_a_url_inside_a_variables_json_is_replaced_there(variables, monkeypatch):
    monkeypatch.setenv("CODEX_CONFIG", json.dumps({"model_provider": "p", "model_providers": {"p": {"base_url": URL}}}))
    config = json.loads((await variables(ACP.from_profile("codex")))["CODEX_CONFIG"])
    assert re.fullmatch(STAND_IN, config["model_providers"]["p"]["base_url"])


async def test_a_variable_that_is_not_forwarded_counts_only_if_it_is_local(variables, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://11.0.0.1/v1")
    assert "OPENAI_BASE_URL" not in await variables(ACP.from_profile("opencode"))
    monkeypatch.setenv("OPENAI_BASE_URL", URL)
    env = await variables(ACP.from_profile("opencode"), "local/qwen3")
    assert "qwen3" in json.loads(env["OPENCODE_CONFIG_CONTENT"])["provider"]["local"]["models"]


async def test_a_url_in_env_enters_as_it_is_and_a_scripted_profile_ignores_the_host(variables, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://localhost:8")
    assert (await variables(ACP.from_profile("claude", env={"ANTHROPIC_BASE_URL": URL})))["ANTHROPIC_BASE_URL"] == URL
    env = await variables(Profile.load("claude").aimed_at("https://a.test").adapter())
    assert (env["ANTHROPIC_BASE_URL"], env["ANTHROPIC_API_KEY"]) == ("https://a.test", DUMMY_KEY)


async def test_a_stopped_session_resumes_with_a_model_on_another_port():
    def agent_for(port):
        adapter = scripted_acp(auth={"URL": f"http://localhost:{port}/v1"}, model_urls=[{"variable": "URL"}])
        return HarnessAgent(harness=adapter, sandbox=LocalSandbox(engine=need_engine("bubblewrap")))

    call = "import os, urllib.request as u; print(u.urlopen(os.environ['URL'] + '/models').read().decode())"
    prompt = script(("shell", f"python3 -c {shlex.quote(call)}"))
    async with http_server() as first, http_server() as second:
        async with agent_for(first).create_session() as session:
            before = json.loads((await session.generate(prompt)).text)
            state = await session.stop()
        async with agent_for(second).create_session(session_id=session.id, resume_from=state) as session:
            after = json.loads((await session.generate(prompt)).text)
    assert [seen["headers"]["host"] for seen in (before, after)] == [f"localhost:{first}", f"localhost:{second}"]
