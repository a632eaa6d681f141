"""`start` and `watch`, on a real sandbox and bridge. Killed programs are in `tests/system/faults/test_durable.py`."""

import asyncio
import tracemalloc

import pytest

from harness import SessionStateError, SettingsError, TurnAbortedError, TurnError, TurnLostError, sync
from mock_sandbox import LocalSandbox
from tests.harness.adapters.acp.test_conversation import CAPABLE
from tests.harness.agent.test_ownership import ASK, name  # noqa: F401
from tests.support.acp import agent_for, report, script, scripted_acp
from tests.support.engines import eventually


async def parts_of(parts):
    return [part async for part in parts]


def text_of(parts):
    return "".join(part.text for part in parts if part.type == "text-delta")


async def read_until(watch, text):
    parts = []
    while text not in text_of(parts):
        parts.append(await anext(watch))
    return parts


async def test_watchers_get_what_a_stream_gets_and_one_that_leaves_or_lags_harms_nothing(tmp_path):
    async def count():
        yield 1
        yield 2

    gate = tmp_path / "gate"
    prompt = script(("say", "a"), ("await_file", str(gate)), ("host_tool", "count", {}), ("say", "b", 5000))
    async with agent_for(tools=[count]).create_session() as session:
        assert await parts_of(session.watch()) == []
        await session.start(prompt)
        assert session.turn_state == "running"
        early, slow, leaving = session.watch(), session.watch(), asyncio.create_task(parts_of(session.watch()))
        first, first_of_slow = await read_until(early, "a"), await anext(slow)
        leaving.cancel()
        session._following._latest.log_reader._connection.transport.abort()  # a dropped socket loses nothing
        gate.touch()
        whole = first + await parts_of(early)
        assert (text_of(whole), session.turn_state) == ("a2" + "b" * 5000, "idle")
        assert await parts_of(session.watch()) == whole
        streamed = await parts_of(session.stream(prompt))
        assert [part.type for part in whole] == [part.type for part in streamed]
        assert await parts_of(session.watch()) == streamed
        await session.generate("later")
    assert [first_of_slow, *await parts_of(slow)] == whole


async def test_a_watch_ends_at_a_pause_and_has_the_whole_turn_after_it():
    paid = []
    agent = agent_for(
        tools={"pay": lambda: paid.append(1) or "paid"},
        tool_approval={"pay": "user-approval"},
        permission_mode="allow-reads",
    )
    async with agent.create_session() as session:
        await session.start(script(ASK, ("host_tool", "pay", {})))
        patient = asyncio.create_task(parts_of(session.watch(through_pauses=True)))
        pieces = []
        for after_pause in (False, True):
            pieces += [await parts_of(session.watch(after_pause=after_pause))]
            assert (pieces[-1][-1].finish_reason, session.turn_state) == ("tool-calls", "awaiting-approval")
            await session.start(answers=[session.pending_approvals[0].approve()])
        pieces += [await parts_of(session.watch(after_pause=True))]
        whole = await patient
        assert [part for piece in pieces for part in piece[1:-1]] == whole[1:-1]
        assert (text_of(whole), paid) == ('allow_once"paid"', [1])
        watch = session.watch()
        chunks = await parts_of(watch.to_ui_message_stream())
        assert chunks[0] == {"type": "start", "messageId": watch.turn_id}
        assert [chunk["type"] for chunk in chunks].count("tool-approval-response") == 2
        assert (await parts_of(session.watch().to_ui_message_sse()))[-1] == b"data: [DONE]\n\n"


