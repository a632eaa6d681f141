"""Git itself says what is right."""

import os
import random
import shutil
import subprocess

import pytest

from harness.errors import SettingsError
from harness.sandbox.project.ignore import IgnoreRules
from harness.sandbox.project.patterns import Patterns

COMMIT = "git -c user.name=a -c user.email=a@b commit -qm x"
NAMES = ["a", "b", "ab", "A", "a.log", ".env", "a b", "b ", "#a", "!a", "[a]", "a*", "é", "-", "]", "a\\", "1", "a\nb"]
PIECES = [
    *("a", "b", "A", ".log", ".env", "é", "/", "/", "*", "*", "?", "/**/", " ", "\\ ", "\\#", "\\!", "\\*", "\\["),
    *("[ab]", "[!a]", "[^b]", "[a-c]", "[c-a]", "[]]", "[a-]", "[\\]a]", "[[:digit:]]", "[[:nope:]]", "[", "#", "[/a]"),
    "\\",
]  # fmt: skip


def copied(side, root=None):
    rules = IgnoreRules(root or side.root)
    prefix = "" if root is None else f"{root.relative_to(side.root)}/"
    names = (name.removeprefix(prefix) for name in side.files() if name.startswith(prefix))
    return {name for name in names if not name.endswith(".git") and not rules.ignores(name, is_directory=False)}


def random_pattern(rng):
    middle = "".join(rng.choices(PIECES, k=rng.choice([1, 1, 1, 2, 2, 3])))
    while "**" in middle.replace("/**/", "/"):  # versions of git differ on stars that touch a name
        middle = middle.replace("**", "*")
    before = rng.choice(["", "", "", "/", "**/"])
    return rng.choice(["", "", "!"]) + before + middle + rng.choice(["", "", "", "/", "/**", "  "])


def test_random_rules_agree_with_git(user):
    rng = random.Random(1)
    folders = ["", "b/", "ab/", "b/ab/", "a b/", "b/ab/é/"]
    user.write({folder + name: "" for folder in folders for name in NAMES if f"{folder}{name}/" not in folders})
    user.sh("git init -q && git add -f a.log b/ab/a")
    for _ in range(int(os.environ.get("HARNESS_IGNORE_ROUNDS", 60))):
        places = (".gitignore", "b/.gitignore", "b/ab/.gitignore", ".git/info/exclude", "../config/git/ignore")
        start, end = rng.choice(["", "\ufeff"]), rng.choice(["\n", "\r\n"])
        rules = {place: start + end.join(random_pattern(rng) for _ in range(rng.randrange(5))) for place in places}
        user.write(rules)
        listed = subprocess.check_output(["git", "ls-files", "-zco", "--exclude-standard"], cwd=user.root)
        assert copied(user) == set(os.fsdecode(listed).split("\0")[:-1]), rules


@pytest.fixture
def secretive(user):
    user.write({".gitignore": ".env\n*.gen\n", ".env": "", "a": "", "tracked.gen": "", "new.gen": ""})
    return user


def fake_git(tmp_path, monkeypatch, script):
    (tmp_path / "bin").mkdir()
    if script:
        (tmp_path / "bin/git").write_text(f'#!/bin/sh\n{script}\nexec {shutil.which("git")} "$@"\n')
        (tmp_path / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))


def test_the_rules_hold_with_no_repository_and_no_git(secretive, tmp_path, monkeypatch):
    assert copied(secretive) == {".gitignore", "a"}
    fake_git(tmp_path, monkeypatch, None)
    assert copied(secretive) == {".gitignore", "a"}


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a repository away")
def test_another_users_repository_is_read_and_runs_nothing(secretive, tmp_path):
    secretive.sh(f"git init -q; git add -f tracked.gen; git config core.fsmonitor 'touch {tmp_path}/ran'")
    secretive.sh("echo a > .git/info/exclude; chown -R 12345 .")
    assert copied(secretive) == {".gitignore", "tracked.gen"}
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("script", "cause"),
    [(None, "git is not installed"), ('case "$*" in *ls-files*) echo broken >&2; exit 1;; esac', "failed: broken")],
)
def test_a_repository_that_git_cannot_read_is_refused(secretive, tmp_path, monkeypatch, script, cause):
    secretive.sh("git init -q")
    fake_git(tmp_path, monkeypatch, script)
    with pytest.raises(SettingsError, match=f"Nothing was copied.*{cause}"):
        copied(secretive)


@pytest.mark.parametrize("command", ["true", "git init -q"])
@pytest.mark.parametrize("rules", [".env\nbuild/\n", "*\n!*/\n!a\n", ".env\nbuild\n!/build\n"])
def test_rules_above_the_folder_hold_for_what_is_in_it_even_if_they_match_the_folder(user, command, rules):
    user.write({".gitignore": rules} | {f"build/app/{name}": "" for name in (".env", "a", "build/key")})
    user.sh(command)
    assert copied(user, user.root / "build/app") == {"a"}


def test_an_ignore_file_that_a_sparse_checkout_leaves_out_holds(secretive):
    secretive.sh(f"git init -q; mkdir src; touch src/a; git add .gitignore src; {COMMIT}")
    secretive.sh("git update-index --skip-worktree .gitignore; rm .gitignore; touch src/.env")
    assert (copied(secretive), copied(secretive, secretive.root / "src")) == ({"a", "src/a"}, {"a"})


def test_a_linked_ignore_file_can_only_hide(secretive):
    secretive.write({"../rules": "!.env\nkey\n", "s/.env": "", "s/key": "", "s/a": ""})
    secretive.sh("ln -s ../../rules s/.gitignore")
    assert copied(secretive) == {".gitignore", "a", "s/a"}


def test_configured_excludes_hold_whatever_repository_the_environment_names(secretive, tmp_path, monkeypatch):
    (tmp_path / "mine").write_text("A\n")
    secretive.sh(f"git init -q; git config core.excludesFile {tmp_path}/mine; git config core.ignoreCase true")
    secretive.sh(f"GIT_INDEX_FILE={tmp_path}/index git add -f .env")
    monkeypatch.setenv("GIT_INDEX_FILE", str(tmp_path / "index"))
    assert copied(secretive) == {".gitignore"}


def test_a_work_tree_inside_the_folder_has_its_own_excludes_and_tracked_files(secretive):
    secretive.sh(f"git init -q ../other; cd ../other; touch old.gen; git add .; {COMMIT}; echo key > .git/info/exclude")
    secretive.sh("git -C ../other worktree add -q $PWD/inner; touch inner/key inner/.env inner/b")
    assert copied(secretive) == {".gitignore", "a", "inner/old.gen", "inner/b"}


def test_a_pattern_of_many_stars_is_quick():
    assert Patterns.parse(b"*a" * 40 + b"*b").ignores(b"a" * 250, False) is None
