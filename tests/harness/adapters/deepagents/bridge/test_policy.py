import os

import pytest

from harness import Tool
from mock_sandbox import call_tool, read_file, reply, say, shell, write_file

DELEGATE = call_tool("task", description="Do it.", subagent_type="general-purpose")


def asked(result):
    return [approval.tool_call.tool_name for approval in result.pending_approvals]


@pytest.mark.parametrize(
    ("mode", "expected"), [("allow-all", []), ("allow-edits", ["bash"]), ("allow-reads", ["write", "delete", "bash"])]
)
async def test_the_permission_mode_decides_which_calls_are_asked_about(rig, mode, expected):
    steps = write_file("a", "1"), read_file("a"), call_tool("delete", file_path="a"), shell("touch b"), say("Done.")
    session = await rig.session(*steps, permission_mode=mode)
    result, names = await session.generate("Go."), []
    while result.pending_approvals:
        names += asked(result)
        result = await session.continue_generate(result.pending_approvals[0].approve())
    assert (names, result.text, os.listdir(session.work_dir)) == (expected, "Done.", ["b"])


async def test_no_call_of_a_step_runs_until_its_approvals_are_answered(rig):
    calls = reply(write_file("free", "1"), shell("touch yes"), shell("touch no"))
    session = await rig.session(calls, say("Done."), permission_mode="allow-edits")
    [first] = (await session.generate("Go.")).pending_approvals
    [second] = (await session.continue_generate(first.approve())).pending_approvals
    assert os.listdir(session.work_dir) == []
    await session.continue_generate(second.deny("Not that."))
    assert sorted(os.listdir(session.work_dir)) == ["free", "yes"]
    refusal = rig.model.requests[-1].tool_results[-1]
    assert (refusal.text, refusal.is_error) == ("Not that.", True)


@pytest.mark.parametrize("approved", [True, False])
async def test_a_gated_command_of_a_delegated_task_reaches_the_host_and_the_turn_continues(rig, approved):
    steps = DELEGATE, shell("touch ran"), say("Tried."), say("Done.")
    session = await rig.session(*steps, permission_mode="allow-edits")
    [approval] = (await session.generate("Go.")).pending_approvals
    assert approval.tool_call.input == {"command": "touch ran"}
    assert os.listdir(session.work_dir) == []
    result = await session.continue_generate(approval.approve() if approved else approval.deny())
    assert result.text == "Done."
    assert os.listdir(session.work_dir) == (["ran"] if approved else [])


@pytest.mark.parametrize("filtering", [{"inactive_tools": ["bash"]}, {"active_tools": ["task", "read"]}])
async def test_a_filtered_tool_is_hidden_and_refused_for_subagents_too(rig, filtering):
    session = await rig.session(DELEGATE, shell_by_name("touch ran"), say("No."), say("Done."), **filtering)
    assert (await session.generate("Go.")).text == "Done."
    assert all("execute" not in [tool.name for tool in request.tools] for request in rig.model.requests)
    refusal = rig.model.requests[2].tool_results[-1]
    assert refusal.text == "Tool 'bash' is inactive due to the HarnessAgent tool filtering policy."
    assert os.listdir(session.work_dir) == []


def shell_by_name(command):
    """`shell` would look for a tool that is on offer."""
    return call_tool("execute", command=command)


async def test_a_subagent_can_call_a_host_tool_and_its_own_text_stays_hidden(rig):
    def lookup(key: str) -> str:
        return key.upper()

    session = await rig.session(DELEGATE, call_tool("lookup", key="k"), say("Inner."), say("Outer."), tools=[lookup])
    stream = session.stream("Go.")
    assert [part.text async for part in stream if part.type == "text-delta"] == ["Outer."]
    assert rig.model.requests[2].tool_results[-1].text == "K"
    assert (await stream.result()).usage.input_tokens == 400


async def test_a_host_tool_displaces_the_builtin_of_its_name(rig):
    def bash(command: str) -> str:
        return "from the host"

    session = await rig.session(call_tool("bash", command="x"), shell_by_name("touch ran"), say("Done."), tools=[bash])
    result = await session.generate("Go.")
    assert "execute" not in [tool.name for tool in rig.model.requests[0].tools]
    assert result.tool_results[0].output == "from the host"
    assert os.listdir(session.work_dir) == []


async def test_a_host_tool_schema_reaches_the_model_unchanged(rig):
    schema = {
        "type": "object",
        "title": "Paint",
        "properties": {"colour": {"$ref": "#/$defs/colour"}, "coats": {"anyOf": [{"minimum": 1}, {"type": "null"}]}},
        "$defs": {"colour": {"enum": ["red", "blue"]}},
    }
    tools = [Tool(name="paint", input_schema=schema), Tool(name="listed", input_schema={"type": "array"})]
    session = await rig.session(say("Done."), tools=tools)
    warnings = [part.warnings async for part in session.stream("Go.") if part.type == "start-step"]
    assert {tool.name: tool.schema for tool in rig.model.requests[0].tools}["paint"] == schema
    assert [(warning["type"], warning["tool"]) for warning in warnings[0]] == [("unsupported-tool", "listed")]


async def test_abort_ends_the_wait_for_an_approval(rig):
    session = await rig.session(shell("touch ran"), say("Fresh."), permission_mode="allow-edits")
    assert asked(await session.generate("Go.")) == ["bash"]
    session.abort()
    assert (await session.generate("Something else.")).text == "Fresh."
    assert os.listdir(session.work_dir) == []


@pytest.mark.slow
@pytest.mark.parametrize("subagent", [None, "general-purpose", "critic"])
async def test_an_approval_function_decides_on_each_command_in_any_agent(rig, subagent):
    def decide(call):
        command = call.input["command"]
        if command == ">raises":
            raise ValueError("No.")
        return "approved" if command == ">allowed" else "user-approval"

    steps = [shell(">allowed"), shell(">raises"), shell(">asked"), say("Done.")]
    if subagent:
        steps = [call_tool("task", description="Do it.", subagent_type=subagent), *steps, say("Done.")]
    critic = {"name": "critic", "description": "Finds faults.", "system_prompt": "Be harsh.", "tools": ["bash"]}
    session = await rig.session(*steps, subagents=[critic], tool_approval={"bash": decide})
    [approval] = (await session.generate("Go.")).pending_approvals
    assert (approval.tool_call.input, os.listdir(session.work_dir)) == ({"command": ">asked"}, ["allowed"])
    assert (await session.continue_generate(approval.approve())).text == "Done."
    assert sorted(os.listdir(session.work_dir)) == ["allowed", "asked"]


@pytest.mark.slow
async def test_fixed_verdicts_bind_built_ins_and_not_applicable_is_no_looser_than_the_mode(rig):
    guards = {"bash": {"type": "denied", "reason": "No shell."}, "write": lambda call: "not-applicable"}
    steps = shell(">ran"), write_file("a.txt", "a"), write_file(".git/config", "b"), say("Done.")
    session = await rig.session(*steps, permission_mode="allow-edits", tool_approval=guards)
    [approval] = (await session.generate("Go.")).pending_approvals
    assert (approval.input["file_path"], os.listdir(session.work_dir)) == (".git/config", ["a.txt"])
    assert rig.model.requests[1].tool_results[-1].text == "No shell."
