"""Compares a Deep Agents session with a syrupy snapshot. `pytest --snapshot-update` writes the snapshot."""

import pytest
from syrupy.filters import props

from harness import HarnessAgent
from harness.adapters import DeepAgents
from mock_sandbox import call_tool, say, shell


def lookup(order: int) -> str:
    """Say where an order is."""
    return f"Order {order} is in Oslo."


@pytest.mark.asyncio
async def test_a_session(sandbox_provider, scripted_model, scripted_model_env, snapshot):
    agent = HarnessAgent(
        harness=DeepAgents(auth=scripted_model_env),
        sandbox=sandbox_provider,
        tools=[lookup],
        permission_mode="allow-reads",
    )
    async with agent.create_session() as session:
        scripted_model.add(call_tool("lookup", order=7), say("It is in Oslo."))
        result = await session.generate("Where is order 7?")
        assert result.content == snapshot

        # The work directory and the id of an approval are new in each run.
        def hide_work_dir(data, path):
            return data.replace(session.work_dir, "WORK_DIR") if isinstance(data, str) else data

        scripted_model.add(shell("pwd"), say("I am here."))
        paused = await session.generate("And where are you?")
        result = await session.continue_generate(paused.pending_approvals[0].approve())
        assert paused.content + result.content == snapshot(matcher=hide_work_dir, exclude=props("approval_id"))
