"""The synchronous agent, over an adapter that plays scripts in memory."""

import asyncio
import os
import signal
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import harness
from harness import OpenTelemetry, SessionStateError, SettingsError, TurnError
from harness._util.background import BackgroundLoop, background_loop
from harness.protocol.events import parse_event
from harness.sync import HarnessAgent, SandboxConfig, ToolContext, run
from tests.support.scripted import Folder, Folders, Scripted, finish, forever, host_call, reply, step, text, types

DIGITS = [str(number) for number in range(10)]


@pytest.fixture
def agent_for(tmp_path):
    return lambda *scripts, **settings: HarnessAgent(harness=Scripted(*scripts), sandbox=Folders(tmp_path), **settings)


def calling(name):
    return [*host_call("c1", name), step("tool-calls"), *reply("Done.")]


def has_running_loop():
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


async def press_ctrl_c(bridge):
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def test_a_session_generates_streams_and_is_destroyed_by_its_block(agent_for):
    agent = agent_for(reply("One."), reply("T", "wo."), reply("Three."))
    with agent.create_session() as session:
        assert session.generate("1").text == "One."
        stream = session.stream("2")
        assert list(stream.text_stream) == ["T", "wo."]
        assert stream.result().text == "Two."
        with session.stream("3") as stream:
            assert next(stream).type == "start"
            assert types(stream)[-2:] == ["finish-step", "finish"]
        assert repr(session) == f"Session(id={session.id!r}, status='active', turn_state='idle')"
    assert session.status == "destroyed"
    assert agent.harness.bridge.sent("destroy") == [()]


def test_every_view_of_a_stream_gives_what_the_async_one_gives(tmp_path):
    script = reply('{"elements":[', "1,", "null,", "3", "]}")
    views = [
        lambda stream: stream.text_stream,
        lambda stream: stream.partial_output_stream,
        lambda stream: stream.element_stream,
        lambda stream: stream.to_ui_message_stream(message_id="m"),
        lambda stream: stream.to_ui_message_sse(send_reasoning=False),
    ]

    def settings():
        return {"harness": Scripted(*[script] * len(views)), "sandbox": Folders(tmp_path), "output": list[int | None]}

    async def read_async():
        async with harness.HarnessAgent(**settings()).create_session() as session:
            return [[item async for item in view(session.stream("Go."))] for view in views]

    with HarnessAgent(**settings()).create_session() as session:
        found = [list(view(session.stream("Go."))) for view in views]
    assert found == asyncio.run(read_async())
    assert found[2] == [1, None, 3]


def test_deltas_that_have_arrived_cost_no_change_of_thread(agent_for, monkeypatch):
    crossings = []
    cross = BackgroundLoop.run
    with agent_for(reply(*DIGITS * 90)).create_session() as session:
        monkeypatch.setattr(BackgroundLoop, "run", lambda loop, start: crossings.append(1) or cross(loop, start))
        assert types(session.stream("Go.")).count("text-delta") == 900
    assert len(crossings) < 20


def test_a_saved_turn_goes_on_at_the_first_delta_that_was_not_read(agent_for):
    agent = agent_for(reply(*DIGITS))
    session = agent.create_session()
    for delta in session.stream("Go.").text_stream:
        if delta == "3":
            break
    state = session.suspend_turn()
    with agent.create_session(session_id=session.id, continue_from=state) as resumed:
        assert list(resumed.continue_stream().text_stream) == DIGITS[4:]


def test_a_lagging_reader_takes_nothing_more_from_the_runtime(agent_for):
    agent = agent_for(reply(*DIGITS * 10))
    agent.harness.batch = 5
    with agent.create_session() as session:
        deltas = session.stream("Go.").text_stream
        assert [next(deltas) for _ in range(6)] == DIGITS[:6]
        run(asyncio.sleep(0.05))
        assert session.async_object._runtime.position == 10


def test_after_a_break_the_stream_can_be_read_on_or_is_aborted_by_the_next_prompt(agent_for):
    agent = agent_for(reply(*DIGITS), [*text("a"), forever], reply("Next."))
    with agent.create_session() as session:
        stream = session.stream("1")
        for _ in stream.text_stream:
            break
        assert list(stream.text_stream) == DIGITS[1:]
        stream = session.stream("2")
        for _ in stream.text_stream:
            break
        assert session.generate("3").text == "Next."
        assert types(stream)[-1] == "abort"


