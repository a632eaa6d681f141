"""Programs that fork from one loaded copy of the source tree, so that slow imports are paid for once."""

import shlex
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.needs import ROOT


@contextmanager
def loaded(module, home):
    """The fork server of a module that has `main(argv)`. Its `command` runs that function."""
    boot, socket = [sys.executable, str(ROOT / "harness/bridge/boot.py"), module], home / "standby.sock"
    env = {"HOME": home, "PYTHONPATH": ROOT}
    with subprocess.Popen([*boot, "--standby", socket], stdout=subprocess.PIPE, env=env) as process:
        try:
            assert b"bridge-standby" in process.stdout.readline()
            process.command = ["env", f"HARNESS_BRIDGE_STANDBY={socket}", *boot]
            process.bridge_command = shlex.join(process.command)
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="session")
def standby(tmp_path_factory):
    """The Deep Agents bridge."""
    with loaded("harness.adapters.deepagents.bridge.main", tmp_path_factory.mktemp("standby")) as process:
        yield process
