"""A fork server that keeps a bridge loaded, so that its imports are paid for ahead of time and only once.

A launch hands over its flags, environment and standard streams, then stands in for the forked bridge until that exits.
"""

import marshal
import os
import select
import signal
import socket
from contextlib import suppress


def hand_over(socket_path: str, flags: list[str]) -> None:
    """Exit with the forked bridge's status. Returns only if nothing listens on the socket."""
    directory = os.getcwd()
    with socket.socket(socket.AF_UNIX) as link:
        try:
            link.connect(_enter_directory_of(socket_path))
        except OSError:
            return
        finally:
            os.chdir(directory)
        socket.send_fds(link, [b"\0"], [0, 1, 2])
        link.sendall(marshal.dumps((flags, dict(os.environ), directory)))
        signal.signal(signal.SIGTERM, lambda *_: link.send(b"\0"))
        os._exit((link.recv(1) or b"\1")[0])


def stand_by(socket_path: str) -> list[str]:
    """Serve launches for ever. Returns, with its flags, only in a forked bridge."""
    listener = socket.socket(socket.AF_UNIX)
    name = _enter_directory_of(socket_path)
    if os.path.exists(name):
        os.unlink(name)
    listener.bind(name)
    os.chmod(name, 0o600)
    listener.listen(64)
    exits, notifier = socket.socketpair()
    notifier.setblocking(False)
    signal.set_wakeup_fd(notifier.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    print('{"type":"bridge-standby"}', flush=True)
    links: dict[socket.socket, int] = {}
    while True:
        ready = select.select([listener, exits, *links], [], [])[0][0]
        if ready is exits:
            exits.recv(4096)
            for pid, status in _reap():
                for link in [link for link, child in links.items() if child == pid]:
                    del links[link]
                    with link, suppress(OSError):
                        link.send(bytes([status]))
        elif ready is not listener:
            # A bridge shares its stand-in's fate: a byte says that it was asked to stop, and silence that it is dead.
            if _read_byte(ready):
                os.kill(links[ready], signal.SIGTERM)
            else:
                os.kill(links.pop(ready), signal.SIGKILL)
                ready.close()
        elif request := _take_request(link := listener.accept()[0]):
            streams, (flags, environment, directory) = request
            if child := os.fork():
                links[link] = child
                for stream in streams:
                    os.close(stream)
                continue
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (listener, exits, notifier, link, *links):
                inherited.close()
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
                os.close(stream)
            os.environ.clear()
            os.environ.update(environment)
            os.chdir(directory)
            return flags


def _take_request(link: socket.socket) -> tuple[list[int], tuple[list[str], dict[str, str], str]] | None:
    streams = socket.recv_fds(link, 1, 3)[1]
    try:
        with link.makefile("rb") as reader:
            return streams, marshal.load(reader)
    except (EOFError, OSError):
        for descriptor in (*streams, link.detach()):
            os.close(descriptor)
        return None


def _read_byte(link: socket.socket) -> bytes:
    with suppress(OSError):
        return link.recv(1)
    return b""


def _reap() -> list[tuple[int, int]]:
    """Each child that has ended, with its status as a shell reports it."""
    ended = []
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(child[1])
            ended.append((child[0], code if code >= 0 else 128 - code))
    return ended


def _enter_directory_of(socket_path: str) -> str:
    """A socket's address holds only about 100 bytes, so it is used by its bare name."""
    directory, name = os.path.split(os.path.abspath(socket_path))
    os.chdir(directory)
    return name
