"""A seccomp filter that keeps a process and its children from setting the setuid or setgid bit of any file.

A file that the sandbox's user makes in a mapped mount is root's on the host, where that bit would make anyone root.
"""

from __future__ import annotations

import errno
import stat
import struct

# For each machine: its AUDIT_ARCH, and the calls that take a mode, each with that argument's position.
_MACHINES = {
    # open, creat, chmod, fchmod, mknod, openat, mknodat, fchmodat, fchmodat2
    "x86_64": (0xC000003E, {2: 2, 85: 1, 90: 1, 91: 1, 133: 1, 257: 3, 259: 2, 268: 2, 452: 2}),
    # mknodat, fchmod, fchmodat, openat, fchmodat2
    "aarch64": (0xC00000B7, {33: 2, 52: 1, 53: 2, 56: 3, 452: 2}),
}
_OPAQUE_CALLS = (425, 437)  # io_uring_setup and openat2 keep the mode where a filter cannot read it
_X32_CALL = 0x40000000

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # offsets in `struct seccomp_data`
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000


def seccomp_filter(machine: str) -> bytes:
    """The BPF program. Raises `OSError` for a machine whose calls are not listed."""
    if machine not in _MACHINES:
        raise OSError(f"Setuid files cannot be kept out of a writable mount on {machine}. Run as an ordinary user.")
    architecture, calls = _MACHINES[machine]
    missing = _step(_RETURN, _FAIL | errno.ENOSYS)
    steps = [_step(_LOAD, _ARCHITECTURE), _step(_IF_EQUAL, architecture, skip_if_so=1), missing]
    steps += [_step(_LOAD, _NUMBER), _step(_IF_ANY_BIT, _X32_CALL, skip_if_not=1), missing]
    for number in _OPAQUE_CALLS:
        steps += [_step(_IF_EQUAL, number, skip_if_not=1), missing]
    for number, position in calls.items():
        steps += [
            _step(_IF_EQUAL, number, skip_if_not=4),
            _step(_LOAD, _ARGUMENTS + 8 * position),
            _step(_IF_ANY_BIT, stat.S_ISUID | stat.S_ISGID, skip_if_not=1),
            _step(_RETURN, _FAIL | errno.EPERM),
            _step(_RETURN, _ALLOW),
        ]
    return b"".join([*steps, _step(_RETURN, _ALLOW)])


def _step(operation: int, value: int, skip_if_so: int = 0, skip_if_not: int = 0) -> bytes:
    return struct.pack("HBBI", operation, skip_if_so, skip_if_not, value)