def test_the_end_of_a_streams_block_aborts_the_turn(agent_for):
    agent = agent_for([forever])
    with agent.create_session() as session:
        with session.stream("Go."):
            assert session.turn_state == "running"
        assert session.turn_state == "idle"
        assert agent.harness.bridge.sent("abort") == [()]


@pytest.mark.parametrize("read", [lambda session: session.generate("1"), lambda session: list(session.stream("1"))])
def test_ctrl_c_aborts_the_turn_and_leaves_the_session_usable(agent_for, read):
    agent = agent_for([*text("a"), press_ctrl_c, forever], reply("Next."))
    with agent.create_session() as session:
        with pytest.raises(KeyboardInterrupt):
            read(session)
        assert session.turn_state == "idle"
        assert agent.harness.bridge.sent("abort") == [()]
        assert session.generate("2").text == "Next."


def test_ctrl_c_in_the_loops_body_leaves_the_session_usable(agent_for):
    with agent_for([*text("a"), forever], reply("Next.")).create_session() as session:
        with pytest.raises(KeyboardInterrupt):
            for _ in session.stream("1").text_stream:
                raise KeyboardInterrupt
        assert session.generate("2").text == "Next."


def test_a_signal_handler_may_abort_while_a_delta_is_being_taken(agent_for):
    with agent_for([forever]).create_session() as session, session.stream("Go."):
        previous = signal.signal(signal.SIGUSR1, lambda *_: session.abort())
        try:
            background_loop().peek(lambda: (os.kill(os.getpid(), signal.SIGUSR1), sorted([])))
        finally:
            signal.signal(signal.SIGUSR1, previous)
        assert session.turn_state == "idle"


def test_threads_use_one_session_in_turn_and_abort_each_others_turn(agent_for):
    def in_new_thread(function, *arguments):
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(function, *arguments).result()

    session = in_new_thread(agent_for(reply("One."), [*text("a"), forever]).create_session)
    assert in_new_thread(session.generate, "1").text == "One."
    parts = iter(session.stream("2"))
    assert in_new_thread(next, parts).type == "start"
    with ThreadPoolExecutor(1) as thread:
        rest = thread.submit(list, parts)
        session.abort("enough")
        assert rest.result()[-1].reason == "enough"
    in_new_thread(session.destroy)


def test_sessions_run_in_parallel_while_their_callbacks_block(agent_for):
    all_there = threading.Barrier(4, timeout=30)

    def converse(number):
        agent = agent_for(reply(*[str(number)] * 3000), on_start=lambda _: all_there.wait())
        with agent.create_session() as session:
            return "".join(session.stream("Go.").text_stream)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(converse, range(4))) == [digit * 3000 for digit in "0123"]
    assert not all_there.broken


async def test_it_works_inside_a_running_event_loop(agent_for):
    with agent_for(reply("Hi.")).create_session() as session:
        assert list(session.stream("Go.").text_stream) == ["Hi."]


def test_plain_functions_have_no_event_loop_and_see_the_callers_context(agent_for):
    user = ContextVar("user")
    seen = {}

    def note(name):
        def function(*_):
            seen[name] = (has_running_loop(), user.get())

        return function

    def look():
        note("tool")()

    names = ["on_start", "on_step_end", "on_end", "prepare_call", "stop_when", "on_log"]
    config = {"on_session": note("on_session"), "on_bootstrap": note("on_bootstrap"), "bootstrap_hash": "1"}
    agent = agent_for(calling("look"), tools=[look], sandbox_config=config, **{name: note(name) for name in names})
    user.set("ada")
    with agent.create_session() as session:
        session.generate("Go.", on_step_start=note("on_step_start"))
        line = parse_event(b'{"type":"sandbox-log","source":"a","stream":"stdout","line":"b"}')
        background_loop().call(lambda: agent.harness.starts[0].report(line))
    assert seen == dict.fromkeys([*names, "tool", "on_session", "on_bootstrap", "on_step_start"], (False, "ada"))


@pytest.mark.parametrize(
    ("kind", "config"),
    [(ToolContext, SandboxConfig), (ToolContext[None], dict), (harness.ToolContext, harness.SandboxConfig)],
)
def test_plain_tools_and_hooks_use_the_sandbox_with_no_await(agent_for, kind, config):
    def look(context: kind):
        return context.sandbox.read_text(f"{context.work_dir}/a.txt")

    def on_session(sandbox, work_dir):
        sandbox.write_text(f"{work_dir}/a.txt", "text")

    agent = agent_for(calling("look"), tools=[look], sandbox_config=config(on_session=on_session))
    with agent.create_session() as session:
        assert session.generate("Go.").steps[0].tool_results[0].output == "text"


