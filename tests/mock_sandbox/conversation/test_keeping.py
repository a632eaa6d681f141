"""However a command ends, the work is in the folder or in a session that can be resumed and applied."""

import asyncio
import signal
import subprocess
import time
from pathlib import Path

import pytest

from mock_sandbox.conversation.saved import SavedConversation
from mock_sandbox.state import SandboxRecord, is_running
from tests.support.command_line import HARNESS, events, harness
from tests.support.engines import eventually
from tests.support.marks import soak

pytestmark = pytest.mark.slow


@pytest.fixture
def kept(project):
    """Gives the ids of the project's sessions, and removes them afterwards."""

    def ids():
        files = {record.name: record.directory / "conversation.json" for record in SandboxRecord.all()}
        return [id for id, file in files.items() if file.exists() and str(project) in file.read_text()]

    yield ids
    if left := ids():
        harness("sandbox", "rm", "--force", *left)


def start(*arguments):
    return subprocess.Popen([*HARNESS, *arguments, "--json"], stdout=subprocess.PIPE, text=True)


def read_until(process, word):
    next(line for line in process.stdout if word in line)


def test_what_cannot_come_out_keeps_the_session_even_with_no_keep(script, project, kept):
    (project / ".gitignore").write_text("archive/\n")
    steps = script('shell = "mkdir archive; mv a.txt archive"', 'say = "Ok"')
    done = harness("run", "--json", "--dir", project, "--apply", "--no-keep", *steps, "Go")
    *_, change, session = events(done.stdout)
    assert (done.returncode, change["path"], change["outcome"], kept()) == (0, "a.txt", "applied", [session["id"]])
    assert Path(session["backups"][0], "a.txt").read_text() == "one\n"
    assert "ignored by git or outside the folder: archive" in done.stderr

    (project / ".gitignore").unlink()
    assert harness("run", "--resume", session["id"], "--apply", "--no-keep").returncode == 0
    assert ((project / "archive/a.txt").read_text(), kept()) == ("one\n", [])


@pytest.mark.parametrize(
    "number", [signal.SIGINT, soak(signal.SIGHUP), soak(signal.SIGKILL)], ids=lambda number: number.name
)
def test_signals_in_a_row_leave_a_session_that_goes_on(script, project, kept, number):
    steps = script('shell = "echo two >> a.txt"', 'say = "Working"\nhold = true')
    with start("run", "--dir", project, "--apply", *steps, "Remember plum") as process:
        read_until(process, "Working")
        process.stdout.close()
        while process.poll() is None:
            process.send_signal(number)
            time.sleep(0.01)
    [id] = kept()
    asyncio.run(eventually(lambda: not is_running(SandboxRecord.find(id))))
    assert ((project / "a.txt").read_text(), SandboxRecord.find(id).has_unapplied_changes) == ("one\n", True)

    steps = script('shell = "cat a.txt ../.agent-runs/*/bridge/conversation.checkpoint* > both"', 'say = "Ok"')
    done = harness("run", "--resume", id, "--apply", *steps, "Go on")
    assert (done.returncode, (project / "a.txt").read_text()) == (0, "one\ntwo\n"), done.stderr
    assert b"Remember plum" in (project / "both").read_bytes()
    assert "no saved conversation" not in done.stderr


def test_a_turn_that_died_with_its_command_and_its_bridge_does_not_cost_the_next(script, project, kept, tmp_path):
    steps = script(f'shell = "until test -e {tmp_path}/go; do sleep 0.05; done; kill -9 $PPID; touch {tmp_path}/dead"')
    with start("run", "--dir", project, *steps, "Go") as process:
        read_until(process, "tool-call")
        process.send_signal(signal.SIGSTOP)
        (tmp_path / "go").touch()
        asyncio.run(eventually((tmp_path / "dead").exists))
        process.kill()
    [id] = kept()
    asyncio.run(eventually(lambda: not is_running(SandboxRecord.find(id))))

    done = harness("run", "--resume", id, *script('say = "Back"'), "Go on")
    assert (done.returncode, done.stdout.strip()) == (0, "Back"), done.stderr
    assert "The last turn was cut off" in done.stderr


def test_a_second_resume_is_refused_and_harms_nothing(script, project, kept, tmp_path):
    steps = script(f'shell = "until test -e {tmp_path}/go; do sleep 0.05; done; echo two >> a.txt"', 'say = "Ok"')
    with start("run", "--dir", project, "--apply", *steps, "Go") as first:
        read_until(first, "tool-call")
        seconds = [harness("run", "--resume", *kept(), "--no-keep", *more) for more in ([], ["Hi"])]
        (tmp_path / "go").touch()
        first.stdout.read()
    assert [(done.returncode, "in use by another command" in done.stderr) for done in seconds] == [(2, True)] * 2
    assert (first.returncode, (project / "a.txt").read_text(), kept()) == (0, "one\ntwo\n", [])


def test_a_failed_resume_keeps_the_session_and_a_moved_folder_can_be_named(script, project, kept):
    harness("run", "--dir", project, *script('shell = "echo two >> a.txt"', 'say = "Ok"'), "Go")
    [id] = kept()
    moved = project.rename(f"{project}-moved")
    (moved / ".gitignore").write_text("x", encoding="utf-16")
    assert "say where with --dir" in harness("run", "--resume", id, "--apply").stderr
    refused = harness("run", "--resume", id, "--dir", moved, "--no-keep", "Hi")
    assert (refused.returncode, "Nothing was copied" in refused.stderr, kept()) == (2, True, [id])

    (moved / ".gitignore").unlink()
    assert harness("run", "--resume", id, "--apply").returncode == 0
    assert (moved / "a.txt").read_text() == "one\ntwo\n"


def test_changes_come_out_when_the_agent_can_no_longer_be_loaded(script, project, kept):
    harness("run", "--dir", project, *script('shell = "echo two >> a.txt"', 'say = "Ok"'), "Go")
    [id] = kept()
    SavedConversation.find(id).model_copy(update={"agent": "/gone/profile.toml"}).save(SandboxRecord.find(id))
    assert (harness("run", "--resume", id, "--apply").returncode, (project / "a.txt").read_text()) == (0, "one\ntwo\n")
