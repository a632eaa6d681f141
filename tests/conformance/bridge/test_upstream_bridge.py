"""Upstream's own ACP bridge passes through `--bridge`, and fails once a rule is broken in it."""

import shlex

import pytest

from tests.support.conformance import UPSTREAM_BRIDGE, conformance
from tests.support.needs import PEERS, node

pytestmark = pytest.mark.slow


@pytest.mark.soak
def test_it_passes_its_transcripts_and_the_rules_of_its_version(tmp_path):
    run = conformance("--timeout", "60", "--bridge", shlex.join([node(), str(UPSTREAM_BRIDGE)]), cwd=tmp_path)
    assert run.code == 0, run.output
    assert sum(case.startswith("acp/") for case in run.by_status("pass")) == 26
    assert [case for case in run.by_status("not-applicable") if "BX-" not in case and "deepagents/" not in case] == []


@pytest.fixture
def broken_bridge(tmp_path):
    source = UPSTREAM_BRIDGE.read_text()
    for right, wrong in (
        ('ws.close(1008, "unauthorized")', 'ws.close(1000, "unauthorized")'),
        ("entry.seq > afterSeq", "entry.seq >= afterSeq"),
        ("if (ws !== activeSocket) {", "if (false) {"),
        ('"max_tokens"', '"max_words"'),
    ):
        assert right in source
        source = source.replace(right, wrong)
    (tmp_path / "node_modules").symlink_to(PEERS / "node_modules")
    (tmp_path / "bridge.mjs").write_text(source)
    return shlex.join([node(), "bridge.mjs"])


def test_each_broken_rule_fails_its_own_case(tmp_path, broken_bridge):
    cases = "BR-12 or BR-13 or BR-31 or BR-56 or stop-reasons or text-plain or disconnect-resume"
    run = conformance("--timeout", "8", "--bridge", broken_bridge, "-k", cases, cwd=tmp_path)
    assert set(run.by_status("pass")) == {"rules/bridge/BR-12", "acp/text-plain/bridge"}, run.output
    assert len(run.by_status("fail")) == 5
