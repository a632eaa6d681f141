"""What mypy says of a user's file. Each wrong use beside this one has an ignore, and an unused ignore is an error."""

import subprocess
import sys
from pathlib import Path

from tests.support.needs import ROOT


def test_mypy_accepts_the_right_uses_and_flags_each_wrong_one():
    files = sorted(Path(__file__).parent.glob("*_usage.py"))
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", *files]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == f"Success: no issues found in {len(files)} source files\n", done.stdout + done.stderr
    assert all("# type: ignore[" in path.read_text() for path in files)
