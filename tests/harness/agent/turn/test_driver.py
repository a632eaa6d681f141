"""Aborting, cancelling and leaving a stream: the session stays usable and nothing is left running."""

import asyncio
import threading

import pytest

from harness import BridgeError, SessionStateError, ToolContext, TurnAbortedError, TurnError, TurnTimeoutError
from harness.agent.turn import driver, reader
from tests.support.scripted import (
    Scripted,
    ScriptedRuntime,
    agent_for,
    call,
    drain,
    forever,
    host_call,
    reply,
    text,
    types,
)

pytestmark = pytest.mark.usefixtures("no_stray_tasks")

ENDLESS = [*text("a", "b")[:-1], forever]


class Held:
    """A tool that never returns."""

    def __init__(self):
        self.started, self.cancelled = asyncio.Event(), False

    async def hold(self):
        self.started.set()
        try:
            await asyncio.Event().wait()
        finally:
            self.cancelled = True


async def test_abort_ends_the_stream_at_once(tmp_path):
    agent = agent_for(tmp_path, ENDLESS, reply("next"))
    async with agent.create_session() as session:
        stream, seen = session.stream("go"), []
        async for part in stream:
            seen.append(part)
            if part.type == "text-delta":
                session.abort("enough")
        assert types(seen)[-3:] == ["text-delta", "text-end", "abort"]
        assert (types(seen).count("text-delta"), seen[-1].reason) == (1, "enough")
        with pytest.raises(TurnAbortedError, match="enough"):
            await stream.result()
        assert (await session.generate("again")).text == "next"
    assert agent.harness.bridge.sent("abort") == [()]


@pytest.mark.parametrize(
    ("how", "error"),
    [("cancel", asyncio.CancelledError), ("abort", TurnAbortedError), ("destroy", TurnAbortedError)],
)
async def test_ending_a_waiting_call_cancels_its_tools(tmp_path, how, error):
    held = Held()
    agent = agent_for(tmp_path, [call("c", "hold"), forever], reply("next"), tools=[held.hold])
    async with agent.create_session() as session:
        task = asyncio.create_task(session.generate("go"))
        await held.started.wait()
        with pytest.raises(SessionStateError, match="running; wait for it"):
            await session.generate("meanwhile")
        await session.destroy() if how == "destroy" else task.cancel() if how == "cancel" else session.abort()
        with pytest.raises(error):
            await task
        assert held.cancelled
        assert agent.harness.bridge.sent("result") == []
        if how != "destroy":
            assert (await session.generate("again")).text == "next"


@pytest.mark.parametrize("pauses", range(12))
async def test_a_call_may_be_cancelled_at_any_await(tmp_path, pauses):
    async def prepare(call):
        await asyncio.sleep(0)

    async def pace(bridge):
        await asyncio.sleep(0)

    script = [pace, *text("a"), pace, call("c", "hold"), forever]
    agent = agent_for(tmp_path, script, tools=[Held().hold], prepare_call=prepare, on_step_start=lambda _: pace(None))
    async with agent.create_session() as session:
        task = asyncio.create_task(session.generate("go"))
        for _ in range(pauses):
            await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert session.turn_state == "idle"
        agent.harness.bridge.scripts[:] = [reply("next")]
        assert (await session.generate("again")).text == "next"


async def test_a_tool_in_a_thread_is_told_of_the_abort(tmp_path):
    started, told = threading.Event(), threading.Event()

    def block(context: ToolContext):
        started.set()
        if context.aborted.wait(30):
            told.set()

    async with agent_for(tmp_path, [call("c", "block"), forever], tools=[block]).create_session() as session:
        task = asyncio.create_task(drain(session.stream("go")))
        await asyncio.to_thread(started.wait, 30)
        session.abort()
        assert types(await task)[-1] == "abort"
    assert await asyncio.to_thread(told.wait, 30)


@pytest.mark.parametrize("view", [lambda stream: stream, lambda stream: stream.text_stream])
async def test_a_new_prompt_aborts_a_stream_that_was_left(tmp_path, view):
    agent = agent_for(tmp_path, ENDLESS, reply("next"))
    async with agent.create_session() as session:
        stream = session.stream("go")
        async for _ in view(stream):
            with pytest.raises(SessionStateError, match="running"):
                await session.generate("from inside the loop")
            break
        assert (await session.generate("again")).text == "next"
        with pytest.raises(TurnAbortedError):
            await stream.result()
    assert [command[0] for command in agent.harness.bridge.commands] == ["start", "abort", "start", "destroy"]


