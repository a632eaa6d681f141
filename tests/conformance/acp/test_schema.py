"""`SchemaChecker`, for both versions and both senders."""

import pytest

from conformance.acp.schema import SchemaChecker, SchemaFaults

CHECKER = SchemaChecker(2)
CALL = {"sessionUpdate": "tool_call_update", "toolCallId": "c"}
IDLE = {"sessionUpdate": "state_update", "state": "idle"}


def faults(update):
    return CHECKER.faults("UpdateSessionNotification", {"sessionId": "s", "update": update})


@pytest.mark.parametrize(
    "update",
    [
        {"sessionUpdate": "_mine", "anything": 1},
        CALL | {"kind": "_mine", "status": "_waiting", "title": None, "content": [{"type": "_chart", "x": 1}]},
        IDLE | {"stopReason": "_tired"},
        IDLE | {"stopReason": "error", "error": {"code": -32603, "message": "No", "data": {"any": "thing"}}},
        IDLE | {"usage": {"totalTokens": 2, "inputTokens": 1, "outputTokens": 1}},
        IDLE | {"state": "_asleep"},
    ],
)
def test_v2_takes_custom_values_and_unstable_fields(update):
    assert faults(update) == SchemaFaults("", [], [])


@pytest.mark.parametrize(
    ("update", "place"),
    [
        (CALL | {"sessionUpdate": "tool_call"}, 'update.sessionUpdate is "tool_call"'),
        (CALL | {"kind": "shell"}, 'update.kind is "shell"'),
        (IDLE | {"stopReason": "done"}, 'update.stopReason is "done"'),
        (IDLE | {"state": "busy"}, 'update.state is "busy"'),
    ],
)
def test_an_unknown_value_without_an_underscore_is_reserved(update, place):
    assert faults(update) == SchemaFaults("", [], [place])


def test_a_known_kind_with_a_bad_body_is_invalid():
    chunk = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": ""}}
    assert faults(chunk).invalid == "update: 'messageId' is a required property"
    diff = {"type": "diff", "path": "/a", "newText": ""}
    assert faults(CALL | {"content": [diff]}).invalid == "update.content[0]: 'changes' is a required property"


@pytest.mark.parametrize("version", [1, 2])
def test_each_side_has_its_own_methods(version):
    agent, client = SchemaChecker(version).methods, SchemaChecker(version, "client").methods
    assert "session/prompt" in client["request"].keys() & agent["response"].keys() - agent["request"].keys()
    assert "session/request_permission" in client["response"].keys() - client["request"].keys()
    assert "$/cancel_request" in client["notification"].keys() & agent["notification"].keys()


def test_values_that_the_schema_tells_apart_are_not_taken_for_one_shape():
    checker = SchemaChecker(2, "client")
    prompt = {"sessionId": "s", "prompt": [{"type": "text", "text": "Hi"}]}
    invalid = [checker.faults("PromptRequest", prompt | {"idempotencyKey": "k" * n}).invalid for n in (255, 256, 0)]
    assert list(map(bool, invalid)) == [False, True, True]
