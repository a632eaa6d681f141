"""Says in a few lines where two JSON values first differ."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from harness._util.codec import dumps_text
from harness._util.redaction import CUT, keep_start
from harness.terminal import printable

ABSENT: Any = object()
"""Stands for the field or message that one side lacks."""
_WIDTH = 160
_LEAD = 60  # how much of a long line is shown before the difference


def first_difference(recorded: Any, live: Any, place: str) -> str:
    """The place of the first difference, then what the cassette has there after `-`, and the run after `+`."""
    for name, old, new in _children(recorded, live):
        if old is ABSENT or new is ABSENT or dumps_text(old) != dumps_text(new):
            return first_difference(old, new, f"{place}.{name}")
    old_lines, new_lines = _lines(recorded, live), _lines(live, recorded)
    same = shared_length(old_lines, new_lines)
    old, new = old_lines[same : same + 1], new_lines[same : same + 1]
    start = max(shared_length(old[0], new[0]) - _LEAD, 0) if old and new else 0
    shown = [f"  {keep_start(line, _WIDTH)}" for line in old_lines[:same][-1:]]
    for sign, lines in (("-", old), ("+", new)):
        shown += [f"{sign} {CUT if start else ''}{keep_start(line[start:], _WIDTH)}" for line in lines]
    return "\n".join(printable(line.replace("\r", "\\r")) for line in [f"At {place}:", *shown])


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """For how many items two sequences are the same from their start."""
    differences = (index for index, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differences, min(len(first), len(second)))


def _children(recorded: Any, live: Any) -> list[tuple[object, Any, Any]]:
    if isinstance(recorded, dict) and isinstance(live, dict):
        return [(name, recorded.get(name, ABSENT), live.get(name, ABSENT)) for name in recorded | live]
    if isinstance(recorded, list) and isinstance(live, list):
        return [(index, *pair) for index, pair in enumerate(zip_longest(recorded, live, fillvalue=ABSENT))]
    return []


def _lines(value: Any, other: Any) -> list[str]:
    if value is ABSENT:
        return []
    return value.split("\n") if isinstance(value, str) and isinstance(other, str) else [dumps_text(value)]
