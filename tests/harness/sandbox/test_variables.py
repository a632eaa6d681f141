"""`create_session(env=)`: variables for one session."""

import pytest

from harness import HarnessAgent, SettingsError, ToolContext
from harness.adapters import DeepAgents
from mock_sandbox import LocalSandbox, ScriptedModel, say, shell
from tests.support.acp import agent_for, script, scripted_acp

SECRET = "first-secret-value"
SHOW = 'printf "[$MY_TOKEN]"'


async def seen_by(session):
    return (await session.generate(script(("shell", SHOW)))).text


@pytest.mark.parametrize("env", [{"A=b": "x"}, {"": "x"}, {"A": 1}, {"A": f"{SECRET}\0"}, [SECRET]])
async def test_what_no_process_can_have_is_refused_and_not_shown(env):
    with pytest.raises(SettingsError, match="env") as refusal:
        await agent_for().create_session(env=env)
    assert SECRET not in str(refusal.value)


@pytest.mark.slow
async def test_they_reach_one_sessions_commands_and_are_not_saved():
    from_hook = []

    async def on_session(sandbox, work_dir):
        from_hook.append((await sandbox.run(SHOW)).stdout)

    async def show(context: ToolContext) -> str:
        """Show the variable."""
        return (await context.sandbox.run(SHOW)).stdout

    agent = HarnessAgent(harness=scripted_acp(), tools=[show], sandbox_config={"on_session": on_session})
    async with LocalSandbox(engine="process", env={"MY_TOKEN": "shared"}).create_session() as box:

        def resume(state, env):
            return agent.create_session(session_id="one", resume_from=state, sandbox_session=box, env=env)

        first = await agent.create_session(session_id="one", sandbox_session=box, env={"MY_TOKEN": SECRET})
        async with agent.create_session(sandbox_session=box) as other:
            assert [await seen_by(first), await seen_by(other)] == from_hook == [f"[{SECRET}]", "[shared]"]
        assert SECRET in (await first.generate(script(("host_tool", "show", {})))).text
        with pytest.raises(SettingsError, match="cannot have SCRIPTED_ACP"):
            await agent.create_session(sandbox_session=box, env={"SCRIPTED_ACP": "{}"})

        state = await first.detach()
        assert SECRET not in state.model_dump_json()
        with pytest.raises(SettingsError, match="running with another env"):
            await resume(state, {"MY_TOKEN": "second"})
        again = await resume(state, {"MY_TOKEN": SECRET})
        assert await seen_by(again) == f"[{SECRET}]"
        async with resume(await again.stop(), {"MY_TOKEN": "second"}) as restarted:
            assert await seen_by(restarted) == "[second]"


@pytest.mark.slow
async def test_they_reach_the_commands_of_deep_agents():
    async with ScriptedModel([shell('echo "$MY_TOKEN $OPENAI_API_KEY" | rev'), say("Done.")]) as model:
        harness = DeepAgents(auth={"ANTHROPIC_BASE_URL": model.url})
        agent = HarnessAgent(harness=harness, sandbox=LocalSandbox(engine="process"))
        with pytest.raises(SettingsError, match="cannot have ANTHROPIC_AUTH_TOKEN"):
            await agent.create_session(env={"ANTHROPIC_AUTH_TOKEN": "x"})
        async with agent.create_session(env={"MY_TOKEN": SECRET, "OPENAI_API_KEY": "mine"}) as session:
            result = await session.generate("Go.")
            assert f"{SECRET} mine"[::-1] in str(result.tool_results[0].output)
            assert SECRET not in (await session.stop()).model_dump_json()
    await (await LocalSandbox().resume_session(session.id)).destroy()
