"""`harness conformance`, from the outside."""

import os
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import psutil
import pytest

from conformance.bridge.transcript.files import BUNDLED, dump_transcript, read_transcript
from tests.support import alterations
from tests.support.conformance import TEXT_PLAIN, conformance
from tests.support.engines import need_engine

pytestmark = pytest.mark.slow

ONE_TRANSCRIPT = ("--engine", "process", "--transcript", TEXT_PLAIN)
HELLO_ONLY = """
import json, sys
from websockets.sync.server import serve
def greet(socket):
    socket.send('{"type":"bridge-hello","state":"waiting","lastSeq":0}')
    socket.recv()
    print("lost in thought", file=sys.stderr, flush=True)
    %s
    socket.recv()
with serve(greet, "127.0.0.1", 0) as server:
    print(json.dumps({"type": "bridge-ready", "port": server.socket.getsockname()[1]}), flush=True)
    server.serve_forever()
"""
BROKEN_BRIDGES = {
    "missing": "no-such-bridge",
    "never-ready": "echo warming up >&2; sleep 600; :",
    "silent": shlex.join([sys.executable, "-c", HELLO_ONLY % "pass"]),
    "dies": shlex.join([sys.executable, "-c", HELLO_ONLY % "import os; os._exit(9)"]),
}


@pytest.fixture(scope="module")
def failing_runs(tmp_path_factory):
    """Most of these wait out a deadline, so they run side by side."""
    unasked = tmp_path_factory.mktemp("transcript") / "t.ndjson"
    text = (BUNDLED / "acp/permission-allow-reads.ndjson").read_text()
    unasked.write_text(text.replace("acp-permission-1", "acp-permission-9", 1))
    arguments = {name: (*ONE_TRANSCRIPT, "--timeout", 3, "--bridge", line) for name, line in BROKEN_BRIDGES.items()}
    arguments["unasked-approval"] = ("--engine", "process", "--timeout", 5, "--transcript", unasked)
    with ThreadPoolExecutor(len(arguments)) as pool:
        runs = {
            name: pool.submit(conformance, *given, cwd=tmp_path_factory.mktemp(name))
            for name, given in arguments.items()
        }
    return {name: run.result() for name, run in runs.items()}


