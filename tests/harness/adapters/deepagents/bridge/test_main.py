"""The bridge as a process."""

import subprocess

import psutil

from tests.support.engines import eventually


async def test_the_fork_server_has_one_thread_so_it_can_fork(standby):
    # The kernel lists a thread for a moment after it has been joined.
    await eventually(lambda: psutil.Process(standby.pid).num_threads() == 1, seconds=5)


def test_the_bridge_names_a_missing_flag(standby):
    done = subprocess.run(f"{standby.bridge_command} --workdir /", shell=True, capture_output=True, text=True)
    assert (done.returncode, "--bridge-state-dir" in done.stderr) == (1, True)
