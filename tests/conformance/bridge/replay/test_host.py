"""The host end of a replay, mostly of a host that resumed from an earlier cursor and so got some frames twice."""

import asyncio
from dataclasses import replace

import pytest

from conformance.bridge.drivers.environment import SuiteEnvironment
from conformance.bridge.replay.cases import check_bridge, check_host
from conformance.bridge.replay.host.judge import judge_host
from conformance.bridge.replay.host.run import replay_to_host
from conformance.bridge.transcript.files import BUNDLED, read_transcript
from conformance.bridge.transcript.format import Line, frames_of
from harness.adapters.deepagents.bridge.builtins import BY_NATIVE_NAME
from tests.support.needs import ROOT

TEXT = read_transcript(BUNDLED / "acp/disconnect-resume.ndjson")
APPROVAL = read_transcript(ROOT / "tests/conformance/bridge/recordings/acp/away-for-approval.ndjson")
LAST_SEEN = 5  # in both, when the host first resumes


@pytest.fixture(scope="module")
def run():
    """Calls a function with an open environment and the given arguments."""
    environment = SuiteEnvironment(engine="process", command=None, deadline=60)
    with asyncio.Runner() as loop:
        opened = environment.opened({"acp"}, 0)
        loop.run(opened.__aenter__())
        yield lambda function, *arguments: loop.run(function(environment, *arguments))
        loop.run(opened.__aexit__(None, None, None))


def resumed_from(recording, cursor, *, after_line, replacing=0):
    """The recording with a `resume` and its replay put in after a line, in place of `replacing` lines."""
    before, after = recording.lines[: after_line - 1], recording.lines[after_line - 1 + replacing :]
    resume = Line(0, "host>bridge", {"type": "resume", "lastSeenEventId": cursor})
    again = [line for line in frames_of(before) if line.msg["seq"] > cursor]
    assert again
    lines = [*before, resume, *again, *after]
    return replace(recording, lines=[Line(number, line.dir, line.msg) for number, line in enumerate(lines, start=2)])


def rewound(recording, cursor):
    """The recording with an earlier cursor in its first `resume`."""
    resume = next(line for line in recording.lines if line.is_command("resume"))
    assert resume.msg["lastSeenEventId"] == LAST_SEEN
    return resumed_from(recording, cursor, after_line=resume.number - 1, replacing=1)


@pytest.mark.parametrize(
    "transcript",
    [rewound(TEXT, 0), rewound(TEXT, 3), rewound(APPROVAL, 2), resumed_from(TEXT, 7, after_line=25)],
    ids=["from-the-start", "within-a-block", "before-an-approval", "with-no-drop"],
)
@pytest.mark.parametrize("check", [check_host, check_bridge])
def test_both_ends_pass(run, check, transcript):
    result = run(check, "case", transcript)
    assert result.status == "pass", f"{result.detail}\n{result.diff}"


@pytest.mark.parametrize("transcript", [TEXT, rewound(TEXT, 3)], ids=["as-recorded", "rewound"])
def test_our_host_must_resume_from_the_last_frame_that_it_saw(run, transcript):
    replayed = run(replay_to_host, transcript)
    [resume] = [line for line in replayed.lines if line.is_command("resume")]
    assert resume.msg["lastSeenEventId"] == LAST_SEEN
    for wrong in (0, 3, LAST_SEEN - 1, LAST_SEEN + 1):
        resume.msg["lastSeenEventId"] = wrong
        [fault] = judge_host(transcript, replayed)
        assert f"- lastSeenEventId: {LAST_SEEN}\n+ lastSeenEventId: {wrong}" in fault.diff


def test_a_recorded_bridge_that_does_not_send_the_frames_again_fails(run):
    lines = [replace(line, msg=dict(line.msg)) for line in TEXT.lines]
    next(line for line in lines if line.is_command("resume")).msg["lastSeenEventId"] = 3
    result = run(check_bridge, "case", replace(TEXT, lines=lines))
    assert (result.status, "has seq 6 where 4 is due" in result.detail) == ("fail", True), result.detail


def test_a_host_that_declares_the_wrong_input_for_a_built_in_tool_fails(run, monkeypatch):
    recording = read_transcript(BUNDLED / "deepagents/write-then-read.ndjson")
    assert run(check_host, "case", recording).status == "pass"
    monkeypatch.setitem(BY_NATIVE_NAME, "read_file", BY_NATIVE_NAME["read_file"]._replace(required=("path",)))
    result = run(check_host, "case", recording)
    assert result.status == "fail"
    assert "- dynamic: false\n+ dynamic: true" in result.diff
