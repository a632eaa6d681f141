"""The manual says what the suite does."""

import re

from conformance.bridge.differences.table import DIFFERENCES, HOST_DIFFERENCES
from conformance.bridge.replay.bridge.judge import Expectation
from conformance.bridge.replay.cases import host_accounts
from conformance.bridge.replay.corrected import count_messages
from conformance.bridge.rules import cases  # noqa: F401 (it loads the rules)
from conformance.bridge.rules.registry import BRIDGE_RULES, HOST_RULES
from conformance.bridge.transcript.files import BUNDLED, find_transcripts, read_transcript
from conformance.core.results import total_of
from tests.support.needs import ROOT

PAGE = (ROOT / "docs/conformance.md").read_text()


def test_each_rule_has_a_case_or_is_said_to_have_none():
    cited = {one for rule in (*BRIDGE_RULES, *HOST_RULES) for one in rule.ids if one.startswith("BR-")}
    excused = set(re.findall(r"BR-\d+", re.search(r"(?m)^.* have no case", PAGE)[0]))
    assert cited ^ excused == {f"BR-{number:02}" for number in range(1, 79)}


def test_each_rule_id_in_the_code_can_be_found_by_searching_the_docs():
    def ids_in(paths):
        return {one for path in paths for one in re.findall(r"\b[A-Z]{2,4}-\d\d\b", path.read_text())}

    cited = ids_in(path for name in ("harness", "mock_sandbox", "conformance") for path in (ROOT / name).rglob("*.py"))
    assert {"BR-02", "BX-10"} < cited
    assert cited - ids_in(ROOT.glob("docs/*.md")) == set()


def test_the_page_has_the_table_of_differences():
    rows = [
        f"| {one.name} | {one.adapter or 'both'} | {one.how} | {one.why} |" for one in (*DIFFERENCES, *HOST_DIFFERENCES)
    ]
    assert re.findall(r"(?m)^\| [a-z-]+ \| (?:acp|deepagents|both) \|.*", PAGE) == rows


def test_the_figures_for_compared_messages_are_true():
    rows = {}
    for adapter in ("acp", "deepagents"):
        recordings = list(map(read_transcript, find_transcripts(BUNDLED / adapter)))
        rows[f"{adapter}, bridge end"] = total_of(count_messages(Expectation(one).accounts()) for one in recordings)
        rows[f"{adapter}, host end"] = total_of(count_messages(host_accounts(one)) for one in recordings)
    rows["total"] = total_of(rows.values())
    expected = [f"| {name} | {' | '.join(map(str, counts.labelled().values()))} |" for name, counts in rows.items()]
    assert re.findall(r"(?m)^\| [a-z, ]+(?: \| \d+){4} \|$", PAGE) == expected
    # Any page may quote the total, in the words of the reports.
    prose = " ".join(" ".join(path.read_text().split()) for path in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    assert set(re.findall(r"[\d,]+ as recorded, .*? rules only", prose)) == {str(rows["total"])}
    assert str(rows["total"]) in " ".join((ROOT / "README.md").read_text().split())
