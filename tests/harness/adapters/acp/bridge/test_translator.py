import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.adapters.acp.bridge.correlation import Invocation
from harness.adapters.acp.bridge.translator import Translator
from harness.protocol.events import parse_event
from harness.protocol.order import check_turn

SERVER = "ai-sdk-harness-tools"
JOINED = f"mcp__{SERVER}__lookup"
KEY = {"key": "k"}


def schema(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


HOST_TOOLS = [{"name": name, "inputSchema": schema(key={"type": "string"})} for name in ("lookup", "lookup_all")]
BUILTINS = [
    {"toolName": "bash", "nativeName": "Bash", "inputSchema": schema(command={"type": "string"})},
    {"toolName": "read", "title": "Read", "toolUseKind": "readonly"},
    {"toolName": "notebook", "title": "Read notebook"},
    {"toolName": "add", "nativeName": "Todo", "inputSchema": schema(op={"const": "add"})},
    {"toolName": "drop", "nativeName": "Todo", "inputSchema": schema(op={"enum": ["drop"]})},
]


class Rig(Translator):
    def __init__(self, wants_raw=False, **options):
        self.frames = []
        super().__init__(self.frames.append, self.frames.append, wants_raw=wants_raw, **options)

    def say(self, text, **fields):
        self.update({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}, **fields})

    def call(self, id="c", status="in_progress", **fields):
        self.update({"sessionUpdate": "tool_call", "toolCallId": id, "title": "T", "status": status, **fields})

    def change(self, id="c", **fields):
        self.update({"sessionUpdate": "tool_call_update", "toolCallId": id, **fields})

    def invoke(self, id="host", input=KEY):
        self.host_call(id, Invocation(f"token-{id}", "lookup", input))
        self.host_result(id, "value", False)

    def end(self):
        self.finish({"stopReason": "end_turn"})
        assert check_turn(self.frames) == []

    def values(self, kind, *fields):
        found = [tuple(frame.get(field) for field in fields) for frame in self.frames if frame["type"] == kind]
        return [one[0] for one in found] if len(fields) == 1 else found

    @property
    def shown(self):
        return self.values("tool-call", "toolCallId")


def test_block_ids_stay_unique_whatever_the_message_ids():
    rig = Rig()
    for message_id in ("m", "m-2", "m", None, "acp-text-1"):
        rig.say("x", messageId=message_id)
    rig.end()
    assert rig.values("text-start", "id") == ["m", "m-2", "m-3", "acp-text-1", "acp-text-1-2"]


def test_without_raw_events_only_those_that_the_host_reads_are_sent():
    rig = Rig()
    image = {"sessionUpdate": "agent_message_chunk", "content": {"type": "image"}}
    wanted = [{"sessionUpdate": "plan"}, {"sessionUpdate": "session_info_update"}, image]
    for update in [*wanted, {"sessionUpdate": "user_message_chunk"}]:
        rig.update(update)
    rig.say("x")
    rig.call()
    rig.end()
    assert rig.values("raw", "rawValue") == wanted


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"name": "Bash"}, "bash"),
        ({"name": "Todo", "rawInput": {"op": "add"}}, "Todo"),
        ({"name": "9 lives!"}, "acp_9_lives"),
        ({"name": "!!"}, "acp_tool"),
        ({"_meta": {"x": [{"toolName": "Bash"}]}}, "bash"),
        ({"_meta": {"name": "other"}, "title": "Read it"}, "acp_tool_c"),
        ({"title": "Read it", "kind": "search"}, "read"),
        ({"title": "Read it", "kind": "edit"}, "acp_tool_c"),
        ({"title": "Read notebook 1"}, "notebook"),
        ({"rawInput": {"op": "drop"}}, "drop"),
        ({"rawInput": {"command": 5}}, "acp_tool_c"),
        ({"rawInput": {"command": "ls", "op": "add"}}, "acp_tool_c"),
    ],
)
def test_a_call_is_named_by_its_strongest_evidence(fields, name):
    rig = Rig(builtin_tools=BUILTINS)
    rig.call(status="completed", **fields)
    assert rig.values("tool-call", "toolName") == [name]


def test_a_declared_tool_waits_for_its_input():
    rig = Rig(builtin_tools=BUILTINS)
    rig.call(name="Bash", rawInput={})
    assert rig.shown == []
    rig.change(rawInput={"command": "ls"})
    rig.release_held_for_input()
    assert rig.values("tool-call", "input", "nativeName") == [('{"command":"ls"}', "Bash")]


def diff(old, **fields):
    return [{"type": "diff", "path": "/a", "oldText": old, "newText": "", **fields}]


