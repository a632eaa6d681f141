"""Docker on another machine. Both SSH and TLS end here in a plain socket, which asyncio can take over."""

import selectors
import socket
import ssl
import subprocess
import threading
from contextlib import AbstractContextManager, suppress

from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

from mock_sandbox.guest.link import CHUNK

# Nobody could answer a prompt of the supervisor's, and a link that has gone silent must end.
_SSH = ("ssh", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=30", "-o", "ServerAliveInterval=15")


def ssh_adapter(host: str, pool_size: int) -> HTTPAdapter:
    """Each connection is the user's own `ssh`, as with the `docker` command. The SDK's way needs paramiko."""

    class Connection(HTTPConnection):
        def connect(self) -> None:
            self.sock, theirs = socket.socketpair()
            command = [*_SSH, "--", host, "docker", "system", "dial-stdio"]
            with theirs:
                ssh = subprocess.Popen(command, stdin=theirs.fileno(), stdout=theirs.fileno(), start_new_session=True)
            threading.Thread(target=ssh.wait, daemon=True).start()  # it ends when the socket is closed

    class Pool(HTTPConnectionPool):
        ConnectionCls = Connection

    adapter = HTTPAdapter(pool_maxsize=pool_size)
    adapter.poolmanager.pool_classes_by_scheme = {"http": Pool}
    return adapter


def in_the_clear(secure: ssl.SSLSocket, owner: AbstractContextManager[object]) -> socket.socket:
    """A socket that carries what `secure` does. `owner` is closed when either end has gone."""
    ours, theirs = socket.socketpair()

    def carry() -> None:
        # One thread serves both ways, as TLS requires. Neither end ever stops reading, so a send cannot deadlock.
        with owner, theirs, selectors.DefaultSelector() as selector, suppress(OSError):
            selector.register(secure, selectors.EVENT_READ, (secure, theirs))
            selector.register(theirs, selectors.EVENT_READ, (theirs, secure))
            while True:
                for ready, _ in selector.select():
                    source, sink = ready.data
                    if not (data := source.recv(CHUNK)):
                        return
                    sink.sendall(data)

    threading.Thread(target=carry, daemon=True).start()
    return ours
