import subprocess

from tests.support.check import REFERENCE


def test_the_agent_exits_when_it_has_no_input():
    done = subprocess.run(REFERENCE, stdin=subprocess.DEVNULL, capture_output=True, timeout=20, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