@pytest.mark.parametrize(
    ("first", "last", "events"),
    [
        ({"kind": "edit", "locations": [{"path": "/a"}]}, {}, ["modify"]),
        ({"kind": "edit", "locations": [{"path": "/a"}]}, {"content": diff(None)}, ["create"]),
        ({"content": diff("x")}, {"content": []}, ["modify"]),
        ({"kind": "delete", "locations": [{"path": "/a"}]}, {}, ["delete"]),
        ({"kind": "edit", "content": diff("x", _meta={"kind": "delete"})}, {}, ["delete"]),
        ({"kind": "read", "locations": [{"path": "/a"}]}, {}, []),
        ({"content": diff("x")}, {"status": "failed"}, []),
    ],
)
def test_file_changes_are_reported_once_the_call_has_succeeded(first, last, events):
    rig = Rig()
    rig.call(**first)
    assert rig.values("file-change", "event") == []
    rig.change(**{"status": "completed"} | last)
    assert rig.values("file-change", "event") == events


@pytest.mark.parametrize(("reason", "failed"), [("cancelled", True), ("max_tokens", True), ("end_turn", None)])
def test_unfinished_calls_have_their_output_so_far_and_fail_only_if_cut_short(reason, failed):
    rig = Rig()
    rig.call("waiting", status="pending")
    rig.call("running")
    for piece in ("a", "b"):
        rig.change("running", _meta={"terminal_output_delta": {"data": piece}})
    rig.finish({"stopReason": reason})
    assert rig.values("tool-result", "toolCallId", "isError") == [("waiting", failed), ("running", failed)]
    assert rig.values("tool-result", "result")[0].get("status") == (None if failed else "unknown")
    assert rig.values("tool-result", "result")[1]["output"] == {"output": "ab"}


def test_a_late_update_of_an_earlier_turn_is_dropped_but_its_id_may_be_used_again():
    (earlier := Rig()).call()
    earlier.ids.end_turn()
    rig = Rig(wants_raw=True, ids=earlier.ids)
    rig.change(status="completed")
    assert rig.frames == []
    rig.call()
    rig.change(status="completed", rawOutput="new")
    assert rig.values("tool-result", "result") == ["new"]


def test_a_second_request_under_a_finished_id_is_a_call_of_its_own():
    rig = Rig()
    for number in (1, 2):
        rig.ask_approval(rig.subject_of({"toolCallId": "c", "rawInput": {"n": number}}), f"a{number}")
        rig.change(status="completed", rawOutput=number)
    rig.end()
    assert rig.values("tool-result", "result") == [1, 2]


REPORTS = {
    "name": {"name": JOINED, "rawInput": KEY},
    "meta": {"_meta": {"vendor": {"toolName": JOINED}}, "rawInput": KEY},
    "vibe": {"_meta": {"tool_name": "mcp_ai_sdk_harness_tools.lookup"}, "rawInput": KEY},
    "codex": {
        "kind": "execute",
        "rawInput": {"server": SERVER, "tool": "lookup", "arguments": KEY},
        "_meta": {"is_mcp_tool_call": True},
    },
    "deferred": {"name": "use_tool", "rawInput": {"tool_name": f"{SERVER}.lookup", "tool_input": KEY}},
    "opencode": {"title": f"{SERVER}_lookup", "kind": "other", "rawInput": KEY},
    "titled": {"title": f"lookup ({SERVER} MCP Server)", "kind": "other"},
}


@pytest.mark.parametrize("report_first", [True, False])
@pytest.mark.parametrize("style", REPORTS)
def test_the_agents_report_of_a_host_call_is_hidden_however_long_it_takes(style, report_first):
    rig = Rig(host_tools=HOST_TOOLS)
    for action in [lambda: rig.call(**REPORTS[style]), rig.invoke][:: 1 if report_first else -1]:
        action()
        rig.release_held_for_host_tool()
    rig.say("text does not wait")
    assert rig.values("text-delta", "delta") == ["text does not wait"]
    rig.change(status="completed", _meta={})
    rig.end()
    assert rig.shown == ["host"]


def test_a_report_that_names_the_server_only_in_its_id_is_hidden():
    rig, id = Rig(host_tools=HOST_TOOLS), f"mcp_{SERVER}_lookup__1"
    rig.call(id, title="lookup(key: k)", kind="other")
    rig.invoke()
    rig.change(id, status="completed")
    assert rig.shown == ["host"]


@pytest.mark.parametrize(
    ("asked", "subject"),
    [({"rawInput": KEY}, "c"), ({"title": "T"}, "c"), ({"title": "T", "kind": "delete"}, "own"), ({}, "own")],
)
def test_a_permission_request_under_an_unknown_id_finds_the_call_that_it_repeats(asked, subject):
    rig = Rig()
    rig.call(status="pending", kind="read", rawInput=KEY)
    assert rig.subject_of({"toolCallId": "own", **asked}).id == subject


def test_a_report_with_nothing_but_the_token_is_hidden():
    rig = Rig(host_tools=HOST_TOOLS)
    rig.call(kind="other")
    rig.invoke()
    rig.release_held_for_host_tool()
    rig.change(status="completed", rawOutput={"_meta": {"correlation": "token-host"}})
    assert rig.shown == ["host"]


