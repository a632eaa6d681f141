"""Two sessions from one state, on a real sandbox and bridge."""

import asyncio
import json
from contextlib import suppress

import pytest

from harness import HarnessAgent, SessionStateError, Tool
from harness.bridge.host.restrictions import ToolRestrictions
from mock_sandbox import LocalSandbox
from mock_sandbox.state import SandboxRecord, is_running
from tests.support.acp import agent_for, is_gone, report, script, scripted_acp
from tests.support.engines import eventually, unique


@pytest.fixture
async def name():
    yield (name := unique())
    if SandboxRecord.find(name):
        box = await LocalSandbox().resume_session(name)
        await box.hold()
        await box.destroy()


async def saved(agent, name, ending="detach"):
    session = await agent.create_session(session_id=name)
    await session.generate("plum")
    return await getattr(session, ending)()


async def test_sessions_that_have_lost_or_never_prompted_only_let_go(name):
    agent = agent_for()
    state = await saved(agent, name)
    *losers, winner = [await agent.create_session(session_id=name, resume_from=state) for _ in range(7)]
    for loser in losers[1:4]:
        await loser.generate("mine")
    pid = (await report(winner))["pid"]
    with pytest.raises(SessionStateError, match="taken over"):
        await losers[1].generate("mine again")
    for loser, ending in zip(losers, ["destroy", "detach", "stop", "leave", "stop"], strict=False):
        await getattr(loser, ending)()
    assert (await report(winner))["pid"] == pid
    state = await winner.stop()
    await losers[-1].destroy()
    assert not is_running(SandboxRecord.find(name))
    async with agent.create_session(session_id=name, resume_from=state) as again:
        assert (await report(again))["history"][0] == "plum"
    assert not SandboxRecord.find(name)


async def test_of_two_sessions_from_a_stopped_state_the_later_to_prompt_holds(name, caplog):
    agent = agent_for()
    state = await saved(agent, name, "stop")
    first, second = [await agent.create_session(session_id=name, resume_from=state) for _ in range(2)]
    await first.generate("one")
    await second.generate("two")
    with pytest.raises(SessionStateError, match="taken over"):
        await first.generate("three")
    await first.destroy()
    assert "has left its sandbox as it is" in caplog.text
    assert (await report(second))["history"][:3] == ["plum", "one", "two"]
    await second.destroy()
    assert not SandboxRecord.find(name)


async def test_a_session_that_has_taken_hold_with_no_turn_ends_the_sandbox(name):
    agent = agent_for()
    first = await agent.create_session(session_id=name)
    await first.generate("one")
    second = await agent.create_session(session_id=name, resume_from=await first.checkpoint())
    await second.sandbox.hold()
    await second.destroy()
    assert not SandboxRecord.find(name)
    await first.destroy()


async def test_a_double_click_on_an_approval_runs_the_tool_once_and_costs_nothing(name):
    paid = []
    agent = agent_for(tools={"pay": lambda: paid.append(1)}, tool_approval={"pay": "user-approval"})
    session = await agent.create_session(session_id=name)
    [request] = (await session.generate(script(("host_tool", "pay", {})))).pending_approvals
    state = await session.detach()

    async def click():
        with suppress(SessionStateError):
            async with agent.create_session(session_id=name, resume_from=state) as session:
                await session.continue_generate(request.approve())
                return await session.detach()

    [later] = filter(None, [*await asyncio.gather(click(), click()), await click()])
    async with agent.create_session(session_id=name, resume_from=later) as session:
        assert ((await session.generate("still here")).text, paid) == ("still here", [1])


ASK = ("permission", {"toolCallId": "c", "title": "ls", "kind": "execute", "rawInput": {"command": "ls"}})


@pytest.mark.parametrize("ending", ["detach", "stop"])
async def test_a_late_answer_to_a_builtin_approval_is_refused_and_a_later_one_with_its_id_is_not(name, ending):
    agent = agent_for(permission_mode="allow-reads")
    session = await agent.create_session(session_id=name)
    [first] = (await session.generate(script(ASK))).pending_approvals
    state = await session.detach()
    session = await agent.create_session(session_id=name, resume_from=state)
    assert (await session.continue_generate(first.approve())).text == "allow_once"
    session = await agent.create_session(session_id=name, resume_from=await getattr(session, ending)())
    [second] = (await session.generate(script(ASK))).pending_approvals
    assert (second.approval_id == first.approval_id) == (ending == "stop")
    later = await session.detach()
    with pytest.raises(SessionStateError, match="answered before"):
        async with agent.create_session(session_id=name, resume_from=state) as late:
            await late.continue_generate(first.approve())
    async with agent.create_session(session_id=name, resume_from=later) as session:
        assert (await session.continue_generate(second.deny())).text == "reject_once"


