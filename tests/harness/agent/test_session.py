"""The lifecycle of a session, and its saved states."""

import asyncio
import json

import pytest

from harness import (
    BridgeError,
    HarnessAgent,
    SandboxError,
    SessionStateError,
    SettingsError,
    Skill,
    Tool,
    TurnLostError,
)
from harness.agent.turn import tool_runner
from tests.support.needs import ROOT
from tests.support.scripted import (
    Folder,
    Folders,
    Scripted,
    ScriptedRuntime,
    agent_for,
    drain,
    finish,
    forever,
    gated,
    host_call,
    reply,
    step,
    types,
)

pytestmark = pytest.mark.usefixtures("no_stray_tasks")


def endings(box):
    return [entry for entry in box.journal if isinstance(entry, str)]


@pytest.mark.parametrize(("ending", "status"), [("detach", "detached"), ("stop", "stopped"), ("destroy", "destroyed")])
async def test_each_ending_reaches_the_runtime_and_an_owned_sandbox_once(tmp_path, ending, status):
    agent = agent_for(tmp_path)
    async with agent.create_session() as session:
        await getattr(session, ending)()
        for again in (session.detach(), session.stop(), session.suspend_turn(), session.generate("go")):
            with pytest.raises(SessionStateError, match=f"is {status}"):
                await again
    assert [command[0] for command in agent.harness.bridge.commands] == endings(session.sandbox) == [ending]


@pytest.mark.parametrize("ending", ["detach", "stop", "destroy"])
async def test_the_callers_sandbox_is_left_alone(tmp_path, ending):
    box = Folder(tmp_path)
    session = await HarnessAgent(harness=Scripted()).create_session(sandbox_session=box, session_id="s")
    await getattr(session, ending)()
    assert (endings(box), session.work_dir) == ([], f"{tmp_path}/scripted-s")
    assert (tmp_path / "scripted-s").is_dir()


@pytest.mark.parametrize(
    "as_saved",
    [
        lambda state: state,
        lambda state: state.model_dump() | {"addedLater": 1},
        lambda state: state.model_dump_json(),
        lambda state: ("\ufeff" + state.model_dump_json(indent=2).replace("\n", "\r\n") + "\r\n\r\n").encode(),
    ],
)
async def test_an_idle_state_has_upstreams_shape_and_resumes(tmp_path, as_saved):
    agent = agent_for(tmp_path, reply("one"), reply("two"))
    session = await agent.create_session()
    await session.generate("1")
    state = await session.detach()
    assert json.loads(state.model_dump_json()) == {
        "type": "resume-session",
        "harnessId": "scripted",
        "specificationVersion": "harness-v1",
        "data": {"bridge": {"token": "the-secret-token"}, "cursor": 0},
    }
    assert "secret" not in f"{state} {state!r} {session!r}"
    async with agent.create_session(session_id=session.id, resume_from=as_saved(state)) as resumed:
        assert (resumed.is_resume, (await resumed.generate("2")).text) == (True, "two")
    assert (agent.harness.starts[1].saved, agent.harness.starts[1].continuing) == (state.data, False)


IDLE = {"type": "resume-session", "harnessId": "scripted", "specificationVersion": "harness-v1", "data": {}}
TURN = IDLE | {"type": "continue-turn"}


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        (IDLE | {"harnessId": "other"}, "saved by harness 'other', but this agent uses 'scripted'"),
        (IDLE | {"continueFrom": TURN | {"harnessId": "other"}}, "saved by harness 'other'"),
        (IDLE | {"specificationVersion": "harness-v2"}, "'harness-v2'"),
        (IDLE | {"continueFrom": TURN | {"progress": {"version": 2}}}, "has version 2; this release reads version 1"),
        (TURN, "type 'resume-session', not 'continue-turn'"),
        (IDLE | {"pendingToolApprovals": []}, "belong in continueFrom"),
        (IDLE | {"contineFrom": TURN}, "unknown key 'contineFrom'; did you mean 'continueFrom'"),
        (IDLE | {"data": None}, "data: "),
        (IDLE | {"continueFrom": TURN | {"turnSettings": {"tools": [{"name": "gone"}]}}}, "this agent lacks: gone"),
        ('{"type": "resume-se', "not the JSON of a saved state"),
        ("[]", "not a list"),
    ],
)
async def test_a_state_that_does_not_fit_is_refused_by_name(tmp_path, state, cause):
    with pytest.raises(SessionStateError, match=cause):
        await agent_for(tmp_path).create_session(session_id="s", resume_from=state)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"resume_from": IDLE}, "needs the session_id"),
        ({"session_id": "s", "resume_from": IDLE, "continue_from": TURN}, "not both"),
        ({"session_id": "../etc"}, "goes into paths"),
        ({"session_id": ""}, "goes into paths"),
        ({"tools_context": {}}, "only with an unfinished turn"),
    ],
)
async def test_bad_arguments_are_refused_before_a_sandbox_is_made(tmp_path, arguments, cause):
    with pytest.raises(SettingsError, match=cause):
        await agent_for(tmp_path).create_session(**arguments)
    assert list(tmp_path.iterdir()) == []


