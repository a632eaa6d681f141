"""The verdict on a bridge's replayed of a transcript."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations

from conformance.bridge.compare import invariants
from conformance.bridge.compare.diff import Fault, Strands, compare
from conformance.bridge.compare.normalise import strands_of
from conformance.bridge.differences.edits import corrected
from conformance.bridge.differences.table import DIFFERENCES, NOTES, Difference
from conformance.bridge.replay.bridge.play import BridgeRun
from conformance.bridge.transcript.format import Line, Transcript, split_turns
from harness._util import codec
from harness.protocol.events import Extension, parse_event


class Expectation:
    """What a bridge is to do, given a recording and the named differences that bear on it."""

    def __init__(self, recording: Transcript) -> None:
        self.recording = self.corrected = recording
        self.differences: list[Difference] = []
        self.note = NOTES.get((recording.adapter, recording.header.scenario)) if recording.from_upstream else None
        general = [one for one in DIFFERENCES if recording.from_upstream and one.adapter in (None, recording.adapter)]
        for difference in general + ([self.note] if self.note else []):
            if (after := corrected(self.corrected, difference.correct)) is not self.corrected:
                self.corrected = after
                self.differences.append(difference)

    def judge(self, replayed: BridgeRun, *, ours: bool) -> list[Fault]:
        """Ours must behave as corrected. Another bridge may take or leave each correction."""
        live = replayed.transcript
        if malformed := next(invariants.malformed_frames(live.lines), None):
            return [self._live_fault(malformed)]
        found = strands_of(live if ours else _without_extensions(live))
        faults = compare(strands_of(self.corrected), found)
        for alternative in () if ours else self._alternatives():
            if not faults:
                break
            faults = min(compare(strands_of(alternative), found), faults, key=len)
        if ours and self.note and self._passes_without_note(found):
            return [Fault(1, f"the note on this file no longer applies, so take it out: {self.note.how}")]
        if replayed.stuck:
            first = faults[0] if faults and faults[0].line <= replayed.stuck_at else None
            stuck = Fault(replayed.stuck_at, replayed.stuck)
            return [replace(first, problem=f"{first.problem}. {replayed.stuck}") if first else stuck]
        return faults or self._breaches(live, ours=ours)

    def _alternatives(self) -> Iterator[Transcript]:
        for size in range(len(self.differences)):
            yield from map(self._with, combinations(self.differences, size))

    def _with(self, differences: Sequence[Difference]) -> Transcript:
        return reduce(corrected, (one.correct for one in differences), self.recording)

    def _passes_without_note(self, found: Strands) -> bool:
        return not compare(strands_of(self._with([one for one in self.differences if one is not self.note])), found)

    def _breaches(self, live: Transcript, *, ours: bool) -> list[Fault]:
        recorded = list(invariants.breaches(self.recording))
        faults = [
            Fault(breach.line.number, f"the recording breaks a rule ({breach.rule}): {breach.problem}", breach.diff)
            for breach in recorded
            if not self._is_upstreams_way(breach)
        ]
        excused = set() if ours else {(breach.rule, breach.turn) for breach in recorded}
        return faults + [self._live_fault(b) for b in invariants.breaches(live) if (b.rule, b.turn) not in excused]

    def _is_upstreams_way(self, breach: invariants.Breach) -> bool:
        """Upstream ends steps with calls open, and Deep Agents' tools report ahead of its text. Strands check both."""
        return self.recording.from_upstream and (
            breach.rule == "BR-51" or (breach.rule == "BR-46" and self.recording.adapter == "deepagents")
        )

    def _live_fault(self, breach: invariants.Breach) -> Fault:
        turns = split_turns(self.recording.lines)
        lines = turns[breach.turn] if 0 < breach.turn < len(turns) else self.recording.lines
        return Fault(
            lines[0].number, f"the bridge breaks a rule ({breach.rule}): {breach.problem}", breach.diff, breach.line
        )


def _without_extensions(transcript: Transcript) -> Transcript:
    """Anyone may add fields to a frame (BR-17)."""

    def known(line: Line) -> Line:
        if not line.frame_type or isinstance(event := parse_event(codec.dumps(line.msg)), Extension):
            return line
        fields = {field.alias for field in type(event).model_fields.values()}
        return Line(line.number, line.dir, {key: value for key, value in line.msg.items() if key in fields})

    return replace(transcript, lines=list(map(known, transcript.lines)))
