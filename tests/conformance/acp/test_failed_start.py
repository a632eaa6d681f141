"""An agent that does not get as far as its model: the report says why, and which flags help."""

import shlex

import pytest

from conformance.acp.agent_check import AgentCheck
from conformance.acp.failed_start import suggest_flags
from harness.errors import SettingsError
from tests.support.check import REFERENCE, check_command, judge
from tests.support.engines import need_engine


def test_flags_name_each_host_and_each_variable_that_the_kit_does_not_set():
    complaint = "Set MISTRAL_API_KEY or OPENAI_API_KEY, and MY_BASE_URL. MISTRAL_API_KEY is missing. ENOENT"
    assert suggest_flags(["models.invalid", "models.invalid"], complaint) == [
        *("--model-host", "models.invalid"),
        *("--env", "MISTRAL_API_KEY={key}"),
        *("--env", "MY_BASE_URL={url}/v1"),
    ]


def test_flags_leave_out_telemetry_and_name_a_providers_key():
    flags = suggest_flags(["o1.ingest.sentry.invalid"], "Missing API key for mistral provider.")
    assert flags == ["--env", "MISTRAL_API_KEY={key}"]


@pytest.mark.parametrize("host", ["https://models.invalid", "models.invalid:443", "localhost", "127.0.0.1", "*", ""])
def test_a_model_host_is_a_name_that_can_be_routed(host):
    with pytest.raises(SettingsError, match="--model-host takes a public host's name"):
        AgentCheck(REFERENCE, model_hosts=[host])


async def test_a_model_host_is_refused_where_nothing_is_routed():
    with pytest.raises(SettingsError, match="--model-host needs bubblewrap or Docker"):
        await judge(REFERENCE, "turn.text", model_hosts=["models.invalid"])


@pytest.mark.soak
@pytest.mark.slow
async def test_the_suggested_flags_get_the_agent_to_its_model(tmp_path):
    options = ["--engine", need_engine("bubblewrap"), "--env", "ANTHROPIC_BASE_URL=http://models.invalid"]
    options += ["-k", "turn.context"]
    _, report = await check_command(tmp_path, *options, "--", *REFERENCE)
    remedy = report["results"]["turn.context"]["remedy"]
    assert (report["verdict"], remedy) == ("incomplete", "Try again with: --model-host models.invalid")
    assert "It tried to reach models.invalid" in report["results"]["turn.context"]["detail"]
    _, report = await check_command(tmp_path, *options, *shlex.split(remedy.partition(": ")[2]), "--", *REFERENCE)
    assert report["results"]["turn.context"]["status"] == "pass"


@pytest.mark.slow
async def test_a_selection_does_not_hide_why_the_agent_did_not_start(tmp_path):
    agent = ["sh", "-c", "echo Please set MY_API_$0 >&2; exit 7", "KEY"]
    done, _ = await check_command(tmp_path, "--engine", "process", "-k", "list.cursor", "--", *agent)
    assert done.exit_code == 2
    for words in ("exited with code 7", "stderr: Please set MY_API_KEY", "--env 'MY_API_KEY={key}'"):
        assert words in done.stdout
