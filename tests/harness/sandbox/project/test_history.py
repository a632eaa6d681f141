"""Real git says on both sides what the history is."""

import os
import shutil
import sys

import pytest

from harness import limits
from tests.harness.sandbox.project.conftest import Side

# The first line of `git status` words a detached HEAD by the reflog.
SEEN = """git log --stat --patch --format=fuller --all; git status --porcelain=v2 --branch; git status | tail -n +2
    git diff; git diff --cached; git blame -s HEAD -- a.txt"""
ALL_OBJECTS = (
    "git cat-file --batch-all-objects --batch | tr -cd '[:print:]\\n'; cat .git/config .git/index | tr -cd '[:print:]'"
)


@pytest.fixture(autouse=True)
def identity(tmp_path):
    (tmp_path / "gitconfig").write_text(
        "[user]\nname = User\nemail = secret@example.com\n[init]\ndefaultBranch = main\n"
        "[protocol.file]\nallow = always\n"
    )


def start(side, commits=3, options=""):
    side.sh(f"git init -q {options}; mkdir -p src")
    side.sh(f"for n in $(seq {commits}); do echo $n | tee -a a.txt >> src/b; git add .; git commit -qm c$n; done")
    return side


def same(rig, command):
    assert rig.agent.sh(f"set -e; {command}") == rig.user.sh(f"set -e; {command}")


@pytest.mark.parametrize(
    "change",
    [
        "git tag -a v1 -m v1; git branch old HEAD~; echo x >> a.txt; git add .; echo y >> a.txt; touch new; rm src/b",
        "git checkout -q --detach HEAD~",
        "git mv src/b 'é \"c'; echo x > later; git add -N later",
        "git update-index --assume-unchanged a.txt; git update-index --skip-worktree src/b; rm src/b",
        "git checkout -qb side HEAD~; echo x >> a.txt; git commit -qam side; git merge main || true",
        "git config core.autocrlf true; rm a.txt; git checkout a.txt; git config core.fileMode false; chmod +x src/b",
        "git gc -q; git update-index --split-index",
    ],
    ids=["changes", "detached", "renamed", "flags", "conflict", "crlf", "packed"],
)
async def test_git_says_what_it_says_for_the_user(rig, change):
    start(rig.user).sh(change)
    assert await rig.send() == {}
    same(rig, SEEN)
    rig.agent.sh("git fsck --full")
    assert (await rig.diff()).complete


@pytest.mark.parametrize(
    "make",
    [
        "git clone -q --shared ../origin .",
        "git clone -q --depth 2 file://$PWD/../origin .",
        "git -C ../origin worktree add -q $PWD",
        "git clone -q --separate-git-dir ../bare ../origin .; mv ../bare .; echo 'gitdir: bare' > .git",
    ],
    ids=["alternates", "shallow", "worktree", "git directory inside"],
)
@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
async def test_every_layout_becomes_a_repository_that_stands_alone(rig, make, object_format):
    origin = start(Side(rig.top / "origin"), options=f"--object-format={object_format}")
    rig.user.sh(make)
    command = "git log --patch; git blame a.txt; git status --short --untracked-files=no"
    expected = rig.user.sh(command)
    assert await rig.send() == {}
    shutil.rmtree(origin.root)
    assert rig.agent.sh(command) == expected
    assert rig.agent.sh("git fsck --full; git remote; ls") == "a.txt\nsrc\n"


@pytest.mark.parametrize("files", ["", "touch a b; git add a"])
async def test_a_repository_with_no_commit_takes_the_first(rig, files):
    rig.user.sh(f"git init -q -b trunk; {files}")
    assert await rig.send() == {}
    same(rig, "git status")
    assert (await rig.diff()).complete
    assert rig.agent.sh("touch c; git add c; git commit -qm first; git log --format=%an%d") == "Agent (HEAD -> trunk)\n"


async def test_nothing_private_enters(rig):
    start(rig.user).sh("""set -e
        echo secret-env > .env; mkdir out; echo secret-out > out/x; git add .; git commit -qm oops
        git rm -rq --cached .env out; echo .env > .gitignore; echo out/ > .git/info/exclude
        git add .; git commit -qm mend
        echo secret-stash >> a.txt; git stash -q
        echo secret-reset >> a.txt; git commit -qam secret-message; git update-ref refs/remotes/origin/x HEAD
        git reset -q --hard HEAD~; git notes add -m secret-note
        git tag key $(echo secret-blob | git hash-object -w --stdin)
        git remote add origin https://me:secret-token@example.com/x; echo secret-hook > .git/hooks/pre-commit
        git gc -q
    """)
    assert await rig.send() == {".git": "old versions of files that git ignores now"}
    assert "secret-" not in rig.agent.sh(f"{ALL_OBJECTS}; grep -ra secret . || true")
    assert "secret" not in rig.agent.sh("cat .git/config; git stash list; git reflog; git remote -v; ls .git/hooks")
    same(rig, "git log --no-notes; git status; git blame a.txt")
    assert "+This version was not copied" in rig.agent.sh("git log --patch")


async def test_a_subfolder_gets_only_its_own_history(rig):
    top = Side(rig.top)
    rig.user.sh("echo 1 > a.txt; echo outside > ../outside.txt")
    top.sh("""set -e; git init -q; git add project outside.txt; git commit -qm first
        echo outside2 > outside.txt; git commit -qam outside-only; git tag -a outside-tag -m outside
        git checkout -qb side; echo b > project/b; git add project; git commit -qm side
        git checkout -q main; echo 2 >> project/a.txt; echo outside3 > outside.txt; git commit -qam both
        git merge -q side -m merge; echo outside4 > outside.txt; echo 3 >> project/a.txt; git add -u
    """)
    assert await rig.send() == {}
    same(rig, "git log --topo-order --format='%an %ad %s' -- .; git diff --cached --relative; git branch")
    same(rig, "git blame --line-porcelain a.txt | grep ^summary | head -2")
    assert "outside" not in rig.agent.sh(f"git fsck --full; {ALL_OBJECTS}; git for-each-ref")


