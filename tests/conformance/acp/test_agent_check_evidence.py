"""A lazy agent does not pass for want of evidence, and an unusual one is not blamed for it."""

import sys

import pytest

from tests.support.check import AGENTS, check_command, judge, with_status

pytestmark = pytest.mark.slow


async def statuses(habits, *ids):
    results = await judge([sys.executable, "-S", AGENTS / "plain_agent.py", *habits], *ids, timeout=5)
    return {id: results[id].status for id in ids}, results


async def test_what_only_looks_right_does_not_pass():
    expected = {
        "turn.model-error": "fail",  # its greeting is no word of the error
        "prompt.resource-link": "fail",  # the folder's listing names the file
        "prompt.embedded-resource": "fail",  # it reads the file in place of the block
        "prompt.image": "not-exercised",  # it only mentions it
        "session.isolated": "fail",
        "config.set": "fail",  # it takes only the value that is set already
        "auth.logout": "fail",  # it stays signed in
        "load.restart": "not-exercised",  # it answers, and loads nothing
    }
    found, _ = await statuses(["tells-every-session"], *expected)
    assert found == expected


async def test_history_at_the_provider_counts_only_if_it_is_there():
    assert (await statuses(["keeps-a-thread"], "turn.context"))[0] == {"turn.context": "pass"}
    assert (await statuses(["names-no-history"], "turn.context"))[0] == {"turn.context": "fail"}


@pytest.mark.parametrize("habit", ["has-one-tool-for-mcp", "searches"])
async def test_an_mcp_tool_is_reached_through_the_agents_own_tool_for_that(habit):
    assert (await statuses([habit], "mcp.stdio"))[0] == {"mcp.stdio": "pass"}


async def test_an_agent_that_asks_only_a_client_with_terminals_and_remembers_the_answer():
    found, results = await statuses(["asks-with-terminals"], "permission.respected")
    assert (found, with_status(results, "fail")) == ({"permission.respected": "pass"}, {})


async def test_an_answer_that_is_remembered_does_not_spoil_later_scenarios():
    _, results = await statuses([], "permission.options", "permission.respected", "terminal.known")
    assert results["permission.respected"].status == "pass"
    assert not any("did not ask" in result.detail for result in results.values())


async def test_an_agent_that_says_nothing_and_calls_no_model_is_not_passed():
    _, results = await statuses(["silent"], "turn.text", "session.isolated", "turn.late-text")
    assert results["turn.text"].verdict == "incomplete"
    assert not with_status(results, "pass").keys() & {"session.isolated", "turn.late-text", "turn.late-update"}


async def test_a_run_that_exercises_nothing_is_incomplete_and_says_why(tmp_path):
    (tmp_path / "known.toml").write_text("version = 1\n[failures]\n")
    options = ["--engine", "process", "--known-failures", tmp_path / "known.toml", "-k", "mcp.http or known-failures"]
    done, report = await check_command(tmp_path, *options, "--", AGENTS / "echo_agent.py")
    assert (done.exit_code, report["verdict"]) == (2, "incomplete")
    assert "Nothing was exercised. The agent does not offer `mcpCapabilities.http`." in done.stdout
