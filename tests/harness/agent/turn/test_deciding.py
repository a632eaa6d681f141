"""Approval functions in `tool_approval`."""

import asyncio

import pytest

from harness import CapabilityUnsupportedError, HarnessAgent, SettingsError, TurnAbortedError, sync
from harness.adapters import ACP
from tests.support.scripted import Folders, Scripted, agent_for, gated, host_call, reply

pytestmark = pytest.mark.usefixtures("no_stray_tasks")


class Asking(Scripted):
    supports_asking_about = True


def refund(cents: int, urgent: bool = False):
    return cents


def refund_of(cents):
    return host_call(f"c{cents}", "refund", {"cents": cents})


async def test_a_function_decides_each_call_on_the_input_that_the_tool_gets(tmp_path):
    seen = []

    async def by_amount(call):
        seen.append(dict(call.input))
        verdicts = {1: "approved", 2: {"type": "denied", "reason": "Too much."}, 3: "user-approval"}
        return verdicts[call.input.pop("cents")]

    script = [*refund_of("1"), *refund_of("many"), *refund_of(2), *refund_of(3), *reply("ok")]
    agent = agent_for(tmp_path, script, tools=[refund], tool_approval={"refund": by_amount})
    async with agent.create_session() as session:
        paused = await session.generate("go")
        assert [each.output for each in paused.tool_results] == [1, {"type": "execution-denied", "reason": "Too much."}]
        [request] = paused.pending_approvals
        assert (await session.continue_generate(request.approve())).tool_results[0].output == 3
    assert seen == [{"cents": cents, "urgent": False} for cents in (1, 2, 3)]


def cancel_itself(call):
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    "function",
    [lambda call: call.input["secret"], cancel_itself, lambda call: True, lambda call: None, lambda call: "approve"],
)
async def test_a_function_that_raises_or_returns_something_else_denies(tmp_path, function, caplog):
    agent = agent_for(tmp_path, [*refund_of(1), *reply("ok")], tools=[refund], tool_approval={"refund": function})
    async with agent.create_session() as session:
        [outcome] = (await session.generate("go")).tool_results
    assert outcome.denied
    assert "secret" not in str(outcome.output)
    assert "The approval function for 'refund' failed" in caplog.text


@pytest.mark.parametrize(
    ("verdict", "mode", "answers"),
    [
        ("approved", "allow-reads", [True]),
        ("denied", "allow-all", [False]),
        ("user-approval", "allow-all", []),
        ("not-applicable", "allow-all", [True]),
        ("not-applicable", "allow-edits", []),
    ],
)
@pytest.mark.parametrize("is_fixed", [False, True])
async def test_a_built_ins_verdict_outranks_the_permission_mode(tmp_path, verdict, mode, answers, is_fixed):
    harness = Asking([*gated("a"), *reply("ok")])
    guard = {"bash": verdict if is_fixed else lambda call: verdict}
    agent = agent_for(tmp_path, harness=harness, permission_mode=mode, tool_approval=guard)
    async with agent.create_session() as session:
        result = await session.generate("go")
        assert harness.starts[0].ask_about == ["bash"]
        assert [answer[2] for answer in harness.bridge.commands if answer[0] == "approval"] == answers
        assert len(result.pending_approvals) == 1 - len(answers)


async def test_a_built_in_that_the_resuming_agent_denies_cannot_be_approved(tmp_path):
    harness = Asking([*gated("a"), *reply("ok")])
    session = await agent_for(tmp_path, harness=harness, tool_approval={"bash": "user-approval"}).create_session()
    [request] = (await session.generate("go")).pending_approvals
    saved = {"session_id": session.id, "resume_from": await session.detach(), "sandbox_session": session.sandbox}
    async with HarnessAgent(harness=harness, tool_approval={"bash": "denied"}).create_session(**saved) as session:
        await session.continue_generate(request.approve())
        assert [answer[2] for answer in harness.bridge.commands if answer[0] == "approval"] == [False]


async def test_a_slow_function_is_cancelled_by_a_save_or_an_abort_and_asked_again_on_resume(tmp_path):
    asked = asyncio.Queue()

    async def undecided(call):
        asked.put_nowait(call.input)
        await asyncio.Event().wait()

    agent = agent_for(tmp_path, [*refund_of(1), *reply("ok")], tools=[refund], tool_approval={"refund": undecided})
    session = await agent.create_session()
    running = asyncio.create_task(session.generate("go"))
    first = await asked.get()
    state = await session.detach()
    assert (await running).tool_calls == []
    async with agent.create_session(session_id=session.id, resume_from=state) as session:
        running = asyncio.create_task(session.continue_generate())
        assert await asked.get() == first
        session.abort()
        with pytest.raises(TurnAbortedError):
            await running


def test_a_plain_function_of_a_synchronous_agent_runs_outside_the_event_loop(tmp_path):
    def blocking(call):
        return asyncio.run(asyncio.sleep(0, "approved"))

    settings = {"harness": Scripted([*refund_of(7), *reply("ok")]), "sandbox": Folders(tmp_path), "tools": [refund]}
    with sync.HarnessAgent(**settings, tool_approval={"refund": blocking}).create_session() as session:
        assert session.generate("go").tool_results[0].output == 7


@pytest.mark.parametrize(
    ("harness", "name", "error", "cause"),
    [
        (Scripted(), "bash", CapabilityUnsupportedError, "cannot be made to ask about every call"),
        (ACP.from_profile("codex"), "bash", CapabilityUnsupportedError, "'acp-codex' cannot be made to ask"),
        (ACP.from_profile("claude"), "Bash", SettingsError, "the runtime's name for the built-in 'bash'"),
        (Asking(), "bsah", SettingsError, "did you mean 'bash'"),
        (Asking(), "askUserQuestions", SettingsError, "tool_approval is for host tools"),
    ],
)
def test_a_function_that_could_not_guard_its_tool_is_refused(harness, name, error, cause):
    with pytest.raises(error, match=cause):
        HarnessAgent(harness=harness, tool_approval={name: lambda call: "denied"})
