"""A program that takes checkpoints, starts a turn, and is killed in one of its phases. It reports to stdout."""

import asyncio
import json
import os
import signal

from harness import HarnessAgent, VercelSandbox
from tests.support.acp import scripted_acp
from tests.system.faults import scripted_turn
from tests.system.faults.host import note, preload  # noqa: F401


def agent_for(options, in_tool=lambda: None):
    """Each run of its host tool adds a line to the file `options["runs"]`."""

    def answer() -> int:
        with open(options["runs"], "a") as runs:
            runs.write("run\n")
        in_tool()
        return 42

    if vercel := options.get("vercel"):
        provider = VercelSandbox(**vercel)
        return HarnessAgent(harness=scripted_acp(), sandbox=provider, permission_mode="allow-edits", tools=[answer])
    link = {"model_url": options["model_url"], "standby": options["standby"], "link": {}}
    return scripted_turn.agent_for(options["adapter"], "process", **link, tools=[answer])


async def run(options):
    def reach(phase):
        if phase == options["phase"]:
            os.kill(os.getpid(), signal.SIGKILL)

    async def checkpoint():
        note("saved", state=(await session.checkpoint()).model_dump_json())

    session = await agent_for(options, lambda: reach("mid-tool")).create_session(session_id=options["name"])
    await checkpoint()
    await session.generate(scripted_turn.CODEWORD)
    await checkpoint()
    await session.start(options["prompt"])
    reach("started")
    seen = 0
    async for part in session.watch(through_pauses=True):
        if mark := scripted_turn.mark_of(part):
            note("part", mark=mark)
            seen += 1
        phase = scripted_turn.PHASE_AT.get(seen) if mark else None
        if phase == "mid-text":
            await checkpoint()
        reach(phase)
        if phase == "mid-text":
            await session.sandbox.write_text(options["gate"], "")
        elif phase == "approval":
            await session.start(answers=[part.approve()])
    reach("finished")


def main(argv):
    asyncio.run(run(json.loads(argv[0])))
