"""Tells a time that was read from the clock, and so differs between runs, from one that is the app's data."""

import re
from collections.abc import Set
from datetime import UTC, date, datetime, time, timedelta

from mock_sandbox.model.recorded.variables import MONTHS

_BEFORE_RUN = timedelta(hours=1)  # a fixture may have made files and commits before the replay began
_DRIFT = timedelta(minutes=5)  # of a sandbox's clock


def days_now() -> set[date]:
    """Today's date here, and in a sandbox, whose clock shows UTC."""
    now = datetime.now(UTC)
    return {now.date(), now.astimezone().date()}


class RunClock:
    """What the clock showed in a recording, and has shown in its replay, which starts now.

    Args:
        recorded_days: The dates on which the cassette was recorded.
    """

    def __init__(self, recorded_days: Set[date]) -> None:
        self._recorded_days = recorded_days
        self._first_days = days_now()
        self._started = datetime.now(UTC)

    def showed(self, recorded: str, live: str) -> bool:
        """Whether each of two dates or times may have been read from the clock in its own run."""
        try:
            return _day_of(recorded) in self._recorded_days and self._is_now(live)
        except ValueError:  # it only looks like a date
            return False

    def _is_now(self, text: str) -> bool:
        moments = _moments_of(text)
        if not moments:
            return _day_of(text) in self._first_days | days_now()
        return any(self._started - _BEFORE_RUN <= moment <= datetime.now(UTC) + _DRIFT for moment in moments)


def _day_of(text: str) -> date:
    if text[:10].isdigit():
        return _moments_of(text)[0].date()
    if text[:4].isdigit():
        return date.fromisoformat(text[:10])
    month = next(number for number, name in enumerate(MONTHS, 1) if name in text)
    return date(int(re.findall(r"\b20\d\d", text)[0]), month, int(re.findall(r"\d+", text)[0]))


def _moments_of(text: str) -> list[datetime]:
    """None for a date alone. A time that does not give its zone is a sandbox's or this machine's."""
    if text[:10].isdigit():
        return [datetime.fromtimestamp(int(text[:10]), UTC)]
    clock = re.search(r"\d\d:\d\d", text)
    if not clock:
        return []
    shown = datetime.combine(_day_of(text), time.fromisoformat(clock[0]))
    if offset := re.search(r"[+-]\d\d:?\d\d$", text):
        return [datetime.fromisoformat(shown.isoformat() + offset[0])]
    return [shown.replace(tzinfo=UTC), shown.astimezone()]
