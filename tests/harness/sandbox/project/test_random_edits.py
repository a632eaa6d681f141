"""The user and the agent edit at random, between transfers that may be cut short.

Each write has a text of its own. The model is the set of texts that nobody has deleted on purpose.
Git says what is ignored.
"""

import asyncio
import os
import random
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from harness.sandbox.project import tree

PATHS = ["a", "b", "x.log", ".env", "d", "d/a", "d/x.log", "d/e", "d/e/a", "out", "out/a"]
RULES = ["*.log", ".env", "out/", "d/e", "!x.log", "a", "/b", "d/*", "!d/a"]
SEEDS = range(int(os.environ.get("HARNESS_PROJECT_SEEDS", 3)))
STEPS = 60


class Killed(BaseException):
    pass


def texts(side):
    return {text for name, text in side.files().items() if not os.path.basename(name).startswith(".gitignore")}


def ignore_files(side):
    return {name: text for name, text in side.files().items() if os.path.basename(name) == ".gitignore"}


def state(side, name):
    return side.files().get(name), side.mode(name)


def clear(side, name):
    """Make room for a file, which turns files into folders and folders into files."""
    for parent in tree.parents(name):
        if (side.root / parent).is_symlink() or (side.root / parent).is_file():
            (side.root / parent).unlink()
        (side.root / parent).mkdir(exist_ok=True)
    path = side.root / name
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
    return path


class Model:
    def __init__(self, rig, seed):
        self.rig, self.rng = rig, random.Random(seed)
        self.count = 0
        self.authors = {}
        self.alive = set()
        self.ever_inside = set()
        subprocess.run(["git", "init", "-q", "--bare", rig.top / "oracle"], check=True)

    def edit(self, side):
        rng, before = self.rng, texts(side)
        name, existing = rng.choice(PATHS), sorted(side.files())
        action = rng.choice(["write", "write", "write", "append", "move", "delete", "chmod", "rules", "link"])
        self.count += 1
        text = f"text {self.count}"
        if action == "write":
            clear(side, name).write_text(text)
        elif action == "rules":
            clear(side, rng.choice([".gitignore", "d/.gitignore"])).write_text("\n".join(rng.sample(RULES, 2)))
        elif action == "link":
            clear(side, name).symlink_to(rng.choice(["a", "d", self.rig.top / "outside"]))
        elif action == "delete":
            clear(side, name)
        elif files := [name for name in existing if ".gitignore" not in name]:
            path = side.root / rng.choice(files)
            if action == "append":
                path.write_text(text)
            elif action == "chmod":
                path.chmod(rng.choice([0o600, 0o644, 0o755]))
            else:
                path.rename(self.rig.top / "moving").rename(clear(side, name))
        after = texts(side)
        self.authors |= dict.fromkeys(after - before, side)
        self.alive |= after - before
        # The user may delete any text. The agent may delete only its own, and only before the user has it.
        gone = before - after
        self.alive -= gone if side is self.rig.user else {t for t in gone - self.safe() if self.authors[t] is side}

    def safe(self):
        """The texts that the user has, in the folder or in a backup."""
        saved = (Path(top, name) for top, _, names in os.walk(self.rig.backups) for name in names)
        return texts(self.rig.user) | {path.read_text() for path in saved if not path.is_symlink()}

    def not_ignored(self, side):
        command = ["git", "--git-dir", self.rig.top / "oracle", "--work-tree=.", "ls-files", "-o", "--exclude-standard"]
        return set(subprocess.check_output(command, cwd=side.root, text=True).splitlines()) & side.files().keys()

    async def send(self, how):
        user, agent = self.rig.user, self.rig.agent
        before, files_before, wanted = texts(agent), user.files(), self.not_ignored(user)
        passed_over = await how(self.rig.send())
        assert user.files() == files_before
        assert texts(agent) - before <= {files_before[name] for name in wanted}, "an ignored file went in"
        if passed_over is not None:
            users_own = {name for name in wanted if self.authors.get(files_before[name]) is user}
            arrived = {name for name in users_own if files_before[name] in self.ever_inside | texts(agent)}
            assert users_own - arrived <= passed_over.keys(), "a file was left out without a word"

    async def apply(self, how):
        user, agent = self.rig.user, self.rig.agent
        had, files_before = texts(user), agent.files()
        rules_agree = ignore_files(user) == ignore_files(agent)
        wanted = {files_before[name] for name in self.not_ignored(agent)}
        ignored = {name: user.files()[name] for name in user.files().keys() - self.not_ignored(user)}
        report = await how(self.rig.apply())
        if rules_agree:
            assert texts(user) - had <= wanted, "an ignored file came out"
            assert ignored.items() <= user.files().items(), "an ignored file was touched"
        assert agent.files() == files_before
        assert had <= self.safe(), "a file of the user's was lost"
        if report is not None:
            named = [*report.left, *(change.path.rstrip("/") for change in report.changes if not change.applied)]
            for name, text in files_before.items():
                if text in self.alive - self.safe():
                    assert {*tree.parents(name), name} & {*named}, f"{name} is only in the sandbox, and not named"
                    assert not report.complete

    async def whole(self, transfer):
        return await transfer

    async def cancelled(self, transfer):
        with suppress(TimeoutError):
            return await asyncio.wait_for(transfer, self.rng.uniform(0, 0.15))

    async def killed(self, transfer):
        """It dies at a rename on this side, and none of the later ones happens: not that of the baseline either."""
        left, real = self.rng.randrange(3), os.replace

        def replace(*paths):
            nonlocal left
            left -= 1
            if left < 0:
                raise Killed
            real(*paths)

        with pytest.MonkeyPatch.context() as patch, suppress(Killed):
            patch.setattr(os, "replace", replace)
            return await transfer

    async def play(self):
        self.rig.user.write({".gitignore": "*.log\n.env\n"})
        await self.send(self.whole)
        for _ in range(STEPS):
            if self.rng.random() < 0.8:
                self.edit(self.rng.choice([self.rig.user, self.rig.agent]))
            else:
                how = self.rng.choice([self.whole, self.whole, self.cancelled, self.killed])
                await self.rng.choice([self.send, self.apply])(how)
            self.ever_inside |= texts(self.rig.agent)
            assert self.alive <= self.safe() | texts(self.rig.agent), "a text was lost"


@pytest.mark.parametrize("seed", SEEDS)
async def test_nothing_is_lost_or_leaked_and_both_sides_end_up_the_same(rig, seed):
    (outside := rig.top / "outside").mkdir()
    model = Model(rig, seed)
    await model.play()

    # With no rules and no links, what is left is a file against a folder, which the user settles.
    for side in (rig.user, rig.agent):
        side.sh("find . '(' -name '.gitignore*' -o -type l ')' -delete")
    for change in (await rig.apply()).changes:
        for name in tree.parents(change.path):
            if not change.applied and (rig.user.root / name).is_file():
                (rig.user.root / name).rename(rig.user.root / f"{name}.mine")
    assert (await rig.apply()).complete
    assert model.alive <= model.safe()
    assert await rig.send() == {}
    assert {name: state(rig.agent, name) for name in rig.agent.files()} == {
        name: state(rig.user, name) for name in rig.user.files()
    }
    assert os.listdir(outside) == []
