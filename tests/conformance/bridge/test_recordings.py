"""Each recording is replayed once from each end. That run is judged, pinned, and set against altered recordings."""

import asyncio
import json
import re
from collections import Counter
from dataclasses import replace
from itertools import combinations

import pytest
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

from conformance.bridge.compare.diff import compare
from conformance.bridge.differences.table import DIFFERENCES, NOTES
from conformance.bridge.drivers.environment import SuiteEnvironment
from conformance.bridge.replay.bridge.judge import Expectation
from conformance.bridge.replay.bridge.run import BridgeRun, replay_to_bridge
from conformance.bridge.replay.host.judge import judge_host
from conformance.bridge.replay.host.recorded import why_not_replayable
from conformance.bridge.replay.host.run import replay_to_host
from conformance.bridge.transcript.files import BUNDLED, find_transcripts, read_transcript
from conformance.bridge.transcript.format import HOST_TOOL_SERVER, frames_of
from tests.support import alterations
from tests.support.expectation_diff import expectation_diff
from tests.support.needs import ROOT

pytestmark = pytest.mark.slow


def named(folder, prefix=""):
    return {f"{prefix}{path.parent.name}-{path.stem}": read_transcript(path) for path in find_transcripts(folder)}


GOLDEN = named(BUNDLED)
ALL = GOLDEN | named(ROOT / "tests/conformance/bridge/recordings", "more-")
PLAYABLE = [name for name, recording in ALL.items() if not why_not_replayable(recording)]


def with_starts(recording, *changes):
    """The recording with other fields in each of its `start` frames."""
    starts = dict(zip((line for line in recording.lines if line.is_command("start")), changes, strict=True))
    return replace(recording, lines=[replace(line, msg=line.msg | starts.get(line, {})) for line in recording.lines])


EITHER = {"type": "object", "anyOf": [{"properties": {"a": {"type": "integer"}}}, {"required": ["b"]}]}
NEW_TOOLS = [{"name": "weather", "description": "Rain?", "inputSchema": EITHER}, {"name": "add"}]
DERIVED = {
    "new-instructions-and-schemas": with_starts(
        ALL["more-deepagents-settings-change"],
        {"instructions": "Stay in /workspace.\n"},
        {"instructions": "Be brief.", "tools": NEW_TOOLS},
    )
}


class Diff(SingleFileSnapshotExtension):
    file_extension = "diff"
    _write_mode = WriteMode.TEXT


class Ndjson(SingleFileSnapshotExtension):
    file_extension = "ndjson"
    _write_mode = WriteMode.TEXT


@pytest.fixture(scope="module")
def run():
    """Replays a recording from one end, the first time that is asked for."""
    environment, done = SuiteEnvironment(engine="process", command=None, deadline=60), {}

    def replay(name, end):
        if (name, end) not in done:
            script = Expectation((ALL | DERIVED)[name]).corrected
            work = (
                replay_to_bridge(environment, script, range(10**9))
                if end == "bridge"
                else replay_to_host(environment, ALL[name])
            )
            done[name, end] = loop.run(work)
        return done[name, end]

    with asyncio.Runner() as loop:
        opened = environment.opened({"acp", "deepagents"}, 1)
        loop.run(opened.__aenter__())
        yield replay
        loop.run(opened.__aexit__(None, None, None))


def steady(records):
    """NDJSON in which each generated id has a number in its place."""
    numbers = {}
    text = "".join(json.dumps(record, default=str) + "\n" for record in records)
    generated = r"[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{32}\b|(?<=harness-file-change-)\w+"
    return re.sub(generated, lambda found: f"<id {numbers.setdefault(found[0], len(numbers) + 1)}>", text)


@pytest.mark.parametrize("name", ALL)
def test_our_bridge_behaves_as_corrected(run, name):
    assert Expectation(ALL[name]).judge(run(name, "bridge"), ours=True) == []


@pytest.mark.parametrize("name", DERIVED)
def test_our_bridge_passes_on_settings_that_no_recording_has(run, name):
    assert Expectation(DERIVED[name]).judge(run(name, "bridge"), ours=True) == []
    faults = Expectation(ALL["more-deepagents-settings-change"]).judge(run(name, "bridge"), ours=True)
    assert {fault.problem for fault in faults} == {
        f"the host tool {tool['name']} differs in a request to the model" for tool in NEW_TOOLS
    }


@pytest.mark.parametrize("name", GOLDEN)
def test_expectation(name, snapshot):
    assert expectation_diff(GOLDEN[name]) == snapshot.use_extension(Diff)


@pytest.mark.parametrize("name", PLAYABLE)
def test_our_host_behaves_as_recorded(run, name):
    assert judge_host(ALL[name], run(name, "host")) == []


@pytest.mark.parametrize("name", GOLDEN)
def test_bridge_stream(run, name, snapshot):
    lines = run(name, "bridge").transcript.lines
    to_agent = [line.msg for line in lines if line.dir == "bridge>agent" and HOST_TOOL_SERVER not in str(line.msg)]
    assert steady([line.msg for line in frames_of(lines)] + to_agent) == snapshot.use_extension(Ndjson)


