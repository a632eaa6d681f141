"""Finding processes both ways: through /proc, and through `ps` as on macOS."""

import asyncio
import os
import subprocess
import sys

import pytest

from mock_sandbox.guest import processes
from tests.support.engines import unique


@pytest.fixture(params=["linux", "darwin"] if sys.platform == "linux" else ["darwin"], autouse=True)
def platform(request, monkeypatch):
    monkeypatch.setattr(processes, "HAS_PROC", request.param == "linux")


async def test_a_process_with_no_children_has_no_descendants():
    program = f"""
import os
from mock_sandbox.guest import processes
processes.HAS_PROC = {processes.HAS_PROC}
print(processes.descendants(os.getpid()))"""
    assert await asyncio.to_thread(subprocess.check_output, [sys.executable, "-c", program]) == b"[]\n"


def test_a_process_is_found_by_its_parent_and_by_a_whole_variable():
    value = unique()
    env = {"LONG": "x " * 5000, "MARK": value, "LAST": "é"}
    with subprocess.Popen([sys.executable, "-c", "print(flush=True); input()"], env=env, stdin=-1, stdout=-1) as child:
        child.stdout.readline()
        assert child.pid in processes.descendants(os.getpid())
        assert processes.with_variable("MARK", value) == [child.pid]
        assert processes.with_variable("MARK", value[:-1]) == []
        child.kill()
