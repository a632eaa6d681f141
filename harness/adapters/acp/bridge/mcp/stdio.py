"""The MCP server that an agent spawns: it only joins its stdio to the bridge. It imports nothing that is slow."""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import os
import sys

URL = "AI_SDK_ACP_HOST_TOOL_RELAY_URL"
CREDENTIAL = "AI_SDK_ACP_HOST_TOOL_RELAY_CREDENTIAL"


def main() -> None:
    host, port = os.environ[URL].split("/")[2].split(":")
    link = _socket.socket()
    link.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
    link.connect((host.encode(), int(port)))  # as text, the address would load the IDNA codec
    link.sendall(f"CONNECT /stdio HTTP/1.1\r\nAuthorization: Bearer {os.environ[CREDENTIAL]}\r\n\r\n".encode())

    def reset_on_close(wanted: bool) -> None:
        link.setsockopt(_socket.SOL_SOCKET, _socket.SO_LINGER, wanted.to_bytes(4, sys.byteorder) + bytes(4))

    def leave(*_: object) -> None:
        reset_on_close(False)
        os._exit(0)

    # The bridge tells a death from an end that the agent asked for by whether the connection is reset.
    reset_on_close(True)
    for number in (_signal.SIGINT, _signal.SIGTERM):
        _signal.signal(number, leave)

    def send() -> None:
        try:
            while chunk := os.read(0, 1 << 18):
                link.sendall(chunk)
        finally:
            link.shutdown(_socket.SHUT_WR)

    _thread.start_new_thread(send, ())
    with open(1, "wb") as stdout:
        while chunk := link.recv(1 << 18):
            stdout.write(chunk)
            stdout.flush()
    leave()


if __name__ == "__main__":
    main()
