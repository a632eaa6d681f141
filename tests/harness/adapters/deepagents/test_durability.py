import asyncio
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from harness import Tool
from harness.errors import BridgeError, SessionStateError, TurnLostError
from mock_sandbox import call_tool, hold, reply, say, shell, think
from tests.support.needs import ROOT
from tests.support.scripted import comparable

pytestmark = pytest.mark.slow

COUNT = shell("echo once >> runs")


def said(request):
    return [message.text for message in request.messages if message.role in ("user", "assistant") and message.text]


def runs(session):
    return Path(session.work_dir, "runs").read_text().count("once")


async def suspended_after_a_command(rig, agent, *later_steps):
    """A turn that has run `COUNT` and waits for the model."""
    pause = hold()
    rig.model.add(COUNT, pause, *later_steps)
    session = await rig.open(agent)
    turn = asyncio.create_task(session.generate("Work."))
    await pause.reached()
    state = await session.suspend_turn()
    await turn
    return session, state.model_dump_json(), pause


@pytest.mark.parametrize("ending", ["stop", "detach", "crash"])
async def test_the_conversation_outlives_its_handle(rig, ending):
    session = await rig.session(say("Hi Ada."), say("Ada."))
    await session.generate("I am Ada.")
    state = await (session.stop() if ending == "stop" else session.detach())
    if ending == "crash":
        await rig.kill_bridge(session)
    resumed = await rig.open(rig.agent(), session_id=session.id, resume_from=state.model_dump_json())
    await resumed.generate("Who am I?")
    assert said(rig.model.requests[-1]) == ["I am Ada.", "Hi Ada.", "Who am I?"]
    await resumed.destroy()
    assert not list(rig.state_dir(session).glob("conversation*"))


async def test_a_turn_that_is_suspended_after_every_part_is_the_uncut_turn(rig):
    doubled = []

    def double(n: int):
        doubled.append(n)
        return n * 2

    async def read_turn(cutting):
        rig.model.add(think("Hm."), reply(say("One ", "😀"), COUNT), call_tool("double", n=2), say("Two ", "more."))
        agent = rig.agent(tools=[double], permission_mode="allow-edits")
        session, seen = await rig.open(agent), []
        stream = session.stream("Work.")
        while not seen or seen[-1].type != "finish":
            async for part in stream:
                if part.type == "start" or (part.type == "finish" and session.has_unfinished_turn()):
                    continue  # these frame each call
                seen.append(part)
                if cutting:
                    break
            if session.has_unfinished_turn():
                if cutting:
                    state = (await session.suspend_turn()).model_dump_json()
                    session = await rig.open(agent, session_id=session.id, continue_from=state)
                stream = session.continue_stream([request.approve() for request in session.pending_approvals])
        return comparable(seen), seen[-1], runs(session)

    uncut = await read_turn(cutting=False)
    assert await read_turn(cutting=True) == uncut
    assert (uncut[2], doubled, "tool-approval-response" in uncut[0]) == (1, [2, 2], True)


async def test_a_session_stopped_before_its_first_turn_resumes(rig):
    session = await rig.session(say("Hi."))
    resumed = await rig.open(rig.agent(), session_id=session.id, resume_from=await session.stop())
    assert (await resumed.generate("Hello.")).text == "Hi."


async def test_a_bridge_killed_in_mid_turn_fails_the_turn_and_keeps_its_finished_steps(rig):
    pause = hold()
    session = await rig.session(COUNT, pause, say("Back."))
    turn = asyncio.create_task(session.generate("Work."))
    await pause.reached()
    await rig.kill_bridge(session)
    with pytest.raises(BridgeError):
        await turn
    assert (await session.generate("Go on.")).text == "Back."
    assert [message.is_error for message in rig.model.requests[-1].messages if message.role == "tool"] == [False]


async def test_a_turn_that_finished_unheard_is_replayed_from_disk(rig):
    session, state, pause = await suspended_after_a_command(rig, rig.agent(), say("Next."))
    pause.release()
    await rig.logged(session, "finish")
    await rig.kill_bridge(session)
    resumed = await rig.open(rig.agent(), session_id=session.id, continue_from=state)
    assert (await resumed.continue_generate()).finish_reason == "stop"
    assert (len(rig.model.requests), runs(session)) == (2, 1)
    await resumed.generate("More.")
    assert said(rig.model.requests[-1]) == ["Work.", "More."]


