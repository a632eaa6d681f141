"""A guard that would do nothing stops the work."""

import pytest

from harness import CapabilityUnsupportedError, HarnessAgent, SettingsError, Tool
from harness.adapters import ACP, DeepAgents
from tests.support.scripted import agent_for, host_call, reply

pytestmark = pytest.mark.usefixtures("no_stray_tasks")

MISTYPED = [
    {"tool_approval": {"refnud": "denied"}},
    {"inactive_tools": ["refnud"]},
    {"active_tools": ["refund", "refnud"]},
]


def refund():
    return "refunded"


def giving(*tools):
    return lambda call: setattr(call, "tools", tools)


@pytest.mark.parametrize("guard", MISTYPED)
async def test_a_mistyped_name_is_refused_before_the_turn_starts(tmp_path, guard):
    agent = agent_for(tmp_path, prepare_call=giving(refund), **guard)
    async with agent.create_session() as session:
        with pytest.raises(SettingsError, match="named 'refnud'; did you mean 'refund'"):
            await session.generate("go")
        assert (agent.harness.bridge.commands, session.turn_state) == ([], "idle")


async def test_a_guard_may_name_a_tool_that_the_turn_gains_or_goes_without(tmp_path):
    guard = {"refund": "user-approval", "other": "denied"}
    settings = {"tools": [Tool(name="other")], "prepare_call": giving(refund), "tool_approval": guard}
    async with agent_for(tmp_path, host_call("c", "refund"), **settings).create_session() as session:
        assert [request.tool_name for request in (await session.generate("go")).pending_approvals] == ["refund"]


async def test_a_guarded_host_tool_cannot_give_way_to_the_built_in_of_its_name(tmp_path):
    agent = agent_for(tmp_path, tools=[Tool(name="bash")], tool_approval={"bash": "denied"}, prepare_call=giving())
    async with agent.create_session() as session:
        with pytest.raises(SettingsError, match="permission_mode governs the built-in 'bash'"):
            await session.generate("go")


@pytest.mark.parametrize(
    ("prepare", "cause"),
    [
        (lambda call: setattr(call, "tool", []), "no field of Call named 'tool'; did you mean 'tools'"),
        (lambda call: setattr(call, "active_tools", []), "no field of Call named 'active_tools'"),
        (lambda call: False, "a Call or None, not a bool"),
    ],
)
async def test_prepare_call_cannot_restrict_in_a_way_that_has_no_effect(tmp_path, prepare, cause):
    async with agent_for(tmp_path, prepare_call=prepare).create_session() as session:
        with pytest.raises(SettingsError, match=cause):
            await session.generate("go")


async def test_a_saved_turn_is_held_to_the_guards_of_the_agent_that_resumes_it(tmp_path):
    script = [*host_call("c", "refund"), *reply("ok")]
    first = agent_for(tmp_path, script, tools=[refund], tool_approval={"refund": "user-approval"})
    session = await first.create_session()
    (request,) = (await session.generate("go")).pending_approvals
    saved = {"session_id": session.id, "resume_from": await session.detach(), "sandbox_session": session.sandbox}
    shared = {"harness": first.harness, "tools": [refund], "prepare_call": lambda call: None}
    for guard in MISTYPED:
        with pytest.raises(SettingsError, match="named 'refnud'"):
            await HarnessAgent(**shared, **guard).create_session(**saved)
    async with HarnessAgent(**shared, tool_approval={"refund": "denied"}).create_session(**saved) as session:
        assert (await session.continue_generate(request.approve())).tool_results[0].denied


@pytest.mark.parametrize(
    "harness",
    [
        ACP(harness_id="any", source={"type": "preinstalled"}, executable="agent"),
        DeepAgents(mcp_servers={"files": {"command": "serve"}}),
    ],
)
def test_an_allow_list_is_refused_where_other_tools_would_stay_on(harness):
    with pytest.raises(CapabilityUnsupportedError, match="active_tools would leave them on"):
        HarnessAgent(harness=harness, tools=[refund], active_tools=["refund"])