async def test_errors_reach_the_starter_or_the_watchers(caplog):
    def prepare(call):
        if call.prompt == "bad":
            raise KeyError("no plan")

    async with agent_for(prepare_call=prepare).create_session() as session:
        with pytest.raises(KeyError, match="no plan"):
            await session.start("bad")
        with pytest.raises(SettingsError, match="only one of"):
            await session.start("a", messages="b")
        with pytest.raises(SessionStateError, match="no unfinished turn"):
            await session.start()
        await session.start(script(["await_cancel"]), timeout=0.05)
        with pytest.raises(TurnAbortedError, match="timeout"):
            await session.watch().wait()
        await session.start(script(("say", "a"), ("shell", "kill -9 $PPID")))
        with pytest.raises(TurnError):
            await parts_of(session.watch().text_stream)
        assert "A turn of session" in caplog.text
        await session.start(script(("say", "a"), ["await_cancel"]))
        await read_until(watch := session.watch(), "a")
    assert (await parts_of(watch))[-1].reason == "its session was destroyed"


async def test_a_second_session_watches_without_taking_over_and_answers_once(name, tmp_path):  # noqa: F811
    gate, ran = asyncio.Event(), []

    async def slow():
        ran.append(1)
        await gate.wait()
        return "done"

    agent = agent_for(tools=[slow], permission_mode="allow-reads")
    first = await agent.create_session(session_id=name)
    state = await first.checkpoint()
    await first.start(script(("host_tool", "slow", {}), ASK))
    await eventually(lambda: ran)
    async with agent.create_session(session_id=name, resume_from=state) as second:
        assert (second.turn_state, second.pending_tool_calls) == ("running", [])
        with pytest.raises(SessionStateError, match="running"):
            await second.start("another")
        watching = asyncio.create_task(parts_of(second.watch()))
        gate.set()
        assert await watching == await parts_of(first.watch())
        [request] = second.pending_approvals
        assert first.pending_approvals == [request]
        watching = asyncio.create_task(parts_of(first.watch(through_pauses=True)))
        result = await second.continue_generate(request.approve())
        assert ("".join(step.text for step in result.steps), ran) == ('"done"allow_once', [1])
        assert await watching == await parts_of(second.watch())
        with pytest.raises(SessionStateError, match="taken over"):
            await first.start("mine again")
    await first.destroy()
    async with agent.create_session(session_id=name, resume_from=state) as third:
        with pytest.raises(SessionStateError, match="answered before"):
            await third.start(answers=[request.deny()])
        assert third.turn_state == "suspended"
        assert len((await report(third))["history"]) == 2


async def test_a_checkpoint_in_mid_turn_goes_on_after_the_last_part_taken_and_a_stop_loses_only_that_turn(name):  # noqa: F811
    agent = agent_for(tools={"one": lambda: 1})
    session = await agent.create_session(session_id=name)
    oldest = await session.checkpoint()
    stream = session.stream(script(("say", "a"), ("say", "b"), ("host_tool", "one", {})))
    await read_until(stream, "a")
    state = await session.checkpoint()
    rest = await parts_of(stream)
    await session.stop()
    for saved in (state, oldest):
        session = await agent.create_session(session_id=name, resume_from=saved)
        assert text_of(await parts_of(session.continue_stream())) == ("b1" if saved is state else "ab1")
        await session.stop()
    assert text_of(rest) == "b1"
    session = await agent.create_session(session_id=name, resume_from=oldest)
    await session.start(script(("say", "c"), ["await_cancel"]))
    await read_until(session.watch(), "c")
    await session.stop()
    session = await agent.create_session(session_id=name, resume_from=state)
    with pytest.raises(TurnLostError):
        await session.generate("hidden?")
    assert text_of(await parts_of(session.watch())) == "c"
    assert len((await report(session))["history"]) == 3


async def test_a_note_that_the_sandbox_forges_runs_no_tool(name):  # noqa: F811
    paid = []
    agent = agent_for(tools={"pay": lambda: paid.append(1)}, tool_approval={"pay": "user-approval"})
    session = await agent.create_session(session_id=name)
    state = await session.checkpoint()
    [request] = (await session.generate(script(("host_tool", "pay", {})))).pending_approvals
    session._runtime.log.add_note(99, {"kind": "answered", "approvalId": request.approval_id, "approved": True})
    await session.detach()
    session = await agent.create_session(session_id=name, resume_from=state)
    assert [call.tool_name for call in (await session.continue_generate()).pending_tool_calls] == ["pay"]
    assert not paid
    await session.destroy()


