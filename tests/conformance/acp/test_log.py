"""`--save-log` writes what `--log` reads."""

import pytest

from conformance.acp.log import read_log, write_log
from conformance.acp.traffic import Traffic
from harness._util.redaction import Secrets
from tests.support.check import check_command, faulty


def connection(text):
    traffic = Traffic()
    traffic.begin_scenario("content/one")
    traffic.add("client", {"jsonrpc": "2.0", "id": 1, "method": "session/prompt", "params": {"sessionId": "s"}})
    traffic.note("agent", "model", "request", {"user": text})
    traffic.add("agent", text)
    cancel = traffic.add("client", {"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": "s"}})
    traffic.set_racing(cancel, True)
    return traffic


def outline(connections):
    return [[(e.sender, e.kind, e.method, e.body, e.scenario, e.racing) for e in each.entries] for each in connections]


def test_each_connection_comes_back_on_its_own_and_without_secrets(tmp_path):
    path = tmp_path / "log.ndjson"
    write_log(path, [connection("a\nb 世界"), connection("hunter2hunter2")], Secrets([{"TOKEN": "hunter2hunter2"}]))
    assert outline(read_log(path)) == outline([connection("a\nb 世界"), connection("<hidden>")])


@pytest.mark.soak
@pytest.mark.slow
async def test_the_saved_log_of_a_whole_check_shows_the_same_fault_and_no_other(tmp_path):
    log = tmp_path / "new folder" / "log.ndjson"
    options = ["--engine", "process", "--save-log", log]
    live, live_report = await check_command(tmp_path, *options, "--", *faulty("initialize.agent-info"))
    _, saved_report = await check_command(tmp_path, "--log", log)
    for report in (live_report, saved_report):
        assert [id for id, result in report["results"].items() if result["status"] == "fail"] == [
            "initialize.agent-info"
        ]
    assert len(live.stdout.splitlines()) < 60  # and not one for each requirement or scenario
