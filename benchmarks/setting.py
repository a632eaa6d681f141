"""What both stacks are given."""

import asyncio
import os
import shlex
import statistics
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from subprocess import PIPE
from typing import Any

HERE = Path(__file__).parent
BUILD = HERE.parent / "build"

# Installed by a command, the one source that both stacks have and that needs no registry.
_INSTALL = f"""mkdir -p ~/.local/bin
printf %s {shlex.quote((HERE / "agent.mjs").read_text())} > ~/.local/bin/agent.mjs
printf '#!/bin/sh\\nexec node "$0.mjs" "$@"\\n' > ~/.local/bin/agent
chmod +x ~/.local/bin/agent"""

ACP_SETTINGS: dict[str, Any] = {
    "harnessId": "bench",
    "source": {"type": "install-command", "command": _INSTALL},
    "executable": "agent",
    "modelMapping": {"type": "session-config-option", "path": "model"},
}


def now() -> float:
    """Epoch milliseconds, the clock that the agent stamps its messages with."""
    return time.time() * 1000


async def time_of(work: Awaitable[object]) -> float:
    start = time.perf_counter()
    await work
    return (time.perf_counter() - start) * 1000


async def median_time(work: Callable[[], Awaitable[object]], repeats: int) -> float:
    return statistics.median([await time_of(work()) for _ in range(repeats)])


def peak_megabytes(pid: int | str) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


async def output_of(*command: object, **env: str) -> bytes:
    process = await asyncio.create_subprocess_exec(*map(str, command), stdout=PIPE, stderr=PIPE, env=os.environ | env)
    stdout, stderr = await process.communicate()
    if process.returncode:
        raise RuntimeError(f"{command[:3]} exited with code {process.returncode}:\n{stderr.decode()}")
    return stdout
