"""The manual says what the suite does."""

import re

from conformance.bridge.differences.table import DIFFERENCES, HOST_DIFFERENCES
from conformance.bridge.rules import cases  # noqa: F401 (it loads the rules)
from conformance.bridge.rules.registry import BRIDGE_RULES, HOST_RULES
from tests.support.needs import ROOT

PAGE = (ROOT / "docs/conformance.md").read_text()


def test_each_rule_has_a_case_or_is_said_to_have_none():
    cited = {one for rule in (*BRIDGE_RULES, *HOST_RULES) for one in rule.ids if one.startswith("BR-")}
    excused = set(re.findall(r"BR-\d+", re.search(r"(?m)^.* have no case", PAGE)[0]))
    assert cited ^ excused == {f"BR-{number:02}" for number in range(1, 79)}


def test_the_page_has_the_table_of_differences():
    rows = [
        f"| {one.name} | {one.adapter or 'both'} | {one.how} | {one.why} |" for one in (*DIFFERENCES, *HOST_DIFFERENCES)
    ]
    assert re.findall(r"(?m)^\| [a-z-]+ \| (?:acp|deepagents|both) \|.*", PAGE) == rows
