"""`harness check-client`, as its users run it."""

import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pexpect
import psutil
import pytest

from conformance import ClientCheck, LogCheck
from conformance.acp.catalogue import all_checkable
from conformance.acp.clients.check import EditorCheck
from conformance.acp.log import read_log
from conformance.acp.rules.messages import schemas
from conformance.core.results import Report
from conformance.core.waiting import Waiter
from harness.errors import SettingsError
from tests.support.check import with_status
from tests.support.check_client import CLIENT, judge_client, reference_client
from tests.support.programs import harness_command

slow = pytest.mark.slow


def verdict(results):
    return Report(title="", results=list(results.values())).verdict


def wrapped(script):
    """The reference client for v1, started by a shell script in which it is "$@"."""
    return ["sh", "-c", script, "sh", *reference_client("--protocol=1")]


def changed(statements):
    """The reference client for v1, after `statements` have changed its module `serving`."""
    code = f"import conformance.acp.clients.reference.serving as serving\n{statements}\n"
    return [sys.executable, "-c", f"{code}import {CLIENT[-1]}.__main__", "--protocol=1", "{agent}", "{prompt}"]


@slow
async def test_the_reference_client_meets_each_requirement_in_both_versions(tmp_path):
    results = await judge_client(reference_client(), save_log=tmp_path / "log")
    others = {id: result.status for id, result in results.items() if result.status != "pass"}
    assert others == dict.fromkeys(
        ["client.auth.unasked-terminal", "v2.client.auth.unasked-terminal"], "not-applicable"
    )
    assert results.keys() == all_checkable("client").keys()

    # The saved log blames nobody, and our agent's messages are valid but for those that are odd on purpose.
    suite = LogCheck(tmp_path / "log")
    from_log = await suite.judge([])
    assert with_status(from_log, "fail") == {}
    assert (from_log["v2.client.schema.valid"].status, suite.is_reported("schema.valid")) == ("pass", False)
    findings = [finding for traffic in read_log(tmp_path / "log") for finding in schemas(traffic)]
    odd = {finding.marked[-1].scenario for finding in findings if finding.status == "fail"}
    assert odd == {"sessions/unknown-type", "handshake/unknown-version"}