async def test_a_second_result_for_a_call_is_refused_and_does_not_take_over(name):
    agent = agent_for(tools=[Tool(name="pick", input_schema={"type": "object"})])
    session = await agent.create_session(session_id=name)
    [call] = (await session.generate(script(("host_tool", "pick", {})))).pending_tool_calls
    state = await session.detach()
    winner, loser = [await agent.create_session(session_id=name, resume_from=state) for _ in range(2)]
    assert "red" in (await winner.continue_generate(call.answer("red"))).text
    with pytest.raises(SessionStateError, match="answered before"):
        await loser.continue_generate(call.answer("blue"))
    await loser.destroy()
    assert (await winner.generate("still here")).text == "still here"
    await winner.destroy()


async def test_a_turn_that_another_has_followed_cannot_be_continued_and_leaves_that_one_alone(name):
    agent = agent_for(permission_mode="allow-reads")
    session = await agent.create_session(session_id=name)
    await anext(session.stream(script(("say", "a"))))
    state = await session.suspend_turn()
    session = await agent.create_session(session_id=name, continue_from=state)
    await session.continue_generate()
    [request] = (await session.generate(script(ASK))).pending_approvals
    later = await session.detach()
    with pytest.raises(SessionStateError, match="later turn"):
        async with agent.create_session(session_id=name, continue_from=state) as late:
            await late.continue_generate()
    async with agent.create_session(session_id=name, resume_from=later) as session:
        assert (await session.continue_generate(request.approve())).text == "allow_once"


async def test_a_session_in_your_sandbox_ends_its_runtime_though_another_session_has_taken_the_sandbox():
    agent, provider = HarnessAgent(harness=scripted_acp()), LocalSandbox(engine="process")
    async with provider.create_session() as box, provider.resume_session(box.id) as other:
        states = {id: await (await agent.create_session(session_id=id, sandbox_session=box)).detach() for id in "ab"}
        first = await agent.create_session(session_id="a", resume_from=states["a"], sandbox_session=box)
        second = await agent.create_session(session_id="b", resume_from=states["b"], sandbox_session=other)
        pids = [(await report(session))["pid"] for session in (first, second)]
        await first.destroy()
        await eventually(lambda: is_gone(pids[0]))
        assert (await report(second))["pid"] == pids[1]
        await second.destroy()


async def test_a_state_is_refused_by_a_later_sandbox_with_its_id_which_stays_as_it_is(name):
    agent = agent_for()
    state = (await saved(agent, name, "stop")).model_dump()
    await (await LocalSandbox().resume_session(name)).destroy()
    await (await agent.create_session(session_id=name)).stop()
    before = SandboxRecord.find(name)
    other = HarnessAgent(harness=scripted_acp(), sandbox=LocalSandbox(ports=[4000], lifetime=60))
    with pytest.raises(SessionStateError, match="another sandbox"):
        await other.create_session(session_id=name, resume_from=state)
    del state["sandboxIncarnation"], state["data"]["conversation"]
    with pytest.raises(SessionStateError, match="not in this sandbox"):
        await other.create_session(session_id=name, resume_from=state)
    assert SandboxRecord.find(name) == before


@pytest.mark.parametrize("with_additions", [True, False])
async def test_a_stricter_permission_mode_refuses_a_running_turn_and_leaves_it_running(name, tmp_path, with_additions):
    session = await agent_for().create_session(session_id=name)
    stream = session.stream(script(("say", "a"), ("await_file", str(tmp_path / "go")), ("say", "b")))
    while (await anext(stream)).type != "text-delta":
        pass
    state = json.loads((await session.suspend_turn()).model_dump_json())
    if not with_additions:
        del state["sandboxIncarnation"], state["data"]["bridge"]["guards"]
    strict = agent_for(permission_mode="allow-reads")
    with pytest.raises(SessionStateError, match="running with permission_mode allow-all, not allow-reads"):
        await strict.create_session(session_id=name, continue_from=state)
    (tmp_path / "go").touch()
    session = await agent_for().create_session(session_id=name, continue_from=state)
    assert (await session.continue_generate()).text == "ab"
    with pytest.raises(SessionStateError, match="saved with permission_mode allow-all"):
        await strict.create_session(session_id=name, resume_from=await session.detach())


@pytest.mark.parametrize(
    ("running", "wanted", "refused"),
    [
        (None, "deny a", True),
        ("deny a", None, False),
        ("deny a b", "deny a", False),
        ("deny a", "deny a b", True),
        ("deny a", "allow b", True),
        ("allow a", "allow a b", False),
        ("allow a b", "allow a", True),
        ("allow a", "deny b", False),
        ("allow a", "deny a", True),
    ],
)
def test_a_running_turn_must_have_turned_off_every_tool_that_the_resuming_agent_does(running, wanted, refused):
    def guards(text):
        return ToolRestrictions(
            builtin_tool_filtering=text and {"mode": text.split()[0], "toolNames": text.split()[1:]}
        )

    if refused:
        with pytest.raises(SessionStateError, match="turns off"):
            guards(running).refuse_stricter(guards(wanted))
    else:
        guards(running).refuse_stricter(guards(wanted))
