"""Which of the host's handles the bridge obeys.

A handle is one object on a host that stands for the session, and each state that is resumed makes another. The
sandbox's provider decides which of them holds the sandbox, and gives each new holder a higher term. Terms cannot tell
apart the sessions that share one handle on a sandbox, or whose provider keeps no terms, so among equals the holder is
the last to subscribe to the events, with `start` or `resume`.
"""

from collections.abc import Collection

from harness.bridge.server.connection import HostConnection


class Handles:
    """The handles that have connected to this bridge, and which one holds the session."""

    def __init__(self) -> None:
        self._term = 0
        self._holder: str | None = None
        self._subscriber: str | None = None
        self._known: set[str] = set()
        self._taken_over: set[str] = set()

    def opened(self, connection: HostConnection, connections: Collection[HostConnection]) -> None:
        """Make a new handle the holder if its term is later, or is the same and the holder is not connected."""
        if connection.handle is None or connection.handle in self._known:
            return
        self._known.add(connection.handle)
        connected = {other.handle for other in connections if other.handle and other.is_open}
        if connection.term > self._term or (connection.term == self._term and self._holder not in connected):
            self._holder = connection.handle
            self._term = connection.term

    def admit(self, connection: HostConnection, command: str) -> bool:
        """Whether to obey `command`. A socket that names no handle, as upstream's do, is always obeyed (BR-21)."""
        handle = connection.handle
        if handle is None:
            return True
        if connection.term < self._term or handle in self._taken_over:
            return False
        if command in ("start", "resume"):
            if self._subscriber and self._subscriber != handle:
                self._taken_over.add(self._subscriber)
            self._holder = self._subscriber = handle
        return handle == self._holder or command not in ("stop", "destroy")
