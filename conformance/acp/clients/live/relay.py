"""The agent executable: it joins its standard streams to the checker's socket.

It runs as a script, once for each scenario, so it imports only a little of the standard library.
"""

import os
import signal
import socket
import sys
import threading

SOCKET = "socket"
SIGN_IN = "--sign-in"
_CHUNK_BYTES = 65536


def _send_input(checker: socket.socket) -> None:
    try:
        while chunk := os.read(0, _CHUNK_BYTES):
            checker.sendall(chunk)
        checker.shutdown(socket.SHUT_WR)
    except OSError:
        os._exit(0)


def _relay(folder: str, arguments: list[str]) -> None:
    if SIGN_IN in arguments:
        sys.exit("This agent only checks clients. Nobody can sign in to it.")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the client, whose process group this may be in
    checker = socket.socket(socket.AF_UNIX)
    try:
        os.chdir(folder)
        checker.connect(SOCKET)
    except OSError as error:
        sys.exit(f"Cannot reach `harness check-client`: {error.strerror}.")
    # Node gives its children streams that do not block.
    os.set_blocking(0, True)
    os.set_blocking(1, True)
    threading.Thread(target=_send_input, args=(checker,), daemon=True).start()
    try:
        while chunk := checker.recv(_CHUNK_BYTES):
            while chunk:
                chunk = chunk[os.write(1, chunk) :]
    except OSError:
        return


if __name__ == "__main__":
    _relay(sys.argv[1], sys.argv[2:])
