"""Each version that an agent speaks is checked, and the report says which."""

import sys

import pytest

from conformance.acp.agent_check import AgentCheck
from conformance.acp.catalogue import all_checkable, checkable
from harness.errors import SettingsError
from tests.conformance.test_plugin import pytest_on
from tests.support import needs
from tests.support.check import AGENTS, REFERENCE, check_command, faulty, judge, with_status

ECHO = AGENTS / "echo_agent.py"
NEGOTIATION = ["initialize.version", "v2.initialize.version", "v2.initialize.unsupported"]
slow = pytest.mark.slow


def typescript_agent(*arguments):
    return [needs.node(), needs.PEERS / "acp-agent.mjs", *arguments]


def python_agent(*arguments):
    return [sys.executable, AGENTS / "sdk_v2_agent.py", *arguments]


def statuses(results):
    return {id: result["status"] for id, result in results.items()}


def assert_raises_nothing(results, *passing):
    assert with_status(results, "fail") == {}
    assert [id for id, result in results.items() if result.verdict != "pass"] == []
    assert {id: results[id].detail for id in passing if results[id].status != "pass"} == {}


def test_the_protocol_decides_which_cases_there_are():
    def requirements(**settings):
        return [id for id in AgentCheck("agent", **settings).ids() if not id.startswith("harness.")]

    assert requirements() == list(all_checkable())
    assert (requirements(protocol=1), requirements(protocol=2)) == (list(checkable(1)), list(checkable(2)))
    with pytest.raises(SettingsError, match="must be 1 or 2"):
        AgentCheck("agent", protocol=3)


@slow
async def test_an_agent_for_both_versions_on_the_typescript_sdk():
    results = await judge(typescript_agent("dual"), *all_checkable())
    in_both = ["tool.effect", "tool.diff", "cancel.stops-tools", "permission.respected", "turn.model-error"]
    assert_raises_nothing(results, *NEGOTIATION, *in_both, *(f"v2.{id}" for id in in_both), "mcp.stdio")
    assert_raises_nothing(results, "v2.tool.cancel", "v2.prompt.idempotent-restart", "v2.permission.unknown-outcome")


@pytest.mark.soak
@slow
async def test_an_agent_for_v2_alone_on_the_python_sdk(tmp_path):
    done, report = await check_command(tmp_path, "--engine", "process", "--", *python_agent())
    results = report["results"]
    assert {id: result["detail"] for id, result in results.items() if result["status"] == "fail"} == {}
    assert (done.exit_code, report["title"]) == (0, "ACP v2 (preview) conformance")
    assert "does not speak ACP v1" in report["facts"]["Protocol"]
    assert not results.keys() & checkable(1).keys()
    for name in ("terminal.output", "terminal.exit-status", "turn.text", "replay.messages", "close.cancels"):
        assert results[f"v2.{name}"]["status"] == "pass"
    features = {(result["status"], result["detail"]) for id, result in results.items() if id.startswith("harness.")}
    assert features == {("not-applicable", "The harness drives agents over ACP v1, which the agent does not speak.")}


@slow
async def test_an_agent_for_both_versions_on_the_python_router():
    results = await judge(python_agent("dual"), *NEGOTIATION)
    assert_raises_nothing(results, *NEGOTIATION, "turn.text", "v2.turn.text")


@slow
async def test_an_agent_for_v2_alone_on_the_typescript_sdk():
    results = await judge(typescript_agent(), *NEGOTIATION)
    assert_raises_nothing(results, *NEGOTIATION[1:], "v2.turn.text")
    assert results["initialize.answer"].status == "not-applicable"


@slow
@pytest.mark.parametrize(
    ("flags", "why"),
    [([], "it chose version 1"), (["--strict"], "it answered with the error")],
    ids=["chooses", "errs"],
)
async def test_the_report_on_an_agent_for_v1_has_one_line_about_v2(tmp_path, flags, why):
    selection = ["--engine", "process", "-k", "initialize.version"]
    done, report = await check_command(tmp_path, *selection, "--", ECHO, *flags)
    assert (done.exit_code, statuses(report["results"])) == (0, {"initialize.version": "pass"})
    [line] = [line for line in done.stdout.splitlines() if "ACP v2" in line]
    assert f"Protocol: ACP v1. The agent does not speak ACP v2 (preview). Asked for version 2, {why}" in line


@slow
async def test_an_agent_that_names_version_2_in_a_result_of_v1_has_one_breach_and_is_checked_as_v1():
    results = await judge([ECHO, "--claims-2"], *NEGOTIATION)
    assert list(with_status(results, "fail")) == ["initialize.version"]
    assert "it chose 2, but its result is one of v1" in results["initialize.version"].detail
    assert (results["prompt.text"].status, results["v2.prompt.text"].status) == ("pass", "not-applicable")


@slow
@pytest.mark.parametrize(("spoken", "asked"), [(1, 2), (2, 1)])
async def test_a_version_that_was_asked_for_and_is_not_spoken_is_incomplete(tmp_path, spoken, asked):
    options = ["--engine", "process", "--protocol", asked, "-k", "list.cursor"]
    done, report = await check_command(tmp_path, *options, "--", *REFERENCE, "--protocol", spoken)
    [result] = report["results"].values()
    assert (done.exit_code, result["status"]) == (2, "not-exercised")
    assert f"The agent does not speak ACP v{asked}" in result["detail"]


@slow
async def test_known_failures_are_kept_apart_by_version(tmp_path):
    (known := tmp_path / "known.toml").write_text('version = 1\n[failures]\nv2.list.cursor = "Soon."\n')
    options = ["--engine", "process", "--known-failures", known, "-k", "list.cursor or known-failures"]
    agent = faulty("v2.list.cursor")
    done, report = await check_command(tmp_path, *options, "--", *agent)
    expected = {"list.cursor": "pass", "v2.list.cursor": "fail", "known-failures.current": "pass"}
    assert (done.exit_code, statuses(report["results"]), report["results"]["v2.list.cursor"]["known"]) == (
        0,
        expected,
        True,
    )
    assert report["title"] == "ACP v1 and ACP v2 (preview) conformance"

    done, report = await check_command(tmp_path, "--protocol", 1, *options, "--", *agent)
    assert (done.exit_code, statuses(report["results"])) == (
        0,
        {"list.cursor": "pass", "known-failures.current": "pass"},
    )


@pytest.mark.soak
@slow
def test_pytest_skips_the_cases_of_a_version_that_the_agent_does_not_speak(tmp_path):
    source = f"from conformance import AgentCheck\ntest_acp = AgentCheck([{str(ECHO)!r}], engine='process')"
    done = pytest_on(tmp_path, source, "-rs", "-k", "session.unique-id")
    assert "1 passed, 1 skipped" in done.stdout
    assert "The agent does not speak ACP v2" in done.stdout


@slow
async def test_an_agent_whose_copies_exclude_each_other_is_still_checked_in_both_versions(tmp_path):
    agent = ["flock", "--nonblock", tmp_path / "lock", *REFERENCE]
    results = await judge(agent, "list.cursor", "v2.list.cursor", "prompt.image")
    assert_raises_nothing(results, "list.cursor", "v2.list.cursor")
