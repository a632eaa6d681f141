"""What the guest does with its privileges before any command runs, and how it then gives them up. Linux only."""

from __future__ import annotations

import ctypes
import os
import re
import stat
import struct
import sys

from .requests import Isolation, SandboxAccount

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
PR_SET_DUMPABLE, PR_SET_SECCOMP, PR_CAPBSET_DROP, PR_SET_CHILD_SUBREAPER = 4, 22, 24, 36
SECCOMP_MODE_FILTER = 2
CAP_NET_ADMIN = 12
CAPABILITY_VERSION_3 = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


def adopt_orphans() -> None:
    """Keep daemons among the guest's descendants, where stopping finds them."""
    if sys.platform == "linux":
        _prctl(PR_SET_CHILD_SUBREAPER, 1)


def prepare(isolation: Isolation) -> None:
    """Write the sandbox's system files, and gain the right to set up its network."""
    for path, content in isolation["files"].items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        _write(path, content)
    if account := isolation.get("account"):
        _add_account(account)
    else:
        # bubblewrap keeps its own network namespace out of an ordinary user's reach, so the guest makes one inside it.
        uid, gid = os.getuid(), os.getgid()
        _check(_libc.unshare(CLONE_NEWUSER | CLONE_NEWNET), "unshare")
        _write("/proc/self/setgroups", "deny")
        _write("/proc/self/uid_map", f"{uid} {uid} 1")
        _write("/proc/self/gid_map", f"{gid} {gid} 1")


def drop_privileges(isolation: Isolation) -> None:
    """Become the sandbox's user, with no capability. Raises `OSError` if the kernel refuses."""
    account = isolation.get("account")
    # With sudo, root keeps a container's usual capabilities; nobody can ever change the network again.
    has_sudo = account is not None and account["sudo"]
    dropped = [CAP_NET_ADMIN] if has_sudo else list(range(64))
    for capability in dropped:
        _libc.prctl(PR_CAPBSET_DROP, ctypes.c_ulong(capability), 0, 0, 0)  # fails past the kernel's last one
    if account:
        os.setgroups([])
        os.setgid(account["gid"])
        os.setuid(account["uid"])
    _check(_libc.capset(struct.pack("Ii", CAPABILITY_VERSION_3, 0), bytes(24)), "capset")
    _prctl(PR_SET_DUMPABLE, 0)  # hides the guest's stream and memory from commands
    if account:
        _guard_mounts(account)


def _guard_mounts(account: SandboxAccount) -> None:
    for path, error in account.get("mustWrite", {}).items():
        if not os.access(path, os.W_OK):
            raise OSError(error)
    if account.get("forbidSetuid"):
        from .setuid import seccomp_filter

        code = seccomp_filter(os.uname().machine)
        buffer = ctypes.create_string_buffer(code)
        program = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
        _check(_libc.prctl(PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), program, 0, 0), "seccomp")


def _add_account(account: SandboxAccount) -> None:
    name, uid, gid = account["name"], account["uid"], account["gid"]
    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    for row in _rows("/etc/passwd"):
        if row[:2] == [name, "*"] and row[5:6] == [account["home"]] and row[2] != str(uid):
            _take_over(account, int(row[2]))
    _put_entry("/etc/passwd", [name, "*", str(uid), str(gid), "", account["home"], shell])
    _put_entry("/etc/group", [name, "*", str(gid), ""])
    for directory in account["directories"]:
        new = not os.path.exists(directory)
        os.makedirs(directory, exist_ok=True)
        # Before a restart, a workload may have put a link to a system directory in its place.
        if (new or os.path.realpath(directory) == directory) and os.stat(directory).st_uid != uid:
            os.chown(directory, uid, gid)
    if os.path.isdir("/etc/sudoers.d"):
        rules = f"Defaults !secure_path, !use_pty, !fqdn, !pam_acct_mgmt\n{name} ALL=(ALL:ALL) NOPASSWD:SETENV: ALL\n"
        _write("/etc/sudoers.d/harness", rules if account["sudo"] else "")


def _take_over(account: SandboxAccount, former_uid: int) -> None:
    """Give the user its files in a snapshot that was saved under another uid. Nothing that is mounted is touched."""
    with open("/proc/self/mountinfo", errors="surrogateescape") as file:
        mounted = {re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), line.split(" ")[4]) for line in file}
    paths = [path for path in account["directories"] if os.path.realpath(path) == path and os.path.exists(path)]
    while paths:
        path = paths.pop()
        if path in mounted:
            continue
        found = os.lstat(path)
        if found.st_uid == former_uid:
            os.lchown(path, account["uid"], account["gid"])
        if stat.S_ISDIR(found.st_mode):
            paths += [os.path.join(path, name) for name in os.listdir(path)]


def _rows(path: str) -> list[list[str]]:
    with open(path) as file:
        return [line.split(":") for line in file.read().splitlines()]


def _put_entry(path: str, fields: list[str]) -> None:
    """Add a line to an account file, in place of any with the same name or number. Root's stays, and comes second."""
    rows = _rows(path)
    if not any(row[:3] == fields[:3] and row[5:] == fields[5:] for row in rows):
        kept = [row for row in rows if row[0] == "root" or (row[0] != fields[0] and row[2:3] != fields[2:3])]
        rows = [fields, *kept] if fields[2] == "0" else [*kept, fields]
        _write(path, "".join(":".join(row) + "\n" for row in rows))


def _write(path: str, content: str) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.write(content)


def _prctl(option: int, value: int) -> None:
    _check(_libc.prctl(option, ctypes.c_ulong(value), 0, 0, 0), "prctl")


def _check(result: int, call: str) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), f"{call}: {os.strerror(ctypes.get_errno())}")
