"""`harness check --log`, on traffic recorded from real agents."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conformance import LogCheck
from conformance.acp.findings import Finding
from conformance.acp.rules import apply_rules
from conformance.acp.traffic import Traffic
from conformance.acp.verdicts import results_of
from conformance.core.results import Report
from harness.errors import HarnessError
from tests.support.check import check_command, with_status
from tests.support.conformance import harness
from tests.support.needs import ROOT

RECORDINGS = sorted((ROOT / "fixtures" / "agents").glob("*.ndjson"))
CLEAN = ROOT / "fixtures" / "agents" / "claude-cancel.ndjson"

# Each breach, and the recordings that show it.
BREACHES = {
    "schema.custom-fields": "codex-.*|claude-load",
    "config.category": "codex-.*",
    "terminal.known": "codex-(?!mcp|model).*",
    "initialize.agent-info": "deepagents-.*",
    "permission.tool-call": "deepagents-(?!mcp|model).*",
    "tool.true-status": "deepagents-shell-deny",
    "rpc.unknown-method": "deepagents-model-switch-and-errors",
    # These recordings were made to show how the agents take bad requests.
    "client.schema.valid": ".*-model-switch-and-errors",
    "client.session.known": ".*-model-switch-and-errors",
    "client.config.over-modes": "(claude|codex)-model-switch-and-errors",
}


async def report_on(path):
    return Report(title="", results=list((await LogCheck(path).judge([])).values()))


def saved(tmp_path, content):
    (tmp_path / "log").write_bytes(content)
    return tmp_path / "log"


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
async def test_a_recording_shows_its_agents_breaches_and_no_others(path):
    failures = with_status(await LogCheck(path).judge([]), "fail")
    assert set(failures) == {id for id, shown_in in BREACHES.items() if re.fullmatch(shown_in, path.stem)}


async def test_the_command_points_at_the_line(tmp_path):
    done, report = await check_command(tmp_path, "--log", CLEAN.with_name("claude-load.ndjson"))
    [marked] = [message for message in report["results"]["schema.custom-fields"]["messages"] if message["marked"]]
    line = CLEAN.with_name("claude-load.ndjson").read_text().split("\n")[marked["line"] - 1]
    assert (done.exit_code, report["verdict"], json.loads(line)["msg"]) == (1, "fail", marked["body"])
    assert f"line {marked['line']}: " in done.stdout


def test_the_summary_is_printed_in_an_ascii_locale(tmp_path):
    done = harness("check", "--log", CLEAN.with_name("claude-load.ndjson"), cwd=tmp_path, PYTHONIOENCODING="ascii")
    assert (done.stderr, "FAIL: " in done.stdout) == ("", True)


async def test_a_log_works_as_an_editor_saves_it(tmp_path):
    report = await report_on(saved(tmp_path, b"\xef\xbb\xbf" + CLEAN.read_bytes().replace(b"\n", b"\r\n\r\n")))
    assert report.verdict == "pass"
    assert report.totals == (await report_on(CLEAN)).totals


async def test_a_line_that_was_no_message_is_saved_as_a_string(tmp_path):
    log = saved(tmp_path, CLEAN.read_bytes() + b'{"dir": "agent>client", "msg": "Goodbye"}')
    assert [failure.id for failure in (await report_on(log)).failures] == ["transport.stdout"]


@pytest.mark.parametrize("lines", [2, 12])
async def test_a_log_that_stops_early_is_incomplete(tmp_path, lines):
    head = b"\n".join(CLEAN.read_bytes().split(b"\n")[:lines])
    assert (await report_on(saved(tmp_path, head))).verdict == "incomplete"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no ACP traffic"),
        (b'{"kind": "header"}\n{"dir": ', "line 2: not JSON"),
        (b'{"jsonrpc": "2.0", "id": 1}', 'line 1: expected an object with "dir" and "msg"'),
        ('{"dir": "agent>client"}'.encode("utf-16"), "not encoded as UTF-8"),
        (b'{"dir": "agent->client", "msg": {}}', 'line 1: "dir" is "agent->client"'),
        (b"[" * 500 + b"]" * 500, "line 1: JSON is nested deeper"),
    ],
)
async def test_a_file_that_is_no_log_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(HarnessError, match=message):
        await report_on(saved(tmp_path, content))


def places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


@settings(max_examples=150)
@given(st.sampled_from(RECORDINGS), st.randoms(use_true_random=True))
def test_no_mangled_message_crashes_a_rule(path, random):
    records = [json.loads(line) for line in path.read_bytes().splitlines()[1:]]
    spots = [spot for record in records for spot in places(record) if spot[1] != "dir"]
    for holder, key in random.sample(spots, len(spots) // 30):
        holder[key] = random.choice([None, 0, 1.5, True, "", "\ud800", [], [[]], {}, {"a": []}])
    traffic = Traffic()
    for record in records:
        traffic.add(record["dir"].partition(">")[0], record["msg"])
    results = results_of(apply_rules(traffic, saved=True), Finding("", "not-exercised"))
    assert all(result.detail for result in results.values() if result.status == "fail")
