"""A real Deep Agents session in an isolated sandbox, with a scripted model: no key and no model API."""

import asyncio

from harness import HarnessAgent
from harness.adapters import DeepAgents
from mock_sandbox import LocalSandbox, ScriptedModel, say, shell


async def main() -> None:
    async with ScriptedModel([shell("echo hello > note.txt"), say("I wrote the note.")]) as model:
        agent = HarnessAgent(
            harness=DeepAgents(auth={"ANTHROPIC_BASE_URL": model.url}),
            sandbox=LocalSandbox(),
        )
        async with agent.create_session() as session:
            result = await session.generate("Write a note.")
            print(result.text)
            print(await session.sandbox.read_text(f"{session.work_dir}/note.txt"))


asyncio.run(main())
