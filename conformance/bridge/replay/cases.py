"""The two cases of each transcript, and their results."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from conformance.bridge.compare.diff import Fault
from conformance.bridge.differences.edits import Edit
from conformance.bridge.differences.table import HOST_DIFFERENCES, Difference
from conformance.bridge.drivers.environment import SuiteEnvironment
from conformance.bridge.replay.bridge.judge import Expectation
from conformance.bridge.replay.bridge.run import replay_to_bridge
from conformance.bridge.replay.corrected import CorrectedRecording, MessageAccount, count_messages
from conformance.bridge.replay.host.commands import commands_in, with_our_resumes
from conformance.bridge.replay.host.judge import judge_host
from conformance.bridge.replay.host.recorded import why_not_replayable
from conformance.bridge.replay.host.run import replay_to_host
from conformance.bridge.transcript.format import Line, Transcript, commands_of, sent
from conformance.core.results import CaseResult


async def check_bridge(environment: SuiteEnvironment, case_id: str, recording: Transcript) -> CaseResult:
    """Replay the recording to a bridge, and judge what it does."""
    await environment.program(recording.adapter)  # a bridge that cannot be loaded is no fault of this transcript's
    expectation = Expectation(recording)
    ours = environment.command is None
    awaited = {line.number for line in expectation.corrected.lines}
    run = await replay_to_bridge(environment, expectation.corrected if ours else recording, awaited)
    faults = expectation.judge(run, ours=ours)
    if faults and not ours and _host_lines(expectation.corrected) != _host_lines(recording):
        # A correction that changes what the host sends needs a run of its own.
        second = await replay_to_bridge(environment, expectation.corrected, awaited)
        if not expectation.judge(second, ours=False):
            run = second
            faults = []
    used = expectation if ours else expectation.nearest_to(run)
    result = _result(case_id, recording, run.transcript.lines, faults, used.accounts(), run.stderr)
    if result.status == "pass" and ours and expectation.differences:
        return replace(result, detail=f"Named differences: {', '.join(one.name for one in expectation.differences)}.")
    return result


async def check_host(environment: SuiteEnvironment, case_id: str, recording: Transcript) -> CaseResult:
    """Replay the recording to our host and judge what it does, unless no call of `HarnessAgent` acts as recorded."""
    if reason := why_not_replayable(recording):
        return CaseResult(id=case_id, title=recording.header.description, status="not-applicable", detail=reason)
    run = await replay_to_host(environment, recording)
    return _result(case_id, recording, run.lines, judge_host(recording, run), host_accounts(recording))


def host_accounts(recording: Transcript) -> list[MessageAccount]:
    """What became of each of the recorded host's commands."""
    resumes = Difference("own-resumes", None, _resume_as_our_host, "It never asks for a frame that it has seen.")
    corrected = CorrectedRecording(recording, [*HOST_DIFFERENCES, resumes])
    compared = {line: value for _, line, value in commands_in(corrected.transcript.lines)}
    return corrected.accounts(compared, lambda line: line.dir == "host>bridge")


def _resume_as_our_host(transcript: Transcript) -> Iterator[Edit]:
    ours = {line.number: line for line in commands_of(with_our_resumes(transcript.lines), "resume")}
    return (Edit(line, ours.get(line.number)) for line in commands_of(transcript.lines, "resume"))


def _host_lines(transcript: Transcript) -> list[int]:
    return [line.number for line in sent(transcript.lines, "host>bridge")]


def _result(
    case_id: str,
    recording: Transcript,
    lines: list[Line],
    faults: Sequence[Fault],
    accounts: list[MessageAccount],
    stderr: str = "",
) -> CaseResult:
    title = recording.header.description
    result = CaseResult(id=case_id, title=title, status="pass", compared=count_messages(accounts))
    if not faults:
        return result
    first = faults[0]
    marked = first.live.number if first.live else None
    messages = [line.as_message(marked=line.number == marked) for line in lines]
    more = f" (and {len(faults) - 1} more)" if faults[1:] else ""
    detail = f"{recording.name}:{first.line}: {first.problem}{more}"
    return replace(result, status="fail", detail=detail, diff=first.diff, messages=messages, stderr=stderr)
