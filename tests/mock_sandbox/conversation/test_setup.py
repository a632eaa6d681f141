"""The options that shape the sandbox."""

import json
import subprocess
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from urllib.request import ProxyHandler, build_opener

import pytest
from click.testing import CliRunner

from harness.cli import main
from tests.support.acp import script
from tests.support.command_line import HARNESS, events, harness
from tests.support.engines import need_engine, unique


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--image", "debian"], "--image needs --engine docker"),
        (["--image", ""], "'--image': it is empty"),
        (["--setup", " "], "'--setup': it is empty"),
        (["--env", "=hunter2"], "expected NAME=VALUE or NAME"),
        (["--env", "A B=hunter2"], "expected NAME=VALUE or NAME"),
        (["--env", "hunter2"], "must be set in your environment"),
        (["--mount", "/no/such"], "/no/such does not exist"),
        (["--mount", ".:data"], "with an absolute TARGET"),
        (["--mount", ".:/data:wr"], "expected PATH[:TARGET][:rw]"),
        (["--mount", "."], "--mount needs --engine docker or bubblewrap"),
        (["--route", "a.test"], "expected HOST=URL"),
        (["--route", "a.test=http://127.0.0.1:9"], "--route needs --engine docker or bubblewrap"),
        (["--patch", "out.patch"], "--patch needs --dir"),
        (["--patch", "/no/such/out.patch"], "/no/such is not a folder that you can write to"),
        *((["--patch", name], "expected the name of a regular file") for name in ("", ".", "-", "/dev/null")),
        (["--port", "0"], "not in the range"),
        (["--port", "80:80"], "not a valid integer"),
        *((["--timeout", value], "seconds above 0") for value in ("0", "-1", "nan", "inf")),
    ],
)
def test_careless_input_is_named_and_no_value_is_repeated(arguments, message):
    result = CliRunner().invoke(main, ["run", "--engine", "process", *arguments, "Hi"])
    assert (result.exit_code, message in result.output, "hunter2" in result.output) == (2, True, False), result.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--mount", ".:/workspace"], "may not cover /workspace"),
        (["--mount", ".:/a", "--mount", "..:/a/"], "names the target /a twice"),
        (["--route", "a.test=localhost:9"], "must look like http://127.0.0.1:8000"),
    ],
)
def test_a_mount_or_route_that_cannot_work_is_refused(arguments, message):
    result = CliRunner().invoke(main, ["run", "--engine", need_engine("bubblewrap"), *arguments, "Hi"])
    assert (result.exit_code, message in result.output) == (2, True), result.output


def test_a_timeout_aborts_the_turn_and_keeps_its_changes(acp_agent, project):
    options = ["--json", "--engine", "process", *acp_agent, "--dir", project]
    first = harness("run", *options, script(("shell", "echo two >> a.txt")))
    id = events(first.stdout)[-1]["id"]
    late = harness("run", "--resume", id, "--apply", "--no-keep", "--timeout", "1", script(["await_cancel"]))
    assert (late.returncode, "longer than --timeout" in late.stderr) == (124, True), late.stderr
    assert (project / "a.txt").read_text() == "one\n"
    assert harness("run", "--resume", id, "--apply", "--no-keep").returncode == 0
    assert (project / "a.txt").read_text() == "one\ntwo\n"


@pytest.mark.parametrize(("steps", "code", "kept"), [([], 0, False), ([("exit", 3)], 1, True)])
def test_a_patch_has_what_the_agent_committed_however_the_turn_ends(acp_agent, project, tmp_path, steps, code, kept):
    subprocess.run("git init -q; git add .", shell=True, cwd=project, check=True)
    prompt = script(("shell", "echo two >> a.txt; git commit -qam two && git log --format=%s > log"), *steps)
    options = ["--json", "--engine", "process", *acp_agent, "--dir", project, "--patch", tmp_path / "out.patch"]
    done = harness("run", *options, prompt)
    session = events(done.stdout)[-1]
    harness("sandbox", "rm", session["id"])
    assert (done.returncode, session["kept"], (project / "a.txt").read_text()) == (code, kept, "one\n"), done.stderr
    subprocess.run(["git", "apply", tmp_path / "out.patch"], cwd=project, check=True)
    assert [(project / name).read_text() for name in ("a.txt", "log")] == ["one\ntwo\n", "two\n"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--setup", "echo broken >&2; exit 7"], "exited with code 7. It runs without root"),
        (["--setup", "sleep 600", "--timeout", "0.1"], "did not end within --timeout"),
    ],
)
def test_a_setup_command_that_fails_stops_the_start(acp_agent, arguments, message):
    done = harness("run", "--engine", "process", *acp_agent, *arguments, "Hi")
    assert (done.returncode, done.stdout, message in done.stderr) == (2, "", True), done.stderr


def test_a_setup_is_cached_and_sees_neither_the_project_nor_variables_nor_mounts(acp_agent, project, tmp_path):
    for name in ("read", "write"):
        (tmp_path / name).mkdir()
    (tmp_path / "read/f").write_text("mounted\n")
    setup = f'ls /data /workspace/*/a.txt >~/seen 2>/dev/null; echo "setup[$COLOUR]" >>~/seen # {unique()}'
    options = ["--json", "--engine", need_engine("bubblewrap"), *acp_agent, "--dir", project, "--apply"]
    options += ["--setup", setup, "--mount", f"{tmp_path}/read:/data", "--mount", f"{tmp_path}/write:/workspace/out:rw"]
    prompt = script(("shell", "(cat ~/seen /data/f; touch /data/g || echo $COLOUR) >> ../out/told"))
    runs = [harness("run", *options, "--env", f"COLOUR={colour}", prompt) for colour in ("red", "a=b")]
    assert ["Running the setup command" in done.stderr for done in runs] == [True, False], runs[0].stderr
    assert (tmp_path / "write/told").read_text() == "setup[]\nmounted\nred\nsetup[]\nmounted\na=b\n"
    assert [events(done.stdout)[-1]["kept"] for done in runs] == [False, False]


def test_a_route_leads_out_and_a_port_leads_in(acp_agent, project):
    fetch = "import urllib.request as r; r.urlretrieve('http://files.test/a.txt', 'got')"
    serve = f'python3 -c "{fetch}"; timeout 60 python3 -m http.server 8000 >/dev/null 2>&1 &'
    ready = "until python3 -c \"import socket; socket.create_connection(('127.0.0.1', 8000))\"; do sleep 0.1; done"
    prompt = script(("shell", serve), ("shell", ready), ("say", "Serving"), ["await_cancel"])
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=project)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = ["--json", "--engine", need_engine("bubblewrap"), *acp_agent, "--port", "8000", "--timeout", "90"]
        options += ["--allow-host", "other.test", "--route", f"files.test=http://127.0.0.1:{server.server_port}"]
        with subprocess.Popen([*HARNESS, "run", *options, prompt], stdout=subprocess.PIPE, text=True) as process:
            try:
                port = json.loads(process.stdout.readline())
                next(line for line in process.stdout if "Serving" in line)
                assert build_opener(ProxyHandler({})).open(f"{port['url']}/got").read() == b"one\n"
            finally:
                process.terminate()
                process.stdout.read()
                server.shutdown()
