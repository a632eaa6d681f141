"""Whatever the agent does, the check ends with a clear report and leaves nothing running."""

import asyncio
import signal
import sys
import textwrap

import pytest

from tests.support.check import AGENTS, REFERENCE, check_command, faulty, judge, with_status
from tests.support.engines import engine, eventually, need_engine, on_engines, unique  # noqa: F401
from tests.support.programs import harness_command, processes_with

pytestmark = pytest.mark.slow


def python(source, *arguments):
    return [sys.executable, "-c", textwrap.dedent(source), *arguments]


async def test_a_missing_command_is_incomplete(tmp_path):
    done, report = await check_command(tmp_path, "--", tmp_path / "nowhere")
    assert (done.exit_code, report["verdict"]) == (2, "incomplete")
    assert {result["status"] for result in report["results"].values()} == {"not-exercised"}
    assert "nowhere' was not found" in done.stdout


@on_engines("process", "bubblewrap")
async def test_a_silent_agent_fails_with_its_stderr_and_its_children_are_ended(engine):  # noqa: F811
    name = unique()
    source = """
        import subprocess, sys, time
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", sys.argv[1]], start_new_session=True)
        print("Waiting for the licence server", file=sys.stderr, flush=True)
        time.sleep(600)
    """
    results = await judge(python(source, name), engine=engine, timeout=3)
    assert with_status(results, "fail") == {"initialize.answer": "The agent did not answer initialize within 3 s."}
    assert with_status(results, "pass") == {}
    assert "licence server" in results["initialize.answer"].stderr
    assert processes_with(name) == []


async def test_a_dead_agent_does_not_pass_a_selection_of_warnings(tmp_path):
    done, report = await check_command(tmp_path, "--engine", "process", "-k", "list.cursor", "--", "false")
    assert (done.exit_code, report["verdict"]) == (2, "incomplete")


async def test_an_exit_in_mid_turn_is_reported_with_its_code():
    results = await judge(faulty("rpc.answers:exit"))
    expected = "The agent exited with code 3 before it answered session/prompt."
    assert with_status(results, "fail") == {"rpc.answers": expected}


async def test_a_line_without_end_is_cut_off():
    name = unique()
    results = await judge(python("import os\nwhile True: os.write(1, b'x' * 2**20)", name), "prompt.text")
    assert "flooded its output" in results["initialize.answer"].detail
    assert processes_with(name) == []


async def test_a_stray_line_is_quoted_and_the_check_goes_on():
    results = await judge(faulty("transport.stdout"), "prompt.text")
    assert '"Reference agent ready"' in results["transport.stdout"].detail
    assert results["turn.text"].status == "pass"


async def test_an_agent_that_calls_another_host_is_not_taken_for_one_without_a_model():
    env = {"ANTHROPIC_BASE_URL": "http://models.invalid"}
    results = await judge(REFERENCE, "prompt.text", engine=need_engine("bubblewrap"), env=env)
    assert (results["turn.text"].verdict, with_status(results, "fail")) == ("incomplete", {})
    assert "It tried to reach models.invalid" in results["turn.text"].detail


async def test_escape_sequences_and_given_secrets_stay_out_of_the_reports(tmp_path):
    (script := tmp_path / "agent.sh").write_text('printf "\\033]0;$MY_TOKEN\\n" | tee /dev/stderr')
    options = ["--engine", "process", "--env", "MY_TOKEN=hunter2hunter2", "--html", tmp_path / "report.html"]
    done, report = await check_command(tmp_path, *options, "--", "sh", script)
    assert (done.exit_code, "<hidden>" in done.stdout, "\x1b" in done.stdout) == (1, True, False)
    assert "hunter2" not in f"{done}{report}{(tmp_path / 'report.html').read_text()}"


async def test_an_interrupt_ends_the_agent():
    name = unique()
    agent = python("import time; time.sleep(600)", name)
    check = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "harness", "check", "--engine", "process", "--timeout", "600", "--", *agent),
        stdout=asyncio.subprocess.DEVNULL,
    )
    await eventually(lambda: len(processes_with(name)) > 1)
    check.send_signal(signal.SIGINT)
    assert await check.wait() == 2
    assert processes_with(name) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give the agent's command after `--`"),
        (["--env", "NAME", "true"], "must be NAME=VALUE"),
        (["--log", "a", "true"], "takes neither a command"),
        (["--timeout", "0", "true"], "must be a positive number"),
        (["--mount", AGENTS / "nothing", "true"], "there is no such file or folder"),
    ],
)
async def test_bad_usage_is_explained(arguments, message):
    done = await harness_command("check", *map(str, arguments))
    assert (done.exit_code, message in done.stderr) == (2, True), done.stderr


@pytest.mark.soak
async def test_the_drafted_profile_takes_host_tools_round_a_broken_stdio_transport(tmp_path):
    results = await judge(faulty("mcp.stdio"), "harness.host-tools", timeout=5, emit_profile=tmp_path / "profile.toml")
    assert (list(with_status(results, "fail")), results["harness.host-tools"].status) == (["mcp.stdio"], "pass")
    assert 'host_tool_mcp_transport = "http"' in (tmp_path / "profile.toml").read_text()
