"""A bridge process that another handle spawned. All that this one has of it is its pid."""

import asyncio
import re
import shlex
from contextlib import suppress

from harness.bridge.host.process import KILL_SECONDS
from harness.errors import BridgeError, SandboxError
from harness.sandbox.contract import Sandbox

# Only a process that has the state directory open is the bridge: its pid may have passed to another.
_END = """
is_bridge() {{ for fd in /proc/{pid}/fd/*; do [ "$fd" -ef {state_dir} ] && return; done; return 1; }}
waits={waits}
while is_bridge; do [ $((waits -= 1)) -ge 0 ] || kill -s KILL {pid}; sleep {pause}; done
"""
_FIND = """
grep -qs '"done"' {state_dir}/bridge-meta.json && exit
for fd in /proc/[0-9]*/fd/*; do [ "$fd" -ef {state_dir} ] && echo "$fd"; done
"""
_PAUSE_SECONDS = 0.01


class AttachedProcess:
    """Has the methods of `BridgeProcess` that a running bridge needs. Without a valid `pid`, they do nothing."""

    def __init__(self, sandbox: Sandbox, bridge_type: str, state_dir: str, pid: object) -> None:
        self._sandbox = sandbox
        self._type = bridge_type
        self._state_dir = shlex.quote(state_dir)
        self._pid = pid if isinstance(pid, int) and pid > 0 else None

    async def explain_exit(self) -> BridgeError | None:
        """An error that says that the bridge has ended, or None if it may still be running."""
        if not self._pid:
            return None
        try:
            probe = await self._sandbox.run(f"kill -0 {self._pid}")
        except SandboxError as error:
            return BridgeError(f"The {self._type} bridge was lost with its sandbox ({error}).")
        return BridgeError(f"The {self._type} bridge has exited.") if probe.exit_code else None

    async def end(self, grace_seconds: float = 0) -> None:
        """Kill the bridge unless it exits by itself first, or its lock would keep the next one out."""
        if self._pid:
            waits = round(grace_seconds / _PAUSE_SECONDS)
            script = _END.format(pid=self._pid, state_dir=self._state_dir, waits=waits, pause=_PAUSE_SECONDS)
            with suppress(SandboxError, TimeoutError):
                async with asyncio.timeout(2 * grace_seconds + KILL_SECONDS):
                    await self._sandbox.run(script)

    async def release(self) -> None:
        """Nothing is being watched."""


async def find_bridges(sandbox: Sandbox, bridge_type: str, state_dir: str) -> list[AttachedProcess]:
    """The bridges that run from `state_dir`. They are found by their lock, as each launch overwrites the meta file."""
    found = await sandbox.run(_FIND.format(state_dir=shlex.quote(state_dir)))
    pids = set(re.findall(r"^/proc/(\d{1,10})/", found.stdout, re.MULTILINE))
    return [AttachedProcess(sandbox, bridge_type, state_dir, int(pid)) for pid in pids]