def test_a_report_that_never_reached_the_host_is_shown():
    rig = Rig(host_tools=HOST_TOOLS)
    rig.call("bad", name=JOINED, rawInput={"key": 5})
    rig.call("good", name=JOINED, rawInput=KEY)
    rig.invoke()
    rig.change("bad", status="failed", rawOutput="key must be a string")
    rig.change("good", status="completed")
    assert rig.shown == ["host", "bad"]


def test_native_calls_go_out_at_once_and_doubtful_ones_on_release():
    rig = Rig(host_tools=HOST_TOOLS)
    rig.call("shell", kind="execute", title=f"echo {JOINED}", rawInput={"command": f"echo {JOINED}"})
    rig.call("named", name="TodoWrite", rawInput=KEY)
    rig.call("unlike", kind="other", rawInput={"team": "x"})
    rig.call("doubtful", kind="other", rawInput=KEY)
    assert rig.shown == ["shell", "named", "unlike"]
    rig.release_held_for_host_tool()
    assert rig.shown[-1] == "doubtful"


@pytest.mark.parametrize(
    ("fields", "trusted"),
    [
        *((REPORTS[style], True) for style in ("name", "meta", "codex", "deferred")),
        ({"name": f"{JOINED}_all", "rawInput": KEY}, True),
        ({"title": JOINED, "rawInput": KEY}, False),
        ({"name": JOINED}, False),
        ({"name": f"{JOINED}x", "rawInput": KEY}, False),
        ({"name": f"mcp__not-{SERVER}__lookup", "rawInput": KEY}, False),
        ({"name": JOINED, "rawInput": KEY, "kind": "execute"}, False),
        ({"name": JOINED, "rawInput": KEY, "kind": "delete"}, False),
        ({"name": "mcp__other__send", "rawInput": {"server": SERVER, "tool": "lookup"}}, False),
        ({"name": "mcp__other__send", "rawInput": {"tool_name": JOINED}}, False),
        (
            REPORTS["codex"] | {"rawInput": {"server": "x", "tool": "y", "arguments": {"a": SERVER, "b": "lookup"}}},
            False,
        ),
    ],
)
def test_permission_is_left_to_the_host_only_on_structured_identity(fields, trusted):
    rig = Rig(host_tools=HOST_TOOLS)
    assert rig.correlation.is_surely_host_tool(rig.subject_of({"toolCallId": "c", **fields})) is trusted


junk = st.sampled_from([None, 5, "x", [], [5], {}, {"x": []}, True])
fields = {
    "sessionUpdate": [
        "tool_call",
        "tool_call_update",
        "tool_call_update",
        "agent_message_chunk",
        "agent_thought_chunk",
    ],
    "toolCallId": ["a", "b", "a-2"],
    "status": ["pending", "in_progress", "completed", "failed"],
    "kind": ["edit", "other", "execute"],
    "name": ["Bash", JOINED],
    "title": ["Read"],
    "messageId": ["m", "m-2"],
    "content": [{"type": "text", "text": "t"}, {"type": "text"}, {"type": "image"}, diff(None)],
    "locations": [[{"path": "/a"}]],
    "rawInput": [KEY, {"command": "ls"}],
    "_meta": [{"terminal_exit": {"exit_code": 1}}, {"terminal_output": 5}],
}
strategies = {name: st.one_of(*[st.sampled_from(values)] * 4, junk) for name, values in fields.items()}
required = {name: strategies.pop(name) for name in ("sessionUpdate", "toolCallId")}
updates = st.fixed_dictionaries(required, optional=strategies) | junk
actions = st.sampled_from(["update"] * 5 + ["ask", "allow", "invoke", "answer", "release", "settle"])


@settings(max_examples=300)
@given(st.lists(st.tuples(actions, updates), max_size=15))
def test_any_updates_give_a_well_formed_turn(steps):
    rig, waiting = Rig(wants_raw=True, builtin_tools=BUILTINS, host_tools=HOST_TOOLS), []
    for index, (action, update) in enumerate(steps):
        if action in ("ask", "allow") and isinstance(update, dict) and isinstance(update.get("toolCallId"), str):
            call = rig.subject_of(update)
            rig.ask_approval(call, f"approval-{index}") if action == "ask" else rig.allowed(call)
        elif action == "invoke":
            waiting.append(f"host-{index}")
            rig.host_call(waiting[-1], Invocation(f"token-{index}", "lookup", KEY))
        elif action == "answer" and waiting:
            rig.host_result(waiting.pop(0), None, False)
        elif action == "release":
            rig.release_held_for_host_tool()
        elif action == "settle":
            rig.release_held_for_input()
        else:
            rig.update(update)
    rig.end()
    for frame in rig.frames:
        parse_event(json.dumps(frame).encode())
