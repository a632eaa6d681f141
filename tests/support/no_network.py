"""`python no_network.py FD COUNT COMMAND...` becomes the command, with a new loopback as its only network.

First it sends COUNT unused sockets of that network over the Unix socket FD, so that a test can listen there.
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1

uid, gid = os.getuid(), os.getgid()
if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWUSER | CLONE_NEWNET):
    sys.exit(f"Cannot leave the network: {os.strerror(ctypes.get_errno())}")
Path("/proc/self/setgroups").write_text("deny")
Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
spare = [socket.socket() for _ in range(int(sys.argv[2]))]
fcntl.ioctl(spare[0], SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
# Below the usual range, so that the numbers of the host's ports are free here.
Path("/proc/sys/net/ipv4/ip_local_port_range").write_text("10000 30000")
with socket.socket(fileno=int(sys.argv[1])) as test:
    socket.send_fds(test, [b"."], [one.fileno() for one in spare])
os.execv(sys.argv[3], sys.argv[3:])
