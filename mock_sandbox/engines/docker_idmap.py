"""A program that root runs to cover a container's mounts with ID-mapped ones, which Docker has no option for.

In each, the ids of the mount's owner and of the container's user are swapped. The new mounts exist only in the
container's namespace and go with it. It is a program as it enters that namespace, after which it can import nothing.
It reads its job as JSON, and prints the cause for each target that it has left as it was.
"""

import ctypes
import json
import os
import signal
import struct
import sys
from pathlib import Path
from typing import Any

CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
OPEN_TREE, MOVE_MOUNT, MOUNT_SETATTR = 428, 429, 442
OPEN_TREE_CLONE, AT_EMPTY_PATH, AT_RECURSIVE = 0x1, 0x1000, 0x8000
MOUNT_ATTR_NOSUID, MOUNT_ATTR_NODEV, MOUNT_ATTR_IDMAP = 0x2, 0x4, 0x100000
MOVE_MOUNT_EMPTY_PATHS = 0x4 | 0x40
ALL_IDS = 2**32 - 1

_libc = ctypes.CDLL(None, use_errno=True)


def _map_all(job: dict[str, Any]) -> dict[str, str]:
    owners = {target: os.stat(source) for target, source in sorted(job["sources"].items())}  # parents first
    owners = {target: found for target, found in owners.items() if found.st_uid != job["uid"]}
    try:
        container = _mount_namespace(job["pid"], job["id"])
        maps = {target: _swapping(found, job["uid"], job["gid"]) for target, found in owners.items()}
        _check(_libc.setns(container, CLONE_NEWNS), "setns")
    except OSError as error:
        return dict.fromkeys(owners, str(error))
    failures = {}
    for target, found in owners.items():
        try:
            _cover(target, found, maps[target])
        except OSError as error:
            failures[target] = str(error)
    return failures


def _mount_namespace(pid: int, container_id: str) -> int:
    """The pid of an engine on another machine, or in another pid namespace, means some other process here."""
    process = Path(f"/proc/{pid}")
    if sys.platform != "linux" or not process.exists() or container_id not in (process / "cgroup").read_text():
        raise OSError("the container does not run on this system")
    if (process / "uid_map").read_text() != Path("/proc/self/uid_map").read_text():
        raise OSError("the engine remaps users")
    return os.open(process / "ns" / "mnt", os.O_RDONLY)


def _swapping(owner: os.stat_result, uid: int, gid: int) -> int:
    """A user namespace that holds the map. Only a process can make one, so a child lives for that long."""
    child = os.fork()
    if not child:
        if _libc.unshare(CLONE_NEWUSER) == 0:
            signal.raise_signal(signal.SIGSTOP)
        os._exit(1)
    if not os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1]):
        raise OSError("user namespaces are not allowed")
    try:
        Path(f"/proc/{child}/uid_map").write_text(_swap(owner.st_uid, uid))
        Path(f"/proc/{child}/gid_map").write_text(_swap(owner.st_gid, gid))
        return os.open(f"/proc/{child}/ns/user", os.O_RDONLY)
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def _swap(one: int, other: int) -> str:
    low, high = sorted((one, other))
    ranges = {(0, 0, low), (low, high, 1), (low + 1, low + 1, high - low - 1), (high, low, 1)}
    ranges.add((high + 1, high + 1, ALL_IDS - high - 1))
    return "".join(f"{inside} {outside} {count}\n" for inside, outside, count in ranges if count > 0)


def _cover(target: str, source: os.stat_result, id_map: int) -> None:
    place = os.open(target, os.O_PATH)
    if not os.path.samestat(os.fstat(place), source):
        raise OSError("the engine has mounted something else there")
    # The copy has the mounts inside it, and keeps `read_only`. Only its top is mapped.
    copy = _syscall(OPEN_TREE, place, b"", OPEN_TREE_CLONE | AT_EMPTY_PATH | AT_RECURSIVE)
    attributes = struct.pack("4Q", MOUNT_ATTR_IDMAP | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV, 0, 0, id_map)
    _syscall(MOUNT_SETATTR, copy, b"", AT_EMPTY_PATH, attributes, len(attributes))
    _syscall(MOVE_MOUNT, copy, b"", place, b"", MOVE_MOUNT_EMPTY_PATHS)


def _syscall(*arguments: int | bytes) -> int:
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    return _check(_libc.syscall(*words), "ID-mapped mount")


def _check(result: int, what: str) -> int:
    if result < 0:
        raise OSError(f"{what}: {os.strerror(ctypes.get_errno())}")
    return result


if __name__ == "__main__":
    print(json.dumps(_map_all(json.load(sys.stdin))))
