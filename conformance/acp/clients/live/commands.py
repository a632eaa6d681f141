"""Commands for a client's terminals to run."""

import os
import select
import shlex
from pathlib import Path
from typing import Self

EXIT_CODE = 7
FIRST_WORDS, LAST_WORDS = "started-é", "€-finished"


def write_script(path: Path, body: str) -> str:
    """Write a shell script that needs no arguments and no `PATH`, and return its path."""
    path.write_text(f"#!/bin/sh\n{body}\n", "utf-8")
    path.chmod(0o700)
    return str(path)


class HeldCommand:
    """A script that runs until it is let go, or until the checker is gone.

    It waits on a named pipe, which shows whether it runs without a look at the machine's processes. It prints its last
    words up to the byte `pause_at` before it waits, and the rest afterwards.
    """

    def __init__(self, folder: Path, name: str, pause_at: int = 0) -> None:
        self._pipe = folder / f"{name}.pipe"
        self._writer: int | None = None
        os.mkfifo(self._pipe, 0o600)
        last = [f"\\{byte:03o}" for byte in f"{LAST_WORDS}\n".encode()]
        lines = [
            f"exec 3< {shlex.quote(str(self._pipe))}",
            f"printf '{FIRST_WORDS}\\n{''.join(last[:pause_at])}'",
            "read line <&3",
            f"printf '{''.join(last[pause_at:])}'",
            f"exit {EXIT_CODE}",
        ]
        self.path = write_script(folder / name, "\n".join(lines))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.has_started()
        self._pipe.unlink(missing_ok=True)
        self.let_go()

    def has_started(self) -> bool:
        """Whether the script has been seen to run."""
        if self._writer is None:
            try:
                self._writer = os.open(self._pipe, os.O_WRONLY | os.O_NONBLOCK)
            except OSError:  # nobody reads it yet
                return False
        return True

    def has_died(self) -> bool:
        """Whether the script has ended while it was held."""
        if self._writer is None:
            return False
        poll = select.poll()
        poll.register(self._writer, select.POLLOUT)
        return any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll(0))

    def let_go(self) -> None:
        """Have the script print its last words and exit."""
        if self._writer is not None:
            os.close(self._writer)
            self._writer = None
