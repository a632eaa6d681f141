"""The small files of the state directory. Failing to write one is never fatal (BR-01)."""

from __future__ import annotations

import asyncio
import fcntl
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from harness._util import codec
from harness.errors import BridgeError

if TYPE_CHECKING:
    from harness.protocol.frames import StartCommand

# Writes wait this long, which keeps them off the path of a turn and lets a later one replace an earlier.
DELAY_SECONDS = 0.02
SECRET_FIELDS = ("mcpServers", "headers")
_UNSAVED_FIELDS = (*SECRET_FIELDS, "attachments")


class StateFiles:
    """Makes and locks the state directory. Raises `BridgeError` if another bridge has the lock."""

    def __init__(self, directory: str) -> None:
        self.directory = directory
        self._pending: dict[str, Mapping[str, object]] = {}
        self._first_start = not os.path.exists(self.path("rerun-start-config.json"))
        try:
            os.makedirs(directory, exist_ok=True)
            os.chmod(directory, 0o700)
            # Held until the process ends: two bridges would corrupt each other's log and conversation.
            fcntl.flock(os.open(directory, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BridgeError(f"Another bridge is still running this session, from {directory}") from None
        except OSError:
            pass

    def path(self, name: str) -> str:
        """Where the file `name` of the state directory is."""
        return os.path.join(self.directory, name)

    def write(self, name: str, content: Mapping[str, object]) -> None:
        """Replace a JSON file within `DELAY_SECONDS`."""
        if not self._pending:
            asyncio.get_running_loop().call_later(DELAY_SECONDS, self.flush)
        self._pending[name] = content

    def write_start(self, start: StartCommand) -> None:
        """Record a turn's `start`, without attachments or what may hold secrets. The first is also kept for good."""
        public = {key: value for key, value in start.items() if key not in _UNSAVED_FIELDS}
        self.write("start-config.json", public)
        if self._first_start:
            self._first_start = False
            self.write("rerun-start-config.json", public)

    def flush(self) -> None:
        """Carry out the delayed writes now, each atomically."""
        pending, self._pending = self._pending, {}
        for name, content in pending.items():
            temporary = self.path(f"{name}.tmp")
            try:
                descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
                with open(descriptor, "wb") as file:
                    file.write(codec.dumps(content))
                os.replace(temporary, self.path(name))
            except OSError:
                with suppress(OSError):
                    os.unlink(temporary)
