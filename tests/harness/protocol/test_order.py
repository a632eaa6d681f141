import pytest

from harness.protocol.order import check_turn

FRAMES = {
    "start": {"type": "stream-start"},
    "raw": {"type": "raw"},
    "<a": {"type": "text-start", "id": "a"},
    "a": {"type": "text-delta", "id": "a"},
    "a>": {"type": "text-end", "id": "a"},
    "<r": {"type": "reasoning-start", "id": "r"},
    "r": {"type": "reasoning-delta", "id": "r"},
    "r>": {"type": "reasoning-end", "id": "r"},
    "input": {"type": "tool-input-start", "id": "c"},
    "call": {"type": "tool-call", "toolCallId": "c", "providerExecuted": True},
    "host": {"type": "tool-call", "toolCallId": "c"},
    "one-of-two": {"type": "tool-call", "toolCallId": "c", "stepToolCallCount": 2},
    "ask": {"type": "tool-approval-request", "toolCallId": "c"},
    "partial": {"type": "tool-result", "toolCallId": "c", "preliminary": True},
    "result": {"type": "tool-result", "toolCallId": "c"},
    "step": {"type": "finish-step"},
    "finish": {"type": "finish"},
    "error": {"type": "error"},
}


def broken(turn, **options):
    return [(one.rule, one.index) for one in check_turn((FRAMES[word] for word in turn.split()), **options)]


@pytest.mark.parametrize(
    "turn",
    [
        "finish",
        "raw start <r r r> <a a raw a a> step finish raw",
        "input call ask partial result step finish",
        "<a a host a> result step finish",
        "start <a a error",
        "call error",
    ],
)
def test_a_turn_in_order_has_no_violation(turn):
    assert broken(turn) == []


@pytest.mark.parametrize(
    ("turn", "rule", "index"),
    [
        ("start start finish", "BR-45", 1),
        ("<a start a> finish", "BR-45", 1),
        ("a step finish", "BR-46", 0),
        ("<a <r r> finish", "BR-46", 1),
        ("<a a> <a a> finish", "BR-46", 2),
        ("<a call a> result step finish", "BR-46", 1),
        ("<a a step a> finish", "BR-46", 2),
        ("call input result step finish", "BR-47", 1),
        ("input finish", "BR-47", 1),
        ("call call result step finish", "BR-48", 1),
        ("result step finish", "BR-49", 0),
        ("call result result step finish", "BR-49", 2),
        ("ask finish", "BR-50", 0),
        ("host ask result step finish", "BR-50", 1),
        ("call step result step finish", "BR-51", 1),
        ("<a a a> finish", "BR-52", 3),
        ("<r r r> finish", "BR-52", 3),
        ("one-of-two result step finish", "BR-53", 2),
        ("finish error", "BR-54", 1),
        ("start", "BR-54", 1),
    ],
)
def test_each_breach_is_named_at_its_frame(turn, rule, index):
    assert broken(turn) == [(rule, index)]


def test_a_turn_may_be_checked_before_it_ends():
    assert broken("start <a a", complete=False) == []