async def test_a_stream_that_stays_unread_is_aborted(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "UNREAD_SECONDS", 0.01)
    aborted = asyncio.Event()

    class Watched(ScriptedRuntime):
        def abort(self):
            aborted.set()

    agent = agent_for(tmp_path, ENDLESS)
    agent.harness.runtime_class = Watched
    async with agent.create_session() as session:
        async for _ in session.stream("go"):
            break
        await aborted.wait()
        assert session.turn_state == "idle"


async def test_a_reader_who_left_may_read_on(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "UNREAD_SECONDS", 0)

    async def dawdle(bridge):
        await asyncio.sleep(0.02)

    script = reply("a", "b")
    async with agent_for(tmp_path, [*script[:2], dawdle, *script[2:]]).create_session() as session:
        stream = session.stream("go")
        async for _ in stream.text_stream:
            break
        assert (await stream.result()).text == "ab"


async def test_leaving_a_with_block_aborts_at_once(tmp_path):
    agent = agent_for(tmp_path, ENDLESS)
    async with agent.create_session() as session:
        async with session.stream("go") as stream:
            assert (await anext(stream)).type == "start"
        assert (session.turn_state, agent.harness.bridge.sent("abort")) == ("idle", [()])


async def test_a_timeout_aborts_the_turn(tmp_path):
    async with agent_for(tmp_path, [forever], reply("next"), timeout=60).create_session() as session:
        with pytest.raises(TurnTimeoutError, match=r"timeout of 0\.01 s"):
            await session.generate("go", timeout=0.01)
        assert (await session.generate("again")).text == "next"


async def test_a_dead_link_is_reported_even_if_a_tool_never_returns(tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "FAILURE_SECONDS", 0.01)
    held = Held()

    class Dying(ScriptedRuntime):
        async def receive(self):
            if self.position:
                await held.started.wait()
                raise BridgeError("the bridge died")
            return await super().receive()

    adapter = Scripted([call("c", "hold")])
    adapter.runtime_class = Dying
    async with agent_for(tmp_path, harness=adapter, tools=[held.hold]).create_session() as session:
        with pytest.raises(BridgeError, match="died"):
            await session.generate("go")
        assert (held.cancelled, session.turn_state) == (True, "idle")


async def test_an_error_is_saved_with_a_turn_that_was_waiting_for_its_tools_to_fail(tmp_path):
    held = Held()
    agent = agent_for(tmp_path, [call("c", "hold"), {"type": "error", "error": "boom"}], tools=[held.hold])
    session = await agent.create_session()
    first = asyncio.create_task(session.generate("go"))
    await held.started.wait()
    state = await session.suspend_turn(tool_timeout=0)
    async with agent.create_session(session_id=session.id, continue_from=state) as session:
        with pytest.raises(TurnError, match="boom"):
            await session.continue_generate(timeout=2)
    assert ((await first).finished, held.cancelled) == (False, True)


async def test_an_answer_that_comes_after_the_turn_was_saved_runs_nothing(tmp_path):
    paid, in_callback, saved = [], asyncio.Event(), asyncio.Event()

    async def pay():
        paid.append(1)

    async def slow_on_end(result):
        in_callback.set()
        await saved.wait()

    script = [*host_call("c", "pay"), *reply("ok")]
    agent = agent_for(tmp_path, script, tools=[pay], tool_approval={"pay": "user-approval"})
    session = await agent.create_session()
    async for request in session.stream("go", on_end=slow_on_end):
        if request.type == "tool-approval-request":
            break
    answering = asyncio.create_task(session.continue_generate(request.approve()))
    await in_callback.wait()
    state = await session.suspend_turn()
    saved.set()
    assert (await answering).pending_approvals == [request]
    async with agent.create_session(session_id=session.id, continue_from=state) as session:
        assert ((await session.continue_generate(request.approve())).text, paid) == ("ok", [1])
