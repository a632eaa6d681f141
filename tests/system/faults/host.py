"""The user's program in a cell. It uses the public API, recovers as the docs say, and writes a journal to stdout."""

import asyncio
import gc
import json
import math
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from harness import SandboxConfig
from harness.errors import HarnessError, TurnLostError
from tests.support.engines import eventually
from tests.system.faults import scripted_turn
from tests.system.faults.matrix import ENDS_THE_SANDBOX, TIMEOUT, Cell

SESSION = "cell"
MOMENTS = 4


def note(kind, **fields):
    print(json.dumps({"kind": kind, "at": time.monotonic(), **fields}), flush=True)


def ask(kind):
    """Blocking, so that the library learns nothing of the fault before the program goes on."""
    note(kind)
    sys.stdin.readline()


async def call(name, work):
    """The outcome of a call, which is its error if it fails."""
    note("call", name=name)
    try:
        outcome = await work
    except Exception as error:
        note("failed", name=name, types=[kind.__name__ for kind in type(error).__mro__], message=str(error))
        return error
    note("done", name=name)
    return outcome


class Host:
    def __init__(self, cell, gate, options):
        self.cell, self.gate, self._options = cell, gate, options
        self.session = None
        self._due = cell.phase
        self._builds = 0
        self.agent = self._agent()

    def _agent(self):
        async def answer() -> int:
            self._reach("mid-tool")
            return 42

        async def on_bootstrap(sandbox, work_dir):
            command = await sandbox.spawn(f"until [ -e {self.gate} ]; do sleep 0.05; done")
            self._reach("bootstrap")
            await command.wait()
            await sandbox.write_text("installed", "x" * 100_000)

        hooks = {"on_session": lambda *_: self._reach("start")}
        if self.cell.phase == "bootstrap":
            hooks |= {"on_bootstrap": on_bootstrap, "bootstrap_hash": str(self._builds)}
        config = SandboxConfig(**hooks)
        return scripted_turn.agent_for(
            self.cell.adapter, self.cell.engine, **self._options, tools=[answer], sandbox_config=config
        )

    def _reach(self, phase):
        if phase == self._due and self.cell.part != "call":
            self._due = None
            ask("reached")

    # The acts.

    async def suffer(self):
        """Go through the phases, one of which has the fault."""
        cell = self.cell
        if isinstance(outcome := await call("create", self._open()), Exception):
            ask("mend")
            outcome = await call("create", self._open())
        self.session = _unless_failed(outcome)
        if cell.phase not in ("bootstrap", "start"):
            await self._tell_codeword()
        if cell.attached:
            await self.resume(await call("detach", self.session.detach()))
        timeout = TIMEOUT if "TurnTimeoutError" in cell.promise.errors and cell.phase != "saving" else None
        await call("turn", self._turn(timeout=timeout))
        if cell.phase != "saving" and cell.part not in ENDS_THE_SANDBOX:
            ask("mend")
            await self.recall()
        state = await call("stop", self._stop())
        ask("mend")
        await self.resume(state)

    async def cancel(self):
        """Make a call once to see how long it takes, and then cancel it at seeded moments."""
        dice, seconds = self.cell.dice(), math.inf
        self.session = await call("create", self._open())
        await self._tell_codeword()
        for moment in range(MOMENTS + 1):
            begin, go_on = await self._prepare_call(self.cell.phase)
            started, task = time.monotonic(), asyncio.ensure_future(begin())
            if moment == 1:  # at its first wait, which no call is too quick for
                await asyncio.sleep(0)
            else:
                await asyncio.wait([task], timeout=seconds * dice.random() if moment else None)
            if task.cancel():
                note("struck")
            else:
                seconds = min(seconds, time.monotonic() - started)
            await go_on(await call("cancelled", _outcome_of(task)))

    async def leave(self):
        """Stop reading a stream after a seeded number of parts."""
        self.session = await call("create", self._open())
        await self._tell_codeword()
        for count in self.cell.dice().sample(range(1, len(scripted_turn.BEFORE) + 1), 2):
            note("call", name="turn")
            stream, seen = self.session.stream(scripted_turn.prompt_for(self.cell.adapter, f"{self.gate}.never")), 0
            async for part in stream:
                if (seen := seen + _note_part(part)) == count:
                    break
            note("struck")
            if self.cell.phase == "close":
                await call("close", stream.aclose())
            elif self.cell.phase == "unread":
                await call("unread", eventually(lambda: self.session.turn_state == "idle"))
            await call("turn", self._turn())

    async def resume(self, state):
        state = _unless_failed(state)
        note("saved", state=state if isinstance(state, str) else state.model_dump_json())
        self.session = _unless_failed(await call("resume", self._open(resume_from=state)))

    async def recall(self):
        if not isinstance(
            result := await call("recall", self._ask(scripted_turn.recall_for(self.cell.adapter))), Exception
        ):
            text = "".join(step.text for step in result.steps)
            note("recalled", remembers=scripted_turn.CODEWORD in text, has_tools=text.endswith("42"))
            ask("recovered")

    async def end(self):
        await self.recall()
        await call("destroy", self.session.destroy())

    # Their steps.

    def _open(self, session_id=SESSION, **saved):
        return self.agent.create_session(session_id=session_id, **saved)

    def _ask(self, prompt):
        return self.session.generate(prompt)

    async def _tell_codeword(self):
        await call("codeword", self._ask(scripted_turn.CODEWORD))

    async def _turn(self, **options):
        stream, seen = self.session.stream(scripted_turn.prompt_for(self.cell.adapter, self.gate), **options), 0
        while True:
            async for part in stream:
                seen += _note_part(part)
                self._reach(scripted_turn.PHASE_AT.get(seen, ""))
            if not (pending := (await stream.result()).pending_approvals):
                return
            stream = self.session.continue_stream(pending[0].approve(), **options)

    async def _stop(self):
        """A part that outlives the bridge is struck once the bridge has been told to stop."""
        stopping = asyncio.ensure_future(self.session.stop())
        for _ in range(4 if self.cell.part in ("host", *ENDS_THE_SANDBOX) else 0):
            await asyncio.sleep(0)
        self._reach("saving")
        return await stopping

    async def _prepare_call(self, name):
        """How to begin the call, and how to go on from its outcome, which is None if it was cancelled."""
        session, prompt = self.session, scripted_turn.prompt_for(self.cell.adapter, self.gate)

        async def destroy(spare):
            await (spare or await call("create", self._open("spare"))).destroy()

        async def whole_turn(result):
            session.abort()
            await call("turn", self._turn())

        async def resume(_):
            await self.resume(session.saved_state or await session.stop())
            if self.session.has_unfinished_turn():
                approval = self.session.pending_approvals[0].approve()
                note("continued", text=(await call("continue", self.session.continue_generate(approval))).text)

        if name in ("continue", "suspend"):
            paused = await call("generate", session.generate(prompt))
        match name:
            case "bootstrap" | "create":
                self._builds += 1
                self.agent = self._agent()
                return lambda: self._open("spare"), destroy
            case "resume":
                state = await call("stop", session.stop())

                async def adopt(resumed):
                    self.session = resumed or await call("resume", self._open(resume_from=state))

                return lambda: self._open(resume_from=state), adopt
            case "generate":
                return lambda: session.generate(prompt), whole_turn
            case "continue":
                return lambda: session.continue_generate(paused.pending_approvals[0].approve()), whole_turn
            case "destroy":
                spare = await call("create", self._open("spare"))
                return spare.destroy, lambda _: destroy(spare)
        return getattr(session, "suspend_turn" if name == "suspend" else name), resume