@pytest.mark.parametrize("name", GOLDEN)
def test_consumer_stream(run, name, snapshot):
    replayed = run(name, "host")
    parts = [part.to_wire() for turn in replayed.turns for part in turn.parts if part.type != "raw"]
    assert steady(parts).replace(replayed.work_dir, "/workspace") == snapshot.use_extension(Ndjson)


STRICT = [*GOLDEN, "more-acp-crash-restorable"]


@pytest.mark.parametrize("name", STRICT)
def test_every_alteration_of_what_the_bridge_did_is_caught(run, name):
    replayed, missed, tried = run(name, "bridge"), [], Counter()
    for alter in alterations.OF_THE_BRIDGE:
        for line, altered in alter(ALL[name]):
            tried[alter] += 1
            if not Expectation(altered).judge(replayed, ours=True):
                missed.append(f"{alter.__name__} on line {line.number}")
    assert missed == []
    assert tried[alterations.dropped_event] >= 5


@pytest.mark.parametrize("name", [name for name in ALL if name not in STRICT])
def test_an_alteration_is_caught_unless_its_message_is_counted_as_waived(run, name):
    waived = {account.recorded for account in Expectation(ALL[name]).accounts() if account.treatment == "waived"}
    tried = [(alter.__name__, *found) for alter in alterations.OF_THE_BRIDGE for found in alter(ALL[name])]
    missed = [
        f"{kind} on line {line.number}"
        for kind, line, altered in tried
        if line not in waived and not Expectation(altered).judge(run(name, "bridge"), ours=True)
    ]
    assert tried
    assert missed == []


def test_every_kind_of_alteration_applies_to_some_recording():
    assert [one for one in alterations.OF_THE_BRIDGE if not any(any(one(each)) for each in ALL.values())] == []


@pytest.mark.parametrize("name", ALL)
def test_no_waiver_lets_a_bridge_give_another_error_or_misstate_a_call(run, name):
    """Here the live run is altered, which also reaches the messages that a difference adds."""
    expectation, replayed = Expectation(ALL[name]), run(name, "bridge")
    kinds = (alterations.error_cause, alterations.failure_cause, alterations.tool_input, alterations.tool_name)
    missed = [
        f"{alter.__name__} in {line.msg}"
        for alter in kinds
        for line, altered in alter(replayed.transcript)
        if not expectation.judge(replace(replayed, transcript=altered), ours=True)
    ]
    assert missed == []


@pytest.mark.parametrize("name", ["more-deepagents-allow-list", "deepagents-approval-approved"])
def test_another_bridge_may_show_any_mixture_of_the_differences(name):
    expectation = Expectation(ALL[name])
    for size in range(len(expectation.differences)):
        for some in combinations(expectation.differences, size):
            mixed = Expectation(ALL[name], some)
            assert compare(expectation.nearest_to(BridgeRun(mixed.corrected)).groups, mixed.groups) == []


@pytest.mark.parametrize("name", ALL)
def test_each_message_is_counted_once_and_only_an_unchanged_one_as_recorded(name):
    expectation = Expectation(ALL[name])
    accounts = expectation.accounts()
    assert [one.recorded for one in accounts if one.recorded] == [line for line in ALL[name].lines if line.from_bridge]
    compared = {line for values in expectation.groups.values() for line, _ in values}
    assert {one.expected for one in accounts if one.compared} == compared
    for one in accounts:
        if one.treatment == "as_recorded":
            assert one.recorded in compared


@pytest.mark.parametrize("name", GOLDEN)
def test_the_host_end_can_fail_too(run, name):
    kinds = (alterations.host_command, alterations.delta_text, alterations.tool_input)
    first_of_each = [found for alter in kinds for found in list(alter(GOLDEN[name]))[:1]]
    assert first_of_each
    assert [line.number for line, altered in first_of_each if not judge_host(altered, run(name, "host"))] == []


@pytest.mark.parametrize("name", GOLDEN)
def test_upstreams_behaviour_passes_for_another_bridge_but_not_for_ours(run, name):
    expectation = Expectation(GOLDEN[name])
    as_recorded = replace(run(name, "bridge"), transcript=GOLDEN[name])
    assert expectation.judge(as_recorded, ours=False) == []
    assert expectation.judge(run(name, "bridge"), ours=False) == []
    leaves_freedom = {"no-hold-candidates", "mcp-server-words"}
    if {one.name for one in expectation.differences} - leaves_freedom:
        assert expectation.judge(as_recorded, ours=True)


def test_a_note_that_no_longer_applies_fails(run):
    name = "deepagents-tool-filtering-subagent"
    recording = GOLDEN[name]
    mended = replace(recording.lines[-1], msg={"type": "files-after", "files": {}})
    [fault] = Expectation(replace(recording, lines=[*recording.lines[:-1], mended])).judge(
        run(name, "bridge"), ours=True
    )
    assert "no longer applies" in fault.problem


def test_every_named_difference_bears_on_some_recording():
    used = {one.name for recording in ALL.values() for one in Expectation(recording).differences}
    assert used == {one.name for one in (*DIFFERENCES, *NOTES.values())}
