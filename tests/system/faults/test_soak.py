"""Many sessions at once, turn after turn, with faults at seeded moments. Memory must stay flat."""

import asyncio
import gc
import os
import random
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from harness import limits, prepare_harness_sandbox_template
from harness.errors import HarnessError
from mock_sandbox import LocalSandbox, ScriptedModel
from tests.support.acp import scripted_acp
from tests.support.cuttable_proxy import CuttableProxy
from tests.support.engines import eventually
from tests.support.marks import soak
from tests.support.programs import supervisor
from tests.system.faults import oracle, scripted_turn
from tests.system.faults.environment import bridge_meta, part_of, processes_in, share_templates
from tests.system.faults.matrix import ADAPTERS, PROMISES, Cell, seed

pytestmark = pytest.mark.slow

GROWTH_BYTES = 4 * limits.MIB
TURN_SECONDS = 120

# Freezes are left to the matrix: each would only add its deadline to the run.
STRIKES = [("bridge", "kill"), ("agent", "kill"), ("relay", "kill"), ("guest", "kill"), ("model", "cut")]
STRIKES += [("websocket", "cut"), ("call", "cancel"), ("stream", "leave"), ("session", "detach")]


def answer() -> int:
    return 42


class User:
    """One session, with a proxy on each of its links."""

    def __init__(self, number, model, standby, tally):
        self._adapter, self._dice = ADAPTERS[number % 2], random.Random(f"{seed()} {number}")
        self._model, self._standby, self._tally = model, standby, tally
        self._strikes = [one for one in STRIKES if not Cell(*one, "mid-text", self._adapter, "process").impossible]

    async def run(self, turns, after_each):
        async with CuttableProxy(self._bridge_port) as websocket, CuttableProxy(self._model_port) as model:
            self._proxies = {"websocket": websocket, "model": model}
            self._agent = scripted_turn.agent_for(
                self._adapter,
                "process",
                model_url=model.url.replace("ws:", "http:"),
                standby=self._standby.bridge_command,
                link={"port_endpoint": {"url": websocket.url}},
                tools=[answer],
                sandbox_config={"on_session": self._note_place},
            )
            self._session = await self._agent.create_session()
            try:
                await self._session.generate(scripted_turn.CODEWORD)
                for _ in range(turns):
                    async with asyncio.timeout(TURN_SECONDS):
                        await self._turn(self._dice.choice(self._strikes) if self._dice.random() < 0.4 else None)
                    await after_each()
                steps = (await self._session.generate(scripted_turn.recall_for(self._adapter))).steps
                assert any(scripted_turn.CODEWORD in step.text for step in steps), "the conversation was lost"
            finally:
                await self._session.destroy()

    async def _turn(self, strike):
        """A strike comes no later than the request for approval, so the turn cannot have ended before it."""
        self._marks, self._due = [], strike and (self._dice.randint(1, max(scripted_turn.PHASE_AT)), strike)
        self._reading = asyncio.create_task(self._read())
        await asyncio.wait([self._reading])
        given_up = self._reading.cancelled() or strike == ("stream", "leave")
        error = None if self._reading.cancelled() else self._reading.exception()
        if error and not (isinstance(error, HarnessError) and strike in PROMISES):
            raise error
        oracle.check_trace(self._marks, finished=not (error or given_up))
        if error:
            oracle.check_error(PROMISES[strike], [kind.__name__ for kind in type(error).__mro__], str(error))
            took = time.monotonic() - self._struck
            assert took < PROMISES[strike].seconds + oracle.SLACK_SECONDS
            self._tally["slowest error, ms"] = max(self._tally["slowest error, ms"], round(took * 1000))
        self._tally[" ".join(strike or ["no fault"])] += 1
        self._tally["typed errors" if error else "given up" if given_up else "right results"] += 1
        if strike == ("guest", "kill"):
            await self._resume(await self._session.stop())
        self._session.abort()

    async def _read(self):
        stream = self._session.stream(scripted_turn.prompt_for(self._adapter, "/", jobs="true"))
        while True:
            async for part in stream:
                self._marks += filter(None, [scripted_turn.mark_of(part)])
                if self._due and self._due[0] == len(self._marks):
                    (_, (name, _)), self._due, self._struck = self._due, None, time.monotonic()
                    if name == "stream":
                        return
                    await self._strike(name)
            await stream.result()
            if not self._session.has_unfinished_turn():
                return
            stream = self._session.continue_stream([one.approve() for one in self._session.pending_approvals])

    async def _strike(self, part):
        if part in self._proxies:
            self._proxies[part].cut()
        elif part == "call":
            self._reading.cancel()
        elif part == "session":
            await self._resume(await self._session.detach())
        elif part == "guest":
            psutil.Process(self._guest).kill()
        else:
            part_of(psutil.Process(bridge_meta(self._files)["pid"]), part).kill()

    async def _resume(self, state):
        self._session = await self._agent.create_session(session_id=self._session.id, resume_from=state)

    async def _note_place(self, sandbox, work_dir):
        self._files, self._guest = Path(work_dir).parents[1], int((await sandbox.run("echo $PPID")).stdout)

    async def _bridge_port(self):
        return bridge_meta(self._files).get("port", 0)

    async def _model_port(self):
        return int(self._model.url.rpartition(":")[2])


@pytest.mark.parametrize(("sessions", "turns"), [(4, 10), soak(20, 50)])
async def test_random_faults_leave_memory_flat(sessions, turns, standby, tmp_path, monkeypatch, caplog):
    caplog.set_level("ERROR", "harness")  # or pytest would keep each warning, with its error and all that this holds
    await prepare_harness_sandbox_template(harness=scripted_acp(), sandbox_provider=LocalSandbox(engine="process"))
    share_templates(tmp_path)
    monkeypatch.setenv("HARNESS_HOME", str(tmp_path))
    monkeypatch.setenv("HARNESS_SUPERVISOR_LINGER", "2")
    watched = {"host": psutil.Process(), "supervisor": await supervisor()}
    memory, tally, began = {name: [] for name in watched}, Counter(), time.monotonic()
    tasks, files = asyncio.all_tasks(), watched["host"].num_fds()

    async def after_each():
        model.requests.clear()  # the journal is the test's own memory
        tally["turns"] += 1
        if tally["turns"] % (sessions * turns // 10) == 0:
            gc.collect()
            for name, process in watched.items():
                memory[name].append(process.memory_info().rss)

    async with (
        ScriptedModel([], otherwise=scripted_turn.model_step, side_calls=False) as model,
        asyncio.TaskGroup() as group,
    ):
        for number in range(sessions):
            group.create_task(User(number, model, standby, tally).run(turns, after_each))
    print(f"\n{time.monotonic() - began:.0f} s, load {os.getloadavg()[0]:.0f}", dict(sorted(tally.items())))
    for name, sizes in memory.items():
        print(f"{name}, MiB at each tenth:", [round(size / limits.MIB, 1) for size in sizes])
        assert max(sizes[5:]) - max(sizes[:5]) < GROWTH_BYTES, name
    with suppress(TimeoutError):
        await eventually(lambda: not processes_in(tmp_path), 30)
    assert (processes_in(tmp_path), list(tmp_path.glob("sandboxes/*"))) == ([], [])
    assert asyncio.all_tasks() == tasks
    assert watched["host"].num_fds() <= files
