import os
from pathlib import Path

import pytest

from harness.adapters import DeepAgents
from harness.adapters.deepagents.bridge.memory import read_memory
from harness.adapters.deepagents.bridge.tools.paths import WorkDir
from harness.errors import SettingsError
from mock_sandbox import reply, say, think


@pytest.fixture
def work(tmp_path):
    (tmp_path / "real/.git").mkdir(parents=True)
    (tmp_path / "work").symlink_to("real")
    return tmp_path / "work"


def read(work, *names):
    prompt, warnings = read_memory(names or ["AGENTS.md"], WorkDir(str(work)))
    return prompt, " ".join(warning["message"] for warning in warnings)


@pytest.mark.slow
async def test_each_turn_sees_the_file_as_it_is_and_with_none_the_prompt_is_unchanged(rig, api):
    rig.model.otherwise = say("Done.")
    session = await rig.session(**api)
    path = Path(session.work_dir, "AGENTS.md")
    await session.generate("Go.")
    for text in ("Use tabs.", "Use {spaces}."):
        path.write_text(text)
        await session.generate("Go.")
    path.unlink()
    path.mkdir()
    result = await session.generate("Go.")
    plain, tabs, spaces, faulty = (request.system for request in rig.model.requests)
    assert "Use tabs." in tabs and "Use {spaces}." in spaces and "Use tabs." not in spaces
    assert plain == faulty and "agent_memory" not in plain
    assert result.steps[0].warnings == [
        {"type": "other", "message": f"The memory file {path} was left out: Is a directory"}
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("memory", "seen"), [([], []), (["b.md", "missing.md"], ["b.md"])])
async def test_the_setting_replaces_the_default(rig, memory, seen):
    session = await rig.session(say("Done."), memory=memory)
    for name in ("AGENTS.md", "b.md"):
        Path(session.work_dir, name).write_text(f"From {name}")
    await session.generate("Go.")
    assert [name for name in ("AGENTS.md", "b.md") if f"From {name}" in rig.model.requests[0].system] == seen


@pytest.mark.slow
async def test_thinking_is_sent_back_until_the_memory_changes(rig):
    rig.model.otherwise = reply(think("Hm."), say("Done."))
    session = await rig.session()
    for text in ("One.", "One.", "Two.", "Two."):
        Path(session.work_dir, "AGENTS.md").write_text(text)
        await session.generate("Go.")
    assert [str(request.body["messages"]).count("'signature'") for request in rig.model.requests] == [0, 1, 0, 1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_crlf_and_a_byte_order_mark_make_no_difference(work, encoding):
    (work / "AGENTS.md").write_text("Één.\nTwo.\n", "utf-8")
    clean = read(work)
    (work / "AGENTS.md").write_text("Één.\nTwo.\n", encoding, newline="\r\n")
    assert read(work) == clean and "Één.\nTwo." in clean[0]


def test_a_blank_file_adds_nothing_and_a_pipe_is_not_opened(work):
    (work / "AGENTS.md").write_text("\ufeff \r\n", "utf-8")
    os.mkfifo(work / "pipe")
    assert read(work, "AGENTS.md", "pipe") == ("", f"The memory file {work}/pipe was left out: Not a regular file")


def test_a_long_file_is_cut_between_characters_and_both_the_model_and_the_caller_are_told(work):
    (work / "AGENTS.md").write_text("a" + "é" * 60_000, "utf-8")
    prompt, warning = read(work)
    assert "a" + "é" * 49_999 + "\n[The rest of this file was left out" in prompt
    assert "cut off after 100,000 bytes" in warning


@pytest.mark.parametrize("target", ["../secret", ".git/config"])
def test_a_link_is_followed_only_to_a_file_of_the_project(work, target):
    (work / target).write_text("Secret.")
    (work / "CLAUDE.md").write_text("Use tabs.")
    (work / "AGENTS.md").symlink_to("CLAUDE.md")
    (work / "link.md").symlink_to(target)
    (work / "folder").symlink_to(Path(target).parent)
    assert "Use tabs." in read(work)[0]
    for name in ("link.md", f"folder/{Path(target).name}", str(work.resolve() / "link.md")):
        prompt, warning = read(work, name)
        assert prompt == "" and "is a link to a file that is not the project's" in warning
    assert "Secret." in read(work, target)[0]


@pytest.mark.parametrize("memory", ["AGENTS.md", [""], ["docs/"], ["a\0"], [1]])
def test_what_is_no_list_of_paths_is_refused(memory):
    with pytest.raises(SettingsError, match="memory"):
        DeepAgents(memory=memory)
