import pytest

from conformance.acp.known import KnownFailures
from harness.errors import SettingsError
from tests.support.check import check_command
from tests.support.needs import ROOT

SAMPLE = ROOT / "tests" / "formats" / "known-failures-v1.toml"
LOGS = ROOT / "fixtures" / "agents"


def test_the_first_format_opens():
    assert list(KnownFailures.load(SAMPLE).failures) == ["schema.custom-fields", "cancel.stops-tools"]


async def test_a_known_failure_is_shown_but_does_not_fail(tmp_path):
    done, report = await check_command(tmp_path, "--known-failures", SAMPLE, "--log", LOGS / "claude-load.ndjson")
    result = report["results"]["schema.custom-fields"]
    assert (done.exit_code, result["status"], result["known"]) == (0, "fail", True)
    assert "Older clients" in done.stdout


async def test_an_entry_that_passes_is_stale_but_one_that_was_not_exercised_is_not(tmp_path):
    done, report = await check_command(tmp_path, "--known-failures", SAMPLE, "--log", LOGS / "claude-mcp.ndjson")
    assert done.exit_code == 1
    assert report["results"]["known-failures.current"]["detail"] == "These entries are stale: schema.custom-fields."


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('\ufeff[failures]\r\n"cancel.stop-raeson" = ""', "did you mean 'cancel.stop-reason'"),
        ("[failure]", "unknown key 'failure'; did you mean 'failures'"),
        ("version = 2", "has version 2, newer than 1"),
        ('failures = ["rpc.answers"]', "failures: Input should be a valid dictionary"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, content, message):
    (tmp_path / "known.toml").write_text(content)
    with pytest.raises(SettingsError, match=f"known.toml: .*{message}"):
        KnownFailures.load(tmp_path / "known.toml")
