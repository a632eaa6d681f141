"""The chunks that local servers send."""

import json

import pytest

from harness.adapters.deepagents.bridge.model.openai.reply import ChunkReader
from harness.adapters.deepagents.bridge.model.usage import wire_usage
from harness.errors import TurnError


def chunk(**delta):
    return json.dumps({"choices": [{"delta": delta}]})


def part(arguments, name=None, **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


@pytest.mark.parametrize("fields", [["reasoning_content"], ["reasoning"], ["reasoning_content", "reasoning"]])
def test_reasoning_is_shown_once_and_kept_under_the_servers_name(fields):
    reply = ChunkReader()
    assert reply.take(chunk(content="Hi", **dict.fromkeys(fields, "Hm"))) == [("reasoning", "Hm"), ("text", "Hi")]
    assert reply.reasoning() == {fields[0]: "Hm"}


@pytest.mark.parametrize(
    "parts",
    [
        [part("", "f", index=0, id="a"), part('{"n"', "f", index=1), part('{"n":1}', index=0), part(":2}", index=1)],
        [part('{"n":1}', "f", index=0, id="a"), part('{"n":2}', "f", index=0, id="b")],
        [part('{"n":1}', "f"), part('{"n":', "f"), part("2}")],
        [part('{"n"', "f", id="a"), part(":1}", "f", id="a"), part("", "f", id="a"), part('{"n":2}', "f", id="a")],
        [part({"n": 1}, "f", id="functions.f:0"), part({"n": 2}, "f", id="used")],
    ],
    ids=["interleaved", "one index", "no index or id", "repeated name and id", "objects and odd ids"],
)
def test_two_calls_are_told_apart(parts):
    reply = ChunkReader()
    for data in (*(chunk(tool_calls=[each]) for each in parts), "[DONE]"):
        reply.take(data)
    ids = reply.make_ids_unique({"used"})
    assert [(block["name"], block["input"]) for block in reply.blocks()] == [("f", {"n": 1}), ("f", {"n": 2})]
    assert len({each for each in ids if each.isalnum()} - {"used"}) == 2


def test_usage_keeps_cached_and_reasoning_tokens():
    details = {"prompt_tokens_details": {"cached_tokens": 30}, "completion_tokens_details": {"reasoning_tokens": 4}}
    reply = ChunkReader()
    reply.take(json.dumps({"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 10, **details}}))
    assert wire_usage(reply.tokens) == {
        "inputTokens": {"total": 100, "noCache": 70, "cacheRead": 30},
        "outputTokens": {"total": 10, "text": 6, "reasoning": 4},
    }


def test_a_stream_with_nothing_before_its_end_is_no_answer():
    with pytest.raises(TurnError, match="no reply in it"):
        ChunkReader().take("[DONE]")


@pytest.mark.parametrize("data", ["{", "[]", '{"choices": [1]}', chunk(content=1)])
def test_an_event_that_is_no_chunk_is_named(data):
    with pytest.raises(TurnError, match="no chunk of a reply"):
        ChunkReader().take(data)
