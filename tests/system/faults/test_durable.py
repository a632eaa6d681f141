"""The faults of docs/reliability.md that follow a checkpoint: the program is killed, and another takes the turn up."""

import asyncio
import json
import os
import signal

import pytest

from harness import TurnLostError
from mock_sandbox import ScriptedModel, VercelApi, state
from tests.support.acp import is_gone, script
from tests.support.engines import eventually, need_engine, unique
from tests.support.fork_server import loaded
from tests.system.faults import durable_host, oracle, scripted_turn
from tests.system.faults.environment import bridge_meta

pytestmark = pytest.mark.slow

FIRST, BEFORE_THE_TURN, IN_THE_TURN = range(3)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    with loaded("tests.system.faults.durable_host", tmp_path_factory.mktemp("programs")) as process:
        yield process


class Killed:
    """A session whose program has been killed."""

    def __init__(self, programs, folder, **options):
        self._programs = programs
        self.runs = folder / "runs"
        self.options = {"name": unique(), "gate": str(folder / "gate"), "runs": str(self.runs), **options}
        self.options.setdefault("prompt", scripted_turn.prompt_for(options["adapter"], self.options["gate"], "true"))

    async def __aenter__(self):
        command = [*self._programs.command, json.dumps(self.options)]
        program = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE, limit=1 << 24)
        journal = [json.loads(line) async for line in program.stdout]
        assert await program.wait() in (-signal.SIGKILL, 128 + signal.SIGKILL)
        self.states = [entry["state"] for entry in journal if entry["kind"] == "saved"]
        oracle.check_trace([entry["mark"] for entry in journal if entry["kind"] == "part"], finished=False)
        return self

    async def __aexit__(self, *exc_info):
        await self.session.destroy()
        assert not state.SandboxRecord.find(self.options["name"])

    async def resume(self, index):
        agent = durable_host.agent_for(self.options)
        self.session = await agent.create_session(session_id=self.options["name"], resume_from=self.states[index])
        assert self.session.has_unfinished_turn(), "the later turn was hidden"
        return self.session

    async def finish(self):
        """Watch the turn to its end as a service does, and return the tools whose outcome was unknown."""
        session, unknown = self.session, []
        await session.sandbox.write_text(self.options["gate"], "")
        while True:
            marks = [mark async for part in session.watch() if (mark := scripted_turn.mark_of(part))]
            oracle.check_trace(marks, finished=session.turn_state == "idle")
            if session.turn_state == "idle":
                assert self.runs.read_text() == "run\n"
                return unknown
            unknown += [call.tool_name for call in session.pending_tool_calls]
            answers = [call.answer(42) for call in session.pending_tool_calls]
            await session.start(answers=answers + [request.approve() for request in session.pending_approvals])

    async def check_conversation(self):
        result = await self.session.generate(scripted_turn.recall_for(self.options["adapter"]))
        assert scripted_turn.CODEWORD in "".join(step.text for step in result.steps)


@pytest.fixture(params=["acp", "deepagents"])
async def killed(request, programs, tmp_path):
    standby = request.getfixturevalue("standby").bridge_command if request.param == "deepagents" else None
    async with ScriptedModel([], otherwise=scripted_turn.model_step, side_calls=False) as model:
        options = {"adapter": request.param, "model_url": model.url, "standby": standby}
        yield lambda **more: Killed(programs, tmp_path, **options, **more)


@pytest.mark.parametrize(
    ("phase", "saved"),
    [("mid-text", IN_THE_TURN), ("approval", FIRST), ("mid-tool", BEFORE_THE_TURN), ("finished", IN_THE_TURN)],
)
async def test_the_turn_goes_on_with_each_part_once_and_no_tool_runs_twice(killed, phase, saved):
    async with killed(phase=phase) as cell:
        await cell.resume(saved)
        assert await cell.finish() == (["answer"] if phase == "mid-tool" else [])
        await cell.check_conversation()


async def test_a_turn_that_died_with_its_bridge_is_reported_once_and_the_conversation_goes_on(killed):
    async with killed(phase="mid-tool") as cell:
        pid = bridge_meta(state.SandboxRecord.find(cell.options["name"]).directory / "files")["pid"]
        os.kill(pid, signal.SIGKILL)
        await eventually(lambda: is_gone(pid))
        session = await cell.resume(FIRST)
        assert [call.tool_name for call in session.pending_tool_calls] == ["answer"]
        with pytest.raises(TurnLostError):
            await session.continue_generate()
        assert cell.runs.read_text() == "run\n"
        await cell.check_conversation()


@pytest.mark.parametrize("killed", ["acp"], indirect=True)
async def test_a_long_turn_needs_no_host_and_its_tool_runs_in_the_next_one(killed, tmp_path):
    gate, done = tmp_path / "gate", tmp_path / "done"
    steps = [("await_file", str(gate)), ("say", "x" * 4000, 5000), ("touch", str(done)), ("host_tool", "answer", {})]
    async with killed(phase="started", prompt=script(*steps)) as cell:
        gate.touch()
        await eventually(done.exists)
        result = await (await cell.resume(BEFORE_THE_TURN)).continue_generate()
        assert "".join(step.text for step in result.steps) == "x" * 20_000_000 + "42"
        assert cell.runs.read_text() == "run\n"


@pytest.mark.soak
async def test_on_vercel_a_watcher_takes_over_from_a_holder_that_has_died(programs, tmp_path):
    async with VercelApi(engine=need_engine("docker"), temporary=True) as api:
        vercel = {"base_url": api.url, "token": api.token, "team_id": "t", "project_id": "p"}
        async with Killed(programs, tmp_path, adapter="acp", phase="mid-text", vercel=vercel, gate="/tmp/gate") as cell:
            await cell.resume(FIRST)
            assert await cell.finish() == []
            await cell.check_conversation()