def test_our_bridge_and_host_keep_every_rule_whatever_the_users_pytest_settings(tmp_path):
    (tmp_path / "conftest.py").write_text("raise SystemExit('read the conftest')")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option\n")
    hostile = {"PYTEST_ADDOPTS": "--collect-only", "PYTEST_PLUGINS": "no_such_plugin"}
    run = conformance("-k", "rules/", "--junit", "out/junit.xml", "--html", "out/page.html", cwd=tmp_path, **hostile)
    assert (run.code, run.report["version"], run.report["verdict"]) == (0, 1, "pass"), run.output
    assert len(run.by_status("pass")) == len(run.report["results"]) > 50
    assert "process (isolates nothing)" in run.output
    assert len(ElementTree.parse(tmp_path / "out/junit.xml").findall(".//testcase")) == len(run.report["results"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["conftest.py", "out", "pytest.ini", "report.json"]


def test_altered_recordings_fail_with_their_file_line_and_a_diff(tmp_path):
    expected = {}
    for name in ("acp/host-tool-ok", "deepagents/approval-approved"):
        recording = read_transcript(BUNDLED / f"{name}.ndjson")
        for alter in alterations.OF_THE_BRIDGE[:6]:
            line, altered = next(alter(recording))
            stem = f"{recording.adapter}-{alter.__name__}"
            (tmp_path / f"{stem}.ndjson").write_bytes(dump_transcript(altered))
            expected[f"{recording.adapter}/{stem}/bridge"] = stem, line.number
    run = conformance("--engine", "process", "--transcript", tmp_path, "-k", "/bridge", cwd=tmp_path)
    assert (run.code, set(run.by_status("fail"))) == (1, set(expected)), run.output
    for case, (stem, number) in expected.items():
        assert run.by_status("fail")[case]["detail"].startswith(f"{stem}.ndjson:")
        if "delta_text" in stem or "tool_input" in stem:
            assert f"{stem}.ndjson:{number}: " in run.output
    assert '- delta: "Checking.!"\n  + delta: "Checking."' in run.output


def test_an_answer_to_an_approval_that_was_never_asked_for_fails(failing_runs):
    run = failing_runs["unasked-approval"]
    assert (run.code, list(run.by_status("fail"))) == (1, ["acp/t/bridge"]), run.output


def test_a_transcript_as_an_editor_saves_it_passes(tmp_path):
    path = tmp_path / "säved copy.ndjson"
    path.write_bytes(b"\xef\xbb\xbf" + TEXT_PLAIN.read_bytes().replace(b"\n", b"\r\n\r\n"))
    run = conformance("--engine", "process", "--transcript", path, cwd=tmp_path)
    assert (run.code, len(run.by_status("pass"))) == (0, 2), run.output
    assert [list(result["compared"].values()) for result in run.report["results"]] == [[11, 0, 1, 1], [0, 0, 1, 0]]
    assert run.report["compared"] == {"as_recorded": 11, "corrected": 0, "waived": 2, "rules_only": 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--transcript", "cut.ndjson"], "cut.ndjson:4: the line is not valid JSON"),
        (["--transcript", "missing.ndjson"], "'missing.ndjson' does not exist"),
        (["-k", "nothing_has_this_name"], "No case matches"),
        (["-k", "acp and"], "Wrong expression"),
        (["--bridge", " "], "the command is empty"),
        (["--html", "cut.ndjson/page.html"], "Cannot write"),
    ],
)
def test_input_that_cannot_be_used_is_refused_at_once(tmp_path, arguments, message):
    (tmp_path / "cut.ndjson").write_bytes(TEXT_PLAIN.read_bytes()[:1100])
    run = conformance(*arguments, cwd=tmp_path)
    assert (run.code, run.report) == (2, None)
    assert message in run.output
    assert "Traceback" not in run.output


def test_a_users_transcript_is_isolated_unless_they_say_otherwise(tmp_path):
    engine = need_engine("docker")
    (tmp_path / "mine.ndjson").write_bytes((BUNDLED / "acp/host-tool-ok.ndjson").read_bytes())
    run = conformance("--transcript", tmp_path, cwd=tmp_path)
    assert (run.code, run.report["facts"]["engine"], len(run.by_status("pass"))) == (0, engine, 2), run.output


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("missing", ["exited with code 127", "no-such-bridge"]),
        ("never-ready", ["was not ready within 3 s", "warming up"]),
        ("silent", ["was silent for 3 s", "lost in thought"]),
        ("dies", ["code 9", "lost in thought"]),
    ],
    ids=BROKEN_BRIDGES,
)
def test_a_bridge_that_dies_or_goes_silent_fails_with_its_stderr(failing_runs, name, words):
    run = failing_runs[name]
    assert (run.code, run.report["verdict"]) == (1, "fail")
    assert [word for word in words if word not in run.output.partition("FAILED")[2].partition("Bridge conf")[0]] == []


def test_an_interrupted_run_is_incomplete_and_leaves_no_process(tmp_path):
    os.mkfifo(pipe := tmp_path / "pid")
    arguments = ["conformance", *ONE_TRANSCRIPT, "--bridge", f"echo $$ >{shlex.quote(str(pipe))}; sleep 600; :"]
    with subprocess.Popen([sys.executable, "-m", "harness", *arguments], stdout=subprocess.PIPE, text=True) as command:
        bridge = psutil.Process(int(pipe.read_text()))
        command.send_signal(signal.SIGTERM)
        assert "INCOMPLETE" in command.communicate()[0]
    assert command.returncode == 2
    assert psutil.wait_procs([bridge], timeout=30)[1] == []
