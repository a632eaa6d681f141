"""The first event of a turn's log."""

from contextlib import suppress
from typing import NamedTuple, Self

from pydantic import ValidationError

from harness.protocol.events import Event, HostNote
from harness.turn_log import LoggedTurn


class LogStart(NamedTuple):
    """A turn's first note, and its number in the log."""

    turn: LoggedTurn
    seq: int

    @classmethod
    def of(cls, event: Event) -> Self | None:
        """Read `event`, if it is a first note."""
        if type(event) is HostNote and event.number == 0:
            with suppress(ValidationError):
                return cls(LoggedTurn.model_validate(event.note), event.seq)
        return None
