"""`--model-url`, and what is found out about the model before a sandbox starts."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from aiohttp import web

from harness.adapters.acp.profile import Profile
from harness.errors import SettingsError
from mock_sandbox import ScriptedModel, say
from mock_sandbox.conversation.model_choice import ModelChoice, choose_model
from mock_sandbox.conversation.model_server import base_url
from mock_sandbox.conversation.saved import SavedConversation
from tests.support.command_line import events, harness
from tests.support.engines import need_engine
from tests.support.gateway import http_server, tcp_server


@asynccontextmanager
async def server(*names, key=None, path="/v1/models"):
    """Lists models as Ollama does, and gives its host and port."""
    requests = []

    async def serve(request):
        requests.append(request.method)
        if key and request.headers.get("authorization") != f"Bearer {key}":
            raise web.HTTPUnauthorized
        if request.path != path:
            raise web.HTTPNotFound
        return web.json_response({"data": [{"id": name} for name in names]})

    async with http_server(serve) as port:
        yield f"127.0.0.1:{port}"
    assert set(requests) == {"GET"}


async def choose(url, model=None, agent=None, notices=None, needs_anthropic_api=False):
    saved = SavedConversation(
        id="a", agent=agent or "deepagents", engine="docker", permission_mode="allow-all", model=model, model_url=url
    )
    options = SimpleNamespace(env={}, needs_anthropic_api=needs_anthropic_api)
    notice = pytest.fail if notices is None else notices.append
    return await choose_model(saved, options, agent and Profile.load(agent), notice)


@pytest.mark.parametrize(
    ("given", "api", "meant"),
    [
        ("localhost:11434", "openai", "http://localhost:11434/v1"),
        (" http://[::1]:8080/v1/ ", "openai", "http://[::1]:8080/v1"),
        ("gpu:8000/v1/chat/completions", "openai", "http://gpu:8000/v1"),
        ("api.example.com/api/v1", "openai", "https://api.example.com/api/v1"),
        ("http://localhost:11434/v1", "anthropic", "http://localhost:11434"),
    ],
)
def test_a_url_is_put_into_the_form_that_the_client_wants(given, api, meant):
    assert base_url(given, api) == meant


@pytest.mark.parametrize(
    "given", ["ftp://a", "http://", "a:port", "[::1", "a b", "http://me:quince@localhost", "localhost/?key=quince"]
)
def test_a_bad_url_is_refused_and_not_quoted(given):
    with pytest.raises(SettingsError) as refusal:
        base_url(given, "openai")
    assert "quince" not in str(refusal.value)


@pytest.mark.parametrize("given", ["11434", "8080/v1", "http://11434", "http:/localhost:11434", "https//localhost"])
def test_a_port_or_a_mistyped_scheme_is_not_taken_for_a_host(given):
    with pytest.raises(SettingsError, match="no valid host name"):
        base_url(given, "openai")


@pytest.mark.parametrize(
    ("agent", "given", "name", "variable", "path"),
    [
        (None, "qwen3", "openai:qwen3", "OPENAI_BASE_URL", "/v1"),
        (None, "openai:qwen3", "openai:qwen3", "OPENAI_BASE_URL", "/v1"),
        (None, None, "openai:qwen3:latest", "OPENAI_BASE_URL", "/v1"),
        (None, "anthropic:qwen3", "qwen3", "ANTHROPIC_BASE_URL", ""),
        ("claude", "qwen3", "qwen3", "ANTHROPIC_BASE_URL", ""),
        ("codex", "openai:qwen3", "qwen3", "OPENAI_BASE_URL", "/v1"),
        ("opencode", "qwen3", "local/qwen3", "OPENAI_BASE_URL", "/v1"),
    ],
)
async def test_each_agent_gets_its_own_variable_and_form_of_the_name(agent, given, name, variable, path):
    async with server("qwen3:latest") as host:
        assert await choose(host, given, agent) == ModelChoice(name, {variable: f"http://{host}{path}"})


async def test_a_version_that_is_missing_after_a_path_is_found():
    async with server("qwen3", path="/llm/v1/models") as host:
        assert (await choose(f"{host}/llm")).auth == {"OPENAI_BASE_URL": f"http://{host}/llm/v1"}


async def test_the_servers_models_are_named_if_none_or_another_is_asked_for():
    notices = []
    async with server("one", "two") as host:
        with pytest.raises(SettingsError, match=r"needs --model NAME\. The server has: one, two\."):
            await choose(host)
        await choose(host, "three", notices=notices)
    assert notices == ["The server does not list the model three. It has: one, two."]


async def test_a_key_that_is_missing_or_wrong_is_named(monkeypatch):
    async with server("qwen3", key="right") as host:
        with pytest.raises(SettingsError, match=r"wants a key\. Set OPENAI_API_KEY"):
            await choose(host)
        monkeypatch.setenv("OPENAI_API_KEY", "wrong")
        with pytest.raises(SettingsError, match="refuses the key in OPENAI_API_KEY"):
            await choose(host)
        monkeypatch.setenv("OPENAI_API_KEY", "right")
        monkeypatch.setenv("ANTHROPIC_API_KEY", "for another server")
        assert (await choose(host)).auth == {"OPENAI_BASE_URL": f"http://{host}/v1", "OPENAI_API_KEY": "right"}


async def test_a_model_that_cannot_be_reached_is_reported_with_the_remedy(monkeypatch):
    async with server("qwen3") as host:
        await choose(host)
        with pytest.raises(SettingsError, match=r"does not speak TLS\. Try http://"):
            await choose(f"https://{host}")
    with pytest.raises(SettingsError, match=r"Connection refused\. Start its server"):
        await choose(host)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://{host}")
    with pytest.raises(SettingsError, match="Connection refused"):
        await choose(None)
    async with tcp_server(lambda reader, writer: reader.readline()) as port:
        with pytest.raises(SettingsError, match="no HTTP answer"):
            await choose(f"127.0.0.1:{port}")


@pytest.mark.parametrize(
    ("status", "cause"),
    [(404, "check the port and the path"), (308, "A redirect fails"), (503, "may still be loading")],
)
async def test_a_server_that_gives_no_list_is_named_with_the_likely_cause(monkeypatch, status, cause):
    async def serve(request):
        return web.Response(status=status)

    notices = []
    async with http_server(serve) as port:
        url = f"http://127.0.0.1:{port}/v1"
        with pytest.raises(SettingsError, match="needs --model NAME"):
            await choose(url, notices=notices)
        await choose(url, "qwen3", notices=notices)
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        await choose(None, "openai:qwen3", notices=notices)
    assert [f"{url} answers HTTP {status}" in notice and cause in notice for notice in notices] == [True] * 3


@pytest.mark.parametrize(
    ("variable", "model", "wrong", "right"),
    [("OPENAI_BASE_URL", "openai:qwen3", "", "/v1"), ("ANTHROPIC_BASE_URL", "qwen3", "/v1/", "")],
)
async def test_a_variable_with_the_version_missing_or_doubled_is_refused(monkeypatch, variable, model, wrong, right):
    async with server("qwen3") as host:
        monkeypatch.setenv(variable, f"http://{host}{wrong}")
        with pytest.raises(SettingsError, match=f"Set {variable} to http://{host}{right}$"):
            await choose(None, model)
        monkeypatch.setenv(variable, f"http://{host}{right}")
        assert await choose(None, model) == ModelChoice(model)


async def test_a_name_that_lacks_the_prefix_for_the_url_in_the_environment_is_explained(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    with pytest.raises(SettingsError, match="For the server in OPENAI_BASE_URL, give --model openai:NAME"):
        await choose(None, "qwen3")


async def test_a_transcript_of_deep_agents_takes_anthropics_api():
    async with server("qwen3") as host:
        assert await choose(host, needs_anthropic_api=True) == ModelChoice(
            "qwen3", {"ANTHROPIC_BASE_URL": f"http://{host}"}
        )
        with pytest.raises(SettingsError, match="Leave out 'openai:'"):
            await choose(host, "openai:qwen3", needs_anthropic_api=True)


@pytest.mark.soak
@pytest.mark.slow
async def test_a_run_reaches_the_model_from_an_isolated_sandbox_and_a_resume_takes_another_port():
    async with ScriptedModel([say("One.")]) as first, ScriptedModel([say("Two.")]) as second:
        options = ["--engine", need_engine("docker"), "--model", "anthropic:qwen3", "--keep", "--json"]
        done = await asyncio.to_thread(harness, "run", *options, "--model-url", first.url, "The word is quince.")
        assert done.returncode == 0, done.stdout + done.stderr
        options = ["--resume", events(done.stdout)[-1]["id"], "--no-keep"]
        done = await asyncio.to_thread(harness, "run", *options, "--model-url", second.url, "Again.")
    assert (done.returncode, done.stdout) == (0, "Two.\n"), done.stderr
    assert (second.requests[0].model, "quince" in second.requests[0].text) == ("qwen3", True)
