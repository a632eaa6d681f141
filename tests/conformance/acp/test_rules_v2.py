"""The rules over traffic of ACP v2, on orderings and faults that the reference agent never produces."""

import json
from base64 import b64encode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conformance import LogCheck
from conformance.acp.findings import Finding
from conformance.acp.patches import terminals
from conformance.acp.rules import apply_rules
from conformance.acp.traffic import PROMPT, Traffic, text_of
from conformance.acp.verdicts import results_of
from conformance.core.results import Report
from tests.conformance.acp.test_log_check import places
from tests.conformance.acp.test_rules import OPTIONS, agent, client, prompt, result, update
from tests.support.check import with_status

INFO = {"name": "a", "version": "1"}
HANDSHAKE = [
    client(1, "initialize", protocolVersion=2, info=INFO),
    result(1, protocolVersion=2, info=INFO, capabilities={"session": {}}),
]
NEW = [client(2, "session/new", cwd="/w"), result(2, sessionId="s")]
CANCEL = client(None, "session/cancel", sessionId="s")
CLOSE = client(8, "session/close", sessionId="s")
MARKER = update("replay_complete")
TERMINAL = {"type": "terminal", "terminalId": "t"}


def state(name, **fields):
    return update("state_update", state=name, **fields)


RUNNING, DONE = state("running"), state("idle", stopReason="end_turn")
CANCELLED = state("idle", stopReason="cancelled")


def error(id, code, **data):
    return "agent", {"id": id, "error": {"code": code, "message": "No", "data": data}}


def chunk(words, id="a", kind="agent_message_chunk"):
    return update(kind, messageId=id, content={"type": "text", "text": words})


def whole(words, id="a", kind="agent_message"):
    return update(kind, messageId=id, content=[{"type": "text", "text": words}])


def echo(id=3, words="Hi"):
    return whole(words, f"u{id}", "user_message")


def start(id=3):
    return [prompt(id), result(id, messageId=f"u{id}"), echo(id)]


def turn(*messages, id=3):
    return [*start(id), RUNNING, *messages, DONE]


def keyed(id, key="k"):
    return client(id, PROMPT, sessionId="s", prompt=[{"type": "text", "text": "Hi"}], idempotencyKey=key)


def call(status, id="c", **fields):
    return update("tool_call_update", toolCallId=id, status=status, **fields)


def output(data):
    return update("terminal_output_chunk", terminalId="t", data=b64encode(data).decode())


def permission(option, **subject):
    request = agent("p", "session/request_permission", title="May I?", options=OPTIONS, subject=subject or None)
    answer = result("p", "client", outcome={"outcome": "selected", "optionId": option})
    return [request, state("requires_action"), answer, RUNNING]


def diff(text, **change):
    content = {"type": "diff", "changes": [change], "patch": {"format": "git_patch", "text": text}}
    return call("completed", content=[content])


def resume(*messages, **params):
    return [client(9, "session/resume", sessionId="s", cwd="/w", **params), *messages, result(9)]


def replay(*messages):
    return resume(*messages, replayFrom={"type": "start"})


