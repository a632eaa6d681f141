"""The commands as a user runs them: real processes, real Deep Agents, and a terminal for the chat."""

import json
import os
import signal
import subprocess
import sys
from hashlib import sha256

import pexpect
import pytest
from click.testing import CliRunner

from harness.cli import main
from harness.errors import SessionStateError
from harness.sandbox.project.baseline import Baseline
from mock_sandbox.conversation.saved import SavedConversation, baseline_file
from mock_sandbox.state import SandboxRecord
from tests.support.command_line import HARNESS, events, harness
from tests.support.needs import ROOT

pytestmark = pytest.mark.slow


def test_the_example_script_runs_offline_whatever_the_environment_holds(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")
    done = harness("run", "--engine", "process", "--script", ROOT / "examples" / "script.toml", "-", input="Greet")
    assert (done.returncode, done.stdout) == (0, "I will write it, then run it.\nIt prints the greeting.\n"), (
        done.stderr
    )
    assert "  +print('Hello, world')\n" in done.stderr
    assert "* bash python3 hello.py\n  Hello, world\n" in done.stderr
    assert "kept" not in done.stderr


def test_unapplied_changes_keep_the_session_until_they_are_brought_out(script, project):
    first = harness("run", "--json", "--dir", project, *script('shell = "echo two >> a.txt"', 'say = "Ok"'), "Add")
    *parts, change, session = events(first.stdout)
    assert [part["text"] for part in parts if part["type"] == "text-delta"] == ["Ok"]
    assert (change["path"], change["outcome"], change["diff"].endswith("\n+two")) == ("a.txt", "not applied", True)
    assert (session["kept"], (project / "a.txt").read_text()) == (True, "one\n")

    refused = harness("run", "--resume", session["id"], "--agent", "codex", "Hi")
    assert (refused.returncode, "A session keeps its agent" in refused.stderr) == (2, True)

    (project / "mine.txt").write_text("mine\n")
    steps = script('shell = "cat mine.txt >> a.txt"', 'say = "Ok"')
    second = harness("run", "--resume", session["id"], "--apply", "--no-keep", *steps, "More")
    assert (second.returncode, (project / "a.txt").read_text()) == (0, "one\ntwo\nmine\n"), second.stderr
    assert SandboxRecord.find(session["id"]) is None


def test_a_piped_chat_denies_approvals_and_reports_a_script_that_ran_out(script):
    steps = script('shell = "touch x"', r'say = "\u001b[2JHm"')
    done = harness("chat", "--no-keep", *steps, input="One\r\n\nTwo\n")
    assert (done.returncode, done.stdout) == (1, "\\x1b[2JHm\n")
    assert "Denied, because there is no terminal" in done.stderr
    assert "The script ran out" in done.stderr


def test_ctrl_c_aborts_a_run_and_leaves_no_sandbox(script):
    command = [*HARNESS, "run", "--json", *script('say = "Start"\nhold = true'), "Go"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if "Start" in line)
        process.send_signal(signal.SIGINT)
        *_, abort, session = events(process.stdout.read())
    assert (process.returncode, abort["type"], SandboxRecord.find(session["id"])) == (130, "abort", None)


def test_a_chat_in_a_terminal(script, project):
    steps = script(
        'shell = "echo two >> a.txt"', 'say = "Added"', 'shell = "rm a.txt"', 'say = "Spared"',
        'say = "Rambling"\nhold = true', 'shell = "rm a.txt"', 'say = "Back"',
    )  # fmt: skip
    arguments = [*HARNESS[1:], "chat", "--no-keep", "--dir", str(project), *steps]
    env = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    prompt = r"\x1b\[\?2004h[^\n]*>"  # a new prompt turns on bracketed paste
    dialogue = [
        (prompt, "Add\r"),
        (r"command: echo two >> a.txt.*instead:", "y\r"),
        (f"Added.*{prompt}", "Remove\r"),
        ("instead:", "n\r"),
        (f"Spared.*{prompt}", "Ramble\r"),
        ("Rambling", "\x03"),
        (f"Aborted.*{prompt}", "Remove\r"),
        ("instead:", "\x03"),
        (f"Aborted.*{prompt}", "Hello\r"),
        (f"Back.*{prompt}", "/diff\r"),
        (rf"\+two.*{prompt}", "/apply\r"),
        (rf"a.txt \(applied\).*{prompt}", "\x04"),
    ]
    with pexpect.spawn(sys.executable, arguments, env=env, encoding="utf-8", timeout=120) as chat:
        for shown, typed in dialogue:
            chat.expect(shown)
            chat.send(typed)
        chat.expect(pexpect.EOF)
    assert (chat.exitstatus, (project / "a.txt").read_text()) == (0, "one\ntwo\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give a PROMPT"),
        (["--apply", "Hi"], "--apply needs --dir"),
        (["--agent", "claud", "Hi"], "Did you mean 'claude'?"),
        (["--resume", "nothing", "Hi"], "There is no kept session 'nothing'"),
        (["--script", "missing.toml", "Hi"], "missing.toml: cannot read the script"),
        (["--script", "s.toml", "--allow-host", "example.com", "Hi"], "--script runs with no network"),
    ],
)
def test_bad_usage_says_what_is_wrong(arguments, message):
    result = CliRunner().invoke(main, ["run", "--engine", "process", *arguments])
    assert (result.exit_code, message in result.output) == (2, True), result.output


def test_a_saved_conversation_of_version_1_opens_and_a_newer_one_is_refused(tmp_path):
    sample = (ROOT / "tests" / "formats" / "chat-v1.json").read_text()
    (path := tmp_path / "conversation.json").write_text(sample)
    saved = SavedConversation.read(path)
    assert (saved.permission_mode, saved.script_port) == ("allow-edits", 0)
    assert Baseline.read(baseline_file(tmp_path)).entries == {"run.sh": ("file", sha256().hexdigest(), 0o755, None)}
    path.write_text(sample.replace('"version":1', '"version":4'))
    with pytest.raises(SessionStateError, match="has version 4"):
        SavedConversation.read(path)


def test_a_saved_conversation_of_version_2_opens_with_its_baseline():
    assert SavedConversation.read(ROOT / "tests" / "formats" / "chat-v2.json").directory == "/home/user/project"
    assert Baseline.read(ROOT / "tests" / "formats" / "baseline-v1.json").entries == {
        "bin": ("directory", "", 0o700, 0),
        "bin/run.sh": ("file", sha256().hexdigest(), 0o755, 0),
        "run": ("link", "bin/run.sh", 0, 0),
    }


@pytest.mark.parametrize("version", [1, 2])
def test_a_session_that_was_started_with_no_history_gets_none_later(tmp_path, version):
    (path := tmp_path / "conversation.json").write_text((ROOT / f"tests/formats/chat-v{version}.json").read_text())
    assert SavedConversation.read(path).no_history


def test_a_saved_conversation_of_version_3_is_written_as_it_was_read():
    path = ROOT / "tests" / "formats" / "chat-v3.json"
    assert SavedConversation.read(path).to_wire() == json.loads(path.read_text())


def test_a_missing_key_is_named_before_a_sandbox_starts():
    done = harness("run", "--engine", "process", "Hi")
    assert (done.returncode, "Set ANTHROPIC_API_KEY" in done.stderr) == (2, True), done.stderr
