"""Paths, links and approvals, as a model's calls meet them."""

import os
from pathlib import Path

import pytest

from harness.adapters.deepagents.bridge.policy import BuiltinToolPolicy
from harness.adapters.deepagents.bridge.tools.paths import WorkDir
from mock_sandbox import call_tool, edit_file, read_file, reply, say, shell, write_file

DELEGATE = call_tool("task", description="Do it.", subagent_type="general-purpose")


def delete(path):
    return call_tool("delete", file_path=path)


def told(rig):
    return rig.model.requests[-1].tool_results


async def test_file_tools_take_the_names_that_the_shell_takes(rig):
    names = ["~notes.txt", "[...slug]/a b.tsx", "a\\b%41", "..\\c", "a/b%41", "C:x", "a..b", "new\nline", "-é"]
    names.append("~root")  # a user in some sandboxes and not in others
    steps = [
        reply(*(write_file(name, "one") for name in names)),
        reply(*(edit_file(name, "one", "two") for name in names)),
        reply(*(read_file(name) for name in names)),
    ]
    session = await rig.session(*steps, say("Done."))
    await session.generate("Go.")
    assert [result.text for result in told(rig)[-len(names) :]] == ["@@ lines 1-1 of 1 @@\ntwo"] * len(names)
    assert all(Path(session.work_dir, name).read_text() == "two" for name in names)


async def test_links_are_written_through_and_deleted_alone(rig):
    setup = "mkdir -p d/e; echo one > d/f; ln -s d/f file; ln -s d/e folder; ln -s d/new dangling; ln -s d gone"
    steps = shell(setup), edit_file("file", "one", "two"), write_file("dangling", "x"), read_file("folder/../f")
    session = await rig.session(*steps, delete("gone/"), delete("dangling"), delete(""), say("Done."))
    await session.generate("Go.")
    work = Path(session.work_dir)
    assert [result.is_error for result in told(rig)] == [False] * 6 + [True]
    assert told(rig)[3].text.endswith("two")
    assert (os.readlink(work / "file"), (work / "d/new").read_text()) == ("d/f", "x")
    assert sorted(os.listdir(work)) == ["d", "file", "folder"]


async def test_calls_on_one_file_do_not_overwrite_each_other_however_it_is_spelt(rig):
    session = await rig.session(shell("mkdir d; printf abcd > f; ln -s f link"))
    spellings = "f", f"{session.work_dir}/f", "d/../f", "link"
    edits = (edit_file(path, letter, letter.upper()) for path, letter in zip(spellings, "abcd", strict=True))
    rig.model.add(reply(*edits, write_file("d/../link", "lost"), delete("d/../d/../f")), say("Done."))
    await session.generate("Go.")
    assert [result.is_error for result in told(rig)[1:]] == [False] * 4 + [True] * 2
    assert Path(session.work_dir, "f").read_text() == "ABCD"


async def test_the_changes_of_a_step_are_made_in_order_and_before_the_calls_that_follow(rig):
    edits = (edit_file("f", f"<{number}>", f"<{number + 1}>") for number in range(12))
    session = await rig.session(reply(write_file("f", "<0>"), *edits, read_file("f"), shell("cat f")), say("Done."))
    await session.generate("Go.")
    assert [result.text for result in told(rig) if result.is_error] == []
    assert ["<12>" in result.text for result in told(rig)[-2:]] == [True, True]


async def test_a_change_outside_the_work_directory_is_asked_about(rig, tmp_path):
    (tmp_path / "f").write_text("keep")
    outside = [
        write_file(f"{tmp_path}/f", "x"),
        write_file("../beside", "x"),
        write_file("~/.profile", "x"),
        write_file("dangling", "x"),
        write_file("folder/../up", "x"),
        edit_file("file", "keep", "x"),
        delete("folder/f"),
        delete("."),
    ]
    steps = *outside, DELEGATE, write_file("folder/nested", "x"), say("No."), delete("file"), say("Done.")
    session = await rig.session(*steps, permission_mode="allow-edits")
    for name, target in {"file": tmp_path / "f", "folder": tmp_path, "dangling": tmp_path / "new"}.items():
        Path(session.work_dir, name).symlink_to(target)
    result, asked = await session.generate("Go."), 0
    while result.pending_approvals:
        asked += 1
        result = await session.continue_generate(result.pending_approvals[0].deny())
    assert asked == len(outside) + 1
    assert (os.listdir(tmp_path), (tmp_path / "f").read_text()) == (["f"], "keep")
    assert sorted(os.listdir(session.work_dir)) == ["dangling", "folder"]


async def test_a_link_made_while_a_step_waits_is_judged_too(rig, tmp_path):
    step = reply(shell("true"), write_file("late/f", "x"))
    session = await rig.session(step, say("Done."), permission_mode="allow-edits")
    [command] = (await session.generate("Go.")).pending_approvals
    Path(session.work_dir, "late").symlink_to(tmp_path)
    [write] = (await session.continue_generate(command.approve())).pending_approvals
    assert (write.tool_name, os.listdir(tmp_path)) == ("write", [])
    await session.continue_generate(write.approve())
    assert os.listdir(tmp_path) == ["f"]


async def test_an_approval_does_not_follow_a_path_that_has_come_to_mean_another_file(rig, tmp_path):
    session = await rig.session(write_file("late/f", "x"), say("Done."), permission_mode="allow-reads")
    [write] = (await session.generate("Go.")).pending_approvals
    Path(session.work_dir, "late").symlink_to(tmp_path)
    await session.continue_generate(write.approve())
    assert (told(rig)[0].is_error, os.listdir(tmp_path)) == (True, [])


@pytest.mark.parametrize(
    ("name", "asks"),
    [
        (".harness-bootstrap/deepagents/boot.py", True),
        (".agent-runs/id/bridge/bridge-meta.json", True),
        (".git/config", True),
        ("home/.profile", True),
        ("bin/grep", True),
        ("tools/server.py", True),
        ("home/notes.txt", False),
        (".github/ci.yml", False),
    ],
)
def test_an_edit_of_what_is_run_unasked_is_asked_about(tmp_path, monkeypatch, name, asks):
    monkeypatch.setenv("HOME", f"{tmp_path}/home")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin")
    work_dir = WorkDir(str(tmp_path))
    servers = {"own": {"command": "python", "args": ["server.py"], "cwd": "tools"}}
    policy = BuiltinToolPolicy({"permissionMode": "allow-edits", "mcpServers": servers}, (), work_dir)
    assert policy.needs_approval("write_file", work_dir.target(name, follow=True)) == asks


async def test_commands_go_on_when_the_work_directory_is_removed_or_replaced(rig):
    session = await rig.session()
    work = session.work_dir
    commands = f"rm -r {work}", "pwd -P", f"rmdir {work}; touch {work}", f"ls -A; rm {work}; mkdir {work}", "touch f"
    rig.model.add(*map(shell, commands), say("Done."))
    await session.generate("Go.")
    assert all("succeeded" in result.text for result in told(rig))
    assert told(rig)[1].text.startswith(f"{os.path.realpath(work)}\n\nNote: The working directory was gone")
    assert told(rig)[3].text.startswith(f"<no output>\n\nNote: {work} cannot be entered")
    assert os.listdir(work) == ["f"]


async def test_the_model_is_told_where_the_search_tools_look(rig):
    await (await rig.session(say("Done."))).generate("Go.")
    described = {tool["name"]: tool["description"] for tool in rig.model.requests[-1].body["tools"]}
    assert {name for name, words in described.items() if "only if nothing else matches" in words} == {"glob", "grep"}
