"""Sockets that read a turn's log without taking the turn (BX-13). One that lags holds nobody back."""

from __future__ import annotations

from dataclasses import dataclass

from harness.bridge.server.connection import HostConnection
from harness.bridge.server.event_log import EventLog


@dataclass
class _Position:
    log: EventLog
    sent: int


class Followers:
    """Sends each follower the frames of the turn that it asked for, as fast as it reads."""

    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._positions: dict[HostConnection, _Position] = {}

    @property
    def connections(self) -> list[HostConnection]:
        """The sockets that follow a turn."""
        return list(self._positions)

    def add(self, connection: HostConnection, after: int) -> None:
        """Send `connection` the frames of the current turn that follow `after`."""
        self.remove(connection)
        self._positions[connection] = _Position(self._log, after)

    def remove(self, connection: HostConnection) -> None:
        """Send `connection` no more, if it is a follower."""
        position = self._positions.pop(connection, None)
        if position and position.log is not self._log:
            position.log.close()

    def flush(self) -> None:
        """Send each follower what it lacks, until its socket is congested."""
        for connection, position in self._positions.items():
            log = position.log
            while connection.is_open and not connection.congested and position.sent < log.last_seq:
                lines, position.sent = log.read(position.sent)
                connection.send(lines)
            if log is not self._log and position.sent >= log.last_seq:
                connection.close(1000, "the turn is over")

    def keep_turn(self) -> bool:
        """Give the followers of the current turn a log of their own, and say whether there were any."""
        current = [position for position in self._positions.values() if position.log is self._log]
        for position in current:
            position.log = self._log.copy()
        return bool(current)
