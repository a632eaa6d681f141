"""A watcher that kills what a bridge has started once the bridge is gone, even by SIGKILL. Imports are few."""

import os
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from typing import IO

_MARK = "HARNESS_GUARD"

# Its input ends when the bridge does. Its parent exits at once, so killing the bridge's tree does not reach it.
# Where there is /proc, the mark also finds the processes that have left their group, as agents' commands often do.
_SCRIPT = """
exec 3<&0
{
  trap '' HUP INT TERM
  while read -r line; do groups=$line; done
  for group in $groups; do kill -s KILL -- "-$group"; done
  for round in 1 2 3 4 5; do
    marked=$(grep -lsF "$1" /proc/[0-9]*/environ | cut -d / -f 3)
    [ -n "$marked" ] || break
    kill -s KILL $marked
  done
} <&3 &
"""


class Reaper:
    """Kills the process groups that it watches, and all marked processes, on `release` or when this process ends."""

    def __init__(self) -> None:
        self.mark = {_MARK: os.urandom(8).hex()}
        """Add this to the environment of each process to be killed."""
        self._input: IO[bytes] | None = None

    def start(self) -> None:
        """Start the watching shell, unless it runs already."""
        if not self._input:
            mark = f"{_MARK}={self.mark[_MARK]}"
            shell = subprocess.Popen(
                ["/bin/sh", "-c", _SCRIPT, "reaper", mark],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.environ.get("PATH", os.defpath)},
                start_new_session=True,
            )
            shell.wait()
            self._input = shell.stdin

    def watch(self, groups: Iterable[int]) -> None:
        """Name all the process groups to kill. One that has ended must be left out, as its id may be used again."""
        self.start()
        assert self._input
        line = " ".join(map(str, groups))
        with suppress(BrokenPipeError):  # somebody has killed the reaper
            self._input.write(f"{line}\n".encode())

    def release(self) -> None:
        """Have everything killed now. It does not wait for that."""
        if self._input:
            self._input.close()
            self._input = None