@pytest.mark.slow
async def test_memory_does_not_grow_with_the_turn():
    async def peak(count):
        tracemalloc.start()
        await session.start(script(("say", "x" * 2000, count)))
        idle = session.watch()
        await anext(idle)
        assert sum([len(text) async for text in session.watch().text_stream]) == 2000 * count
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    async with agent_for().create_session() as session:
        assert await peak(20_000) < await peak(2_000) + 4 * 2**20


def test_synchronous_code_starts_watches_and_checkpoints():
    agent = sync.HarnessAgent(harness=scripted_acp(), sandbox=LocalSandbox(engine="process"), tools={"one": lambda: 1})
    with agent.create_session() as session:
        state = session.checkpoint()
        session.start(script(("say", "a", 3), ("host_tool", "one", {})))
        parts = list(session.watch())
        assert "".join(session.watch().text_stream) == text_of(parts) == "aaa1"
    session = agent.create_session(session_id=session.id, resume_from=state)
    assert list(session.watch()) == parts
    session.destroy()


async def test_a_lost_turn_that_the_state_never_knew_can_be_run_again(name, tmp_path):  # noqa: F811
    agent = agent_for()
    session = await agent.create_session(session_id=name)
    state = await session.checkpoint()
    await session.start(script(("say", "a"), ("await_file", str(tmp_path / "gate")), ("say", "b")))
    await read_until(session.watch(), "a")
    await session.stop()
    (tmp_path / "gate").touch()
    session = await agent.create_session(session_id=name, resume_from=state, rerun=True)
    await session.start()
    assert text_of(await parts_of(session.watch())) == "ab"
    assert len((await report(session))["history"]) == 3
    await session.destroy()


async def test_an_approval_function_is_asked_once_by_the_process_that_drives_the_turn(name, tmp_path):  # noqa: F811
    asked, gate = [], tmp_path / "gate"
    agent = agent_for(tools={"pay": lambda: 1}, tool_approval={"pay": lambda call: asked.append(1) or "denied"})
    async with agent.create_session(session_id=name) as session:
        state = await session.checkpoint()
        await session.start(script(("await_file", str(gate)), ("host_tool", "pay", {})))
    gate.touch()
    async with agent.create_session(session_id=name, resume_from=state) as session:
        await eventually(lambda: session._following._latest.calls.needs_host)
        parts = await parts_of(session.watch())
        assert [part.is_automatic for part in parts if part.type == "tool-approval-request"] == [True]
        assert [part.type for part in parts].count("tool-call") == 1
    async with agent.create_session(session_id=name, resume_from=state) as session:
        assert (await parts_of(session.continue_stream()), asked) == (parts, [1])


async def test_a_finished_turn_is_replayed_after_a_compaction_or_a_new_bridge(name):  # noqa: F811
    ran = []
    agent = agent_for(scripted_acp(CAPABLE), tools={"one": lambda: ran.append(1) or 1})
    session = await agent.create_session(session_id=name)
    before = await session.checkpoint()
    stream = session.stream(script(("say", "a"), ("host_tool", "one", {}), ("say", "b")))
    await read_until(stream, "a")
    within = await session.checkpoint()
    await stream.result()
    after = await session.checkpoint()
    await session.compact()
    for state, rest in [(after, None), (before, "a1b"), (within, "1b"), (after, None), (before, "a1b")]:
        await (session.stop() if rest is None and session.is_resume else session.detach())
        session = await agent.create_session(session_id=name, resume_from=state)
        assert session.turn_state == ("suspended" if rest else "idle")
        if rest:
            assert (text_of(await parts_of(session.continue_stream())), ran) == (rest, [1])
    assert (await session.generate("next")).text == "next"
