import pytest

from harness.errors import SettingsError
from mock_sandbox import call_tool, say


def skill(name, description):
    return {"name": name, "description": description, "content": "Steps."}


async def test_skills_of_the_agent_win_over_those_of_the_repository_and_follow_each_turn(rig):
    turns = iter([[skill("deploy", "Ship it: the agent's way")], []])

    def prepare_call(call):
        call.skills = next(turns)
        return call

    delegate = call_tool("task", description="Do it.", subagent_type="general-purpose")
    session = await rig.session(delegate, say("Inner."), say("1"), say("2"), prepare_call=prepare_call)
    page = "---\nname: deploy\ndescription: The repository's way\n---\n\nSteps."
    await rig.box.write_text(f"{session.work_dir}/.agents/skills/deploy/SKILL.md", page)
    await session.generate("One.")
    await session.generate("Two.")
    seen = [("the agent's way" in r.system, "The repository's way" in r.system) for r in rig.model.requests]
    assert seen == [(True, False), (True, False), (True, False), (False, True)]


async def test_a_skill_name_that_the_runtime_cannot_load_is_refused(rig):
    session = await rig.session(skills=[skill("Not_Kebab", "No")])
    with pytest.raises(SettingsError, match="Not_Kebab"):
        await session.generate("Go.")
