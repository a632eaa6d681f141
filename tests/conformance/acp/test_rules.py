"""The rules over traffic, on orderings that the reference agent never produces."""

import pytest

from conformance.acp.findings import Finding
from conformance.acp.rules import apply_rules
from conformance.acp.traffic import Traffic
from conformance.acp.verdicts import results_of
from tests.support.check import with_status

OPTIONS = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]


def client(id, method, **params):
    return "client", {"method": method, "params": params} | ({} if id is None else {"id": id})


def agent(id, method, **params):
    return "agent", client(id, method, sessionId="s", **params)[1]


def result(id, sender="agent", **fields):
    return sender, {"id": id, "result": fields}


def update(kind, /, **fields):
    return agent(None, "session/update", update={"sessionUpdate": kind, **fields})


def text(words, kind="agent_message_chunk"):
    return update(kind, content={"type": "text", "text": words})


def call(id="c", **fields):
    return update("tool_call", toolCallId=id, title="Run", **fields)


def progress(status, id="c", **fields):
    return update("tool_call_update", toolCallId=id, status=status, **fields)


def permission(option, id="c"):
    request = agent("p", "session/request_permission", toolCall={"toolCallId": id}, options=OPTIONS)
    return request, result("p", "client", outcome={"outcome": "selected", "optionId": option})


def prompt(id=3, words="Hi"):
    return client(id, "session/prompt", sessionId="s", prompt=[{"type": "text", "text": words}])


def turn(*messages, id=3, stop="end_turn"):
    return [prompt(id), *messages, result(id, stopReason=stop)]


def load(*messages):
    return [
        client(9, "session/load", sessionId="s", cwd="/w", mcpServers=[]),
        *messages,
        ("agent", {"id": 9, "result": None}),
    ]


def failures(messages, initialize_result=None):
    return with_status(results(messages, initialize_result), "fail")


def results(messages, initialize_result=None):
    traffic = Traffic()
    opening = [
        client(1, "initialize", protocolVersion=1, clientCapabilities={"terminal": True}),
        result(1, protocolVersion=1, agentInfo={"name": "a", "version": "1"}, **initialize_result or {}),
        client(2, "session/new", cwd="/w", mcpServers=[]),
        result(2, sessionId="s"),
    ]
    for sender, body in (*opening, *messages):
        traffic.add(sender, {"jsonrpc": "2.0", **body})
    return results_of(apply_rules(traffic, saved=True), Finding("", "not-exercised"))


CANCEL = client(None, "session/cancel", sessionId="s")
TERMINAL = [agent("t", "terminal/create", command="ls"), result("t", "client", terminalId="t1")]
RELEASE = [agent("r", "terminal/release", terminalId="t1"), result("r", "client")]
EMBED = {"content": [{"type": "terminal", "terminalId": "t1"}]}

LEGAL = {
    "a permission request introduces the call": turn(*permission("allow_once"), progress("completed")),
    "the call is announced after its permission": turn(*permission("allow_once"), call(), progress("completed")),
    "a rejected call is never announced": turn(*permission("reject_once")),
    "a call is over when it is announced": turn(call(status="completed")),
    "a second tool_call fills in the first": turn(
        call(rawInput={"command": "l"}), call(rawInput={"command": "ls"}), call(status="completed")
    ),
    "in progress before permission": turn(call(status="in_progress"), *permission("allow_once"), progress("failed")),
    "a rejection ends the turn as cancelled": turn(call(), *permission("reject_once"), stop="cancelled"),
    "a cancelled call has no final status": turn(call(), CANCEL, stop="cancelled"),
    "updates between a cancel and the response": turn(call(), CANCEL, progress("completed"), stop="cancelled"),
    "a cancel after the response": [*turn(), CANCEL],
    "state changes outside a turn": [*turn(CANCEL, stop="cancelled"), update("usage_update", used=1, size=2)],
    "a remark on a new mode": [*turn(), client(4, "session/set_mode", sessionId="s"), text("Now in plan."), result(4)],
    "an extension and a draft method": [
        agent(None, "_auth/status_update"),
        ("agent", {"method": "quota/status_update", "params": {"pools": []}}),
    ],
    "anything goes in _meta and rawInput": turn(call(status="failed", rawInput={"path": "a"}, _meta={"x": 1})),
    "a terminal stays embedded after release": turn(*TERMINAL, call(**EMBED), *RELEASE, progress("completed", **EMBED)),
    "a terminal is released after the turn": [*turn(*TERMINAL), *RELEASE],
    "a replay joins chunks and reuses ids": [
        *turn(text("Hel"), text("lo"), call(status="completed")),
        *load(text("Hi", "user_message_chunk"), text("Hello\n"), call(status="completed")),
    ],
    "a request is answered while a turn is open": [prompt(), client(4, "session/set_mode", sessionId="s"), result(4)],
}

