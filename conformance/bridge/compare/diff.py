"""Exact comparison of values in groups. Their order matters within a group, and not between groups."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

from conformance.bridge.transcript.format import Line
from harness._util.json_values import as_object

OPTIONAL = "(may be left out)"
"""A key that marks an expected frame as one that a bridge need not send."""

_WIDTH = 150
_NAME_WIDTH = 60
_MAX_LEAVES = 6


class _Absent:
    def __repr__(self) -> str:
        return "(nothing)"


ABSENT = _Absent()


@dataclass(frozen=True, repr=False)
class Like:
    """A pattern, which stands in an expected value where more than one value is right."""

    description: str
    accepts: Callable[[Any], bool]

    def __repr__(self) -> str:
        return f"<{self.description}>"


def containing(*pieces: str) -> Like:
    """A pattern for text that is not empty and holds each of the pieces."""
    description = f"text with {' and '.join(map(repr, pieces))}" if pieces else "some text"
    return Like(description, lambda found: isinstance(found, str) and bool(found) and all(p in found for p in pieces))


def including(fields: Mapping[str, Any]) -> Like:
    """A pattern for an object that has these fields, whatever else it has."""

    def accepts(found: Any) -> bool:
        return isinstance(found, dict) and all(matches(fields[key], found.get(key, ABSENT)) for key in fields)

    return Like(f"at least {text_of_value(fields)}", accepts)


def one_of(description: str, choices: list[Any]) -> Like:
    """A pattern for what matches one of the choices, which may hold patterns themselves."""
    return Like(description, lambda found: any(matches(choice, found) for choice in choices))


def anything(description: str) -> Like:
    """A pattern for any value, or none at all."""
    return Like(description, lambda found: True)


class Group(NamedTuple):
    """Names a sequence of values, such as the frames of one tool call. Turn 0 is for what belongs to no turn."""

    turn: int
    kind: str
    name: str = ""

    def __str__(self) -> str:
        name = self.name if len(self.name) < _NAME_WIDTH else f"{self.name[:_NAME_WIDTH]}…"
        label = f"{self.kind} {name}".strip()
        return f"{label} of turn {self.turn}" if self.turn else label


class ComparedValue(NamedTuple):
    """What is compared of a line."""

    line: Line
    value: Any


Groups = Mapping[Group, list[ComparedValue]]
GroupedValue = tuple[Group, Line, Any]


def grouped(values: Iterable[GroupedValue]) -> Groups:
    """Sort the values into their groups, keeping their order."""
    groups: dict[Group, list[ComparedValue]] = {}
    for group, line, value in values:
        groups.setdefault(group, []).append(ComparedValue(line, value))
    return groups


# The names under which replay/host imports these.
Strand = Group
Placed = GroupedValue
by_strand = grouped


@dataclass(frozen=True)
class Fault:
    """One way in which a run differs from what was expected."""

    line: int
    """In the transcript."""
    problem: str
    diff: str = ""
    live: Line | None = None


def compare(expected: Groups, found: Groups) -> list[Fault]:
    """The first difference in each group, earliest first."""
    faults = []
    for group, wanted, got in _paired(expected, found):
        line = wanted[0].line.number if wanted else _last_line_of_turn(expected, group.turn)
        if fault := _first_fault(group, wanted, got, line):
            faults.append(fault)
    return sorted(faults, key=lambda fault: fault.line)


def distance(expected: Groups, found: Groups) -> int:
    """The number of places at which the two differ. It is 0 just when `compare` finds no fault."""
    return sum(
        len(list(leaves([one.value for one in wanted], [one.value for one in got])))
        for _, wanted, got in _paired(expected, found)
    )


def matches(expected: Any, found: Any) -> bool:
    """Whether a value is as expected, or fits the patterns in what is expected."""
    return not any(leaves(expected, found))


def leaves(expected: Any, found: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each place at which two JSON values differ. `true` is not 1, and a missing field is not null."""
    if isinstance(expected, Like):
        if not expected.accepts(found):
            yield path, expected, found
    elif isinstance(expected, dict) and isinstance(found, dict):
        for key in expected | found:
            if key is not OPTIONAL:
                inner = f"{path}.{key}".removeprefix(".")
                yield from leaves(expected.get(key, ABSENT), found.get(key, ABSENT), inner)
    elif isinstance(expected, list) and isinstance(found, list):
        for index, (one, other) in enumerate(zip_longest(expected, found, fillvalue=ABSENT)):
            yield from leaves(one, other, f"{path}[{index}]")
    elif expected != found or isinstance(expected, bool) != isinstance(found, bool):
        yield path, expected, found


def diff_of(expected: Any, found: Any) -> str:
    """A few lines that show how two values differ."""
    if isinstance(expected, dict) and isinstance(found, dict) and expected.get("type") == found.get("type"):
        rows = [f"  {_excerpt(text_of_value(expected), 0)}"]
        places = list(leaves(expected, found))[:_MAX_LEAVES]
    else:
        rows = []
        places = [("", expected, found)]
    for path, one, other in places:
        label = f"{path}: " if path else ""
        texts = [text_of_value(one), text_of_value(other)]
        start = max(0, _common_length(*texts) - _WIDTH // 2)
        rows += [f"- {label}{_excerpt(texts[0], start)}", f"+ {label}{_excerpt(texts[1], start)}"]
    return "\n".join(rows)


def text_of_value(value: Any) -> str:
    """A value as JSON, with a description in the place of each pattern."""
    return repr(value) if isinstance(value, Like | _Absent) else json.dumps(value, ensure_ascii=False, default=repr)


def _paired(expected: Groups, found: Groups) -> Iterator[tuple[Group, list[ComparedValue], list[ComparedValue]]]:
    """Each group of either side, with its expected values and those that were found."""
    unexpected: dict[tuple[int, str], list[Group]] = defaultdict(list)
    for group in found:
        if group not in expected:
            unexpected[group.turn, group.kind].append(group)
    for group, wanted in expected.items():
        got = found.get(group, [])
        # A call whose input differs has another name. It is still the one to show beside the expected call.
        others = unexpected[group.turn, group.kind]
        if not got and others:
            got = found[others.pop(0)]
        yield group, [one for one in wanted if not _is_rightly_left_out(one.value, got)], got
    for others in unexpected.values():
        for group in others:
            yield group, [], found[group]


def _is_rightly_left_out(value: Any, found: list[ComparedValue]) -> bool:
    return OPTIONAL in as_object(value) and all(as_object(one.value).get("type") != value["type"] for one in found)


def _last_line_of_turn(groups: Groups, turn: int) -> int:
    return max((one.line.number for group in groups if group.turn == turn for one in groups[group]), default=1)


def _first_fault(group: Group, expected: list[ComparedValue], found: list[ComparedValue], line: int) -> Fault | None:
    for one, other in zip_longest(expected, found):
        if not one:
            return Fault(line, f"there is a message too many in {group}", diff_of(ABSENT, other.value), other.line)
        line = one.line.number
        if not other:
            return Fault(line, f"a message is missing in {group}", diff_of(one.value, ABSENT))
        if not matches(one.value, other.value):
            return Fault(line, f"a message differs in {group}", diff_of(one.value, other.value), other.line)
    return None


def _common_length(one: str, other: str) -> int:
    shorter = min(len(one), len(other))
    return next((index for index in range(shorter) if one[index] != other[index]), shorter)


def _excerpt(text: str, start: int) -> str:
    before = "…" if start else ""
    after = "…" if len(text) > start + _WIDTH else ""
    return before + text[start : start + _WIDTH] + after
