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
        status = link.recv(1)
        os._exit(status[0] if status else 1)


def serve_launches(socket_path: str) -> list[str]:
    """Serve launches for ever. Returns, with its flags, only in a forked bridge."""
    listener = _listen(socket_path)
    exits, notifier = socket.socketpair()
    notifier.setblocking(False)
    signal.set_wakeup_fd(notifier.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    print('{"type":"bridge-standby"}', flush=True)
    bridges: dict[socket.socket, int] = {}  # the pid of each launch's bridge, by the link to that launch
    while True:
        readable, _, _ = select.select([listener, exits, *bridges], [], [])
        ready = readable[0]
        if ready is exits:
            exits.recv(4096)
            _report_exits(bridges)
            continue
        if ready is not listener:
            _pass_on_signal(ready, bridges)
            continue
        link, _ = listener.accept()
        request = _take_request(link)
        if not request:
            continue
        streams, (flags, environment, directory) = request
        child = os.fork()
        if child == 0:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (listener, exits, notifier, link, *bridges):
                inherited.close()
            _adopt(streams, environment, directory)
            return flags
        bridges[link] = child
        for stream in streams:
            os.close(stream)


def _listen(socket_path: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    name = _enter_directory_of(socket_path)
    if os.path.exists(name):
        os.unlink(name)
    listener.bind(name)
    os.chmod(name, 0o600)
    listener.listen(64)
    return listener


def _report_exits(bridges: dict[socket.socket, int]) -> None:
    """Send each launch whose bridge has ended the status to exit with."""
    statuses = _reap()
    for link, pid in list(bridges.items()):
        if pid in statuses:
            del bridges[link]
            with link, suppress(OSError):
                link.send(bytes([statuses[pid]]))


def _pass_on_signal(link: socket.socket, bridges: dict[socket.socket, int]) -> None:
    """A byte from a launch says that it was asked to stop, and the end of its link that it is dead."""
    if _read_byte(link):
        os.kill(bridges[link], signal.SIGTERM)
    else:
        os.kill(bridges.pop(link), signal.SIGKILL)
        link.close()


def _adopt(streams: list[int], environment: dict[str, str], directory: str) -> None:
    """Give this process the standard streams, environment and directory of its launch."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(directory)


def _take_request(link: socket.socket) -> tuple[list[int], tuple[list[str], dict[str, str], str]] | None:
    _, streams, _, _ = socket.recv_fds(link, 1, 3)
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


def _reap() -> dict[int, int]:
    """The status of each child that has ended, as a shell reports it, by its pid."""
    statuses = {}
    with suppress(ChildProcessError):
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                break
            code = os.waitstatus_to_exitcode(status)
            statuses[pid] = code if code >= 0 else 128 - code
    return statuses


def _enter_directory_of(socket_path: str) -> str:
    """A socket's address holds only about 100 bytes, so it is used by its bare name."""
    directory, name = os.path.split(os.path.abspath(socket_path))
    os.chdir(directory)
    return name
