"""Pairs the variables of a recorded conversation with those of the live one, and says whether each pair may differ."""

from collections.abc import Set

from mock_sandbox.model.recorded.clock import RunClock
from mock_sandbox.model.recorded.outline import Outline
from mock_sandbox.model.recorded.response import Edit
from mock_sandbox.model.recorded.variables import Kind, Variable, folders_around

_Value = tuple[Kind, str]
Change = tuple[str, str]
"""A recorded text, and the live one that has taken its place."""
_RANDOM_LENGTH = 7  # a shorter id may be a counter, whose numbers come again in each run
_SHORT_COMMIT_LENGTH = 12


class Pairing:
    """What each recorded value has become in one conversation.

    A folder or an id must become the same thing each time, and no two the same. A time may differ only if it was read
    from the clock in both runs.

    Args:
        clock: What knows that.
        known_changes: The `changes` of the run's earlier requests. A subagent's prompt or a summary may repeat one.
        earlier: The pairing of the request that this one follows, if the server keeps the conversation.

    Attributes:
        changes: The ids and durations that differ in this request.
    """

    def __init__(self, clock: RunClock, known_changes: Set[Change], earlier: "Pairing | None" = None) -> None:
        self.changes: set[Change] = set()
        self._clock = clock
        self._known_changes = known_changes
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
        if old.text == new.text and old.kind is not Kind.ID:
            return True  # such as a path that a prompt spells out
        if old.kind is not Kind.DURATION and (value in self._became or (new.kind, new.text) in self._taken):
            return False
        if old.text != new.text and old.kind in (Kind.ID, Kind.DURATION):
            if not self._may_change(old, new):
                return False
            self.changes.add((old.text, new.text))
        self._became[value] = new.text
        self._taken.add((new.kind, new.text))
        if old.kind is Kind.WORK_DIR:
            self.pair_work_dirs(old.text, new.text)
        return True

    def _may_change(self, old: Variable, new: Variable) -> bool:
        if (old.text, new.text) in self._known_changes:
            return True
        if old.kind is Kind.DURATION:
            return old.certain
        is_in_both_runs = (Kind.ID, old.text) in self._taken or (Kind.ID, new.text) in self._became
        if is_in_both_runs and len(old.text) >= _RANDOM_LENGTH:
            return False  # so it is the app's data, in another order
        if len(old.text) <= _SHORT_COMMIT_LENGTH:  # one of the two may have no letter, and look like a number
            return old.certain or new.certain
        return old.certain and new.certain

    def _pair_times(self, old: str, new: str) -> bool:
        if old == new:
            # A fixed date that happened to be the day of the recording must not be changed in replies.
            self._became[Kind.TIME, old] = new
            return True
        if self._clock.showed(old, new):
            self._became.setdefault((Kind.TIME, old), new)
            return True
        return False
