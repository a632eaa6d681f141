import asyncio
import json
import os

import pytest

from harness import limits
from harness.errors import LimitError, SandboxError, SettingsError
from harness.sandbox.contract import RunResult
from harness.sandbox.project import Project
from mock_sandbox import LocalSandbox
from tests.support.engines import need_engine

OLD = "old\r\n"


@pytest.fixture
async def sent(rig):
    rig.user.write(dict.fromkeys(("a.txt", "b.txt", "src/é ü.py"), OLD))
    assert await rig.send() == {}
    return rig


def summary(report):
    return {change.path: (change.kind, change.applied, change.note) for change in report.changes}


def backed_up(report):
    return {str(p.relative_to(report.backup)): p.read_bytes().decode() for p in report.backup.rglob("*") if p.is_file()}


async def test_edits_additions_and_deletions_come_out_and_what_they_replace_is_saved(sent):
    sent.agent.sh("echo new > a.txt; rm -r src; echo file > src; rm b.txt; mkdir -p b.txt/c empty; echo x > b.txt/c/d")
    before = await sent.diff()
    assert before.changes[0].contents == (OLD.encode(), b"new\n")
    assert (before.complete, sent.user.files()["a.txt"]) == (False, OLD)

    report = await sent.apply()
    assert sent.user.files() == {"a.txt": "new\n", "src": "file\n", "b.txt/c/d": "x\n"}
    assert (sent.user.root / "empty").is_dir()
    assert backed_up(report) == dict.fromkeys(("a.txt", "b.txt", "src/é ü.py"), OLD)
    assert [change.path for change in report.changes] == [change.path for change in before.changes]
    assert report.complete
    assert (await sent.diff()).changes == []
    assert os.listdir(sent.agent.root.parent) == ["w"]


async def test_a_file_moved_into_an_ignored_folder_survives_twice(sent):
    sent.user.write({".gitignore": "archive/\n"})
    sent.agent.sh("mkdir archive && mv a.txt archive/")
    report = await sent.apply()
    assert (report.left, report.complete, backed_up(report)) == (["archive"], False, {"a.txt": OLD})

    (sent.user.root / ".gitignore").unlink()
    assert (await sent.apply()).complete
    assert sent.user.files()["archive/a.txt"] == OLD


async def test_a_file_moved_into_a_cache_is_not_taken_for_one(sent):
    sent.agent.sh("mkdir -p .venv/lib; mv a.txt .venv/lib/moved; echo four > .venv/same-size")
    assert (await sent.apply()).left == [".venv/lib/moved"]


async def test_nothing_is_replaced_if_it_cannot_be_saved_first(sent):
    sent.backups.write_text("a file in the way")
    sent.agent.sh("echo new > a.txt; rm b.txt")
    report = await sent.apply()
    assert summary(report) == {"a.txt": ("modified", False, "File exists"), "b.txt": ("deleted", False, "File exists")}
    assert sent.user.files() == dict.fromkeys(("a.txt", "b.txt", "src/é ü.py"), OLD)


async def test_the_users_own_edits_are_never_lost(sent):
    mine = dict.fromkeys(("a.txt", "b.txt", "new.txt", "a.txt.agent", "src/new.py"), "mine")
    sent.user.write(mine)
    sent.agent.sh("echo theirs | tee a.txt > new.txt; rm -r b.txt src; echo file > src")
    report = await sent.apply()
    assert sent.user.files() == mine | {"a.txt.agent1": "theirs\n", "new.txt.agent": "theirs\n", "src.agent": "file\n"}
    assert summary(report)["a.txt"][2] == "you changed it too, so yours is kept; the agent's is a.txt.agent1"
    assert summary(report)["b.txt"][2] == "you changed it too, so yours is kept"
    assert report.complete


async def test_later_edits_go_in_unless_the_agent_changed_the_same_file(sent):
    sent.agent.write({"a.txt": "theirs", ".gitignore": "*.out", "x.out": "theirs"})
    sent.user.sh("rm b.txt; for name in a.txt c.txt x.out; do printf mine > $name; done")
    assert await sent.send() == dict.fromkeys(("a.txt", "x.out"), "both sides have changed it")
    assert sent.agent.sh("ls; cat a.txt c.txt x.out") == "a.txt\nc.txt\nsrc\nx.out\ntheirsminetheirs"


