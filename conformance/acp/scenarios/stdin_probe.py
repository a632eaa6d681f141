"""A command that reads its standard input. It is copied into the sandbox, so it uses the standard library alone.

It talks to the kit through files beside it: it makes `listening` if its input stays open, waits for `stop`, and writes
what it has read to `heard`.
"""

import os
import select
import stat
import threading
import time

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_MAX_SECONDS = 120


def _read(heard: bytearray) -> None:
    try:
        mode = os.fstat(0).st_mode
        while stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):  # a client talks through nothing else
            try:
                data = os.read(0, 65536)
            except BlockingIOError:
                select.select([0], [], [])
                continue
            if not data:
                return
            heard += data
    except OSError:
        return


def _write(name: str, data: bytes) -> None:
    with open(os.path.join(_FOLDER, name), "wb") as file:
        file.write(data)


def _main() -> None:
    heard = bytearray()
    reader = threading.Thread(target=_read, args=(heard,), daemon=True)
    reader.start()
    reader.join(0.1)
    if reader.is_alive():
        _write("listening", b"")
    limit = time.monotonic() + _MAX_SECONDS
    while reader.is_alive() and not os.path.exists(os.path.join(_FOLDER, "stop")) and time.monotonic() < limit:
        reader.join(0.02)
    _write("heard", bytes(heard))


if __name__ == "__main__":
    _main()
