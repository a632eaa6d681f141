import os
import time

import pytest

from harness.sandbox.project.folder import new_backup
from mock_sandbox import LocalSandbox, state
from mock_sandbox.local import housekeeping
from mock_sandbox.state import Snapshot
from tests.support.engines import on_engines

pytestmark = pytest.mark.usefixtures("own_home")


def start(identity, engine="process"):
    return LocalSandbox(engine=engine).create_session(identity=identity, on_first_create=lambda box: box.run("true"))


def let_days_pass(days, root):
    then = time.time() - days * 24 * 3600
    for path in root.rglob("*"):
        os.utime(path, (then, then), follow_symlinks=False)


def saved():
    return sorted(snapshot.identity or snapshot.name for snapshot in Snapshot.all())


async def prune(everything=False):
    return [line async for line in housekeeping.prune(templates=False, everything=everything)]


async def test_prune_reclaims_a_template_after_30_days_without_use(own_home):
    for identity in ("unused", "used"):
        async with start(identity):
            pass
    let_days_pass(29, own_home)
    assert await prune() == []
    let_days_pass(31, own_home)
    async with start("used"):
        pass
    assert await prune() == ["Removed template unused"]
    assert saved() == ["used"]


@pytest.mark.slow
@on_engines("process", "docker")
async def test_a_new_template_reclaims_stale_ones_but_none_that_is_needed(engine, own_home):
    async with start("unused", engine):
        pass
    async with start("under a snapshot", engine) as box:
        await box.snapshot("mine")
    stopped = await start("under a sandbox", engine)
    await stopped.stop()
    let_days_pass(31, own_home)
    try:
        async with start("new", engine):
            assert saved() == ["mine", "new", "under a sandbox", "under a snapshot"]
    finally:
        await prune(everything=True)


async def test_prune_leaves_what_the_user_has_in_folders_with_our_names(own_home):
    theirs = [
        *("backups/taxes.pdf", "backups/photos/2026/a.jpg", "snapshots/holiday/a.jpg", "snapshots/notes.json"),
        *("snapshots/empty.lock", "sandboxes/play/a.py", "supervisors/empty.log"),
        *("snapshots/202601311200/db.sql", "uv-cache/CACHEDIR.TAG"),
    ]
    for name in theirs:
        (own_home / name).parent.mkdir(parents=True, exist_ok=True)
        (own_home / name).touch()
    backup = new_backup(state.folder(state.BACKUPS) / "cp")
    let_days_pass(1, own_home)
    assert await prune(everything=True) == ["Removed the backups of applied changes"]
    assert [name for name in theirs if not (own_home / name).exists()] == []
    assert not backup.parent.exists()
