"""The two cases of each transcript, and their results."""

from collections.abc import Sequence
from dataclasses import replace

from conformance.bridge.compare.diff import Fault
from conformance.bridge.drivers.environment import SuiteEnvironment
from conformance.bridge.replay.bridge.judge import Expectation
from conformance.bridge.replay.bridge.play import play_to_bridge
from conformance.bridge.replay.host.judge import judge_host
from conformance.bridge.replay.host.recorded import why_not_replayable
from conformance.bridge.replay.host.run import replay_to_host
from conformance.bridge.transcript.format import Line, Transcript
from conformance.core.results import CaseResult


async def check_bridge(environment: SuiteEnvironment, case_id: str, recording: Transcript) -> CaseResult:
    await environment.program(recording.adapter)  # a bridge that cannot be loaded is no fault of this transcript's
    expectation = Expectation(recording)
    ours = environment.command is None
    awaited = {line.number for line in expectation.corrected.lines}
    replayed = await play_to_bridge(environment, expectation.corrected if ours else recording, awaited)
    faults = expectation.judge(replayed, ours=ours)
    if faults and not ours and _inputs(expectation.corrected) != _inputs(recording):
        # A correction that changes the course needs a run of its own.
        second = await play_to_bridge(environment, expectation.corrected, awaited)
        faults = faults if expectation.judge(second, ours=False) else []
    result = _result(case_id, recording, replayed.transcript.lines, faults, replayed.stderr)
    if result.status == "pass" and ours and expectation.differences:
        return replace(result, detail=f"Named differences: {', '.join(one.name for one in expectation.differences)}.")
    return result


async def check_host(environment: SuiteEnvironment, case_id: str, recording: Transcript) -> CaseResult:
    if reason := why_not_replayable(recording):
        return CaseResult(id=case_id, title=recording.header.description, status="not-applicable", detail=reason)
    replayed = await replay_to_host(environment, recording)
    return _result(case_id, recording, replayed.lines, judge_host(recording, replayed))


def _inputs(transcript: Transcript) -> list[int]:
    return [line.number for line in transcript.lines if line.dir == "host>bridge"]


def _result(
    case_id: str, recording: Transcript, lines: list[Line], faults: Sequence[Fault], stderr: str = ""
) -> CaseResult:
    result = CaseResult(id=case_id, title=recording.header.description, status="pass")
    if not faults:
        return result
    first = faults[0]
    marked = first.live and first.live.number
    messages = [line.as_message(marked=line.number == marked) for line in lines]
    more = f" (and {len(faults) - 1} more)" if faults[1:] else ""
    detail = f"{recording.name}:{first.line}: {first.problem}{more}"
    return replace(result, status="fail", detail=detail, diff=first.diff, messages=messages, stderr=stderr)
