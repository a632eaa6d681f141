import pytest

from harness.adapters.deepagents.bridge.model.anthropic.reply import ReplyBuilder
from harness.adapters.deepagents.bridge.model.usage import wire_usage
from harness.errors import TurnError


def gathered(block, *deltas, stop_reason="end_turn"):
    reply = ReplyBuilder()
    events = [
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "ping"},
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}},
    ]
    return [piece for event in events if (piece := reply.take(event))], reply.blocks()


def test_text_is_shown_piece_by_piece_and_kept_whole():
    deltas = ({"type": "text_delta", "text": text} for text in ("", "\ud83c", "\udf0d"))
    shown, blocks = gathered({"type": "text", "text": "Hi "}, *deltas)
    assert shown == [("text", "Hi "), ("text", "\ud83c"), ("text", "\udf0d")]
    assert blocks == [{"type": "text", "text": "Hi 🌍"}]


def test_a_tool_input_that_is_cut_off_is_not_completed_by_guesswork():
    cut = '{"command": "rm -r /tmp/build'
    block = {"type": "tool_use", "id": "1", "name": "execute", "input": {}}
    _, [call] = gathered(block, {"type": "input_json_delta", "partial_json": cut}, stop_reason="max_tokens")
    assert (call["input"], call["partial_json"]) == ({}, cut)


def test_a_reply_without_a_stop_reason_is_an_error():
    with pytest.raises(TurnError, match="broke off"):
        gathered({"type": "text", "text": "Half"}, stop_reason=None)


def test_an_error_event_is_raised():
    with pytest.raises(TurnError, match="overloaded_error"):
        ReplyBuilder().take({"type": "error", "error": {"type": "overloaded_error"}})


def test_usage_is_cumulative_and_keeps_cache_and_reasoning_tokens():
    reply = ReplyBuilder()
    first = {"input_tokens": 100, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 5, "output_tokens": 1}
    last = {"input_tokens": None, "output_tokens": 10, "output_tokens_details": {"thinking_tokens": 4}}
    reply.take({"type": "message_start", "message": {"usage": first}})
    reply.take({"type": "message_delta", "delta": {}, "usage": last})
    assert wire_usage(reply.tokens) == {
        "inputTokens": {"total": 135, "noCache": 100, "cacheRead": 30, "cacheWrite": 5},
        "outputTokens": {"total": 10, "text": 6, "reasoning": 4},
    }