def test_an_abort_cancels_what_a_plain_tool_waits_for_and_lets_it_clean_up(agent_for):
    seen = []
    ended = threading.Event()

    async def long_call():
        session.async_object.abort()
        try:
            await asyncio.Event().wait()
        finally:
            seen.append("call ended")

    def build(context: ToolContext):
        try:
            run(long_call())
        except asyncio.CancelledError:
            seen.append(context.sandbox.run("echo cleaned").stdout)
            ended.set()

    with agent_for(calling("build"), tools=[build]).create_session() as session:
        with pytest.raises(TurnError, match="aborted"):
            session.generate("Go.")
        assert ended.wait(10)
    assert seen == ["call ended", "cleaned\n"]


def test_an_async_tool_gets_the_async_sandbox_and_an_error_for_a_synchronous_call(agent_for):
    async def look(context: harness.ToolContext):
        with pytest.raises(SessionStateError, match="would wait forever"):
            session.sandbox.run("true")
        return [session.turn_state, (await context.sandbox.run("echo hi")).stdout]

    with agent_for(calling("look"), tools=[look]).create_session() as session:
        assert session.generate("Go.").steps[0].tool_results[0].output == ["running", "hi\n"]


def test_on_log_gets_an_error_for_a_synchronous_call(agent_for, caplog):
    agent = agent_for(on_log=lambda _: session.status and session.sandbox.run("true"))
    with agent.create_session() as session:
        line = parse_event(b'{"type":"sandbox-log","source":"a","stream":"stdout","line":"b"}')
        background_loop().call(lambda: agent.harness.starts[0].report(line))
    assert "would wait forever" in caplog.text


def test_a_callback_may_use_its_session(agent_for):
    def on_step_end(_):
        session.sandbox.write_text("seen.txt", session.turn_state)
        session.abort("enough")

    with agent_for([*text("a"), step(), forever], on_step_end=on_step_end).create_session() as session:
        with pytest.raises(TurnError, match="enough"):
            session.generate("Go.")
        assert session.sandbox.read_text("seen.txt") == "running"


def test_a_callback_that_exits_ends_its_caller_and_not_the_loop(agent_for):
    with agent_for([step(), finish()], reply("Next.")).create_session() as session:
        with pytest.raises(SystemExit):
            session.generate("1", on_end=lambda _: sys.exit(3))
        assert session.generate("2").text == "Next."


def test_spans_nest_under_the_callers(agent_for):
    spans = InMemorySpanExporter()
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    tracer = provider.get_tracer("app")

    def look():
        tracer.start_span("query").end()

    agent = agent_for(calling("look"), tools=[look], telemetry=OpenTelemetry(provider))
    with agent.create_session() as session, tracer.start_as_current_span("request"):
        list(session.stream("Go."))
    names = {span.context.span_id: span.name for span in spans.get_finished_spans()}
    parents = {span.name: names[span.parent.span_id] for span in spans.get_finished_spans() if span.parent}
    assert (parents["ai.harness"], parents["query"]) == ("request", "execute_tool look")


def test_a_traceback_leads_from_the_caller_to_the_cause_through_no_plumbing(agent_for):
    def prepare_call(call):
        raise SettingsError("No.")

    with agent_for(prepare_call=prepare_call).create_session() as session, pytest.raises(SettingsError) as caught:
        session.generate("Go.")
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert (frames[0].line, frames[-1].name) == ('session.generate("Go.")', "prepare_call")
    assert [frame for frame in frames if "/asyncio/" in frame.filename or "/concurrent/" in frame.filename] == []


def test_what_another_providers_sandbox_adds_is_synchronous_too(agent_for, monkeypatch):
    monkeypatch.setattr(Folder, "greet", lambda box, name: box.run(f"echo hi {name}"), raising=False)
    with agent_for().create_session() as session:
        assert session.sandbox.greet("Ada").stdout == "hi Ada\n"
        assert not hasattr(session.sandbox, "wave")


def test_run_waits_for_anything_async_up_to_a_timeout():
    assert run(asyncio.sleep(0, "value")) == "value"
    with pytest.raises(TimeoutError):
        run(asyncio.Event().wait(), timeout=0.01)
