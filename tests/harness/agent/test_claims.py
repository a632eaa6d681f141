"""Sessions that want the same thing at once, and one that has claimed it and gone."""

import asyncio

import pytest

from harness import SandboxError, SessionStateError
from harness.agent import claims, following
from tests.harness.agent.test_ownership import name  # noqa: F401
from tests.harness.agent.test_watch import parts_of, text_of
from tests.support.acp import agent_for, script

PAY = ("host_tool", "pay", {})


@pytest.fixture
def paid():
    return []


@pytest.fixture
async def resume(name, paid):  # noqa: F811
    """Opens a durable session again, by default from a state that has seen no turn."""
    tools = {"pay": lambda: paid.append(1) or "paid"}
    agent = agent_for(tools=tools, tool_approval={"pay": "user-approval"})
    async with agent.create_session(session_id=name) as session:
        first = await session.checkpoint()
    return lambda state=first: agent.create_session(session_id=name, resume_from=state)


async def test_an_answer_that_never_reached_the_log_can_be_given_again(resume, paid, monkeypatch):
    async def fail():
        raise SandboxError("not now")

    monkeypatch.setattr(claims, "LAPSE_SECONDS", 0)
    async with resume() as session:
        [request] = (await session.generate(script(PAY))).pending_approvals
    async with resume() as session:
        session.sandbox.hold = fail
        with pytest.raises(SandboxError, match="not now"):
            await session.start(answers=[request.approve()])
    async with resume(session.saved_state) as session:
        assert session.pending_approvals == [request]
        assert ((await session.continue_generate(request.approve())).text, paid) == ('"paid"', [1])


async def test_a_tool_runs_once_though_a_slow_session_has_lost_its_claim(resume, paid, monkeypatch):
    async def hold_late():
        has_claimed.set()
        await may_go_on.wait()
        await hold()

    monkeypatch.setattr(claims, "LAPSE_SECONDS", 0)
    async with resume() as session:
        [request] = (await session.generate(script(PAY, PAY))).pending_approvals
    has_claimed, may_go_on = asyncio.Event(), asyncio.Event()
    async with resume() as slow, resume() as quick:
        hold, slow.sandbox.hold = slow.sandbox.hold, hold_late
        late = asyncio.create_task(slow.continue_generate(request.approve()))
        await has_claimed.wait()
        second = (await quick.continue_generate(request.approve())).pending_approvals
        may_go_on.set()
        await late
        assert (slow.pending_approvals, paid) == (second, [1])


async def test_of_two_prompts_at_once_one_is_refused_and_cuts_nothing_off(resume):
    async with resume() as first, resume() as second, resume() as late:
        calls = [session.generate(script(PAY)) for session in (first, second)]
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
        [result] = [outcome for outcome in outcomes if not isinstance(outcome, SessionStateError)]
        with pytest.raises(SessionStateError, match="began after this resume"):
            await late.start("mine")
    async with resume(late.saved_state) as session:
        assert session.pending_approvals == result.pending_approvals


async def test_one_of_many_watchers_takes_a_turn_up(resume, monkeypatch, tmp_path):
    monkeypatch.setattr(following, "GRACE_SECONDS", following.POLL_SECONDS)
    gate = tmp_path / "gate"
    async with resume() as session:
        await session.start(script(("await_file", str(gate)), ("say", "a"), PAY))
    gate.touch()
    async with resume() as first, resume() as second, resume() as third:
        sessions = [first, second, third]
        seen = await asyncio.gather(*(parts_of(session.watch()) for session in sessions))
        assert [text_of(parts) for parts in seen] == ["a"] * 3
        assert sum(session._ownership.has_run_turn for session in sessions) == 1


async def test_the_state_of_a_session_that_was_taken_over_does_not_hide_the_turn(resume, tmp_path):
    gate = tmp_path / "gate"
    async with resume() as first:
        await first.start(script(("await_file", str(gate)), PAY))
        async with resume() as second:
            await second.start()
            gate.touch()
            await first._turns.wait_for_background()
            await second.watch().wait()
    async with resume(first.saved_state) as session:
        assert session.turn_state == "awaiting-approval"
