"""What `harness check --log` says of a client."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conformance import LogCheck
from conformance.acp.clients.in_logs import client_results
from conformance.acp.traffic import Traffic
from tests.conformance.acp.test_log_check import RECORDINGS, places
from tests.support.check import with_status
from tests.support.needs import ROOT


def call(id, method, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params} | ({} if id is None else {"id": id})


def result(id, **fields):
    return {"jsonrpc": "2.0", "id": id, "result": fields}


def opening(client="editor", **params):
    info = {"name": client, "version": "1"}
    return [
        ("client", call(0, "initialize", protocolVersion=1, clientInfo=info, clientCapabilities={})),
        ("agent", result(0, protocolVersion=1, agentInfo={"name": "agent", "version": "1"})),
        ("client", call(1, "session/new", **({"cwd": "/a", "mcpServers": []} | params))),
        ("agent", result(1, sessionId="s")),
    ]


def prompt(id, *blocks):
    return "client", call(id, "session/prompt", sessionId="s", prompt=[*blocks] or [{"type": "text", "text": "Hi"}])


def ending(id, reason="end_turn"):
    return "agent", result(id, stopReason=reason)


OPTIONS = [{"optionId": "yes", "name": "Yes", "kind": "allow_once"}]
ASK = "agent", call(7, "session/request_permission", sessionId="s", toolCall={"toolCallId": "t"}, options=OPTIONS)
CANCEL = "client", call(None, "session/cancel", sessionId="s")


def selects(option):
    return "client", result(7, outcome={"outcome": "selected", "optionId": option})


async def checked(tmp_path, messages):
    directions = {"client": "client>agent", "agent": "agent>client"}
    (tmp_path / "log").write_text("\n".join(json.dumps({"dir": directions[who], "msg": m}) for who, m in messages))
    suite = LogCheck(tmp_path / "log")
    results = await suite.judge([])
    return suite.facts, {id: result for id, result in results.items() if suite.is_reported(id)}


def breaches_of_client(results):
    return {id for id in with_status(results, "fail") if "client." in id}


async def test_each_fault_of_a_client_is_named_and_the_agent_is_not_blamed(tmp_path):
    messages = [
        ("client", call(0, "session/new", cwd="relative")),
        ("agent", result(0, sessionId="s")),
        ("client", "debug: not JSON"),
        prompt(1, {"type": "image", "data": "AA==", "mimeType": "image/png"}),
        ("agent", call(7, "fs/read_text_file", sessionId="s", path="/a")),
        ("client", result(8, content="")),
        ending(1),
    ]
    facts, results = await checked(tmp_path, messages)
    assert set(with_status(results, "fail")) == {
        *("client.initialize.first", "client.schema.valid", "client.path.absolute", "client.transport.stdin"),
        *("client.capability.content", "client.rpc.response-id"),
    }
    assert facts["At fault"] == "the client (6 broken)"


@pytest.mark.parametrize(
    ("messages", "broken"),
    [
        ([*opening(), prompt(2), ASK, selects("yes"), CANCEL, ending(2, "cancelled")], set()),
        ([*opening(), prompt(2), ASK, CANCEL, selects("yes"), ending(2, "cancelled")], {"client.cancel.permissions"}),
        ([*opening(), prompt(2), ASK, selects("no"), ending(2)], {"client.permission.option"}),
        ([*opening(), prompt(2), ASK], set()),
        ([*opening(), prompt(2), ASK, CANCEL, ending(2, "cancelled"), prompt(3), ending(3)], {"client.rpc.answers"}),
        ([prompt(9, {"type": "image", "data": "AA==", "mimeType": "image/png"}), ending(9)], set()),
    ],
    ids=["answered", "answered-late", "not-offered", "cut-short", "never-answered", "begins-in-the-middle"],
)
async def test_a_log_shows_only_what_it_can(tmp_path, messages, broken):
    _, results = await checked(tmp_path, messages)
    assert breaches_of_client(results) == broken


async def test_our_own_clients_bad_requests_are_nobodys_fault(tmp_path):
    facts, results = await checked(tmp_path, [*opening("harness-check", cwd="relative"), prompt(2), ending(2)])
    assert with_status(results, "fail") == {}
    assert not any("client." in id for id in results)
    assert facts["Not judged"].startswith("the client")


async def test_the_masked_path_of_node_in_a_golden_transcript_is_no_fault():
    results = await LogCheck(ROOT / "fixtures/transcripts/acp/text-plain.ndjson").judge([])
    assert (breaches_of_client(results), results["client.path.absolute"].status) == (set(), "pass")


@settings(max_examples=40)
@given(st.sampled_from(RECORDINGS), st.randoms(use_true_random=True))
def test_no_mangled_message_crashes_a_rule_on_clients(path, random):
    records = [json.loads(line) for line in path.read_bytes().splitlines()[1:]]
    spots = [spot for record in records for spot in places(record) if spot[1] != "dir"]
    for holder, key in random.sample(spots, len(spots) // 20):
        holder[key] = random.choice([None, 0, 2, 1.5, True, "", "\ud800", [], [[]], {}, {"a": []}])
    traffic = Traffic()
    for record in records:
        traffic.add(record["dir"].partition(">")[0], record["msg"])
    assert all(with_status(client_results([traffic]), "fail").values())
