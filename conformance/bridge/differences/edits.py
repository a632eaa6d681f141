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
class Edit:
    """Takes out `old` and puts in `new`, in front of `before` or else where `old` was."""

    old: Line | None
    new: Line | None
    before: Line | None = None


Correction = Callable[[Transcript], Iterable[Edit]]


def change(line: Line, *, before: Line | None = None, **fields: Any) -> Edit:
    """Set fields of a message. With `before`, also move it there."""
    return Edit(line, Line(line.number, line.dir, line.msg | fields), before)


def drop(line: Line) -> Edit:
    """Expect that a message is not sent."""
    return Edit(line, None)


def add(before: Line, message: JsonObject, direction: str = "bridge>host") -> Edit:
    """Put in a message that the recording lacks. A frame from the bridge gets a `seq` that no other has."""
    seq = {"seq": next(_unused_seqs)} if direction == "bridge>host" else {}
    return Edit(None, Line(before.number, direction, message | seq), before)


def edits_of(transcript: Transcript, correction: Correction) -> list[Edit]:
    """The correction's edits that make a difference. Of several edits of one line, the last counts."""
    latest: dict[Line | None, Edit] = {}
    for edit in correction(transcript):
        if edit.before or not (edit.old and edit.new) or edit.old.msg != edit.new.msg:
            latest[edit.old or edit.new] = edit
    return list(latest.values())


def edited(transcript: Transcript, edits: list[Edit]) -> Transcript:
    """A copy with the edits made. The replays of a frame that is dropped or moved are dropped."""
    in_place: dict[Line, Line | None] = {}
    in_front: dict[Line, list[Line]] = defaultdict(list)
    for edit in edits:
        if edit.old:
            in_place[edit.old] = None if edit.before else edit.new
        if edit.before and edit.new:
            in_front[edit.before].append(edit.new)
    gone = {old.msg.get("seq") for old, new in in_place.items() if old.frame_type and not new} - {None}
    lines: list[Line] = []
    for line in transcript.lines:
        lines += in_front.get(line, ())
        kept = in_place.get(line, line)
        if kept and not (kept.frame_type and kept.msg.get("seq") in gone):
            lines.append(kept)
    return replace(transcript, lines=lines)


def corrected(transcript: Transcript, correction: Correction) -> Transcript:
    """A copy with all of the correction's edits made."""
    return edited(transcript, edits_of(transcript, correction))