async def test_resuming_without_the_sandbox_is_an_error(tmp_path):
    with pytest.raises(SandboxError, match="no sandbox for s"):
        await agent_for(tmp_path).create_session(session_id="s", resume_from=IDLE)


@pytest.mark.parametrize(
    ("state", "error", "ending"),
    [
        (None, BridgeError, "destroy"),
        (None, asyncio.CancelledError, "destroy"),
        (IDLE, BridgeError, "stop"),
        (IDLE | {"data": {"bridge": {}}}, SessionStateError, "detach"),
    ],
)
async def test_a_failed_start_deletes_only_what_it_created(tmp_path, state, error, ending):
    class Failing(Scripted):
        async def start(self, options):
            raise error("no")

    provider = Folders(tmp_path)
    provider.boxes["s"] = Folder(tmp_path)
    with pytest.raises(error):
        await HarnessAgent(harness=Failing(), sandbox=provider).create_session(session_id="s", resume_from=state)
    assert endings(provider.boxes["s"]) == [ending]


async def test_an_adapter_that_fails_still_ends_the_session(tmp_path, caplog):
    class Failing(ScriptedRuntime):
        async def destroy(self, cursor=None):
            raise BridgeError("stuck")

        detach = destroy

    agent = agent_for(tmp_path)
    agent.harness.runtime_class = Failing
    async with agent.create_session() as session:
        pass
    assert (endings(session.sandbox), "stuck" in caplog.text) == (["destroy"], True)
    async with agent.create_session() as session:
        with pytest.raises(BridgeError):
            await session.detach()
    assert (endings(session.sandbox), session.status) == (["stop"], "detached")


async def test_a_cancelled_stop_goes_on_and_keeps_its_state(tmp_path):
    session = await agent_for(tmp_path).create_session()
    task = asyncio.create_task(session.stop())
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (endings(session.sandbox), session.saved_state.data) == (["stop"], {"cursor": 0})


async def test_suspending_ends_a_waiting_call_without_its_partial_step(tmp_path):
    reached, go_on = asyncio.Event(), asyncio.Event()

    async def hold(bridge):
        await go_on.wait()

    script = reply("a", "b")
    agent = agent_for(tmp_path, [*script[:2], hold, *script[2:]], on_step_start=lambda _: reached.set())
    session = await agent.create_session()
    with pytest.raises(SessionStateError, match="no unfinished turn"):
        await session.suspend_turn()
    task = asyncio.create_task(session.generate("go"))
    await reached.wait()
    state = await session.suspend_turn()
    first = await task
    assert (first.steps, first.finish_reason, first.finished, state.data["cursor"]) == ([], "other", False, 2)
    go_on.set()
    async with agent.create_session(session_id=session.id, continue_from=state) as session:
        assert session.turn_state == "suspended"
        assert (await session.continue_generate()).text == "ab"


