"""A new Deep Agents session, cold and from a pool, against importing the runtime and doing nothing else."""

import statistics
import sys

from benchmarks.measure import Measure
from benchmarks.setting import now, output_of, time_of
from harness import HarnessAgent
from harness.adapters import DeepAgents
from mock_sandbox import LocalSandbox, ScriptedModel, say


def agent_for(model: ScriptedModel, sandbox: LocalSandbox) -> HarnessAgent:
    harness = DeepAgents(auth={"ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": model.url})
    return HarnessAgent(harness=harness, sandbox=sandbox, forward_credentials=True)


async def bare_import() -> float:
    return await time_of(output_of(sys.executable, "-c", "import deepagents, langchain_anthropic"))


async def first_delta(pool: int) -> float:
    times = []
    async with ScriptedModel(otherwise=say("Hello.")) as model, LocalSandbox(engine="process", pool=pool) as sandbox:
        for _ in range(3):
            await sandbox.pool_ready()
            started = now()
            async with agent_for(model, sandbox).create_session() as session:
                times += [now() - started async for part in session.stream("Hi.") if part.type == "text-delta"]
    return statistics.median(times[1:])


MEASURES = [
    Measure("deepagents_cold", "ms", lambda: first_delta(pool=0), bare_import, 1),
    Measure("deepagents_pooled", "ms", lambda: first_delta(pool=1), bare_import, 10),
]
