"""Pairs the variables of a recorded conversation with those of the live one, and says whether each pair may differ."""

import re
from collections.abc import Set
from datetime import UTC, date, datetime

from mock_sandbox.model.recorded.outline import Outline
from mock_sandbox.model.recorded.response import Edit
from mock_sandbox.model.recorded.variables import MONTHS, Kind, Variable, folders_around

_Value = tuple[Kind, str]


def days_now() -> set[date]:
    """Today's date here, and in a sandbox, whose clock shows UTC."""
    now = datetime.now(UTC)
    return {now.date(), now.astimezone().date()}


class Pairing:
    """What each recorded value has become in one conversation.

    A folder or an id must become the same thing each time, and no two the same. A time may differ only if it was read
    from the clock in both runs, which is known by its date.

    Args:
        recorded_days: The dates on which the cassette was recorded.
        live_days: The dates of this run.
        earlier: The pairing of the request that this one follows, if the server keeps the conversation.
    """

    def __init__(self, recorded_days: Set[date], live_days: Set[date], earlier: "Pairing | None" = None) -> None:
        self._recorded_days = recorded_days
        self._live_days = live_days
        self._became: dict[_Value, str] = dict(earlier._became) if earlier else {}
        self._taken: set[_Value] = set(earlier._taken) if earlier else set()
        self._guessed: dict[_Value, str] = dict(earlier._guessed) if earlier else {}

    @property
    def changes_anything(self) -> bool:
        """Whether any value has become another."""
        return any(text != became for (_, text), became in (self._guessed | self._became).items())

    def pair(self, recorded: Outline, live: Outline) -> tuple[str, str] | None:
        """Pair the variables of two equal outlines. Returns the first two that differ as they may not, if any."""
        for old, new in zip(recorded.variables, live.variables, strict=False):
            if not self._pair(old, new):
                return old.text, new.text
        if len(recorded.ignored) == len(live.ignored):
            for old, new in zip(recorded.ignored, live.ignored, strict=True):
                self._became[old.kind, old.text] = new.text
        return None

    def pair_work_dirs(self, recorded: str, live: str) -> None:
        """Pair two work directories, and the folders around them, for replies that name them before a request does."""
        self._guessed[Kind.WORK_DIR, recorded] = live
        around = folders_around(live)
        for kind, folder in folders_around(recorded).items():
            self._guessed[kind, folder] = around.get(kind, folder)

    def edits(self, variables: list[Variable]) -> list[Edit]:
        """The edits that put live values in the place of these recorded ones."""
        edits = []
        for variable in variables:
            value = (variable.kind, variable.text)
            became = self._became.get(value) or self._guessed.get(value)
            if became:
                edits.append((variable.start, variable.end, became))
        return edits

    def _pair(self, old: Variable, new: Variable) -> bool:
        value = (old.kind, old.text)
        if self._became.get(value) == new.text:
            return True
        if old.kind is Kind.TIME:
            return self._pair_times(old.text, new.text)
        if old.kind is Kind.DURATION:
            if old.certain:
                self._became[value] = new.text
            return old.certain or old.text == new.text
        if old.text == new.text and old.kind is not Kind.ID:
            return True  # such as a path that a prompt spells out
        if value in self._became or (new.kind, new.text) in self._taken:
            return False
        if old.text != new.text and not (old.certain or new.certain):
            return False
        self._became[value] = new.text
        self._taken.add((new.kind, new.text))
        if old.kind is Kind.WORK_DIR:
            self.pair_work_dirs(old.text, new.text)
        return True

    def _pair_times(self, old: str, new: str) -> bool:
        if old == new:
            # A fixed date that happened to be the day of the recording must not be changed in replies.
            self._became[Kind.TIME, old] = new
            return True
        if _day_of(old) in self._recorded_days and _day_of(new) in self._live_days:
            self._became.setdefault((Kind.TIME, old), new)
            return True
        return False


def _day_of(time: str) -> date | None:
    try:
        if time[:10].isdigit():
            return datetime.fromtimestamp(int(time[:10]), UTC).date()
        if time[:4].isdigit():
            return date.fromisoformat(time[:10])
        month = next(number for number, name in enumerate(MONTHS, 1) if name in time)
        return date(int(re.findall(r"\b20\d\d", time)[0]), month, int(re.findall(r"\d+", time)[0]))
    except ValueError:
        return None
