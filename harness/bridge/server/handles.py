"""Which of the host's handles the bridge obeys.

The sandbox's provider decides who holds it, and each handle brings its term. Terms cannot tell apart the sessions that
share one handle on a sandbox, or whose provider keeps none, so among equals the last to claim the stream holds.
"""

from collections.abc import Collection

from harness.bridge.server.connection import HostConnection


class Handles:
    def __init__(self) -> None:
        self._term = 0
        self._holder: str | None = None
        self._claimant: str | None = None
        self._known: set[str] = set()
        self._displaced: set[str] = set()

    def opened(self, connection: HostConnection, connections: Collection[HostConnection]) -> None:
        if connection.handle is None or connection.handle in self._known:
            return
        self._known.add(connection.handle)
        attended = any(other.is_open and other.handle == self._holder for other in connections if other.handle)
        if connection.term > self._term or (connection.term == self._term and not attended):
            self._holder, self._term = connection.handle, connection.term

    def admit(self, connection: HostConnection, command: str) -> bool:
        """Whether to obey. A socket that names no handle, as upstream's do, always is (BR-21)."""
        if (handle := connection.handle) is None:
            return True
        if connection.term < self._term or handle in self._displaced:
            return False
        if command in ("start", "resume"):
            if self._claimant and self._claimant != handle:
                self._displaced.add(self._claimant)
            self._holder = self._claimant = handle
        return handle == self._holder or command not in ("stop", "destroy")
