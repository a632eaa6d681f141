"""A command that runs on a pseudo-terminal in a local sandbox."""

from typing import Annotated

from pydantic import Field

from harness._util.models import Settings, validating
from harness.errors import SandboxError
from mock_sandbox.guest.link import CHUNK, Link, LinkChannel
from mock_sandbox.guest.requests import RESIZE
from mock_sandbox.local.process import LocalProcess, OutputStream
from mock_sandbox.supervisor.client import translating

TERM = "xterm-256color"
COLUMNS, ROWS = 80, 24

Cells = Annotated[int, Field(ge=1, le=65535)]


class _Size(Settings):
    columns: Cells
    rows: Cells


def check_size(columns: int, rows: int) -> None:
    """Raise `SettingsError` for a size that a terminal cannot have."""
    with validating("The terminal's size"):
        _Size.model_validate({"columns": columns, "rows": rows}, strict=True)


class LocalTerminal(LocalProcess):
    """A command on a pseudo-terminal. Made by `LocalSession.open_terminal`.

    `write_stdin` types, so `b"\\x03"` is Ctrl-C and `b"\\x04"` ends the input. `stdout` has all that the terminal
    shows, and `stderr` nothing. Output that is not read holds the command up, and is never dropped.
    """

    def __init__(self, link: Link, channel: LinkChannel, token: str, pid: int) -> None:
        # Little is read ahead, or the output would go on for long after a Ctrl-C.
        super().__init__(link, channel, token, pid, stdin=True, stdout=OutputStream(CHUNK, wanted=True))

    async def resize(self, columns: int, rows: int) -> None:
        """Set the terminal's size, which sends SIGWINCH to its foreground job. Does nothing if the command has ended.

        Args:
            columns: Its width in characters.
            rows: Its height in lines.

        Raises:
            SettingsError: One is not a number from 1 to 65535.
            SandboxError: The sandbox is not running.
        """
        check_size(columns, rows)
        if not self.receiving.done():
            with translating():
                await RESIZE.call(self._link, {"token": self._token, "columns": columns, "rows": rows})

    async def hang_up(self) -> None:
        """Close the terminal, as the end of this handle or program does. Does nothing if the command has ended.

        Its processes get SIGHUP, and those that still run two seconds later are killed. `wait` then raises.
        """
        if not self.receiving.done():
            self.stdout.end(SandboxError("The terminal was hung up"))
            self._channel.abort("The terminal was hung up")
            await self.abandon()
