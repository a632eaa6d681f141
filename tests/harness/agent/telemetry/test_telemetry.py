"""Callbacks, diagnostics and telemetry."""

import io
import json
import re

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from harness import FileReporter, OpenTelemetry, TraceTreeReporter, TurnError
from harness.agent.telemetry.callbacks import Callbacks
from harness.protocol.events import DebugEvent, SandboxLog
from tests.support.scripted import agent_for, builtin, finish, gated, host_call, reply, result, step, text, usage

TURN = [
    {"type": "stream-start", "modelId": "m-1"},
    builtin("b", input={"command": "secret-input"}),
    result("b", "bash", "secret-output", isError=True),
    *host_call("h", "look"),
    *text("secret-reply"),
    step("stop", usage(3, 4)),
    finish("stop", usage(3, 4)),
]
FAILING = [builtin("b"), {"type": "error", "error": "boom"}]


async def test_callbacks_run_in_order_and_a_broken_one_stops_nothing(tmp_path, caplog):
    heard = []
    callbacks = {name: lambda _, name=name: heard.append(name[3:]) for name in Callbacks.__optional_keys__}

    async def broken(done):
        heard.append(done.text)
        raise ValueError("oops")

    async with agent_for(tmp_path, TURN, tools={"look": lambda: 1}, **callbacks).create_session() as session:
        await session.generate("go", on_end=broken)
    tool = ["tool_execution_start", "tool_execution_end"]
    opening, closing = ["step_start", "language_model_call_start"], ["language_model_call_end", "step_end"]
    assert heard == ["start", *opening, *tool, *tool, *closing, *opening, *closing, "end", "secret-reply"]
    assert "The on_end callback failed" in caplog.text


async def test_on_log_alone_turns_diagnostics_on_and_prints_nothing(tmp_path, capsys):
    heard = []
    agent = agent_for(tmp_path, on_log=heard.append)
    async with agent.create_session(session_id="s"):
        (start,) = agent.harness.starts
        start.report(SandboxLog(source="acp", stream="stderr", line="hm"))
    assert start.debug.to_wire() == {"enabled": True, "level": "debug"}
    wire = heard[0].to_wire()
    assert wire.pop("timestamp") > 1.7e12
    assert wire == {
        "level": "warn",
        "message": "hm",
        "subsystem": "sandbox.log.acp",
        "kind": "log",
        "source": "acp",
        "stream": "stderr",
        "sessionId": "s",
    }
    assert capsys.readouterr().err == ""


async def test_variables_fill_unset_fields_and_no_escape_reaches_the_terminal(tmp_path, monkeypatch, capsys):
    for name, value in {"": "YES", "_LEVEL": "trace", "_SUBSYSTEMS": " a, ,b"}.items():
        monkeypatch.setenv(f"HARNESS_DEBUG{name}", value)
    agent = agent_for(tmp_path, debug={"level": "info"})
    async with agent.create_session():
        (start,) = agent.harness.starts
        start.report(DebugEvent(level="warn", subsystem="a", message="\x1b[2J", error={"message": "why"}))
    assert start.debug.to_wire() == {"enabled": True, "level": "info", "subsystems": ["a", "b"]}
    assert capsys.readouterr().err == "[harness:warn] a \\x1b[2J (Error: why)\n"


@pytest.fixture
def tracing():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider, exporter


@pytest.mark.parametrize("record_content", [False, True])
async def test_spans_nest_from_the_caller_down_to_a_tools_own(tmp_path, tracing, record_content):
    provider, exporter = tracing
    tracer = provider.get_tracer("test")

    def look():
        tracer.start_span("query").end()

    agent = agent_for(tmp_path, TURN, tools=[look], telemetry=OpenTelemetry(provider, record_content=record_content))
    async with agent.create_session() as session:
        with tracer.start_as_current_span("request"):
            await session.generate("secret-prompt")
    spans = exporter.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    assert [(span.name, span.parent and names[span.parent.span_id], span.status.is_ok) for span in spans] == [
        ("execute_tool bash", "ai.harness.step", False),
        ("query", "execute_tool look", True),
        ("execute_tool look", "ai.harness.step", True),
        ("ai.harness.step", "ai.harness", True),
        ("ai.harness.step", "ai.harness", True),
        ("ai.harness", "request", True),
        ("request", None, True),
    ]
    assert (spans[4].attributes["gen_ai.response.model"], spans[5].attributes["gen_ai.usage.output_tokens"]) == (
        "m-1",
        4,
    )
    recorded = set(re.findall(r"secret-(\w+)", "".join(span.to_json() for span in spans)))
    assert recorded == ({"input", "output", "reply", "prompt"} if record_content else set())


async def test_every_span_ends_however_its_call_does(tmp_path, tracing):
    provider, exporter = tracing
    scripts = FAILING, [*gated("a"), step(), finish()], [builtin("b")]
    async with agent_for(tmp_path, *scripts, telemetry=OpenTelemetry(provider)).create_session() as session:
        with pytest.raises(TurnError):
            await session.generate("fails")
        paused = await session.generate("pauses")
        await session.continue_generate(paused.pending_approvals[0].approve())
        async for part in session.stream("is left"):
            if part.type == "tool-call":
                break
    spans = exporter.get_finished_spans()
    turns = [(s.status.is_ok, s.attributes.get("error.type")) for s in spans if s.name == "ai.harness"]
    assert turns == [(False, "TurnError"), (True, None), (True, None), (True, "TurnAbortedError")]
    assert len(spans) == 12


@pytest.mark.parametrize("fail_only", [False, True])
async def test_the_file_reporter_appends_records(tmp_path, fail_only):
    async def complain(bridge):
        agent.harness.starts[0].report(DebugEvent(level="info", subsystem="x", message="m"))

    reporter = FileReporter(tmp_path / "logs", fail_only=fail_only)
    agent = agent_for(tmp_path, reply("secret-reply"), [complain, *FAILING], telemetry=reporter)
    async with agent.create_session() as session:
        await session.generate("secret-prompt")
        with pytest.raises(TurnError):
            await session.generate("fails")
    written = reporter.path.read_text()
    passed = [] if fail_only else ["turn-start", "step-start", "step-finish", "turn-finish"]
    failed = ["turn-start", "diagnostic", "step-start", "tool-start", "error"]
    assert [json.loads(line)["kind"] for line in written.splitlines()] == passed + failed
    assert ("secret" in written, reporter.path.stat().st_mode & 0o777) == (False, 0o600)


async def test_the_trace_tree_shows_steps_and_tools(tmp_path):
    printed = io.StringIO()
    agent = agent_for(tmp_path, TURN, tools={"look": lambda: 1}, telemetry=[TraceTreeReporter(printed)])
    async with agent.create_session() as session:
        await session.generate("go")
    assert re.sub(r"\d+ ms", "N ms", printed.getvalue()).splitlines() == [
        "ai.harness harness:scripted N ms",
        "  step 0 N ms",
        "    tool bash N ms failed",
        "    tool look N ms",
        "  step 1 N ms",
    ]
