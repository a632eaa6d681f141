"""Exact comparison of strands: sequences of values whose order matters within each, and not between them."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

from conformance.bridge.transcript.format import Line

_WIDTH = 150
_MAX_LEAVES = 6


class _Absent:
    def __repr__(self) -> str:
        return "(nothing)"


ABSENT = _Absent()


@dataclass(frozen=True, repr=False)
class Like:
    """Stands in an expected value where a named difference leaves some freedom."""

    description: str
    accepts: Callable[[Any], bool]

    def __repr__(self) -> str:
        return f"<{self.description}>"


def containing(*pieces: str) -> Like:
    description = f"text with {' and '.join(map(repr, pieces))}" if pieces else "some text"
    return Like(description, lambda found: isinstance(found, str) and bool(found) and all(p in found for p in pieces))


def including(fields: Mapping[str, Any]) -> Like:
    def accepts(found: Any) -> bool:
        return isinstance(found, dict) and not any(
            leaves(dict(fields), {key: found.get(key, ABSENT) for key in fields})
        )

    return Like(f"at least {_text(fields)}", accepts)


def error_like(*pieces: str, **fields: Any) -> Like:
    """An error in any words that name its cause, under any name."""
    return including({"name": containing(), "message": containing(*pieces)} | fields)


def anything(description: str) -> Like:
    return Like(description, lambda found: True)


class Strand(NamedTuple):
    turn: int
    kind: str
    name: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.name}".strip() + (f" of turn {self.turn}" if self.turn else "")


class ComparedValue(NamedTuple):
    line: Line
    value: Any


Strands = Mapping[Strand, list[ComparedValue]]
Placed = tuple[Strand, Line, Any]


def by_strand(values: Iterable[Placed]) -> Strands:
    strands: dict[Strand, list[ComparedValue]] = {}
    for strand, line, value in values:
        strands.setdefault(strand, []).append(ComparedValue(line, value))
    return strands


@dataclass(frozen=True)
class Fault:
    line: int
    """In the transcript."""
    problem: str
    diff: str = ""
    live: Line | None = None


def compare(expected: Strands, found: Strands) -> list[Fault]:
    """The first difference in each strand, earliest first."""
    unexpected: dict[tuple[int, str], list[Strand]] = {}
    for strand in found:
        if strand not in expected:
            unexpected.setdefault(strand[:2], []).append(strand)
    faults = []
    for strand, entries in expected.items():
        # A call whose input differs has another name. It is still the one to show beside the expected call.
        others = unexpected.get(strand[:2])
        twin = others.pop(0) if others and strand not in found else strand
        faults.append(_first_fault(strand, entries, found.get(twin, []), entries[0].line.number))
    for strand in (strand for strands in unexpected.values() for strand in strands):
        near = (e.line.number for other, entries in expected.items() if other.turn == strand.turn for e in entries)
        faults.append(_first_fault(strand, [], found[strand], max(near, default=1)))
    return sorted(filter(None, faults), key=lambda fault: fault.line)


def leaves(expected: Any, found: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each place at which two JSON values differ. `true` is not 1, and a missing field is not null."""
    if isinstance(expected, Like):
        if not expected.accepts(found):
            yield path, expected, found
    elif isinstance(expected, dict) and isinstance(found, dict):
        for key in expected | found:
            yield from leaves(expected.get(key, ABSENT), found.get(key, ABSENT), f"{path}.{key}".removeprefix("."))
    elif isinstance(expected, list) and isinstance(found, list):
        for index, (one, other) in enumerate(zip_longest(expected, found, fillvalue=ABSENT)):
            yield from leaves(one, other, f"{path}[{index}]")
    elif expected != found or isinstance(expected, bool) != isinstance(found, bool):
        yield path, expected, found


def diff_of(expected: Any, found: Any) -> str:
    """A few lines that show how two values differ."""
    alike = isinstance(expected, dict) and isinstance(found, dict) and expected.get("type") == found.get("type")
    places = list(leaves(expected, found))[:_MAX_LEAVES] if alike else [("", expected, found)]
    rows = [f"  {_shown(expected, 0)}"] if alike else []
    for path, one, other in places:
        pairs = enumerate(zip(_text(one), _text(other), strict=False))
        start = max(
            0, next((index for index, (a, b) in pairs if a != b), min(map(len, map(_text, (one, other))))) - _WIDTH // 2
        )
        rows += (f"{sign} {path and path + ': '}{_shown(value, start)}" for sign, value in (("-", one), ("+", other)))
    return "\n".join(rows)


def _first_fault(strand: Strand, expected: list[ComparedValue], found: list[ComparedValue], line: int) -> Fault | None:
    for one, other in zip_longest(expected, found):
        line = one.line.number if one else line
        values = one.value if one else ABSENT, other.value if other else ABSENT
        if any(leaves(*values)):
            problem = (
                "a message differs"
                if one and other
                else "a message is missing"
                if one
                else "there is a message too many"
            )
            return Fault(line, f"{problem} in {_shown_name(strand)}", diff_of(*values), other.line if other else None)
    return None


def _shown_name(strand: Strand) -> str:
    return str(strand._replace(name=strand.name if len(strand.name) < 60 else f"{strand.name[:60]}…"))


def _text(value: Any) -> str:
    return repr(value) if isinstance(value, Like | _Absent) else json.dumps(value, ensure_ascii=False, default=repr)


def _shown(value: Any, start: int) -> str:
    text = _text(value)
    return ("…" if start else "") + text[start : start + _WIDTH] + ("…" if len(text) > start + _WIDTH else "")
