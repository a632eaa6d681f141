"""A new version of an SDK may bring fields and types. Each must be handled, or listed in the docs as left out."""

import re
from typing import get_args

import pytest
from anthropic import types as anthropic
from anthropic.types.raw_message_delta_event import Delta
from mcp import types as mcp

from harness.adapters.deepagents.bridge.model.anthropic.reply import ReplyBuilder
from tests.support.needs import ROOT

PAGE = (ROOT / "docs/deepagents.md").read_text()


def documented(*headings):
    sections = [PAGE.partition(f"### {heading}\n")[2].partition("\n#")[0] for heading in headings]
    return set(re.findall(r"`(\w+)`", "".join(sections)))


def fields(*models):
    return {field.alias or name for model in models for name, field in model.model_fields.items()}


def type_names(union):
    return {get_args(model.model_fields["type"].annotation)[0] for model in get_args(union)}


def plain(annotated):
    return get_args(annotated)[0]


def test_the_docs_say_what_becomes_of_each_part_of_an_mcp_result():
    names = fields(mcp.CallToolResult, mcp.Tool) | type_names(mcp.ContentBlock)
    assert names - documented("An MCP result", "Left out") == set()
    # A link goes to the model whole, and these are what it is given of the other types.
    given = {"type", "text", "data", "mimeType", "resource", "uri", "blob"}
    models = {*get_args(mcp.ContentBlock), mcp.TextResourceContents, mcp.BlobResourceContents} - {mcp.ResourceLink}
    assert fields(*models) - given - documented("An MCP result") == set()


def test_the_docs_say_what_becomes_of_each_part_of_a_reply():
    blocks = anthropic.TextBlock, anthropic.ThinkingBlock, anthropic.RedactedThinkingBlock, anthropic.ToolUseBlock
    names = fields(anthropic.Message, Delta, anthropic.Usage, anthropic.MessageDeltaUsage, *blocks)
    names |= type_names(plain(anthropic.ContentBlock))
    assert names - documented("A model's reply", "Left out") == set()
    assert fields(anthropic.OutputTokensDetails) == {"thinking_tokens"}


def test_the_sdk_has_no_event_or_stop_reason_that_is_new_to_us():
    events = {f"{part}_{edge}" for part in ("message", "content_block") for edge in ("start", "delta", "stop")}
    assert type_names(plain(anthropic.RawMessageStreamEvent)) == events
    assert set(get_args(anthropic.StopReason)) == {
        *("end_turn", "stop_sequence", "tool_use", "max_tokens", "model_context_window_exceeded", "refusal"),
        *("pause_turn", "schema_enforcement_failed"),
    }


@pytest.mark.parametrize("model", get_args(plain(anthropic.RawContentBlockDelta)))
def test_each_field_of_each_delta_enters_its_block(model):
    [kind] = get_args(model.model_fields["type"].annotation)
    marks = {name: f"mark of {name}" for name in fields(model) - {"type"}}
    reply = ReplyBuilder()
    reply.take({"type": "content_block_start", "index": 0, "content_block": {"type": "any"}})
    reply.take({"type": "content_block_delta", "index": 0, "delta": {"type": kind, **marks}})
    reply.take({"type": "message_delta", "delta": {"stop_reason": "end_turn"}})
    kept = str(reply.blocks())
    assert [mark for mark in marks.values() if mark not in kept] == []


def test_each_other_field_of_a_reply_is_among_its_details():
    message = dict.fromkeys(fields(anthropic.Message) - {"usage"}, "given")
    usage = dict.fromkeys(fields(anthropic.Usage) - {"output_tokens_details"}, 1)
    reply = ReplyBuilder()
    reply.take({"type": "message_start", "message": message | {"usage": usage}})
    [row] = [line for line in PAGE.splitlines() if "| The same key in" in line]
    assert set(reply.details) == set(re.findall(r"`(\w+)`", row))