@pytest.mark.parametrize("from_upstream", [False, True])
async def test_an_approval_is_carried_over_with_the_turns_settings(tmp_path, from_upstream):
    adapter, provider = Scripted([*host_call("c", "pay", {"sum": 3}), *reply("paid")]), Folders(tmp_path)

    def agent(**settings):
        tools = {"pay": lambda sum: sum * 2}
        return HarnessAgent(
            harness=adapter, sandbox=provider, tools=tools, tool_approval={"pay": "user-approval"}, **settings
        )

    session = await agent(model="m1", skills=[Skill(name="s", description="d", content="c")]).create_session()
    (request,) = (await session.generate("go")).pending_approvals
    state = json.loads((await session.detach()).model_dump_json())
    turn = state["continueFrom"]
    assert (turn["data"], "pendingToolResults" in turn) == (state["data"], False)
    assert turn["pendingToolApprovals"] == [
        {
            "approvalId": request.approval_id,
            "toolCallId": "c",
            "toolName": "pay",
            "input": '{"sum": 3}',
            "kind": "custom",
            "providerExecuted": False,
        }
    ]
    assert turn["turnSettings"]["skills"] == [{"name": "s", "description": "d", "content": "c"}]
    if from_upstream:
        del turn["progress"]
    other = agent(model="m2", prepare_call=lambda call: pytest.fail("prepared again"))
    async with other.create_session(session_id=session.id, resume_from=state) as session:
        assert session.turn_state == "awaiting-approval"
        with pytest.raises(SessionStateError, match="without approval"):
            await session.continue_generate()
        done = await session.continue_generate(session.pending_approvals[0].approve())
    assert (done.tool_results[0].input, done.tool_results[0].output, done.text) == ({"sum": 3}, 6, "paid")
    assert adapter.bridge.sent("continue")[0][0].model == "m1"


class Slow:
    def __init__(self, tmp_path):
        self.runs, self.started, self.release = 0, asyncio.Event(), asyncio.Event()
        self.agent = agent_for(tmp_path, [*host_call("c", "slow"), *reply("ok")], tools=[self.slow])

    async def slow(self):
        self.runs += 1
        self.started.set()
        await self.release.wait()
        return "late"

    async def running(self):
        session = await self.agent.create_session()
        self.first = asyncio.create_task(session.generate("go"))
        await self.started.wait()
        return session


async def test_a_tool_that_finishes_during_suspension_is_saved_and_not_run_again(tmp_path):
    case = Slow(tmp_path)
    session = await case.running()
    suspending = asyncio.create_task(session.suspend_turn(tool_timeout=None))
    await case.first
    case.release.set()
    state = (await suspending).model_dump_json()
    assert json.loads(state)["pendingToolResults"][0]["completedResult"] == {"output": "late"}
    async with case.agent.create_session(session_id=session.id, continue_from=state) as session:
        done = await session.continue_generate()
    assert ([outcome.output for outcome in done.tool_results], case.runs) == (["late"], 1)
    assert len(case.agent.harness.bridge.sent("result")) == 1


@pytest.mark.parametrize("released", ["before", "after"])
async def test_a_tool_that_outlasts_the_suspension_is_taken_up_again_in_this_process(tmp_path, released):
    case = Slow(tmp_path)
    session = await case.running()
    state = (await session.suspend_turn(tool_timeout=0)).model_dump_json()
    await case.first
    if released == "before":
        case.release.set()
    async with case.agent.create_session(session_id=session.id, continue_from=state) as session:
        stream = await session.continue_stream()
        case.release.set()
        assert [outcome.output for outcome in (await stream.result()).tool_results] == ["late"]
    assert (case.runs, len(case.agent.harness.bridge.sent("result")), tool_runner._left_running) == (1, 1, {})


async def test_in_another_process_the_caller_must_answer_for_such_a_tool(tmp_path):
    case = Slow(tmp_path)
    session = await case.running()
    state = (await session.suspend_turn(tool_timeout=0)).model_dump_json()
    tool_runner._left_running.pop((session.id, "c")).cancel()
    async with case.agent.create_session(session_id=session.id, continue_from=state) as session:
        (pending,) = (await session.continue_generate()).pending_tool_calls
        assert (await session.continue_generate(pending.answer("unknown", is_error=True))).text == "ok"
    assert case.runs == 1


async def stopped_at_an_approval(agent):
    session = await agent.create_session(session_id="s")
    (request,) = (await session.generate("go")).pending_approvals
    return await session.stop(), request


async def test_a_lost_turn_is_an_error_and_the_session_goes_on(tmp_path):
    tools = {"pay": lambda: pytest.fail("ran for a turn that is lost")}
    agent = agent_for(
        tmp_path, host_call("c", "pay"), reply("next"), tools=tools, tool_approval={"pay": "user-approval"}
    )
    state, request = await stopped_at_an_approval(agent)
    assert agent.harness.bridge.sent("stop") == [(1,)]
    async with agent.create_session(session_id="s", resume_from=state) as session:
        with pytest.raises(TurnLostError):
            await session.continue_generate(request.approve())
        assert (await session.generate("again")).text == "next"


