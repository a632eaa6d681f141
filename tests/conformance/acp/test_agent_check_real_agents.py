"""The table in docs/check.md is what the kit finds on the real agents, installed by their profiles in Docker."""

import re

import pytest

from conformance.acp.catalogue import checkable, id_in
from tests.support.check import judge, with_status
from tests.support.engines import need_engine
from tests.support.marks import soak
from tests.support.needs import ROOT

pytestmark = [pytest.mark.agents, pytest.mark.timeout(900)]
AGENTS = ["claude", *map(soak, ["codex", "gemini", "deepagents-acp", "opencode", "qwen", "vibe"])]
PASSED_IN_V2 = """
    prompt.echo prompt.acknowledged-early prompt.idempotent-restart prompt.key-invalid turn.error-reason tool.effect
    terminal.output permission.unknown-outcome close.cancels replay.messages resume.unknown-cursor config.invalid
"""


def documented_breaches(name, version=1):
    rows = re.findall(r"(?m)^\| `([a-z0-9.-]+)` \| [a-z-]+ \| (.+?) \|", (ROOT / "docs" / "check.md").read_text())
    return {id for id, agents in rows if name in agents.split(", ") and id in checkable(version)}


@pytest.mark.parametrize("name", AGENTS)
async def test_an_agent_has_the_documented_breaches_and_no_others(name):
    # Another test may be installing an agent on the same disk, which the checker's measure of load does not see.
    results = await judge((), profile=name, engine=need_engine("docker"), timeout=40)
    failures = with_status(results, "fail")
    assert set(failures) == documented_breaches(name), failures
    assert [id for id, result in results.items() if result.verdict == "incomplete"] == []
    for id in ("cancel.stop-reason", "cancel.other-sessions", "permission.respected", "tool.effect", "load.replay"):
        assert results[id].status == "pass", results[id].detail


@pytest.mark.parametrize("name", ["claude", "codex"])
@pytest.mark.parametrize("is_whole", [False, soak(True)])
async def test_an_agent_has_the_documented_breaches_of_v2_and_no_others(name, is_whole):
    passing = [id_in(2, each) for each in PASSED_IN_V2.split()]
    documented = documented_breaches(name, 2)
    ids = checkable(2) if is_whole else [*passing, *documented, "v2.cancel.stops-tools", "v2.turn.stop-reason"]
    results = await judge((), *ids, profile=name, protocol=2, engine=need_engine("docker"), timeout=40)
    failures = with_status(results, "fail")
    assert set(failures) == documented, failures
    assert [id for id, result in results.items() if result.verdict == "incomplete"] == []
    assert {id: results[id].detail for id in passing if results[id].status != "pass"} == {}