async def test_a_lost_turn_is_not_run_again_unasked(rig):
    session, state, _ = await suspended_after_a_command(rig, rig.agent(), say("Back."))
    await rig.kill_bridge(session)
    resumed = await rig.open(rig.agent(), session_id=session.id, continue_from=state)
    with pytest.raises(TurnLostError):
        await resumed.continue_generate()
    assert len(rig.model.requests) == 2
    assert (await resumed.generate("Go on.")).text == "Back."
    assert said(rig.model.requests[-1]) == ["Work.", "Go on."]


async def test_a_rerun_goes_on_from_the_last_step(rig):
    session, state, _ = await suspended_after_a_command(rig, rig.agent(), say("Finished."))
    await rig.kill_bridge(session)
    resumed = await rig.open(rig.agent(), session_id=session.id, continue_from=state, rerun=True)
    assert (await resumed.continue_generate()).text == "Finished."
    assert rig.model.requests[2].body["messages"] == rig.model.requests[1].body["messages"]
    assert runs(session) == 1


async def test_a_rerun_sends_the_prompt_again_if_it_was_never_saved(rig):
    session, state, _ = await suspended_after_a_command(rig, rig.agent(), say("Finished."))
    await rig.kill_bridge(session)
    with closing(sqlite3.connect(rig.state_dir(session) / "conversation.checkpoint")) as database:
        database.executescript("DELETE FROM checkpoints; DELETE FROM writes")
    resumed = await rig.open(rig.agent(), session_id=session.id, continue_from=state, rerun=True)
    await resumed.continue_generate()
    assert said(rig.model.requests[-1]) == ["Work."]


@pytest.mark.parametrize("saved", [True, False])
async def test_a_rerun_has_the_attachments_and_steering_of_its_turn_or_fails(rig, saved):
    pause = hold()
    session = await rig.session(pause, say("Seen."))
    image = {"type": "image", "image": "iVBORw0KGgo=", "mediaType": "image/png"}
    turn = asyncio.create_task(session.generate([{"role": "user", "content": [image]}]))
    await pause.reached()
    await session.steer("Use tabs.")
    state = await session.suspend_turn()
    await turn
    await rig.kill_bridge(session)
    if not saved:
        with closing(sqlite3.connect(rig.state_dir(session) / "conversation.checkpoint")) as database:
            database.executescript("DELETE FROM checkpoints; DELETE FROM writes")
    resumed = await rig.open(rig.agent(), session_id=session.id, continue_from=state, rerun=True)
    if saved:
        assert (await resumed.continue_generate()).text == "Seen."
        picture, text = rig.model.requests[-1].body["messages"][0]["content"]
        assert (picture["source"]["data"], text["text"]) == (image["image"], "Use tabs.")
    else:
        with pytest.raises(TurnLostError, match="attachments were lost"):
            await resumed.continue_generate()


async def test_a_rerun_of_a_turn_that_was_saved_whole_gives_its_last_reply(rig):
    pause = hold("The end.")
    session = await rig.session(pause)
    turn = asyncio.create_task(session.generate("Work."))
    await pause.reached()
    state = await session.suspend_turn()
    await turn
    pause.release()
    await rig.logged(session, "finish")
    await rig.kill_bridge(session)
    (rig.state_dir(session) / "event-log.ndjson").unlink()
    resumed = await rig.open(rig.agent(), session_id=session.id, continue_from=state, rerun=True)
    assert (await resumed.continue_generate()).text == "The end."
    assert len(rig.model.requests) == 1