@slow
async def test_the_command_reports_a_fault_and_takes_it_as_known(tmp_path):
    (tmp_path / "known.toml").write_text('version = 1\n[failures]\n"client.fs.range" = "Soon."')
    options = ["check-client", "-k", "fs.range", "--json", str(tmp_path / "report.json")]
    command = ["--", *reference_client("--fault=client.fs.range")]
    done = await harness_command(*options, *command)
    [result] = json.loads((tmp_path / "report.json").read_text())["results"]
    assert (done.exit_code, result["id"], result["status"]) == (1, "client.fs.range", "fail")
    assert "FAILED client.fs.range" in done.stdout
    done = await harness_command(*options, "--known-failures", str(tmp_path / "known.toml"), *command)
    assert done.exit_code == 0


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["no-such-client", "{agent}"], "was not found"),
        (["true", "{agent}"], "exited with code 0 before it had sent the agent a message"),
        (["sh", "-c", "echo Sign in first. >&2; exit 3", "{agent}"], "Sign in first."),
        (["sh", "-c", "sleep 600 | $0", "{agent}"], "had not sent the agent a message"),
    ],
)
async def test_a_client_that_sends_nothing_is_incomplete_whatever_is_selected(command, cause):
    result = (await judge_client(command, "client.fs.read", timeout=0.3))["client.fs.read"]
    assert result.verdict == "incomplete"
    assert cause in result.detail + result.stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"command": "client {prompt}"}, "put {agent}"),
        ({"command": ["client {agent}"]}, "quotes"),
        ({"command": "client {agent}", "timeout": 0}, "positive"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(SettingsError, match=message):
        ClientCheck(**settings)


@slow
async def test_a_version_that_the_client_does_not_speak_cannot_pass():
    results = await judge_client(reference_client("--protocol=1"), "v2.client.turn.end")
    assert results["v2.client.turn.end"].verdict == "incomplete"


@slow
async def test_a_client_gets_a_clean_place_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_SECRET", "1")
    script = f"""
        setsid sleep 600 & echo $! >> {tmp_path}/pids
        {{ pwd; echo "$HOME"; echo "$MY_SECRET/$GIVEN"; ls -ld ../..; }} > {tmp_path}/seen
        cd /; exec env -i HOME="$HOME" "$@"
    """
    results = await judge_client(wrapped(script), "client.terminal.kill", env={"GIVEN": "{prompt}"})
    assert results["client.terminal.kill"].status == "pass"
    cwd, home, variables, listing = (tmp_path / "seen").read_text().splitlines()
    assert (variables, listing[:10]) == ("/Run the check.", "drwx------")
    assert not any(map(os.path.exists, (cwd, home)))

    def running():
        pids = set(map(int, (tmp_path / "pids").read_text().split()))
        return [p for p in psutil.process_iter(["status"]) if p.pid in pids and p.info["status"] != "zombie"]

    assert await Waiter().until(lambda: not running(), 10)


@slow
async def test_the_project_of_a_session_is_not_touched(tmp_path):
    before = tmp_path.stat().st_mtime_ns
    results = await judge_client(wrapped(f'cd {tmp_path}; exec "$@"'), "client.fs.create")
    assert (results["client.fs.create"].status, tmp_path.stat().st_mtime_ns) == ("pass", before)


@slow
async def test_a_refusal_by_policy_is_neither_a_fault_nor_a_pass():
    refusing = "def refuse(params): raise KeyError\nserving.write_file = serving.ReferenceTerminal = refuse"
    results = await judge_client(changed(refusing), "client.fs.create", "client.terminal.kill")
    assert verdict(results) == "pass"
    for id in ("client.fs.write", "client.fs.create", "client.terminal.kill"):
        assert (results[id].status, "refused" in results[id].detail) == ("not-exercised", True)


@slow
async def test_a_client_that_gives_a_cancelled_turn_only_so_long_is_not_blamed():
    timer = """
import os, threading
cancel = serving.ReferenceServer.cancel
serving.ReferenceServer.cancel = lambda *args: (cancel(*args), threading.Timer(0.6, os._exit, [130]).start())
"""
    results = await judge_client(changed(timer), "client.cancel.late-updates")
    assert with_status(results, "fail") == {}


@pytest.mark.soak
@slow
async def test_an_editor_is_checked_through_each_restart_of_the_agent(tmp_path):
    told = asyncio.Queue()
    suite = EditorCheck(told.put_nowait)
    ids = ["client.load.system-prompt", "client.config.unknown-type", "client.initialize.unsupported"]

    async def follow_the_steps():
        agent, project = re.findall(r"/\S+/(?:agent|project)", await told.get())
        while step := await told.get():
            if "Go back" not in step:
                (tmp_path / ".reference-client-session").unlink(missing_ok=True)
            command = [*CLIENT, "--fault=client.initialize.unsupported:stays", agent, "Hello"]
            editors.append(await asyncio.create_subprocess_exec(*command, cwd=project, env={"HOME": str(tmp_path)}))

    editors = []
    person = asyncio.create_task(follow_the_steps())
    try:
        results = await suite.judge(ids)
    finally:
        person.cancel()
        for editor in editors:
            if editor.returncode is None:
                editor.kill()
            await editor.wait()
    assert [results[id].status for id in ids] == ["pass", "pass", "fail"]
    assert list(with_status(results, "fail")) == ["client.initialize.unsupported"]


@slow
def test_a_person_is_led_step_by_step_and_ctrl_c_gives_the_report(tmp_path):
    harness = str(Path(sys.executable).with_name("harness"))
    terminal = pexpect.spawn(harness, ["check-client", "--json", str(tmp_path / "r")], encoding="utf-8", timeout=120)
    try:
        terminal.expect("Step 1. Start a conversation.* Attach")
        agent, project = re.findall(r"/\S+/(?:agent|project)", terminal.before)
        editor = [*CLIENT, "--fault=client.permission.option", agent, "Hello"]
        subprocess.run(editor, cwd=project, env={"HOME": str(tmp_path)}, check=True, capture_output=True)
        for step in (2, 3):
            terminal.expect(f"Step {step}. ")
            terminal.sendline()
        terminal.expect("Step 4. .*permission")
        subprocess.run(editor, cwd=project, env={"HOME": str(tmp_path)}, check=True, capture_output=True)
        terminal.expect("Step 5. ")
        terminal.sendintr()
        terminal.expect(pexpect.EOF)
    finally:
        terminal.close(force=True)
    results = {result["id"]: result for result in json.loads((tmp_path / "r").read_text())["results"]}
    assert terminal.exitstatus == 1
    assert [id for id, result in results.items() if result["status"] == "fail"] == ["client.permission.option"]
    assert results["client.turn.updates"]["detail"] == "This step was skipped."
    assert results["client.fs.read"]["detail"] == "The check was ended before this step was done."
    assert not os.path.exists(agent)
