import asyncio
import subprocess
from unittest.mock import Mock

import psutil

from harness.adapters.deepagents.bridge.tools.shell import Shell
from tests.support.engines import eventually


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_a_command_that_is_cancelled_while_it_starts_leaves_no_child(tmp_path, monkeypatch):
    start = subprocess.Popen

    def start_slowly(*args, **kwargs):
        """The cancel comes once the command has a child, and before asyncio has connected its pipes."""
        process = start(*args, **kwargs)
        process.stdout.read(1)
        running.cancel()
        return process

    monkeypatch.setattr(subprocess, "Popen", start_slowly)
    shell = Shell(str(tmp_path), str(tmp_path), Mock(mark={}))
    running = asyncio.create_task(shell.run("sleep 30 & echo $! > pid; echo; wait", None))
    await asyncio.wait([running], timeout=10)
    assert running.cancelled()
    await eventually(lambda: has_ended(int((tmp_path / "pid").read_text())), seconds=10)