@pytest.mark.parametrize("ending", ["stop", "detach"])
@pytest.mark.parametrize("delegated", [False, True])
async def test_a_pending_approval_can_be_answered_in_a_later_handle(rig, ending, delegated):
    delegate = call_tool("task", description="Do it.", subagent_type="general-purpose")
    rig.model.add(*([delegate, COUNT, say("Inner.")] if delegated else [COUNT]), say("Done."))
    agent = rig.agent(permission_mode="allow-edits")
    session = await rig.open(agent)
    [approval] = (await session.generate("Work.")).pending_approvals
    state = await getattr(session, ending)()
    resumed = await rig.open(agent, session_id=session.id, resume_from=state.model_dump_json(), rerun=True)
    assert (await resumed.continue_generate(approval.approve())).text == "Done."
    assert runs(session) == 1


@pytest.mark.parametrize("answered", ["before the stop", "in the rerun"])
async def test_a_rerun_can_be_detached_before_it_has_asked_again(rig, answered):
    rig.model.add(shell("until [ -e go ]; do sleep 0.05; done"), say("Done."))
    agent = rig.agent(permission_mode="allow-edits")
    session = await rig.open(agent)
    answers = [request.approve() for request in (await session.generate("Work.")).pending_approvals]
    if answered == "before the stop":
        await session.continue_stream(answers.pop())
    session = await rig.open(agent, session_id=session.id, resume_from=await session.stop(), rerun=True)
    Path(session.work_dir, "go").touch()
    await session.continue_stream(answers)
    session = await rig.open(agent, session_id=session.id, resume_from=(await session.detach()).model_dump_json())
    result = await session.continue_generate(timeout=30)
    if answered == "before the stop":  # the command is run again, so it is asked about again
        result = await session.continue_generate(result.pending_approvals[0].approve(), timeout=30)
    assert result.text == "Done."


async def test_a_pending_host_tool_can_be_answered_in_a_rerun(rig):
    agent = rig.agent(tools=[Tool(name="ask", input_schema={"type": "object"})])
    rig.model.add(call_tool("ask"), say("Done."))
    session = await rig.open(agent)
    [call] = (await session.generate("Work.")).pending_tool_calls
    resumed = await rig.open(agent, session_id=session.id, resume_from=await session.stop(), rerun=True)
    assert (await resumed.continue_generate(call.answer("forty-two"))).text == "Done."
    assert rig.model.requests[-1].tool_results[-1].text == "forty-two"


def from_a_later_release(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version=2")


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (Path.unlink, "is missing"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:6000]), "cannot be read"),
        (lambda path: path.write_text("deepagents-memory-saver-v1\n" * 9), "cannot be read"),
        (from_a_later_release, "version 2"),
    ],
)
async def test_an_unusable_checkpoint_is_never_an_empty_session(rig, harm, cause):
    session = await rig.session(say("Hi."))
    await session.generate("Hello.")
    state = await session.stop()
    harm(rig.state_dir(session) / "conversation.checkpoint")
    with pytest.raises(SessionStateError, match=cause):
        await rig.open(rig.agent(), session_id=session.id, resume_from=state)


async def test_a_checkpoint_of_version_1_still_opens(rig):
    session = await rig.session(say("Ada."))
    state = await session.stop()
    shutil.copy(ROOT / "tests/formats/deepagents-v1.checkpoint", rig.state_dir(session) / "conversation.checkpoint")
    await (await rig.open(rig.agent(), session_id=session.id, resume_from=state)).generate("Who am I?")
    assert said(rig.model.requests[-1]) == ["I am Ada.", "Hi Ada.", "Who am I?"]


@pytest.mark.soak
async def test_a_long_conversation_stays_whole_and_its_checkpoint_in_proportion(rig):
    rig.model.otherwise = lambda request: say(f"Re: {request.prompt}")
    prompts = [f"{number:04}" * 250 for number in range(110)]
    session = await rig.session()
    for prompt in prompts:
        await session.generate(prompt)
    state = await session.stop()
    with closing(sqlite3.connect(rig.state_dir(session) / "conversation.checkpoint")) as database:
        [(stored,)] = database.execute("SELECT sum(length(checkpoint)) FROM checkpoints")
    await (await rig.open(rig.agent(), session_id=session.id, resume_from=state)).generate("Last.")
    conversation = [text for prompt in prompts for text in (prompt, f"Re: {prompt}")]
    assert said(rig.model.requests[-1]) == [*conversation, "Last."]
    assert stored < 2 * sum(map(len, conversation))
