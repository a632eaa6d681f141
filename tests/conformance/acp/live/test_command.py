"""What a sandbox shows of this machine to a bare command."""

from pathlib import Path

import pytest

from conformance import AgentCheck
from conformance.acp.live.command import locate
from harness.errors import SettingsError
from tests.support.check import AGENTS, judge
from tests.support.engines import need_engine


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def make(path, content=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    path.chmod(0o755)
    return path


def test_a_script_brings_its_project(home):
    make(home / "agent" / "package.json")
    script = make(home / "agent" / "dist" / "main.js")
    command = locate(["sh", "agent/dist/main.js", "--acp"])
    assert (command.argv[1:], command.mounts) == ([str(script), "--acp"], [home / "agent"])


def test_the_home_directory_is_never_mounted_whole(home):
    script = make(home / "agent.sh", "#!/bin/sh\n")
    assert locate(["./agent.sh"]).mounts == [script]
    assert locate(["sh", "-c", "true"]).mounts == []


def test_a_script_brings_the_environment_of_its_interpreter(home, monkeypatch):
    make(home / "venv" / "pyvenv.cfg")
    make(home / "venv" / "lib" / "python3.11" / "site-packages" / "mine.pth", f"{home}/source\nimport site\n")
    make(home / "source" / "mine.py")
    make(home / "python" / "lib" / "os.py")
    make(home / "python" / "share" / "diary")
    (home / "venv" / "bin").mkdir()
    (home / "venv" / "bin" / "snake").symlink_to(make(home / "python" / "bin" / "snake"))
    monkeypatch.setenv("PATH", str(home / "venv" / "bin"))
    command = locate([str(make(home / "agent" / "run", "#!/usr/bin/env -S snake -u\n"))])
    shown = ["agent", "python/bin/snake", "python/lib", "source", "venv"]
    assert (command.mounts, command.path[0]) == ([home / name for name in shown], str(home / "venv" / "bin"))


def test_a_version_managers_shim_gives_way_to_the_real_program(home):
    real = make(home / ".snakenv" / "versions" / "3" / "snake")
    make(home / ".snakenv" / "bin" / "snakenv", f'#!/bin/sh\n[ "$*" = "which snake" ] && echo {real}')
    command = locate([str(make(home / ".snakenv" / "shims" / "snake"))])
    assert (command.argv, command.mounts) == ([str(real)], [real.parent])


def test_a_file_that_is_not_executable_is_named_as_such(home):
    Path("agent").touch()
    with pytest.raises(SettingsError, match="is not executable"):
        locate(["./agent"])


async def test_the_agent_cannot_write_its_folder_or_see_the_next_one(tmp_path):
    secret = make(tmp_path / "elsewhere" / "secret")
    echo = make(tmp_path / "agent" / "echo.py", (AGENTS / "echo_agent.py").read_text())
    script = make(echo.with_name("run"), f"#!/bin/sh\n! cat {secret} && ! touch {echo} && exec python3 {echo}\n")
    results = await judge([script], "prompt.text", engine=need_engine("bubblewrap"))
    assert results["prompt.text"].status == "pass"


async def test_without_bubblewrap_a_command_runs_unconfined_and_the_report_says_why(monkeypatch):
    monkeypatch.setattr("conformance.acp.live.target.engine_problem", lambda name: "bubblewrap is not installed.")
    suite = AgentCheck([AGENTS / "echo_agent.py"])
    assert (await suite.judge(["prompt.text"]))["prompt.text"].status == "pass"
    assert suite.facts["Engine"].startswith("process, which isolates neither")
    assert "bubblewrap is not installed" in suite.facts["Engine"]


async def test_a_command_can_run_in_docker():
    results = await judge([AGENTS / "echo_agent.py"], "rpc.unknown-method", engine=need_engine("docker"))
    assert results["rpc.unknown-method"].status == "pass"