FAULTY = {
    "turn.late-update": [*turn(call()), progress("completed")],
    "cancel.late-update": [*turn(call(), CANCEL, stop="cancelled"), progress("failed")],
    "cancel.stop-reason": [prompt(), CANCEL, ("agent", {"id": 3, "error": {"code": -32800, "message": "Aborted"}})],
    "tool.unique-id": turn(call(rawInput={"command": "ls"}), call(rawInput={"command": "pwd"}), progress("completed")),
    "tool.final-status": turn(*permission("allow_once"), progress("in_progress")),
    "tool.true-status": turn(call(), *permission("reject_once"), progress("completed")),
    "terminal.after-release": turn(*TERMINAL, *RELEASE, call(status="completed", **EMBED)),
    "rpc.response-id": [client("7", "session/set_mode", sessionId="s"), result(7)],
    "rpc.answers": [prompt(), *turn(id=4)],
    "rpc.envelope": [prompt(), ("agent", {"id": 3, "error": "It broke"})],
    "schema.valid": [agent(5, "session/update", update={})],
    "load.replay": [*turn(text("Hello")), *load(text("Hello"), text("Hi", "user_message_chunk"))],
    "load.faithful": [*turn(text("Hello")), *load(text("Hi", "user_message_chunk"), text("Hello"), text("Hello"))],
}


@pytest.mark.parametrize("name", LEGAL)
def test_legal_traffic_raises_nothing(name):
    assert failures(LEGAL[name]) == {}


@pytest.mark.parametrize("id", FAULTY)
def test_faulty_traffic_breaks_one_requirement(id):
    assert list(failures(FAULTY[id])) == [id]


def test_a_late_announcement_is_one_fault_and_its_status_does_not_pass():
    found = results(turn(progress("failed"), call(status="pending"), progress("failed")))
    assert list(with_status(found, "fail")) == ["tool.announced"]
    assert found["tool.stays-final"].detail == "The breach of tool.announced hides this."


@pytest.mark.parametrize(
    "messages",
    [
        turn(call(), progress("completed"), progress("failed")),
        turn(call(), progress("failed"), progress("completed")),
        turn(*permission("allow_once"), progress("completed"), call()),
        [*turn(call(status="completed")), *turn(progress("in_progress"), id=4)],
    ],
)
def test_a_final_status_may_not_change(messages):
    assert list(failures(messages)) == ["tool.stays-final"]


def test_a_permission_request_may_not_name_a_finished_call_while_another_waits():
    messages = turn(call("old", status="completed"), call(), *permission("allow_once", "old"), progress("completed"))
    assert list(failures(messages)) == ["permission.tool-call"]


WITHOUT_EVIDENCE = {
    "rpc.notification-reply": [CANCEL],
    "rpc.request-id": turn(*permission("allow_once")),
    "rpc.invalid-params": [client(4, "session/new"), result(4, sessionId="t")],
    "path.line-numbers": turn(call(status="completed", locations=[{"path": "/a"}])),
    "capability.fs": turn(call(status="completed", kind="think")),
    "capability.updates": turn(),
    "turn.late-update": turn(),
    "tool.true-status": turn(call(), *permission("reject_once"), stop="cancelled"),
    "list.filter": [client(4, "session/list", cwd="/w"), result(4, sessions=[])],
    "capability.boolean-options": [client(4, "session/new", cwd="/w"), result(4, sessionId="t", configOptions=[])],
}


@pytest.mark.parametrize("id", WITHOUT_EVIDENCE)
def test_traffic_that_shows_nothing_of_a_requirement_does_not_pass_it(id):
    assert results(WITHOUT_EVIDENCE[id])[id].status in ("not-exercised", "not-applicable")


def test_the_default_kind_of_authentication_may_be_spelled_out():
    assert failures([], {"authMethods": [{"id": "a", "name": "A", "type": "agent"}]}) == {}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (update("mood"), 'update.sessionUpdate: "mood" is not an allowed value'),
        (update("tool_call", toolCallId="c", status="failed"), "update: 'title' is a required property"),
        (text(7), "update.content.text: 7 is not of type string"),
        (call(status="failed", content=[{"type": "diff", "path": "/a"}]), "content[0]: 'newText' is a required"),
    ],
)
def test_a_schema_error_names_the_field(message, expected):
    assert expected in failures(turn(message))["schema.valid"]