CORRECT = {
    "the result comes last": [prompt(), RUNNING, echo(), chunk("A"), DONE, result(3, messageId="u3")],
    "an echo in chunks": [
        *start()[:2],
        *(chunk(letter, "u3", "user_message_chunk") for letter in "Hi"),
        RUNNING,
        DONE,
    ],
    "an old idle crosses a prompt": [*turn(chunk("A")), *start(4), DONE, RUNNING, chunk("B", "b"), DONE, DONE],
    "an old idle crosses a cancel": [*turn(), *start(4), CANCEL, DONE, CANCELLED],
    "updates while idle": [*turn(chunk("A")), whole("A"), chunk("News", "n"), call("completed"), RUNNING, DONE],
    "custom values": turn(update("_mine"), state("_thinking"), call("_skipped", kind="_odd"), state("unknown")),
    "a prompt that steers": [*start(), RUNNING, *start(4), chunk("A"), DONE],
    "a held prompt that is cancelled": [*start(), RUNNING, prompt(4), CANCEL, CANCELLED, error(4, -32800)],
    "a retry": [keyed(3), *turn(chunk("A"))[1:], keyed(4), result(4, messageId="u3"), *turn(chunk("B", "b"), id=5)],
    "a failure": [*start(), RUNNING, state("idle", stopReason="error", error={"code": 1, "message": "No"})],
    "a split character": turn(call("completed", content=[TERMINAL]), output(b"\xc3"), output(b"\xa9")),
    "cleared fields": turn(call("in_progress", title="Run"), call("completed", title=None, content=None)),
    "work in the background": [
        *start(),
        state("running", background=[]),
        call("in_progress"),
        state("idle", stopReason="end_turn", background=[{"type": "tool_call", "toolCallId": "c"}]),
    ],
    "a permission without a subject": turn(call("pending"), *permission("allow_once"), call("completed")),
    "a permission for a command": turn(*permission("reject_once", type="command", command="ls", cwd="/w")),
    "a quoted path": turn(
        diff(
            'diff --git "/w/\\303\\251 a" "/w/\\303\\251 a"\n--- /dev/null\n'
            '+++ "/w/\\303\\251 a"\n@@ -0,0 +1 @@\n+++ b\n',
            operation="add",
            path="/w/é a",
        )
    ),
    "a move": turn(
        diff("diff --git /a b /c\nrename from /a b\nrename to /c\n", operation="move", oldPath="/a b", path="/c")
    ),
    "a replay": [*turn(chunk("A"), chunk("B")), *replay(echo(), whole("AB"), MARKER, DONE)],
    "a resume during a turn": [*start(), RUNNING, *resume(chunk("A"), RUNNING), DONE],
    "a replay during a turn": [*start(), RUNNING, *replay(echo(), MARKER, RUNNING), chunk("A"), DONE],
    "a close, and a resume": [*start(), RUNNING, CLOSE, CANCELLED, result(8), *resume(CANCELLED)],
}

FAULTY = [
    ("schema.valid", [prompt(), echo(), RUNNING, DONE, result(3)]),
    ("extension.values", turn(update("tool_call", toolCallId="c", title="Run", status="completed"))),
    ("extension.prefix", turn(agent(7, "fs/read_text_file", path="/a"))),
    ("rpc.envelope", [("agent", {"id": None, "method": "_ping"})]),
    ("path.absolute", turn(update("terminal_update", terminalId="t", cwd="w"))),
    ("prompt.echo", [*start()[:2], RUNNING, chunk("A"), DONE]),
    ("prompt.echo-content", turn(chunk("Hi", "u3", "user_message_chunk"))),
    ("prompt.inserted", [prompt(), echo(), RUNNING, error(3, -32603), state("idle", stopReason="error")]),
    ("prompt.idempotent", [keyed(3), *turn()[1:], keyed(4), *turn(id=4)[1:]]),
    ("prompt.key-invalid", [keyed(3, ""), *turn()[1:]]),
    ("state.running", [*start(), chunk("A"), RUNNING, DONE]),
    ("state.running", [*start(), state("_busy"), chunk("A"), DONE]),
    ("state.background", [state("idle", background=[TERMINAL])]),
    ("state.background", [output(b"x"), state("idle", background=[TERMINAL]), state("idle", background=[])]),
    (
        "tool.unique-id",
        turn(call("completed", rawInput={"a": "x"}), call("pending", rawInput={"a": "y"}), call("failed")),
    ),
    (
        "tool.true-status",
        turn(*permission("reject_once", type="tool_call", toolCall={"toolCallId": "c"}), call("completed")),
    ),
    (
        "permission.unknown-outcome",
        turn(*permission("?", type="tool_call", toolCall={"toolCallId": "c"}), call("completed")),
    ),
    ("diff.patch", turn(diff("--- /a\n+++ /a\n", operation="modify", path="/a"))),
    ("diff.patch", turn(diff("diff --git a/a b/a\n", operation="modify", path="/a"))),
    ("diff.patch", turn(diff("diff --git /a /a\n--- /dev/null\n+++ /a\n", operation="modify", path="/a"))),
    ("cancel.stop-reason", [*start(), RUNNING, CANCEL, state("idle")]),
    ("cancel.late-update", [*start(), RUNNING, call("in_progress"), CANCEL, CANCELLED, call("cancelled")]),
    ("close.idle-first", [*start(), RUNNING, CLOSE, result(8)]),
    ("close.unknown", [CLOSE, error(8, -32002)]),
    ("session.not-found", [prompt(), error(3, -32002)]),
    ("mcp.invalid", resume(DONE, mcpServers=[{"type": "stdio", "name": "m", "command": "m"}])),
    ("resume.no-replay", [*turn(chunk("A")), *resume(echo(), whole("A"), DONE)]),
    ("resume.state", [*turn(chunk("A")), *replay(DONE, echo(), whole("A"), MARKER)]),
    ("replay.marker", [*turn(), *resume(MARKER, DONE)]),
    ("replay.marker", [*turn(), *replay(echo(), MARKER, MARKER, DONE)]),
    ("replay.messages", [*turn(chunk("A"), chunk("B")), *replay(echo(), whole("A"), whole("B"), MARKER, DONE)]),
    ("replay.message-ids", [*turn(), *replay(echo(4), MARKER, DONE)]),
]


