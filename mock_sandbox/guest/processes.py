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
HAS_PROC = sys.platform == "linux"


def allow_many_files() -> None:
    """Raise this process's limit on open files, as far as the system lets it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))


def descendants(root: int) -> list[int]:
    """Every live process under `root`, also those that left its process group."""
    return _under([root], dict(_live_processes()))


def of_session(leader: int, others: Iterable[int]) -> list[int]:
    """The live processes that are in the session of `leader` or among `others`, and all those under them."""
    parents = dict(_live_processes())
    roots = parents.keys() & others
    for pid in parents:
        with suppress(OSError):
            if os.getsid(pid) == leader:
                roots.add(pid)
    return list(roots.union(_under(roots, parents)))


def send(targets: Iterable[int], number: int = signal.SIGKILL) -> bool:
    """Signal processes, or process groups where the id is negative. False if one of them is another user's."""
    allowed = True
    for target in targets:
        try:
            os.kill(target, number)
        except PermissionError:
            allowed = False
        except ProcessLookupError:
            pass
    return allowed


def with_variable(name: str, value: str) -> list[int]:
    """The processes that were started with this variable, whose value has no space."""
    found = _proc_files("environ") if HAS_PROC else _ps("axeww", "command=")
    separator = b"\0" if HAS_PROC else b" "
    return [pid for pid, environment in found if f"{name}={value}".encode() in environment.split(separator)]


def _under(roots: Iterable[int], parents: dict[int, int]) -> list[int]:
    children: dict[int, list[int]] = {}
    for pid, parent in parents.items():
        children.setdefault(parent, []).append(pid)
    found = [pid for root in roots for pid in children.pop(root, [])]
    for pid in found:
        found.extend(children.pop(pid, []))
    return found


def _live_processes() -> Iterator[tuple[int, int]]:
    statuses = _proc_files("stat") if HAS_PROC else _ps("ax", "stat=", "ppid=")
    for pid, status in statuses:
        fields = status.rpartition(b")")[2].split(maxsplit=2)
        if fields and not fields[0].startswith(b"Z"):
            yield pid, int(fields[1])


def _proc_files(name: str) -> Iterator[tuple[int, bytes]]:
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{entry}/{name}", "rb", buffering=0) as file:
            yield int(entry), file.read()


def _ps(options: str, *columns: str) -> Iterator[tuple[int, bytes]]:
    """It leaves out `ps` itself, which would look like a child that cannot be killed."""
    command = ["/bin/ps", options]
    for column in ("pid=", *columns):
        command += ["-o", column]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as ps:
        output, _ = ps.communicate()
    for line in output.splitlines():
        pid, _, rest = line.strip().partition(b" ")
        if pid.isdigit() and int(pid) != ps.pid:
            yield int(pid), rest
