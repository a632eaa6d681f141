import asyncio

import pytest

from harness import Tool
from harness.errors import HarnessError, TurnError
from mock_sandbox import call_tool, fail, hold, reply, say, shell, think

pytestmark = pytest.mark.slow


def said(request):
    """The texts in order. An API may join those of one role."""
    return " ".join(" ".join(message.text for message in request.messages if message.role != "system").split())


def after(action, step):
    """A step that first does something while the model's request is open."""

    async def answer(request):
        await action()
        return step

    return answer


async def test_a_message_comes_before_the_next_call_from_a_tool_a_subagent_and_a_last_reply(rig, api):
    async def execute(input):
        await session.steer("One.")
        await session.steer("Two.")
        return "Result."

    session = await rig.session(
        reply(think("Hm."), call_tool("wait")),
        call_tool("task", description="Task.", subagent_type="general-purpose"),
        after(lambda: session.steer("Three."), call_tool("ls")),
        say("Report."),
        after(lambda: session.steer("Four."), say("Done.")),
        say("Done again."),
        say("Next."),
        tools=[Tool(name="wait", input_schema={"type": "object"}, execute=execute)],
        **api,
    )
    result = await session.generate("Go.")
    assert ([step.text for step in result.steps], result.usage.input_tokens) == (["", "", "Done.", "Done again."], 600)
    await session.generate("More.")
    _, second, _, subagent, third, fourth, last = map(said, rig.model.requests)
    assert second == "Go. Result. One. Two."
    assert "Three." not in subagent
    assert third == f"{second} Report. Three."
    assert fourth == f"{third} Done. Four."
    assert last == f"{fourth} Done again. More."


async def test_a_message_is_taken_while_an_approval_is_open(rig, api):
    settings = api | {"permission_mode": "allow-reads"}
    session = await rig.session(shell("echo ran"), say("Done."), **settings)
    [approval] = (await session.generate("Go.")).pending_approvals
    await session.steer("Use tabs.")
    session = await rig.open(rig.agent(**settings), session_id=session.id, resume_from=await session.detach())
    await session.continue_generate(approval.deny("No."))
    assert said(rig.model.requests[-1]) == "Go. No. Use tabs."


async def test_a_structured_answer_is_given_again_after_a_message(rig):
    steps = after(lambda: session.steer("Two."), call_tool("extract-1", value=[1])), call_tool("extract-1", value=[2])
    session = await rig.session(*steps, output={"type": "array"})
    assert (await session.generate("Count.")).output == [2]


@pytest.mark.parametrize("ending", ["abort", "failure", "killed bridge"])
async def test_a_message_that_its_turn_never_came_to_is_in_the_next_once(rig, ending):
    held = hold()
    session = await rig.session(held)
    turn = asyncio.create_task(session.generate("Go."))
    await held.reached()
    await session.steer("Use tabs.")
    if ending == "abort":
        session.abort()
    elif ending == "failure":
        rig.model.add(fail(403))
        held.release()
    else:
        await rig.kill_bridge(session)
    [outcome] = await asyncio.gather(turn, return_exceptions=True)
    assert ending == "abort" or isinstance(outcome, HarnessError)
    rig.model.otherwise = say("Done.")
    session = await rig.restarted(session)
    await session.generate("Again.")
    await session.generate("More.")
    assert said(rig.model.requests[-1]) == "Go. Use tabs. Again. Done. More."


async def test_a_message_that_cannot_fit_fails_its_turn_and_no_later_one(rig):
    rig.model.otherwise = lambda request: fail(400, "prompt is too long") if "Huge." in request.text else say("Fine.")
    session = await rig.session(after(lambda: session.steer("Huge."), say("Done.")))
    with pytest.raises(TurnError, match="steering messages that were dropped: 1"):
        await session.generate("Go.")
    assert (await session.generate("More.")).text == "Fine."
