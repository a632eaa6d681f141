"""What binds a resumed session, and which sandbox a state fits."""

from pathlib import Path

import pytest

from harness import SessionStateError
from mock_sandbox import say, shell


async def test_stricter_settings_bind_the_next_turn_of_a_running_bridge_and_refuse_its_unfinished_one(rig):
    session = await rig.session(say("one"), shell("touch ran"), say("two"))
    await session.generate("1")
    asking = rig.agent(permission_mode="allow-edits")
    session = await rig.open(asking, session_id=session.id, resume_from=await session.detach())
    [request] = (await session.generate("2")).pending_approvals
    state = await session.detach()
    for settings in ({"permission_mode": "allow-reads"}, {"inactive_tools": ["bash"]}):
        with pytest.raises(SessionStateError, match="unfinished turn is running with"):
            await rig.open(rig.agent(**settings), session_id=session.id, resume_from=state)
    session = await rig.open(asking, session_id=session.id, resume_from=state)
    assert (await session.continue_generate(request.deny())).text == "two"
    assert not Path(session.work_dir, "ran").exists()


async def test_a_state_opens_only_beside_its_own_conversation_even_if_it_has_only_upstreams_fields(rig):
    agent, session = rig.agent(), await rig.session(say("one"), say("two"), say("three"), say("four"))
    for prompt in ("plum", "more"):
        await session.generate(prompt)
    whole = await session.stop()
    plain = whole.model_dump()
    del plain["sandboxIncarnation"], plain["data"]["conversation"]
    again = await rig.open(agent, session_id=session.id, resume_from=plain)
    await again.generate("Which word?")
    assert "plum" in rig.model.requests[-1].text
    await again.destroy()
    other = await rig.open(agent, session_id=session.id)
    await other.generate("pear")
    await other.stop()
    for state in (whole, plain):
        with pytest.raises(SessionStateError, match="not in this sandbox"):
            await rig.open(agent, session_id=session.id, resume_from=state)
