"""A process in the sandbox whose standard streams, and one child, are worked from outside. Standard library only.

It stands in for an ACP agent or a bridge. It announces `PORT SECRET` on the pipe named by its first argument, and
serves the one connection that presents the secret. Each line on that connection starts with a tag:

    i  a line of its standard input (outward) or output (inward)      s  start the child: {"argv", "env"}
    c  a line of the child's output (outward) or input (inward)       x  exit with this code, or the child has
    h  its first line: {"argv", "env", "cwd"}                         e  a line for its standard error
"""

import hmac
import json
import os
import socket
import stat
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO, NoReturn

_CONNECT_SECONDS = 120


class Puppet:
    def __init__(self, pipe: str) -> None:
        self._lock = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None
        secret = os.urandom(16).hex().encode()
        with socket.create_server(("127.0.0.1", 0)) as server:
            server.settimeout(_CONNECT_SECONDS)
            os.write(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), b"%d %s\n" % (server.getsockname()[1], secret))
            self._link = server.accept()[0]
        self._link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._orders = self._link.makefile("rb")
        if not hmac.compare_digest(self._orders.readline(64).strip(), secret):
            sys.exit("The puppet was given a wrong secret")

    def run(self) -> NoReturn:
        self._send(b"h", json.dumps({"argv": sys.argv[2:], "env": dict(os.environ), "cwd": os.getcwd()}).encode())
        if not stat.S_ISCHR(os.fstat(0).st_mode):  # a bridge is started with no input, and outlives that
            threading.Thread(target=self._pass_input).start()
        with suppress(OSError):
            for order in self._orders:
                self._obey(order[:1], order[1:])
        self._exit(0)

    def _obey(self, tag: bytes, data: bytes) -> None:
        if tag == b"x":
            self._exit(int(data))
        elif tag == b"e":
            os.write(2, data)
        elif tag == b"s":
            launch = json.loads(data)
            pipe = subprocess.PIPE
            self._child = subprocess.Popen(launch["argv"], env=os.environ | launch["env"], stdin=pipe, stdout=pipe)
            threading.Thread(target=self._pass_child, args=(self._child,)).start()
        elif sink := sys.stdout.buffer if tag == b"i" else self._child and self._child.stdin:
            sink.write(data)
            sink.flush()

    def _pass_input(self) -> None:
        self._pass(b"i", sys.stdin.buffer)
        self._exit(0)

    def _pass_child(self, child: "subprocess.Popen[bytes]") -> None:
        assert child.stdout
        self._pass(b"c", child.stdout)
        self._send(b"x", b"%d" % child.wait())

    def _pass(self, tag: bytes, source: IO[bytes]) -> None:
        for line in source:
            self._send(tag, line.rstrip(b"\r\n"))

    def _send(self, tag: bytes, data: bytes) -> None:
        with self._lock, suppress(OSError):
            self._link.sendall(tag + data + b"\n")

    def _exit(self, code: int) -> NoReturn:
        if self._child:
            self._child.kill()
        os._exit(code)


if __name__ == "__main__":
    Puppet(sys.argv[1]).run()