async def test_a_switched_branch_goes_in(sent):
    sent.user.sh("rm -r src a.txt; echo file > src; mkdir a.txt; echo inner > a.txt/x; ln -sf src b.txt")
    assert await sent.send() == {}
    assert sent.agent.files() == {"src": "file\n", "a.txt/x": "inner\n"}
    assert (await sent.diff()).changes == []


async def test_modes_cross_both_ways_and_merge_with_the_other_sides_edit(rig):
    rig.user.sh("mkdir -m 700 private; touch private/x a b c d; chmod 600 a; chmod 666 b; chmod 644 c d")
    await rig.send()
    assert [rig.agent.mode(name) for name in ("private", "a", "b")] == [0o700, 0o600, 0o666]
    rig.agent.sh(
        "echo new | tee a b > c; chmod 600 d; touch key tool; chmod 400 key; chmod 4750 tool; chmod 750 private"
    )
    rig.user.sh("chmod 755 c; echo mine > d")
    report = await rig.apply()
    modes = {name: rig.user.mode(name) for name in os.listdir(rig.user.root)}
    assert modes == {"a": 0o600, "b": 0o666, "c": 0o755, "d": 0o600, "key": 0o400, "tool": 0o750, "private": 0o750}
    assert (rig.user.sh("cat c d"), report.complete) == ("new\nmine\n", True)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can write to another user's folder")
async def test_root_leaves_another_users_files_theirs(sent):
    sent.user.sh("chown -R 12345:12345 .")
    sent.agent.sh("echo new > a.txt; mkdir d; touch d/x")
    await sent.apply()
    assert sent.user.sh("find . ! -uid 12345") == ""


async def test_nothing_is_read_or_written_through_a_link(rig, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "f").write_text("private")
    rig.user.sh(f"ln -s {outside} door; ln -s {outside}/f window; echo mine > file")
    await rig.send()
    assert rig.agent.sh("find . -type l | sort") == "./door\n./window\n"
    rig.user.sh(f"ln -s {outside} gate")
    rig.agent.sh("rm door window; mkdir door gate; echo x | tee door/f gate/f > window; ln -s .. up; ln -sf up file")
    report = await rig.apply()
    assert (os.listdir(outside), (outside / "f").read_text()) == (["f"], "private")
    assert rig.user.files() == {"door/f": "x\n", "window": "x\n", "file": "mine\n"}
    assert summary(report)["gate/f"] == ("added", False, "its path leads through a link or a file")
    assert summary(report)["up"] == ("added", False, "links are not brought out")
    assert (os.readlink(report.backup / "door"), report.complete) == (str(outside), False)


async def test_any_name_crosses(rig):
    names = [os.fsdecode(b"caf\xe9"), "-rf", "a\nb", "a\\b", " ", "*", "x" * 255, "a'\"$(b)"]
    rig.user.write(dict.fromkeys(names, "old"))
    await rig.send()
    assert rig.agent.files() == dict.fromkeys(names, "old")
    rig.agent.write(dict.fromkeys(names, "new"))
    assert (await rig.apply()).complete
    assert rig.user.files() == dict.fromkeys(names, "new")


async def test_caches_may_go_but_git_and_files_beside_the_work_directory_are_work(sent):
    sent.agent.sh("mkdir -p node_modules src/__pycache__ new/.pytest_cache; touch node_modules/x; mkfifo pipe")
    report = await sent.diff()
    assert (report.changes, report.complete) == ([], True)
    sent.agent.sh("mkdir -p .GIT/hooks; touch .GIT/hooks/pre-commit src/.git ../.report")
    report = await sent.apply()
    assert (report.changes, report.left) == ([], [".GIT", "src/.git", f"{sent.agent.root.parent}/.report"])


