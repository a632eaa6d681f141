import asyncio
import subprocess
from unittest.mock import Mock

from harness.adapters.deepagents.bridge.tools.shell import Shell
from tests.support.acp import is_gone
from tests.support.engines import eventually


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
    await eventually(lambda: is_gone(int((tmp_path / "pid").read_text())), seconds=10)
