"""What a type checker accepts and refuses of the synchronous API. It is checked, never run.

Each wrong use has a `type: ignore`, which strict mypy reports if there is no such error.
"""

from collections.abc import Iterator
from typing import assert_type

import mock_sandbox
from harness import Part, Result, ResumeState
from harness.adapters import DeepAgents
from harness.sandbox.contract import RunResult
from harness.sync import HarnessAgent, Sandbox, SandboxConfig, Session, Stream, ToolContext, run
from mock_sandbox import ModelRequest, RecordedModel, ScriptedModel, hold
from mock_sandbox.state import Snapshot
from mock_sandbox.sync import LocalProcess, LocalSandbox, LocalSession


def tool(context: ToolContext[int]) -> None:
    assert_type(context.context, int)
    assert_type(context.sandbox.read_text("a.txt"), str | None)


def hook(sandbox: Sandbox, work_dir: str) -> None:
    assert_type(sandbox.run("ls", working_directory=work_dir), RunResult)


def agents() -> None:
    config = SandboxConfig(on_session=hook, on_bootstrap=hook, bootstrap_hash="1")
    HarnessAgent(harness=DeepAgents(), sandbox_config=config)
    HarnessAgent(harness=DeepAgents(), sandbox=mock_sandbox.LocalSandbox(), tools=[tool])
    agent = HarnessAgent(harness=DeepAgents(), sandbox=LocalSandbox(), output=list[int])
    with agent.create_session(sandbox_session=LocalSandbox().create_session()) as session:
        assert_type(session, Session[list[int]])
        assert_type(session.generate("Go.", timeout=5), Result[list[int]])
        assert_type(session.continue_generate(session.pending_approvals[0].approve()).output, list[int])
        assert_type(session.sandbox.run("ls", env={"A": "1"}), RunResult)
        assert_type(session.has_unfinished_turn(), bool)
        assert_type(session.detach(tool_timeout=None), ResumeState)
        with session.stream("Go.") as stream:
            assert_type(stream, Stream[list[int]])
            assert_type(next(iter(stream)), Part)
            assert_type(stream.text_stream, Iterator[str])
            assert_type(stream.element_stream, Iterator[int])
            assert_type(stream.to_ui_message_sse(message_id="m"), Iterator[bytes])
            assert_type(stream.result(), Result[list[int]])

        session.generate(5)  # type: ignore[arg-type]
        session.generate("Go.", time_out=5)  # type: ignore[call-arg]
        session.stream("Go.", timeout="5")  # type: ignore[arg-type]
        session.steer()  # type: ignore[call-arg]
        session.abort(reason=1)  # type: ignore[arg-type]
        session.sandbox.read_text("a.txt", start_line="1")  # type: ignore[arg-type]
        session.sandbox.read_txt("a.txt")  # type: ignore[attr-defined]
    HarnessAgent(harness=DeepAgents(), permission_mode="some")  # type: ignore[arg-type]
    HarnessAgent(harness=DeepAgents(), sandbox=LocalSandbox().create_session())  # type: ignore[arg-type]


def sandboxes() -> None:
    with LocalSandbox(engine="docker", pool=2) as provider, provider.create_session(session_id="a") as box:
        assert_type(box, LocalSession)
        assert_type(box.snapshot("saved"), Snapshot)
        assert_type(box.read_stream("a.txt"), Iterator[bytes] | None)
        process = box.spawn(["cat"], stdin=True)
        assert_type(process, LocalProcess)
        assert_type(process.stdout, Iterator[bytes])
        assert_type(process.wait(), int)

        process.write_stdin("text")  # type: ignore[arg-type]
        box.spawn("ls", cwd="/")  # type: ignore[call-arg]
    LocalSandbox(engine="podman")  # type: ignore[arg-type]
    LocalSandbox(memory=512)  # type: ignore[call-arg]


def models() -> None:
    with ScriptedModel() as scripted, RecordedModel("a.json") as recorded:
        assert_type(scripted, ScriptedModel)
        assert_type(recorded, RecordedModel)
        assert_type(run(hold().reached(), timeout=5), ModelRequest)
