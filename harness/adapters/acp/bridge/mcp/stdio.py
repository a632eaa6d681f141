"""The MCP server that an agent spawns: it only joins its stdio to the bridge's relay. It needs no package of ours."""

import os
import signal
import socket
import struct
import threading

URL = "AI_SDK_ACP_HOST_TOOL_RELAY_URL"
CREDENTIAL = "AI_SDK_ACP_HOST_TOOL_RELAY_CREDENTIAL"

_CHUNK_BYTES = 256 * 1024


def main() -> None:
    """Send the credential as a line, then copy bytes both ways until either end closes."""
    host, port = os.environ[URL].split("/")[2].split(":")
    link = socket.socket()
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    link.connect((host, int(port)))
    link.sendall(f"{os.environ[CREDENTIAL]}\n".encode())

    def exit_cleanly(*_: object) -> None:
        _reset_on_close(link, False)
        os._exit(0)

    # The bridge tells a death from an end that the agent asked for by whether the connection is reset.
    _reset_on_close(link, True)
    signal.signal(signal.SIGINT, exit_cleanly)
    signal.signal(signal.SIGTERM, exit_cleanly)
    threading.Thread(target=_copy_stdin, args=[link], daemon=True).start()
    with open(1, "wb") as stdout:
        while chunk := link.recv(_CHUNK_BYTES):
            stdout.write(chunk)
            stdout.flush()
    exit_cleanly()


def _reset_on_close(link: socket.socket, wanted: bool) -> None:
    link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", wanted, 0))


def _copy_stdin(link: socket.socket) -> None:
    try:
        while chunk := os.read(0, _CHUNK_BYTES):
            link.sendall(chunk)
    finally:
        link.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    main()
