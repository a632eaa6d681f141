"""Wherever a turn is suspended and continued, its reader sees the stream of the uncut turn."""

import asyncio
import re
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from harness import HarnessAgent, Tool
from harness.protocol.events import Plan
from harness.sandbox.contract import RunResult
from tests.support.scripted import Folder, Scripted, builtin, finish, gated, host_call, result, step, text, usage

WORK_DIR = "/box/scripted-s"


class Nowhere(Folder):
    def __init__(self):
        self.default_working_directory = "/box"

    def restricted(self):
        return self

    async def run(self, command, **options):
        return RunResult(0, "", "")


def streamed_call(n):
    pieces = ['{"command": "cat /box/scri', "pted-s", "/\ud83d", '\ude00"}']
    return [
        {"type": "tool-input-start", "id": f"s{n}", "toolName": "bash"},
        *({"type": "tool-input-delta", "id": f"s{n}", "delta": piece} for piece in pieces),
        {"type": "tool-input-end", "id": f"s{n}"},
        builtin(f"s{n}", input={"command": f"cat {WORK_DIR}/😀"}),
        result(f"s{n}", "bash", None),
    ]


PIECES = {
    "text": lambda n: text("a\ud83d", "\ude00", "b", "\ud83d", id=f"t{n}"),
    "reasoning": lambda n: text("x", "y", id=f"r{n}", kind="reasoning"),
    "one frame": lambda n: [(*text("p", id=f"f{n}"), Plan(entries=[{"n": n}]))],
    "file": lambda n: [{"type": "file-change", "event": "create", "path": f"{WORK_DIR}/{n}"}],
    "streamed call": streamed_call,
    "gated": lambda n: gated(f"g{n}"),
    "step": lambda n: [step("tool-calls", usage(n, 1))],
    **{
        name: lambda n, name=name: host_call(f"h{n}", name, {"n": n})
        for name in ("plain", "failing", "guarded", "denied", "manual")
    },
}
ENDINGS = [[step(), finish("stop", usage(9, 9))], [*text("z")[:2], {"type": "error", "error": "boom"}]]


async def read_turn(script, cuts, batch, *, from_outside=False):
    """Parts, steps and tool runs. A cut n suspends after n parts; a cut -n detaches at the pause that follows them.

    `from_outside`, another task suspends instead, at the next moment that the reader waits.
    """
    runs = Counter()

    async def plain(n: int):
        runs[n] += 1
        await asyncio.sleep(0)
        return {"n": n, "none": None}

    async def failing(n: int):
        await plain(n)
        raise ValueError("no")

    async def save(session):
        return (await session.suspend_turn()).model_dump_json() if session.has_unfinished_turn() else None

    adapter = Scripted(script)
    adapter.batch = batch
    agent = HarnessAgent(
        harness=adapter,
        tools={"plain": plain, "failing": failing, "guarded": plain, "denied": plain, "manual": Tool(input_schema={})},
        tool_approval={"guarded": "user-approval", "denied": "denied"},
        on_step_end=lambda done: steps.append([part.to_wire() for part in done.content]),
    )
    seen, steps = [], []
    session = await agent.create_session(session_id="s", sandbox_session=Nowhere())
    stream = session.stream("go")
    while stream:
        saving = None
        async for part in stream:
            if part.type == "start" or (part.type == "finish" and session.has_unfinished_turn()):
                continue  # these frame each call
            seen.append(part.to_wire())
            if len(seen) in cuts and not saving:
                saving = asyncio.create_task(save(session))
                if not from_outside:
                    await saving
        if state := saving and await saving:
            session = await agent.create_session(session_id="s", sandbox_session=Nowhere(), continue_from=state)
        elif -len(seen) in cuts and session.has_unfinished_turn():
            saved = (await session.detach()).model_dump_json()
            session = await agent.create_session(session_id="s", sandbox_session=Nowhere(), resume_from=saved)
        # The reader answers at the pause or, in half of the cases, as soon as something is pending.
        done = await stream.result() if session.has_unfinished_turn() else None
        paused = done and (seen[-1]["type"] == "finish-step" or len(seen) % 2)
        answers = [request.approve() for request in done.pending_approvals] if paused else []
        answers += [call.answer("by hand") for call in done.pending_tool_calls] if paused else []
        stream = done and session.continue_stream(answers)
    await session.destroy()
    return re.sub(r"[A-Za-z0-9]{16}'(?!:)", "<random>'", repr((seen, steps))), runs, len(seen)


def script_of(names, ending):
    start = {"type": "stream-start", "warnings": [{"type": "other", "message": "w"}]}
    return [start, *(frame for n, name in enumerate(names) for frame in PIECES[name](n)), *ending]


async def test_one_cut_at_every_part_of_a_turn_that_has_everything():
    script = script_of(PIECES, ENDINGS[0])
    uncut = await read_turn(script, set(), 1000)
    assert (uncut[1], uncut[2] > 60, f"cat {WORK_DIR}/😀" in uncut[0]) == ({7: 1, 8: 1, 9: 1}, True, True)
    for cut in range(1, uncut[2]):
        assert await read_turn(script, {cut, -cut}, 1000) == uncut, cut


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from(list(PIECES)), max_size=6),
    st.sampled_from(ENDINGS),
    st.sets(st.integers(-40, 40)) | st.just(set(range(-99, 99))),
    st.sampled_from([1, 3, 1000]),
    st.booleans(),
)
def test_any_cuts_of_any_turn(names, ending, cuts, batch, from_outside):
    script = script_of(names, ending)
    cut = asyncio.run(read_turn(script, cuts, batch, from_outside=from_outside))
    assert cut == asyncio.run(read_turn(script, set(), 1000))
