"""A recording with named differences applied, and an account of what became of each of its messages."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from conformance.bridge.compare.diff import OPTIONAL, Like
from conformance.bridge.compare.tool_results import ToolFacts
from conformance.bridge.differences.edits import Edit, edited, edits_of
from conformance.bridge.differences.table import Difference
from conformance.bridge.transcript.format import Line, Transcript
from conformance.core.results import MessageCounts
from harness._util.json_values import as_object

Treatment = Literal["as_recorded", "corrected", "waived", "rules_only"]


@dataclass(frozen=True)
class MessageAccount:
    """What became of one message. One that was added has no `recorded` line, and one that was dropped no `expected`."""

    recorded: Line | None
    expected: Line | None
    differences: tuple[str, ...] = ()
    """The names of those that edited it."""
    moved: bool = False
    compared: Any = None
    """The value that a live message is compared with, if any is."""

    @property
    def treatment(self) -> Treatment:
        """How closely the message is checked. `MessageCounts` says what each treatment means."""
        if not self.expected:
            return "waived"
        if self.compared is None:
            return "rules_only" if self.expected.frame_type else "waived"
        if OPTIONAL in as_object(self.compared) or _holds(self.compared, Like):
            return "waived"
        return "corrected" if self.differences or _holds(self.compared, ToolFacts) else "as_recorded"


class CorrectedRecording:
    """Applies differences in order. `applied` lists those that found something to do."""

    def __init__(self, recording: Transcript, differences: Iterable[Difference]) -> None:
        self.transcript = recording
        self.applied: list[Difference] = []
        self._recording = recording
        self._accounts: dict[Line, MessageAccount] = {}  # by the latest form of each line that has been edited
        for difference in differences:
            if edits := edits_of(self.transcript, difference.correct):
                self.transcript = edited(self.transcript, edits)
                self.applied.append(difference)
                for edit in edits:
                    self._note(edit, difference.name)

    def accounts(self, compared: Mapping[Line, Any], counts: Callable[[Line], bool]) -> list[MessageAccount]:
        """An account of each recorded or added line that `counts`, given the values that are compared."""
        edits = {account.recorded or account.expected: account for account in self._accounts.values()}
        added = [line for line, account in edits.items() if line and not account.recorded]
        accounts = []
        for line in filter(counts, sorted([*added, *self._recording.lines], key=lambda line: line.number)):
            edit = edits.get(line)
            if edit and edit.expected:
                accounts.append(replace(edit, compared=compared.get(edit.expected)))
            else:
                accounts.append(edit or MessageAccount(line, line, compared=compared.get(line)))
        return accounts

    def _note(self, edit: Edit, name: str) -> None:
        account = MessageAccount(edit.old, edit.old)
        if edit.old:
            account = self._accounts.pop(edit.old, account)
        moved = account.moved or bool(edit.old and edit.before)
        if latest := edit.new or account.recorded:
            self._accounts[latest] = MessageAccount(account.recorded, edit.new, (*account.differences, name), moved)


def count_messages(accounts: Iterable[MessageAccount]) -> MessageCounts:
    """How many messages had each treatment."""
    return MessageCounts(**Counter[str](account.treatment for account in accounts))


def _holds(value: Any, kind: type) -> bool:
    if isinstance(value, kind):
        return True
    if isinstance(value, dict):
        return any(_holds(item, kind) for item in value.values())
    return isinstance(value, list) and any(_holds(item, kind) for item in value)
