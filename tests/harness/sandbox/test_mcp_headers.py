"""The secret headers of MCP servers, with a real server behind a route."""

import asyncio
import json
import secrets
import socket
import subprocess
from contextlib import asynccontextmanager
from functools import partial
from unittest.mock import create_autospec

import pytest
import uvicorn
from mcp.server import MCPServer

from harness import HarnessAgent
from harness.adapters import DeepAgents
from harness.adapters.acp.identity import Identity
from harness.errors import CapabilityUnsupportedError, SettingsError
from harness.sandbox.contract import NetworkSandbox
from harness.sandbox.credentials import admit_credentials
from harness.sandbox.mcp_credentials import admit_mcp_servers
from mock_sandbox import LocalSandbox, ScriptedModel, call_mcp_tool, reply, say
from mock_sandbox.state import SandboxRecord
from tests.support.acp import agent_for, params_of, report, script, scripted_acp
from tests.support.engines import need_engine

pytestmark = pytest.mark.slow

HOST = "mcp.example.com"
URL = f"https://{HOST}/mcp"
SPEAKS_HTTP = {"initialize": {"agentCapabilities": {"loadSession": True, "mcpCapabilities": {"http": True}}}}


@asynccontextmanager
async def serving(seen):
    """Streamable HTTP at /mcp, and SSE at /sse. `seen` gets the path and the headers of each request."""
    mcp = MCPServer("sample", log_level="ERROR")
    mcp.tool(name="ping")(lambda: "pong")
    http, sse = mcp.streamable_http_app(host=HOST, stateless_http=True, json_response=True), mcp.sse_app(host=HOST)

    async def app(scope, receive, send):
        if scope["type"] == "http":
            seen.append((scope["path"], {name.decode(): value.decode() for name, value in scope["headers"]}))
        await (http if scope.get("path", "/mcp") == "/mcp" else sse)(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await task


def headers_of(name, token):
    return {"Authorization": f"Bearer {token}-{name}", "X-Own": f"{token}-own", "X-Name": name}


def listed(headers):
    return [{"name": name, "value": value} for name, value in headers.items()]


def acp_with(token, url=URL):
    servers = {name: {"type": "http", "url": url, "headers": listed(headers_of(name, token))} for name in "ab"}
    return scripted_acp(SPEAKS_HTTP, mcp_servers=servers)


def deep_agents_with(token, url=URL, **settings):
    servers = {
        "a": {"url": url, "headers": headers_of("a", token)},
        "b": {"url": f"https://{HOST}/sse", "transport": "sse", "headers": headers_of("b", token)},
    }
    return DeepAgents(**{"auth": {}, "mcp_servers": servers, **settings})


def files_with(text, name):
    places = [SandboxRecord.path_of(name), SandboxRecord.find(name).directory]
    return subprocess.run(["grep", "-rlsF", "--devices=skip", text, *places], capture_output=True, text=True).stdout


@pytest.mark.parametrize("adapter", ["acp", "deepagents"])
async def test_each_server_gets_its_latest_secrets_and_the_sandbox_never_has_one(adapter):
    seen, stem = [], secrets.token_hex(8)
    async with serving(seen) as url, ScriptedModel([], side_calls=False) as model:
        routes = {HOST: url, "api.anthropic.com": model.url}
        sandbox = LocalSandbox(engine=need_engine("bubblewrap"), network="routes-only", routes=routes)

        async def open_with(token, **options):
            auth = {"ANTHROPIC_API_KEY": f"{stem}-model"}
            harness = acp_with(token) if adapter == "acp" else deep_agents_with(token, auth=auth)
            return await HarnessAgent(harness=harness, sandbox=sandbox).create_session(**options)

        async def check(session, token):
            seen.clear()
            model.add(reply(call_mcp_tool("a", "ping"), call_mcp_tool("b", "ping")), say("Done."))
            result = await session.generate(script(("mcp_tool", "a", "ping"), ("mcp_tool", "b", "ping")))
            assert ("".join(part.output for part in result.tool_results) or result.text) == "pongpong"
            got = {(headers["x-name"], headers["authorization"], headers["x-own"]) for _, headers in seen}
            assert got == {(name, f"Bearer {token}-{name}", f"{token}-own") for name in "ab"}
            if adapter == "acp":
                told = json.dumps(await report(session))
                assert "aisdkhc_" in told and stem not in told
            else:
                assert "/messages/" in dict(seen)
                assert model.requests[-1].api_key == f"{stem}-model"

        session = await open_with(f"{stem}-1")
        try:
            await check(session, f"{stem}-1")
            state = await session.detach()
            first = await open_with(f"{stem}-2", session_id=session.id, resume_from=state)
            session = await open_with(f"{stem}-3", session_id=session.id, resume_from=state)
            await check(first, f"{stem}-2")
            await check(session, f"{stem}-3")
            await first.detach()
            stopped = await session.stop()
            assert stem not in state.model_dump_json() + stopped.model_dump_json()
            session = await open_with(f"{stem}-4", session_id=session.id, resume_from=stopped)
            await check(session, f"{stem}-4")
            processes = await session.sandbox.run("cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline")
            assert stem not in processes.stdout
            assert await asyncio.to_thread(files_with, stem, session.id) == ""
            assert await asyncio.to_thread(files_with, "mcp_tool", session.id)
        finally:
            await session.destroy()


@pytest.mark.parametrize("adapter", [acp_with, partial(deep_agents_with, bridge_command="false")])
@pytest.mark.parametrize(
    ("engine", "url", "cause"), [("process", URL, "cannot swap"), ("bubblewrap", f"http://{HOST}/mcp", "plain HTTP")]
)
async def test_a_header_that_cannot_be_swapped_stops_the_start(adapter, engine, url, cause):
    sandbox = LocalSandbox(engine=need_engine(engine))
    with pytest.raises(CapabilityUnsupportedError, match=f"Authorization, X-Own .* 'a'.*{cause}.*forward_credentials"):
        await HarnessAgent(harness=adapter("real-token", url), sandbox=sandbox).create_session()


async def test_with_consent_a_header_that_cannot_be_swapped_enters():
    async with agent_for(acp_with("real-token"), forward_credentials=True).create_session() as session:
        [opened] = params_of(await report(session), "session/new")
    assert opened["mcpServers"][0]["headers"] == listed(headers_of("a", "real-token"))


async def test_an_agent_that_another_host_gave_real_headers_goes_on_and_its_successor_gets_placeholders(monkeypatch):
    sandbox = LocalSandbox(engine=need_engine("bubblewrap"), network="deny-all")
    agent = HarnessAgent(harness=acp_with("real-token"), sandbox=sandbox)
    with monkeypatch.context() as patch:
        patch.setattr("harness.sandbox.mcp_credentials.secrets_in", lambda _: [])
        session = await agent.create_session()
        pid = (await report(session))["pid"]
    try:
        for _ in range(2):
            session = await agent.create_session(session_id=session.id, resume_from=await session.detach())
            assert (await report(session))["pid"] == pid
        session = await agent.create_session(session_id=session.id, resume_from=await session.stop())
        session = await agent.create_session(session_id=session.id, resume_from=await session.detach())
        told = json.dumps(await report(session))
        assert "aisdkhc_" in told and "real-token" not in told
    finally:
        await session.destroy()


def test_the_fingerprint_covers_all_of_a_server_but_its_secrets():
    def digest(*arguments):
        return Identity(acp_with(*arguments).settings, None).configuration

    assert digest("one-token") == digest("two-token") != digest("one-token", f"{URL}/other")


@pytest.fixture
def swapping():
    return create_autospec(NetworkSandbox, instance=True, transforms_requests=True)


def admit(sandbox, **servers):
    return admit_mcp_servers(sandbox, servers, saved=None, forward_credentials=False)


def test_definitions_with_no_secret_header_pass_as_they_are(swapping):
    plain = {"url": "http://a.example.com", "headers": {"Accept": "application/json", "X-Team": "red"}}
    stdio = {"command": "serve", "env": {"API_KEY": "real-token"}}
    admitted = admit(swapping, plain=plain, stdio=stdio)
    assert (admitted.servers, admitted.placeholders, admitted.rules) == ({"plain": plain, "stdio": stdio}, {}, [])


async def test_the_rules_go_in_one_call_before_a_rule_that_claims_the_whole_host(swapping):
    mcp = admit(swapping, a={"url": f"https://{HOST}:8443/a/mcp?b=c", "headers": {"X-Key": "real-token"}})
    broad = {"match": {"host": HOST}, "transform": {"headers": {"x-key": "model-key"}}}
    await admit_credentials(swapping, {"KEY": "model-key"}, brokering=lambda **_: [broad], other_rules=mcp.rules)
    [call] = swapping.add_request_transformations.await_args_list
    carried = {"key": {"exact": "X-Key"}, "value": {"exact": mcp.servers["a"]["headers"]["X-Key"]}}
    own = {
        "match": {"host": HOST, "port": 8443, "headers": [carried]},
        "transform": {"headers": {"X-Key": "real-token"}},
    }
    assert [rule.to_wire() for rule in call.args[0]] == [own, broad]


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ({"url": URL, "headers": {"X-Key": "real-token\n"}}, "line break"),
        ({"url": URL, "headers": {"X-Key": "real-token", "x-key": "b"}}, "given once"),
        ({"url": URL, "headers": {"X-Key": ["real-token"]}}, "as a string"),
        ({"url": URL, "headers": ["X-Key: real-token"]}, "a name and a value"),
        ({"url": HOST, "headers": {"X-Key": "real-token"}}, "must start with https://"),
    ],
)
def test_a_secret_that_no_rule_can_carry_is_refused_without_being_shown(swapping, server, cause):
    with pytest.raises(SettingsError, match=f"'a'.*{cause}") as refusal:
        admit(swapping, a=server)
    assert "real-token" not in str(refusal.value)