async def test_each_transfer_goes_by_the_ignore_files_as_they_are_then(sent):
    sent.user.write({".gitignore": "a.txt\nb.txt\nout/\n", "a.txt": "now a secret"})
    sent.agent.sh("rm b.txt")
    assert (await sent.apply()).changes == []
    await sent.send()
    assert sorted(sent.agent.files()) == [".gitignore", "src/é ü.py"]

    sent.agent.write({".gitignore": "a.txt\nb.txt\n*.log\n", "out/wanted": "", "a.txt": "theirs", "src/x.log": ""})
    report = await sent.apply()
    assert (list(summary(report)), report.left) == ([".gitignore", "out/wanted"], ["a.txt", "src/x.log"])
    assert (sent.user.files()["a.txt"], sent.user.files()["b.txt"]) == ("now a secret", OLD)


async def test_ignored_output_is_not_read(sent):
    sent.user.sh("echo 'huge*' > .gitignore; truncate -s 8T huge.in")
    await sent.send()
    sent.agent.sh("mkdir huge; truncate -s 8T huge/x huge.in; echo new > a.txt")
    report = await sent.apply()
    assert (list(summary(report)), report.left) == (["a.txt"], ["huge", "huge.in"])


async def test_a_huge_file_keeps_no_other_from_coming_out(sent):
    sent.agent.sh("truncate -s 8T a.txt; echo new > b.txt")
    assert summary(await sent.apply()) == {
        "a.txt": ("modified", False, "it is past the size limit of one transfer"),
        "b.txt": ("modified", True, None),
    }


async def test_nothing_is_copied_if_the_rules_cannot_be_read(sent):
    sent.user.write({"src/.gitignore": ".env\r\n".encode("utf-16"), "src/.env": "secret", "c.txt": ""})
    sent.agent.write({"a.txt": "new"})
    for transfer in (sent.send, sent.apply):
        with pytest.raises(SettingsError, match=r"Nothing was copied.*src/\.gitignore: it is not UTF-8"):
            await transfer()
    assert (sorted(sent.agent.files()), sent.user.files()["a.txt"]) == (["a.txt", "b.txt", "src/é ü.py"], OLD)


async def test_a_private_directory_inside_the_folder_stays_out(rig):
    rig.user.write({"a": "", "deep/state/token": "secret"})
    await rig.project(private=[rig.user.root / "deep/state", rig.top / "elsewhere"]).send()
    assert list(rig.agent.files()) == ["a"]


async def test_a_work_directory_that_was_renamed_deletes_nothing_and_is_named(sent):
    sent.agent.sh("mv ../w ../other")
    report = await sent.apply()
    assert summary(report) == {"./": ("modified", False, "No such file or directory")}
    assert (len(sent.user.files()), report.left) == (3, [f"{sent.agent.root.parent}/other"])


async def test_a_folder_that_is_gone_is_not_taken_for_one_that_has_the_changes(sent):
    sent.agent.sh("rm a.txt")
    sent.user.sh("mv ../project ../other")
    with pytest.raises(SettingsError, match=r"Cannot read .*project: No such file"):
        await sent.apply()


async def test_work_that_was_not_applied_is_still_pending_at_the_next_apply(sent):
    sent.user.write({"d": "in the way"})
    sent.agent.write({"d/x": "theirs"})
    assert [(await sent.apply()).complete for _ in range(2)] == [False, False]
    (sent.user.root / "d").unlink()
    assert ((await sent.apply()).complete, sent.user.files()["d/x"]) == (True, "theirs")


async def test_two_sessions_can_apply_to_one_folder_at_once(rig):
    files = {side: {f"d/{side}{number}": f"{side}{number}" for number in range(300)} for side in "ab"}
    projects = []
    for side in files:
        rig.agent.write({f"{side}/{name}": text for name, text in files[side].items()})
        where = {"baseline_file": rig.top / f"{side}.json", "backups": rig.backups}
        projects.append(Project(rig.user.root, rig.box, f"{rig.agent.root}/{side}", **where))
    rig.user.write({"d/.harness-draft": "mine"})
    await asyncio.gather(*(project.apply() for project in projects))
    assert rig.user.files() == files["a"] | files["b"] | {"d/.harness-draft": "mine"}


