import re
from pathlib import Path

import pytest

from harness.errors import TurnError
from mock_sandbox import fail, reply, say, shell, think

pytestmark = pytest.mark.slow


def roles(request):
    return [message.role for message in request.messages if message.role != "system"]


async def test_the_summary_stands_for_the_history_also_after_a_resume_and_a_second_summary(rig, api):
    session = await rig.session(**api)
    await session.compact()
    rig.model.add(reply(think("Hm."), shell("echo printed")), say("Hello."), say("First summary."))
    await session.generate("I am Ada.")
    await session.compact("Keep {names}.")
    await session.compact()
    asked = rig.model.requests[-1]
    assert len(rig.model.requests) == 3
    assert all(text in asked.prompt for text in ("I am Ada.", "printed", "Hello.", "Keep {names}."))

    # With no model named, the conversation's own makes the summary.
    session = await rig.restarted(session, auth=api["auth"])
    rig.model.add(reply(think("Hm."), say("Ada.")), say("Second summary."), say("Yes."))
    await session.generate("Who am I?")
    first = rig.model.requests[-1]
    assert "First summary." in first.text and "I am Ada." not in first.text and set(roles(first)) == {"user"}
    assert first.messages[-1].text.endswith("Who am I?")

    session = await rig.restarted(session, auth=api["auth"])
    await session.compact()
    await session.generate("Sure?")
    again, second = rig.model.requests[-2:]
    assert "First summary." in again.prompt and "Who am I?" in again.prompt and "I am Ada." not in again.prompt
    assert "Second summary." in second.text and "First summary." not in second.text
    assert {request.model for request in rig.model.requests} == {asked.model}
    [path] = re.findall(r"saved to (\S+)", second.text)
    assert "I am Ada." in Path(path).read_text() and "Who am I?" in Path(path).read_text()


async def test_a_failed_summary_loses_nothing(rig, api):
    session = await rig.session(say("Hello."), **api)
    await session.generate("I am Ada.")
    failures = {
        "403": fail(403),
        "does not fit": fail(400, "prompt is too long"),
        "empty summary": say(" "),
        "did not finish": reply(say("Half"), stop="max_tokens"),
    }
    for message, step in failures.items():
        rig.model.add(step)
        with pytest.raises(TurnError, match=message):
            await session.compact()
    rig.model.add(say("Ada."))
    await session.generate("Who am I?")
    assert [message.text for message in rig.model.requests[-1].messages[1:]] == ["I am Ada.", "Hello.", "Who am I?"]


async def test_the_calls_of_an_aborted_turn_leave_no_result_behind(rig):
    session = await rig.session(reply(shell("true"), shell("sleep 60")), say("Summary."), say("Done."))
    async for part in session.stream("Go."):
        if part.type == "tool-result":
            session.abort()
    await session.compact()
    assert (await session.generate("More.")).text == "Done."
    assert set(roles(rig.model.requests[-1])) == {"user"}
