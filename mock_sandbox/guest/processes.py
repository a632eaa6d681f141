"""Process trees and limits, for the guest and the supervisor."""

from __future__ import annotations

import os
import resource
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress

OPEN_FILES = 8192


def allow_many_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))


def descendants(root: int) -> list[int]:
    """Every live process under `root`, also those that left its process group."""
    children: dict[int, list[int]] = {}
    for pid, parent in _live_processes():
        children.setdefault(parent, []).append(pid)
    found = children.pop(root, [])
    for pid in found:
        found.extend(children.pop(pid, []))
    return found


def send(targets: Iterable[int], number: int = signal.SIGKILL) -> None:
    """Signal processes, or process groups where the id is negative."""
    for target in targets:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(target, number)


def proc_files(name: str) -> Iterator[tuple[int, bytes]]:
    """Each process's `/proc/<pid>/<name>`, on Linux."""
    for entry in os.listdir("/proc") if sys.platform == "linux" else ():
        if entry.isdigit():
            with suppress(OSError), open(f"/proc/{entry}/{name}", "rb", buffering=0) as file:
                yield int(entry), file.read()


def _live_processes() -> Iterator[tuple[int, int]]:
    if sys.platform == "linux":
        lines = [b"%d%s" % (pid, stat.rpartition(b")")[2]) for pid, stat in proc_files("stat") if stat]
    else:
        lines = subprocess.check_output(["/bin/ps", "-axo", "pid=,stat=,ppid="]).splitlines()
    for line in lines:
        pid, state, parent = line.split(maxsplit=3)[:3]
        if not state.startswith(b"Z"):
            yield int(pid), int(parent)
