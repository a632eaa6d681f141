"""Runs the check for action.yml, and tells GitHub its verdict."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

SUBCOMMANDS = {"agent": "check", "client": "check-client"}
VERDICTS = {0: "pass", 1: "fail"}


def main() -> int:
    """Return the check's exit code."""
    role = os.environ["INPUT_ROLE"]
    if role not in SUBCOMMANDS:
        sys.exit(f"role must be agent or client, not {role!r}")
    folder = Path(os.environ["RUNNER_TEMP"], "acp-report")
    reports = [f"--html={folder}/report.html", f"--json={folder}/report.json", f"--junit={folder}/junit.xml"]
    options = shlex.split(os.environ["INPUT_OPTIONS"])
    command = shlex.split(os.environ["INPUT_COMMAND"])
    # The report quotes the program under test, whose words must not be taken for workflow commands.
    token = os.urandom(16).hex()
    print(f"::stop-commands::{token}", flush=True)
    code = subprocess.call(
        [sys.executable, "-P", "-m", "harness", SUBCOMMANDS[role], *reports, *options, "--", *command]
    )
    print(f"::{token}::")
    with Path(os.environ["GITHUB_OUTPUT"]).open("a") as outputs:
        outputs.write(f"verdict={VERDICTS.get(code, 'incomplete')}\n")
    return code


if __name__ == "__main__":
    sys.exit(main())
