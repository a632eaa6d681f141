"""How a named difference turns a recording into what our bridge is to do. The recording itself is never changed."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from conformance.bridge.transcript.format import Line, Transcript
from harness._util.json_values import JsonObject

_unused_seqs = count(-1, -1)


@dataclass(frozen=True)
class LineChange:
    line: Line
    msg: JsonObject | None
    """None drops the line."""


@dataclass(frozen=True)
class Insert:
    before: Line
    line: Line


Edit = LineChange | Insert
Correction = Callable[[Transcript], Iterable[Edit]]


def change(line: Line, **fields: Any) -> LineChange:
    return LineChange(line, line.msg | fields)


def drop(line: Line) -> LineChange:
    return LineChange(line, None)


def add_frame(before: Line, frame: JsonObject, number: int | None = None) -> Insert:
    return Insert(before, Line(number or before.number, "bridge>host", frame | {"seq": next(_unused_seqs)}))


def corrected(transcript: Transcript, correction: Correction) -> Transcript:
    """The very same object if the correction finds nothing to do."""
    changes: dict[Line, JsonObject | None] = {}
    inserts: dict[Line, list[Line]] = defaultdict(list)
    for edit in correction(transcript):
        if isinstance(edit, Insert):
            inserts[edit.before].append(edit.line)
        elif edit.msg != edit.line.msg:
            changes[edit.line] = edit.msg
    if not changes and not inserts:
        return transcript
    dropped = {line.msg.get("seq") for line, msg in changes.items() if msg is None and line.frame_type} - {None}
    lines: list[Line] = []
    for line in transcript.lines:
        lines += inserts.get(line, ())
        msg = changes.get(line, line.msg)
        if msg is not None and not (line.frame_type and msg.get("seq") in dropped):  # its replays go with it
            lines.append(line if msg is line.msg else Line(line.number, line.dir, msg))
    return replace(transcript, lines=lines)