def _unless_failed(outcome):
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _note_part(part):
    if mark := scripted_turn.mark_of(part):
        note("part", mark=mark)
    return bool(mark)


async def _outcome_of(task):
    await asyncio.wait([task])
    return None if task.cancelled() else task.result()


async def run(cell, gate, options, successor):
    """`successor` is what a program knows after the one before it was killed: its last saved state, if any."""
    note("started", pid=os.getpid())
    me = psutil.Process()
    files = me.num_fds()
    host = Host(cell, gate, options)
    if successor is None:
        await {"call": host.cancel, "stream": host.leave}.get(cell.part, host.suffer)()
    else:
        host._due = None
        if successor:
            await host.resume(successor)
            assert host.session.has_unfinished_turn(), "the turn that the kill cut was hidden"
            with suppress(TurnLostError):
                await host.session.watch().wait()
        else:
            host.session = await call("create", host._open())
    await host.end()

    def held():
        gc.collect()
        tasks = [repr(task) for task in asyncio.all_tasks() - {asyncio.current_task()}]
        return {"tasks": tasks, "files": me.num_fds() - files}

    with suppress(TimeoutError):
        await eventually(lambda: not any(held().values()), 5)
    note("ended", **held())


def preload():
    import harness.adapters.acp.adapter
    import harness.adapters.deepagents.adapter  # noqa: F401
    import mock_sandbox.gateway.routes  # noqa: F401


def main(argv):
    cell, gate, options, successor = json.loads(argv[0])
    with suppress(HarnessError):  # the journal has it
        asyncio.run(run(Cell(*cell), Path(gate), options, successor))