async def test_a_rerun_that_reuses_an_id_asks_for_approval_again(tmp_path):
    script = [{"type": "stream-start"}, *gated("a"), step(), finish()]
    agent = agent_for(tmp_path, script, [*script[:3], forever])
    state, request = await stopped_at_an_approval(agent)
    async with agent.create_session(session_id="s", resume_from=state, rerun=True) as session:
        again = await session.continue_generate(request.approve())
    assert [request.approval_id for request in again.pending_approvals] == ["ok-a"]


async def test_the_stored_sample_still_opens(tmp_path):
    state = (ROOT / "tests/formats/session-state-v1.json").read_text()
    adapter = Scripted()
    agent = HarnessAgent(harness=adapter, tools=[Tool(name="ask")])
    async with agent.create_session(session_id="s", resume_from=state, sandbox_session=Folder(tmp_path)) as session:
        parts = await drain(session.continue_stream())
        assert [call.input for call in session.pending_tool_calls] == [{"q": "why"}]
    assert types(parts) == ["start", "finish-step", "finish"]


async def test_a_replay_that_holds_a_tools_result_does_not_run_the_tool_again(tmp_path):
    case = Slow(tmp_path)
    case.release.set()
    session = await case.agent.create_session()
    await session.stream("go")
    state = await session.suspend_turn()
    for _ in range(2):
        again = await case.agent.create_session(session_id=session.id, continue_from=state)
        assert [outcome.output for outcome in (await again.continue_generate()).tool_results] == ["late"]
        await again.detach()
    assert case.runs == 1


async def paused_at_a_payment(tmp_path, prompt="go"):
    paid = []
    tools = {"pay": lambda cents: paid.append(cents)}
    script = [*host_call("c", "pay", {"cents": 5}), *reply("ok")]
    agent = agent_for(tmp_path, script, tools=tools, tool_approval={"pay": "user-approval"}, instructions=prompt)
    session = await agent.create_session(session_id="s")
    [request] = (await session.generate(prompt)).pending_approvals
    assert (request.tool_call_id, request.tool_name, request.input) == ("c", "pay", {"cents": 5})
    return agent, await session.detach(), request, paid


@pytest.mark.parametrize(
    "as_text", [lambda state: state.model_dump_json(), lambda state: json.dumps(state.model_dump())]
)
async def test_a_saved_turn_is_plain_json_whatever_its_text(tmp_path, as_text):
    agent, state, request, paid = await paused_at_a_payment(tmp_path, "a file name that is not UTF-8: \udcff")
    async with agent.create_session(session_id="s", resume_from=as_text(state)) as session:
        assert ((await session.continue_generate(request.approve())).text, paid) == ("ok", [5])


@pytest.mark.parametrize("at_once", [False, True])
async def test_a_state_that_is_used_twice_runs_its_approved_tool_once(tmp_path, at_once):
    agent, state, request, paid = await paused_at_a_payment(tmp_path)

    async def approve():
        session = await agent.create_session(session_id="s", resume_from=state)
        try:
            return (await session.continue_generate(request.approve())).text
        except SessionStateError as error:
            return str(error)

    outcomes = await asyncio.gather(approve(), approve()) if at_once else [await approve(), await approve()]
    refusal, text = sorted(outcomes)
    assert ("was answered before" in refusal, text, paid) == (True, "ok", [5])


async def test_a_call_from_another_event_loop_is_refused_and_costs_nothing(tmp_path):
    async with agent_for(tmp_path, reply("ok")).create_session() as session:
        with pytest.raises(SessionStateError, match="another event loop"):
            await asyncio.to_thread(asyncio.run, session.generate("go"))
        assert (await session.generate("go")).text == "ok"


async def test_an_error_that_was_saved_unread_keeps_its_type(tmp_path):
    agent = agent_for(tmp_path, gated("c"))
    session = await agent.create_session(session_id="s")
    [request] = (await session.generate("go")).pending_approvals
    session = await agent.create_session(session_id="s", resume_from=await session.stop())
    await session.continue_stream(request.approve())
    async with agent.create_session(session_id="s", resume_from=(await session.stop()).model_dump_json()) as session:
        with pytest.raises(TurnLostError, match="lost"):
            await session.continue_generate()