async def test_a_folder_that_the_repository_around_it_does_not_track_gets_none(rig):
    Side(rig.top).sh("git init -q; git commit -q --allow-empty -m first; touch project/a")
    assert (await rig.send(), os.listdir(rig.agent.root)) == ({}, ["a"])


async def test_the_versions_of_a_file_are_packed_as_differences(rig):
    content = os.urandom(100_000).hex("\n", 30)
    (rig.user.root / "a.txt").write_text(content)
    start(rig.user, 10)
    assert await rig.send() == {}
    same(rig, "git log --stat")
    assert int(rig.agent.sh("cat .git/objects/pack/*.pack | wc -c")) < len(content)


async def test_a_submodule_has_its_own_history(rig):
    start(Side(rig.top / "library"), 2)
    start(rig.user).sh("git submodule -q add ../library lib; git commit -qm lib; echo x >> lib/a.txt")
    assert await rig.send() == {}
    same(rig, "git status --short; git diff; git -C lib log --format='%H %s'; git -C lib diff")
    same(rig, "git submodule status")
    assert (rig.agent.sh("git -C lib remote"), (await rig.diff()).complete) == ("", True)


@pytest.mark.parametrize(("filter", "commits"), [("blob:none", 3), ("tree:0", 1)])
async def test_a_partial_clone_fetches_nothing(rig, filter, commits):
    start(Side(rig.top / "origin")).sh("git config uploadpack.allowFilter true")
    rig.user.sh(f"git clone -q --sparse --filter={filter} file://$PWD/../origin .")
    before = rig.user.sh("find .git -type f | sort")
    assert "your clone has not fetched" in (await rig.send())[".git"]
    assert rig.user.sh("find .git -type f | sort") == before
    assert rig.agent.sh("git status --short; git log --patch | grep -c ^commit") == f"{commits}\n"
    assert rig.agent.sh("echo x >> a.txt; git commit -qam more; git ls-tree -r --name-only HEAD") == "a.txt\nsrc/b\n"


@pytest.mark.parametrize(("limit", "value", "commits"), [("COMMITS", 8, 8), ("COMMITS", 7, 7), ("BYTES", 1500, 2)])
async def test_past_a_limit_the_latest_commits_go_in(rig, monkeypatch, limit, value, commits):
    start(rig.user, 8)
    monkeypatch.setattr(limits, f"HISTORY_{limit}", value)
    told = (await rig.send()).get(".git", "")
    assert told.startswith(f"all but the latest {commits} of the commits, as the limit is") == (commits < 8)
    assert rig.agent.sh("git fsck; git status -s; git log --format=%H") == rig.user.sh(
        f"git log -{commits} --format=%H"
    )


async def test_without_a_history_the_files_still_go_in(rig, monkeypatch):
    start(rig.user)
    assert (await rig.project(history=False).send(), sorted(os.listdir(rig.agent.root))) == ({}, ["a.txt", "src"])
    monkeypatch.setattr(limits, "HISTORY_BYTES", 0)
    assert await rig.send() == {".git": "the history: the limit is 0 MiB"}
    (tools := rig.top / "bin").mkdir()
    for name in ("sh", "bash", "rm", "python3"):
        (tools / name).symlink_to(os.path.realpath(shutil.which(name) if name != "python3" else sys.executable))
    with rig.box.extra_env({"PATH": str(tools)}):
        assert await rig.send() == {".git": "the history, as the sandbox has no git"}
        assert (await rig.diff()).complete


async def test_what_the_agent_commits_comes_back_as_changes_and_its_git_directory_does_not(rig):
    start(rig.user)
    await rig.send()
    before = rig.user.sh("find .git -type f | sort | xargs cksum")
    rig.agent.sh(f"""git checkout -qb work; echo new > a.txt; git commit -qam work
        echo 'touch {rig.top}/ran' > .git/hooks/post-checkout; git config core.pager 'touch {rig.top}/ran'""")
    assert (await rig.apply()).complete
    assert rig.user.sh("find .git -type f | sort | xargs cksum") == before
    assert (rig.user.sh("git status --short"), (rig.top / "ran").exists()) == (" M a.txt\n", False)


@pytest.mark.parametrize("hide", ["git stash -q", "git checkout -qb work; git commit -qam work; git checkout -q main"])
async def test_work_that_is_only_in_the_repository_is_not_given_up(rig, hide):
    start(rig.user).sh("git branch mine $(git commit-tree -m mine HEAD^{tree})")
    await rig.send()
    assert (await rig.diff()).complete
    rig.agent.sh(f"echo new > a.txt; {hide}")
    report = await rig.apply()
    assert (report.changes, report.left) == ([], [".git"])


async def test_the_users_later_commits_go_in_until_the_agent_has_its_own(rig):
    start(rig.user)
    await rig.send()
    rig.agent.sh("echo mine >> src/b; git status")
    rig.user.sh("echo 4 >> a.txt; git commit -qam c4")
    assert await rig.send() == {}
    assert rig.agent.sh("git log -1 --format=%s; git status -s; git commit -qam mine") == "c4\n M src/b\n"
    assert await rig.send() == {}
    rig.user.sh("git commit -q --allow-empty -m c5")
    assert await rig.send() == {".git": "your latest history, as the agent has changed its own"}
    assert rig.agent.sh("git log -1 --format=%s") == "mine\n"
