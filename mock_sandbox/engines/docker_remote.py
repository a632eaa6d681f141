"""Docker on another machine. Both SSH and TLS end here in a plain socket, which asyncio can take over."""

import selectors
import socket
import ssl
import subprocess
import threading
from contextlib import AbstractContextManager, suppress
from typing import Any

from requests.adapters import HTTPAdapter
from typing_extensions import override
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

from mock_sandbox.guest.link import CHUNK

# Nobody could answer a prompt of the supervisor's, and a link that has gone silent must end.
_SSH = ("ssh", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=30", "-o", "ServerAliveInterval=15")


class _SshConnection(HTTPConnection):
    """HTTP to the engine through the user's own `ssh`, as the `docker` command does it."""

    def __init__(self, *args: Any, ssh_url: str, **options: Any) -> None:
        super().__init__(*args, **options)
        self._ssh_url = ssh_url

    @override
    def connect(self) -> None:
        self.sock, theirs = socket.socketpair()
        command = [*_SSH, "--", self._ssh_url, "docker", "system", "dial-stdio"]
        with theirs:
            ssh = subprocess.Popen(command, stdin=theirs.fileno(), stdout=theirs.fileno(), start_new_session=True)
        threading.Thread(target=ssh.wait, daemon=True).start()  # it ends when the socket is closed


class _SshConnectionPool(HTTPConnectionPool):
    ConnectionCls = _SshConnection


class SshAdapter(HTTPAdapter):
    """Sends every request to the engine at an `ssh://` address. The SDK's own way needs paramiko."""

    def __init__(self, ssh_url: str, pool_size: int) -> None:
        super().__init__()
        self._pool = _SshConnectionPool("localhost", maxsize=pool_size, ssh_url=ssh_url)

    @override
    def get_connection_with_tls_context(self, *args: Any, **options: Any) -> HTTPConnectionPool:
        return self._pool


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
                    data = source.recv(CHUNK)
                    if not data:
                        return
                    sink.sendall(data)

    threading.Thread(target=carry, daemon=True).start()
    return ours