def bodies(messages):
    return [(sender, {"jsonrpc": "2.0", **body}) for sender, body in messages]


def traffic_of(messages, opening=(*HANDSHAKE, *NEW)):
    traffic = Traffic()
    for sender, body in bodies([*opening, *messages]):
        traffic.add(sender, body)
    return traffic


def failures(traffic, saved=True):
    return with_status(results_of(apply_rules(traffic, saved=saved), Finding("", "not-exercised"), 2), "fail")


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_agent_raises_nothing_and_each_of_its_turns_ends(name):
    traffic = traffic_of(CORRECT[name])
    assert (failures(traffic), failures(traffic, saved=False)) == ({}, {})
    assert all(each.ending for each in traffic.calls(PROMPT))


@pytest.mark.parametrize(("id", "messages"), FAULTY, ids=[id for id, _ in FAULTY])
def test_a_fault_is_reported_once(id, messages):
    assert list(failures(traffic_of(messages))) == [f"v2.{id}"]


def test_an_update_may_come_before_its_sessions_id():
    assert failures(traffic_of([NEW[0], state("idle"), NEW[1], *turn()], HANDSHAKE)) == {}


def test_a_repeated_idle_ends_no_turn():
    _, second = traffic_of(CORRECT["an old idle crosses a prompt"]).calls(PROMPT)
    assert text_of(entry for entry in second.updates if entry.during) == "B"


def test_messages_and_terminals_are_patched_by_id():
    cleared = update("agent_message", messageId="c", content=None)
    untouched = update("agent_message", messageId="b")
    texts = [chunk("x"), chunk("B", "b"), chunk("gone", "c"), whole("A"), chunk("a"), cleared, untouched]
    snapshot = update("terminal_update", terminalId="t", output={"data": "ww=="})
    entries = traffic_of([*texts, output(b"old"), snapshot, output(b"\xa9")]).entries
    assert (text_of(entries), terminals(entries)["t"].output.decode()) == ("AaB", "é")


async def report_on(tmp_path, messages):
    directions = {"client": "client>agent", "agent": "agent>client"}
    lines = [json.dumps({"dir": directions[sender], "msg": body}) for sender, body in bodies(messages)]
    (tmp_path / "log").write_text("\n".join(lines))
    check = LogCheck(tmp_path / "log")
    results = await check.judge([])
    return Report(title=check.title, results=[each for id, each in results.items() if check.is_reported(id)])


async def test_a_log_is_reported_in_its_own_version_only(tmp_path):
    report = await report_on(tmp_path, [*HANDSHAKE, *NEW, *turn(chunk("A"))])
    assert (report.verdict, report.title) == ("pass", "ACP v2 (preview) conformance")
    assert all("v2." in each.id for each in report.results)


@pytest.mark.parametrize(
    ("messages", "verdict"),
    [
        (HANDSHAKE, "incomplete"),
        ([*HANDSHAKE, *NEW, *start(), RUNNING], "incomplete"),
        (turn(chunk("A")), "pass"),
        ([HANDSHAKE[0], result(1, protocolVersion=2, agentInfo=INFO)], "fail"),
        ([client(1, "initialize", protocolVersion=1), error(1, -32022)], "fail"),
    ],
)
async def test_the_verdict_on_a_part_of_a_log(tmp_path, messages, verdict):
    assert (await report_on(tmp_path, messages)).verdict == verdict


@pytest.mark.slow
@settings(max_examples=300)
@given(st.sampled_from([*CORRECT.values(), *(messages for _, messages in FAULTY)]), st.randoms(use_true_random=True))
def test_no_mangled_message_crashes_a_rule(messages, random):
    records = json.loads(json.dumps([*HANDSHAKE, *NEW, *messages]))
    spots = [spot for _, body in records[2:] for spot in places(body)]
    for holder, key in random.sample(spots, len(spots) // 15):
        holder[key] = random.choice([None, 0, 1.5, True, "", "\ud800", [], [[]], {}, {"a": []}])
    assert all(failures(traffic_of(records, ()), saved=random.random() < 0.5).values())
