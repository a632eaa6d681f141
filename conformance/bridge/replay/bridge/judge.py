"""What a bridge is to do with a transcript, and the verdict on what it did."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from conformance.bridge.compare import invariants
from conformance.bridge.compare.diff import Fault, Groups, compare, distance
from conformance.bridge.compare.model_requests import model_request_faults
from conformance.bridge.compare.normalise import groups_of
from conformance.bridge.differences.table import DIFFERENCES, NOTES, Difference
from conformance.bridge.replay.bridge.run import BridgeRun
from conformance.bridge.replay.corrected import CorrectedRecording, MessageAccount
from conformance.bridge.transcript.format import Line, Transcript, split_turns
from harness._util import codec
from harness.protocol.events import Extension, parse_event

_ROUNDS = 3


class Expectation:
    """What a bridge is to do, given a recording and some named differences: by default, all that are for it."""

    def __init__(self, recording: Transcript, differences: Sequence[Difference] | None = None) -> None:
        self.recording = recording
        self._note = NOTES.get((recording.adapter, recording.header.scenario)) if recording.from_upstream else None
        self._corrected = CorrectedRecording(recording, self._all_differences() if differences is None else differences)
        self.corrected = self._corrected.transcript
        self.differences = self._corrected.applied
        """Those that bear on this recording."""

    @cached_property
    def groups(self) -> Groups:
        """The values that a live run is compared with."""
        return groups_of(self.corrected)

    def accounts(self) -> list[MessageAccount]:
        """What became of each message from the bridge or its MCP server."""
        compared = {line: value for values in self.groups.values() for line, value in values}
        return self._corrected.accounts(compared, lambda line: line.from_bridge)

    def judge(self, run: BridgeRun, *, ours: bool) -> list[Fault]:
        """Ours must behave as corrected. Another bridge may take or leave each correction."""
        live = run.transcript
        if malformed := next(invariants.malformed_frames(live.lines), None):
            return [self._live_fault(malformed)]
        found = groups_of(live if ours else _without_extensions(live))
        if ours and self._note and not compare(self._without(self._note).groups, found):
            return [Fault(1, f"the note on this file no longer applies, so take it out: {self._note.how}")]
        expectation = self if ours else self._nearest(found)
        faults = compare(expectation.groups, found)
        faults += model_request_faults(self.recording, live, ours=ours)
        faults.sort(key=lambda fault: fault.line)
        if not run.stuck:
            return faults or self._breaches(live, ours=ours)
        if faults and faults[0].line <= run.stuck_at:
            return [replace(faults[0], problem=f"{faults[0].problem}. {run.stuck}")]
        return [Fault(run.stuck_at, run.stuck)]

    def nearest_to(self, run: BridgeRun) -> "Expectation":
        """The expectation with only the differences that another bridge's run shows."""
        if any(invariants.malformed_frames(run.transcript.lines)):
            return self
        return self._nearest(groups_of(_without_extensions(run.transcript)))

    def _all_differences(self) -> list[Difference]:
        if not self.recording.from_upstream:
            return []
        general = [one for one in DIFFERENCES if one.adapter in (None, self.recording.adapter)]
        return [*general, self._note] if self._note else general

    def _without(self, difference: Difference) -> "Expectation":
        return Expectation(self.recording, [one for one in self.differences if one is not difference])

    def _nearest(self, found: Groups) -> "Expectation":
        """Switch each difference off or on in turn, and keep that if the run is then nearer to what is expected.

        One difference can hide the effect of another, so there are a few rounds.
        """
        nearest = self
        least = distance(self.groups, found)
        chosen = set(self.differences)
        for difference in self.differences * _ROUNDS:
            if not least:
                break
            switched = chosen ^ {difference}
            candidate = Expectation(self.recording, [one for one in self.differences if one in switched])
            places = distance(candidate.groups, found)
            if places < least:
                nearest = candidate
                least = places
                chosen = switched
        return nearest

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
        """Upstream ends steps with calls open, and Deep Agents' tools report ahead of its text."""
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
        event = parse_event(codec.dumps(line.msg)) if line.frame_type else None
        if event is None or isinstance(event, Extension):
            return line
        fields = {field.alias for field in type(event).model_fields.values()}
        return Line(line.number, line.dir, {key: value for key, value in line.msg.items() if key in fields})

    return replace(transcript, lines=list(map(known, transcript.lines)))