async def test_what_git_tracks_in_a_cache_crosses(rig):
    rig.user.write({"node_modules/x/i.js": "old", "node_modules/x/other.js": "", "node_modules/y/i.js": ""})
    rig.user.sh("git init -q; git add node_modules/x/i.js")
    await rig.send()
    assert rig.agent.files() == {"node_modules/x/i.js": "old"}
    rig.agent.write({"node_modules/x/i.js": "new", "node_modules/z": ""})
    report = await rig.apply()
    assert (list(summary(report)), report.complete) == (["node_modules/x/i.js"], True)


async def test_an_agent_that_drops_a_rule_gets_no_ignored_file_shown_or_replaced(rig):
    rig.user.write({".gitignore": ".env\n*.log\n", ".env": "KEY=secret", "x.log": ""})
    await rig.send()
    rig.agent.write({".gitignore": "*.log\n", ".env": "KEY="})
    assert (await rig.diff()).changes[0].contents == (b"", b"KEY=")
    assert ((await rig.apply()).no_longer_ignored, rig.user.files()[".env"]) == ([".env"], "KEY=secret")


async def test_a_folder_in_which_all_is_ignored_says_so(rig):
    rig.user.write({"../.gitignore": "*", "a": ""})
    assert await rig.send() == {".": "git ignores all that is in it"}


async def test_an_ignore_file_of_the_agents_that_cannot_be_read_is_named_as_such(sent):
    sent.agent.write({"src/.gitignore": "a\0"})
    with pytest.raises(SettingsError, match=r"The agent's src/\.gitignore: it is not UTF-8"):
        await sent.apply()


@pytest.mark.parametrize(
    ("limit", "message"), [("FILE_BYTES", "project holds more .* largest file is big"), ("PROJECT_PATHS", "2 paths")]
)
async def test_a_folder_past_a_limit_is_refused(rig, monkeypatch, limit, message):
    rig.user.write({"a": "", "b": "", "big": "abc"})
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(LimitError, match=message):
        await rig.send()
    assert rig.agent.files() == {}


EMPTY = ["file", "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855", 0o644, 0]


@pytest.mark.parametrize(
    "answer",
    [
        *({"": [{name: ["file", 0]}, None, None]} for name in ("..", "../escaped", "/escaped", "", "a\0")),
        {"..": [{}, None, None]},
        *([[[name, None, EMPTY, 0]], {}] for name in ("../escaped", ".git/hooks/pre-commit")),
        [[["a.txt", None, [*EMPTY[:3], -1], 0]], {}],
        "nonsense",
    ],
)
async def test_a_false_answer_from_the_sandbox_is_refused(sent, monkeypatch, answer):
    real_run = sent.box.run

    async def run(command):
        done = await real_run(command)
        is_replaced = done.stdout and (answer == "nonsense" or type(json.loads(done.stdout)) is type(answer))
        return RunResult(0, json.dumps(answer), "") if is_replaced else done

    monkeypatch.setattr(sent.box, "run", run)
    with pytest.raises(SandboxError, match="damaged account"):
        await sent.apply()
    assert sorted(os.listdir(sent.top)) == ["baseline.json", "project"]


@pytest.mark.parametrize("engine", ["docker", "bubblewrap"])
async def test_a_user_with_no_privileges_gets_read_only_folders_and_hides_no_deletion(engine, user, tmp_path):
    need_engine(engine)
    user.sh("mkdir fixed locked; echo old | tee fixed/x locked/y > z; chmod 444 fixed/x; chmod 555 fixed")
    async with LocalSandbox(engine=engine, network="deny-all").create_session() as box:
        project = Project(user.root, box, "/workspace/w", baseline_file=tmp_path / "b.json", backups=tmp_path / "old")
        assert await project.send() == {}
        assert (await box.run("cd w; stat -c %a fixed fixed/x; chmod 0 locked z")).stdout == "555\n444\n"
        report = await project.apply()
    assert {change.path: change.note for change in report.changes} == dict.fromkeys(
        ("locked", "z"), "Permission denied"
    )
    assert (len(user.files()), report.complete) == (3, False)
