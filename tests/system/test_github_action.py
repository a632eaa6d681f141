"""The action's own step, run with the variables that GitHub gives it."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.check import faulty
from tests.support.needs import ROOT

ACTION = ROOT / ".github" / "actions" / "check"


@pytest.mark.slow
def test_the_action_fails_with_the_check_and_leaves_its_reports(tmp_path):
    action = yaml.safe_load((ACTION / "action.yml").read_text())
    inputs = {name: about["default"] for name, about in action["inputs"].items()}
    inputs |= {"command": shlex.join(faulty("turn.text")), "options": "--engine process -k 'turn.text'"}
    [step] = [step for step in action["runs"]["steps"] if step.get("id") == "check"]
    env = {name: inputs[value.split()[1].removeprefix("inputs.")] for name, value in step["env"].items()}
    env |= {"RUNNER_TEMP": tmp_path, "GITHUB_ACTION_PATH": ACTION, "GITHUB_OUTPUT": tmp_path / "output"}
    (tmp_path / "harness-kit").symlink_to(Path(sys.prefix))
    done = subprocess.run(["bash", "-ec", step["run"]], env=os.environ | env, capture_output=True, text=True)
    assert (done.returncode, (tmp_path / "output").read_text()) == (1, "verdict=fail\n"), done.stderr
    assert done.stdout.startswith("::stop-commands::") and "FAILED turn.text" in done.stdout
    assert sorted(os.listdir(tmp_path / "acp-report")) == ["junit.xml", "report.html", "report.json"]
