"""Correct agents raise nothing, however unlike each other they are."""

import sys
import tomllib

import pytest

from tests.support.check import AGENTS, REFERENCE, check_command, judge, with_status
from tests.support.engines import need_engine
from tests.support.marks import soak

pytestmark = pytest.mark.slow


def passing(results, *ids):
    return {id: results[id].status for id in ids} == dict.fromkeys(ids, "pass")


async def test_the_reference_agent_passes_everything_with_no_set_up(tmp_path):
    need_engine("bubblewrap")
    profile, page = tmp_path / "profile.toml", tmp_path / "report.html"
    done, report = await check_command(tmp_path, "--emit-profile", profile, "--html", page, "--", *REFERENCE)
    assert {id: result["detail"] for id, result in report["results"].items() if result["status"] != "pass"} == {}
    assert (done.exit_code, report["verdict"], done.stderr) == (0, "pass", "")
    assert report["facts"]["Engine"].startswith("bubblewrap")
    assert sys.base_prefix.startswith("/usr") or sys.base_prefix in report["facts"]["Mounted read-only"]
    assert "harness.host-tools" in page.read_text()

    drafted = tomllib.loads(profile.read_text())
    assert drafted["agent"]["model_mapping"] == {"type": "session-config-option", "path": "model"}
    assert [credential["variable"] for credential in drafted["credentials"]] == ["ANTHROPIC_API_KEY"]
    done, report = await check_command(tmp_path, "--profile", profile, "-k", "tool.effect")
    statuses = {id: result["status"] for id, result in report["results"].items()}
    assert (done.exit_code, statuses) == (0, {"tool.effect": "pass", "v2.tool.effect": "pass"})


@pytest.mark.soak
async def test_an_agent_on_the_official_sdk():
    results = await judge([sys.executable, AGENTS / "sdk_agent.py"])
    assert with_status(results, "fail") == {}
    assert passing(results, "auth.authenticate", "terminal.released", "permission.respected", "cancel.stops-tools")
    assert passing(results, "mcp.stdio", "tool.effect", "cancel.stops-model", "cancel.request", "session.known-id")


async def test_an_agent_that_ignores_the_variables_reaches_the_model_by_its_usual_host():
    results = await judge([sys.executable, AGENTS / "threaded_agent.py"], engine=need_engine("bubblewrap"), timeout=5)
    assert with_status(results, "fail") == {}
    assert passing(results, "cancel.stop-reason", "cancel.stops-model", "cancel.stops-tools", "mcp.stdio", "turn.text")
    assert results["cancel.other-sessions"].detail == "The agent runs one turn at a time."


async def test_an_agent_without_a_model_gets_the_checks_that_need_none(tmp_path):
    done, report = await check_command(tmp_path, "--timeout", 5, "--", AGENTS / "echo_agent.py")
    results = report["results"]
    assert (done.exit_code, [id for id in results if results[id]["status"] == "fail"]) == (0, [])
    for id in (
        "initialize.version",
        "rpc.unknown-method",
        "session.unique-id",
        "prompt.resource-link",
        "harness.turns",
    ):
        assert results[id]["status"] == "pass"
    for id in ("cancel.stop-reason", "turn.text", "capability.fs", "tool.final-status"):
        assert results[id]["status"] == "not-exercised"
    assert all(
        result["detail"] and result["remedy"] for result in results.values() if result["status"] == "not-exercised"
    )


async def test_an_agent_without_a_model_is_cancelled_while_it_asks_for_permission():
    results = await judge([AGENTS / "echo_agent.py", "--deaf"], "cancel.stop-reason")
    assert list(with_status(results, "fail")) == ["cancel.stop-reason"]


@pytest.mark.parametrize(
    ("manner", "status"), [("correct", "pass"), soak("ends-turn", "fail"), soak("counts-on", "fail")]
)
async def test_an_agent_without_a_model_is_cancelled_in_a_short_turn(manner, status):
    results = await judge([AGENTS / "counting_agent.py", manner], "cancel.stop-reason")
    assert results["cancel.stop-reason"].status == status
    assert with_status(results, "fail").keys() <= {"cancel.stop-reason"}
