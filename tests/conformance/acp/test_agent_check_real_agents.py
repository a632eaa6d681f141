"""The table in docs/check.md is what the kit finds on the real agents, installed by their profiles in Docker."""

import re

import pytest

from tests.support.check import judge, with_status
from tests.support.engines import need_engine
from tests.support.needs import ROOT

pytestmark = [pytest.mark.agents, pytest.mark.timeout(900)]
AGENTS = ["claude", "codex", "deepagents-acp", "gemini", "opencode"]


def documented_breaches(name):
    rows = re.findall(r"(?m)^\| `([a-z.-]+)` \| [a-z-]+ \| (.+?) \|", (ROOT / "docs" / "check.md").read_text())
    return {id for id, agents in rows if name in agents.split(", ")}


@pytest.mark.parametrize("name", AGENTS)
async def test_an_agent_has_the_documented_breaches_and_no_others(name):
    # Another test may be installing an agent on the same disk, which the checker's measure of load does not see.
    results = await judge((), profile=name, engine=need_engine("docker"), timeout=40)
    failures = with_status(results, "fail")
    assert set(failures) == documented_breaches(name), failures
    assert [id for id, result in results.items() if result.verdict == "incomplete"] == []
    for id in ("cancel.stop-reason", "cancel.other-sessions", "permission.respected", "tool.effect", "load.replay"):
        assert results[id].status == "pass", results[id].detail
