"""A process in the sandbox whose standard streams, and one child, are controlled from outside. Standard library only.

It stands in for an ACP agent or a bridge. It announces `PORT SECRET` on the pipe named by its first argument, and
serves the one connection that presents the secret. Each line on that connection starts with a tag:

    tag  sent by the proxy                         sent to the proxy
    h    its first line: {"argv", "env", "cwd"}
    i    a line of its standard input              a line for its standard output
    e                                              a line for its standard error
    s                                              start the child: {"argv", "env"}
    c    a line of the child's output              a line for the child's input
    x    the child has exited with this code       exit with this code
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


class _StdioProxy:
    def __init__(self, pipe: str) -> None:
        self._lock = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None
        secret = os.urandom(16).hex().encode()
        with socket.create_server(("127.0.0.1", 0)) as server:
            server.settimeout(_CONNECT_SECONDS)
            announcement = b"%d %s\n" % (server.getsockname()[1], secret)
            os.write(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), announcement)
            self._link = server.accept()[0]
        self._link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._commands = self._link.makefile("rb")
        if not hmac.compare_digest(self._commands.readline(64).strip(), secret):
            sys.exit("The stdio proxy was given a wrong secret")

    def run(self) -> NoReturn:
        self._send(b"h", json.dumps({"argv": sys.argv[2:], "env": dict(os.environ), "cwd": os.getcwd()}).encode())
        if not stat.S_ISCHR(os.fstat(0).st_mode):  # a bridge is started with no input, and outlives that
            threading.Thread(target=self._forward_input).start()
        with suppress(OSError):
            for command in self._commands:
                self._handle(command[:1], command[1:])
        self._exit(0)

    def _handle(self, tag: bytes, data: bytes) -> None:
        if tag == b"x":
            self._exit(int(data))
        elif tag == b"e":
            os.write(2, data)
        elif tag == b"s":
            launch = json.loads(data)
            pipe = subprocess.PIPE
            self._child = subprocess.Popen(launch["argv"], env=os.environ | launch["env"], stdin=pipe, stdout=pipe)
            threading.Thread(target=self._forward_child, args=(self._child,)).start()
        elif tag == b"i":
            _write_now(sys.stdout.buffer, data)
        elif self._child and self._child.stdin:
            _write_now(self._child.stdin, data)

    def _forward_input(self) -> None:
        self._forward(b"i", sys.stdin.buffer)
        self._exit(0)

    def _forward_child(self, child: "subprocess.Popen[bytes]") -> None:
        assert child.stdout
        self._forward(b"c", child.stdout)
        self._send(b"x", b"%d" % child.wait())

    def _forward(self, tag: bytes, source: IO[bytes]) -> None:
        for line in source:
            self._send(tag, line.rstrip(b"\r\n"))

    def _send(self, tag: bytes, data: bytes) -> None:
        with self._lock, suppress(OSError):
            self._link.sendall(tag + data + b"\n")

    def _exit(self, code: int) -> NoReturn:
        if self._child:
            self._child.kill()
        os._exit(code)


def _write_now(sink: IO[bytes], data: bytes) -> None:
    sink.write(data)
    sink.flush()


if __name__ == "__main__":
    _StdioProxy(sys.argv[1]).run()
