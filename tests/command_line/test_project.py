import asyncio
import io
import subprocess
import tarfile

import pytest

from harness import limits
from harness.errors import LimitError
from mock_sandbox import LocalSandbox
from mock_sandbox.cli.conversation.folder import Folder
from mock_sandbox.cli.conversation.project import Project


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "project"
    (root / "src").mkdir(parents=True)
    for name in ("a.txt", "b.txt", "src/é ü.py"):
        (root / name).write_text("old\r\n")
    return root


@pytest.fixture
async def project(root):
    async with LocalSandbox(engine="process").create_session() as box:
        await box.run("mkdir w")
        yield Project(Folder(root), box, f"{box.default_working_directory}/w", {})


async def inside(project, command):
    done = await project.sandbox.run(command, working_directory=project.work_dir)
    assert done.exit_code == 0, done.stderr
    return done.stdout


async def round_trip(project, command):
    await project.send()
    await inside(project, command)
    return {change.name: project.apply(change) for change in await project.changes()}


def files(root):
    return {str(path.relative_to(root)): path.read_bytes().decode() for path in root.rglob("*") if path.is_file()}


async def test_edits_additions_deletions_and_modes_come_out(project, root):
    (root / "a.txt").chmod(0o600)
    command = "echo new > a.txt; rm -r src; echo file > src; mkdir d; echo x > d/run; chmod +x d/run; ln d/run d/same"
    notes = await round_trip(project, command)
    assert files(root) == {"a.txt": "new\n", "b.txt": "old\r\n", "src": "file\n", "d/run": "x\n", "d/same": "x\n"}
    assert not any(notes.values())
    assert ((root / "a.txt").stat().st_mode & 0o777, (root / "d/run").stat().st_mode & 0o100) == (0o600, 0o100)
    assert await project.changes() == []
    assert await inside(project, "ls -A ..") == "w\n"


async def test_the_users_own_edits_are_never_lost(project, root):
    await project.send()
    for name in ("a.txt", "b.txt", "new.txt", "a.txt.agent", "src/é ü.py"):
        (root / name).write_text("mine")
    await inside(project, "echo theirs | tee a.txt > new.txt; rm b.txt")
    notes = {change.name: project.apply(change) for change in await project.changes()}
    mine = dict.fromkeys(("a.txt", "b.txt", "new.txt", "a.txt.agent", "src/é ü.py"), "mine")
    assert files(root) == mine | {"a.txt.agent1": "theirs\n", "new.txt.agent": "theirs\n"}
    assert notes["a.txt"] == "you changed it too, so yours is kept; the agent's is a.txt.agent1"
    assert notes["b.txt"] == "you changed it too, so yours is kept"


async def test_later_edits_go_in_unless_the_agent_changed_the_same_file(project, root):
    await project.send()
    await inside(project, "echo theirs > a.txt")
    (root / "a.txt").write_text("mine\n")
    (root / "c.txt").write_text("mine\n")
    (root / "b.txt").unlink()
    await project.send()
    assert await inside(project, "ls; cat a.txt c.txt") == "a.txt\nc.txt\nsrc\ntheirs\nmine\n"
    assert [change.name for change in await project.changes()] == ["a.txt"]


async def test_nothing_is_read_or_written_through_a_link(project, root, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "f").write_text("private")
    (root / "door").symlink_to(outside)
    (root / "window").symlink_to(outside / "f")
    await project.send()
    assert await inside(project, "find . -type l | sort") == "./door\n./window\n"
    await inside(project, "rm door window; mkdir door; echo x | tee door/f > window; ln -s .. up")
    changes = {change.name: change for change in await project.changes()}
    notes = {name: project.apply(changes[name]) for name in ("door/f", "window", "up")}
    assert files(outside) == {"f": "private"}
    assert (notes["door/f"][:11], notes["up"][:11], notes["window"]) == ("not applied", "not applied", None)
    assert not (root / "up").is_symlink()


async def test_archive_entries_that_leave_the_folder_are_dropped(project, root, tmp_path, monkeypatch):
    async def download(file):
        with tarfile.open(fileobj=file, mode="w") as archive:
            for name in ("../escaped", f"{tmp_path}/escaped", "src/../../escaped", ".GIT/hooks/pre-commit", "fine"):
                archive.addfile(tarfile.TarInfo(name), io.BytesIO())
        file.seek(0)

    monkeypatch.setattr(project, "_download", download)
    assert [change.name for change in await project.changes()] == ["fine"]


async def test_what_git_ignores_and_git_itself_stay_on_their_side(project, root):
    await asyncio.to_thread(subprocess.run, ["git", "init", "-q", root], check=True)
    (root / ".gitignore").write_text(".env\n*.log\n")
    (root / ".env").write_text("KEY=1")
    notes = await round_trip(project, "test ! -e .env -a ! -e .git && mkdir .git && touch .git/config x.log kept")
    assert (list(notes), set(project.ignored)) == (["kept"], {"x.log"})


async def test_a_folder_past_the_limit_is_refused(project, monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 10)
    with pytest.raises(LimitError, match="project holds more than the limit"):
        await project.send()
