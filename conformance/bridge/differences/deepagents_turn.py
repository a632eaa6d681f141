"""One turn of a Deep Agents recording, with the host's side and the model's side matched up."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from conformance.bridge.compare.tool_results import text_of
from conformance.bridge.differences.edits import Edit, change
from conformance.bridge.transcript.format import Line, Transcript, commands_of, frames_of, sent, split_turns
from conformance.bridge.transcript.model_traffic import (
    TranscriptExchange,
    exchanges_in,
    of_the_main_agent,
    tool_results_in,
)
from conformance.core.json_text import map_strings, parsed
from harness._util.json_values import JsonObject, as_object

COMMON_NAMES = {"read_file": "read", "write_file": "write", "edit_file": "edit", "execute": "bash"}
BUILTINS = (*COMMON_NAMES, "ls", "glob", "grep", "task", "write_todos", "delete")


class RecordedDeepAgentsTurn:
    """A turn's lines, with its exchanges with the model, and its calls and results by id."""

    def __init__(self, lines: list[Line], main_requests: set[Line]) -> None:
        self.lines = lines
        self.start = next(commands_of(lines, "start")).msg
        self.end = next(frames_of(lines, "finish", "error"), None)
        self.exchanges = exchanges_in(lines)
        self.replies = [exchange for exchange in self.exchanges if exchange.complete]
        self.steps = [exchange for exchange in self.replies if exchange.request in main_requests]
        self.uses = [use for exchange in self.replies for use in exchange.tool_uses]
        self.calls = {line.msg["toolCallId"]: line for line in frames_of(lines, "tool-call")}
        self.results = {line.msg["toolCallId"]: line for line in frames_of(lines, "tool-result")}
        self.approvals = {line.msg["approvalId"]: line for line in commands_of(lines, "tool-approval-response")}
        self.refused = {call_id for call_id, line in self.approvals.items() if line.msg.get("approved") is False}

    @cached_property
    def use_ids(self) -> dict[str, str]:
        """The model's id for each call that the host was told of."""
        unmatched = list(self.uses)
        ids = {}
        for call_id, call in self.calls.items():
            shown = call.msg.get("nativeName", call.msg["toolName"]), parsed(call.msg["input"])
            if use := next((use for use in unmatched if (use.name, use.input) == shown), None):
                unmatched.remove(use)
                ids[call_id] = use.id
        return ids

    def is_filtered(self, native_name: str) -> bool:
        """Whether the turn's `builtinToolFiltering` forbids this tool."""
        filtering = as_object(self.start, "builtinToolFiltering")
        listed = COMMON_NAMES.get(native_name, native_name) in filtering.get("toolNames", ())
        return native_name in BUILTINS and listed != (filtering.get("mode") == "allow")

    def result_for(self, call_id: str, result: Any) -> JsonObject:
        """A `tool-result` frame for a call that was shown."""
        name = self.calls[call_id].msg["toolName"]
        return {"type": "tool-result", "toolCallId": call_id, "toolName": name, "result": result}


def turns_of(transcript: Transcript) -> list[RecordedDeepAgentsTurn]:
    """The turns in order, without what precedes the first."""
    main_requests = {exchange.request for exchange in of_the_main_agent(exchanges_in(transcript.lines))}
    return [RecordedDeepAgentsTurn(lines, main_requests) for lines in split_turns(transcript.lines)[1:]]


def usages_of(transcript: Transcript) -> Iterator[tuple[Line, str, list[TranscriptExchange]]]:
    """Each frame that has usage, the field that holds it, and the model calls that it counts."""
    for turn in turns_of(transcript):
        for line, step in zip(frames_of(turn.lines, "finish-step"), turn.steps, strict=False):
            yield line, "usage", [step]
        for line in frames_of(turn.lines, "finish"):
            yield line, "totalUsage", turn.replies


def results_sent_to_model(transcript: Transcript) -> dict[str, Any]:
    """The result that the model was given for each of its calls, by the call's id."""
    blocks = tool_results_in(transcript.lines)
    return {block.get("tool_use_id", ""): text_of(block.get("content")) for block in blocks}


def change_results_sent_to_model(transcript: Transcript, changes: Mapping[str, JsonObject]) -> Iterator[Edit]:
    """Set fields of the results with these ids, in every request that holds them."""
    for line in sent(transcript.lines, "bridge>model"):
        if any(block.get("tool_use_id") in changes for block in tool_results_in([line])):
            copy = Line(line.number, line.dir, map_strings(line.msg, str))
            for block in tool_results_in([copy]):
                block.update(changes.get(block.get("tool_use_id", ""), {}))
            yield change(line, messages=copy.msg["messages"])
