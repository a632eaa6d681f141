"""Subagents with their own prompt, tools and model."""

import sys
from pathlib import Path

import pytest

from harness import HarnessAgent, Tool
from harness.adapters import DeepAgents
from harness.errors import SettingsError, TurnError
from mock_sandbox import LocalSandbox, call_tool, reply, say, shell, write_file
from tests.harness.adapters.deepagents import plain_mcp_server

CRITIC = {"name": "critic", "description": "Finds {faults}.", "system_prompt": "Be {harsh}."}
DELEGATE = call_tool("task", description="Review.", subagent_type="critic")


def host_tool(name, calls):
    async def execute(input):
        calls.append(name)
        return f"{name} ran"

    return Tool(name=name, input_schema={"type": "object"}, execute=execute)


def offered(request):
    return {tool.name for tool in request.tools}


@pytest.mark.slow
async def test_a_subagent_has_its_own_prompt_tools_and_model_and_its_usage_counts(rig, api):
    other = "claude-haiku-4-5" if api["model"].startswith("openai:") else "openai:llama"
    critic = CRITIC | {"tools": ["read", "write_file", "lookup", "secret", "grep"], "model": other}
    calls = []
    attempts = reply(call_tool("lookup"), call_tool("deploy"), call_tool("secret"), call_tool("execute", command=">x"))
    session = await rig.session(
        *(DELEGATE, attempts, say("Bad."), say("Done.")),
        subagents=[critic],
        instructions="Be kind.",
        temperature=0.5,
        tools=[host_tool(name, calls) for name in ("lookup", "deploy", "secret")],
        inactive_tools=["secret", "grep"],
        **api,
    )
    result = await session.generate("Go.")
    first, delegated, attempted, last = rig.model.requests
    assert "critic: Finds {faults}." in next(tool.description for tool in first.tools if tool.name == "task")
    assert "Be {harsh}." in delegated.system and "Be kind." not in delegated.system
    assert offered(delegated) == {"read_file", "write_file", "lookup"}
    assert (delegated.model, "temperature" in delegated.body) == (other.removeprefix("openai:"), False)
    assert {first.api_key, delegated.api_key} == {"anthropic-key", "openai-key"}
    assert ["one of this subagent's tools" in told.text for told in attempted.tool_results] == [
        False,
        True,
        False,
        True,
    ]
    assert calls == ["lookup"] and not Path(session.work_dir, "x").exists()
    assert (last.model, last.tool_results[-1].text) == (first.model, "Bad.")
    assert (result.text, result.usage.input_tokens) == ("Done.", 400)


@pytest.mark.slow
async def test_the_permission_mode_and_the_path_guard_bind_a_subagent(rig, tmp_path):
    outside = tmp_path / "outside"
    steps = DELEGATE, write_file("inside", "a"), write_file(str(outside), "a"), shell(">x"), say("No."), say("Done.")
    session = await rig.session(*steps, subagents=[CRITIC], permission_mode="allow-edits")
    [writing] = (await session.generate("Go.")).pending_approvals
    [running] = (await session.continue_generate(writing.deny())).pending_approvals
    assert (await session.continue_generate(running.deny())).text == "Done."
    assert (writing.tool_call.tool_name, running.tool_call.tool_name) == ("write", "bash")
    assert [path.name for path in Path(session.work_dir).iterdir()] == ["inside"] and not outside.exists()
    assert offered(rig.model.requests[1]) == offered(rig.model.requests[0]) - {"task"}


@pytest.mark.slow
async def test_the_general_subagent_can_be_replaced_by_one_with_no_tools(rig, api):
    delegate = call_tool("task", description="Review.", subagent_type="general-purpose")
    subagents = [CRITIC | {"name": "general-purpose", "tools": []}]
    await (await rig.session(delegate, say("Bad."), say("Done."), subagents=subagents, **api)).generate("Go.")
    delegated = rig.model.requests[1]
    assert "Be {harsh}." in delegated.system and "tools" not in delegated.body


@pytest.mark.slow
async def test_a_subagent_gets_the_mcp_tools_that_it_names_and_a_wrong_name_fails_before_any_request(rig):
    server = Path(plain_mcp_server.__file__).with_name("mcp_server.py")
    servers = {"calc": {"command": sys.executable, "args": [str(server)]}}
    session = await rig.session(subagents=[CRITIC | {"tools": ["mcp__calc__ad"]}], mcp_servers=servers)
    with pytest.raises(
        TurnError, match="'critic': there is no tool named 'mcp__calc__ad'; did you mean 'mcp__calc__add'"
    ):
        await session.generate("Go.")
    assert rig.model.requests == []
    await session.destroy()
    steps = DELEGATE, call_tool("mcp__calc__add", a=1, b=2), say("Three."), say("Done.")
    session = await rig.session(*steps, subagents=[CRITIC | {"tools": ["mcp__calc__add"]}], mcp_servers=servers)
    await session.generate("Go.")
    added = rig.model.requests[2]
    assert (offered(added), added.tool_results[-1].text) == ({"mcp__calc__add"}, "3")


@pytest.mark.parametrize(
    ("subagents", "message"),
    [
        ([CRITIC, CRITIC], "2 subagents are named 'critic'"),
        ([CRITIC | {"tool": []}], "unknown key 'tool'; did you mean 'tools'"),
        ([{"name": "critic", "description": "Finds faults."}], "(?i)system_?prompt: Field required"),
        ([CRITIC | {"name": "a critic"}], "'a critic' must be 1 to 64 letters"),
        ([CRITIC | {"model": " "}], "model: must not be blank"),
        ([CRITIC | {"tools": "read"}], "tools: Input should be a valid list"),
        ([CRITIC | {"tools": ["task"]}], "cannot have 'task'"),
        ([CRITIC | {"tools": ["reed"]}], "subagent 'critic': there is no tool named 'reed'; did you mean 'read'"),
        ([CRITIC | {"tools": ["mcp__calc__add"]}], "no tool named 'mcp__calc__add'"),
    ],
)
def test_a_mistake_is_refused_when_the_agent_is_made(subagents, message):
    with pytest.raises(SettingsError, match=message):
        HarnessAgent(harness=DeepAgents(subagents=subagents), sandbox=LocalSandbox(engine="process"))


@pytest.mark.slow
async def test_a_model_with_no_credential_is_refused_when_the_session_is_made(rig):
    with pytest.raises(SettingsError, match=r"'critic' has no credential for its model 'openai:gpt-5'.*OPENAI_API_KEY"):
        await rig.session(subagents=[CRITIC | {"model": "openai:gpt-5"}])


@pytest.mark.slow
async def test_the_environment_is_read_for_the_api_of_a_subagent_too(rig, api, monkeypatch):
    for name, value in api.pop("auth").items():
        monkeypatch.setenv(name, value)
    subagents = [CRITIC | {"model": "openai:llama"}, CRITIC | {"name": "other", "model": "claude-haiku-4-5"}]
    session = await rig.session(DELEGATE, say("Bad."), say("Done."), subagents=subagents, auth="auto", **api)
    await session.generate("Go.")
    assert rig.model.requests[1].api_key == "openai-key"
