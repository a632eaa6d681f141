"""The state folder is its owner's alone."""

import os

import pytest

from harness.errors import SandboxError
from mock_sandbox import LocalSandbox, state
from tests.support.engines import on_engines


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def open_to_others(root):
    paths = [root, *root.rglob("*")]
    return {str(path.relative_to(root)) for path in paths if not path.is_symlink() and path.stat().st_mode & 0o077}


@on_engines("process", "bubblewrap")
async def test_all_that_a_sandbox_adds_is_private(engine, own_home):
    async with LocalSandbox(engine=engine).create_session() as box:
        await box.snapshot("saved")
        # The sandbox's own /tmp has bubblewrap's mount points, if our Python or Node lies under the host's.
        assert {path for path in open_to_others(own_home) if "/tmp/" not in path} == set()


@pytest.mark.parametrize("others", [[], ["notes.txt", "tools/mine.sh"]])
def test_what_was_left_open_is_closed_and_other_things_keep_their_modes(own_home, others):
    for name in ["sandboxes/0123456789abcdef.json", "sandboxes/0123456789ab/files/a", *others]:
        (own_home / name).parent.mkdir(parents=True, exist_ok=True)
        (own_home / name).touch()
    state.folder("snapshots")
    theirs = {".", "tools", *others} if others else set()
    assert open_to_others(own_home) == {"sandboxes/0123456789ab/files/a", *theirs}


def test_a_state_folder_that_cannot_be_made_is_named(tmp_path, monkeypatch):
    (file := tmp_path / "file").touch()
    monkeypatch.setenv("HARNESS_HOME", str(file))
    with pytest.raises(SandboxError, match=f"Cannot use the state folder {file}: .*Set HARNESS_HOME"):
        state.folder("snapshots")


async def test_locking_a_folder_that_has_gone_leaves_no_file_in_its_place(tmp_path):
    gone = tmp_path / "gone"
    with pytest.raises(FileNotFoundError):
        state.try_lock(gone)
    with pytest.raises(FileNotFoundError):
        async with state.locked(gone):
            pass
    assert not state.is_locked(gone)
    assert not gone.exists()


async def test_a_lock_file_is_made_on_request_and_held_for_the_block(tmp_path):
    async with state.locked(tmp_path / "lock", create=True):
        assert state.is_locked(tmp_path / "lock")
    assert not state.is_locked(tmp_path / "lock")
    assert not open_to_others(tmp_path / "lock")
