"""The verdict on our host's replay of a transcript."""

from functools import reduce

from conformance.bridge.compare.diff import Fault, Strand, by_strand, compare
from conformance.bridge.differences.edits import corrected
from conformance.bridge.differences.table import HOST_DIFFERENCES
from conformance.bridge.replay.host.commands import commands_in, expected_launch, launch_of, with_our_resumes
from conformance.bridge.replay.host.parts import expected_parts, parts_of
from conformance.bridge.replay.host.recorded import recorded_turns
from conformance.bridge.replay.host.run import HostRun
from conformance.bridge.transcript.format import Line, Transcript


def judge_host(recording: Transcript, replayed: HostRun) -> list[Fault]:
    """Where our host's launch and commands, or the parts that its caller got, differ from what the recording asks."""
    script = reduce(corrected, (difference.correct for difference in HOST_DIFFERENCES), recording)
    launch = Strand(0, "the launch"), Line(1, "event", {})
    expected = [(*launch, expected_launch(script)), *commands_in(with_our_resumes(script.lines))]
    found = [(*launch, launch_of(replayed, script)), *commands_in(replayed.lines)]
    turns = recorded_turns(script)
    for number, turn in enumerate(turns, start=1):
        expected += expected_parts(number, turn)
    for number, consumed in enumerate(replayed.turns, start=1):
        found += parts_of(number, consumed, replayed.work_dir)
    faults = compare(by_strand(expected), by_strand(found))
    if not replayed.stuck:
        return faults
    # What is missing is only a consequence of the early end. What differs may be its cause.
    causes = [fault for fault in faults if fault.live and 1 < fault.line < replayed.stuck_at]
    return causes or [Fault(replayed.stuck_at, replayed.stuck)]
