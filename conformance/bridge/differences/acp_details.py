"""Corrections for what an ACP agent said and upstream's frames leave out."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from conformance.bridge.compare.diff import Like
from conformance.bridge.differences.acp_turn import RecordedCall, calls_of, turns_of
from conformance.bridge.differences.edits import Edit, change
from conformance.bridge.transcript.format import Line, Transcript, commands_of, frames_of, sent
from conformance.core.json_text import parsed
from harness._util.json_values import JsonObject, as_object, objects

_CALL_FIELDS = ("status", "title", "content", "locations", "rawInput", "rawOutput")


def describe_outcomes(transcript: Transcript) -> Iterator[Edit]:
    """An approval request and a result have the call's name, title, kind, locations and content as metadata."""
    for turn, _, call in calls_of(transcript):
        for line, request in zip(frames_of(call.frames, "tool-approval-request"), call.requests, strict=False):
            yield from _add_details(line, call, request)
        if result := call.frame("tool-result"):
            yield from _add_details(result, call, call.ending() or turn.end)


def _add_details(frame: Line, call: RecordedCall, until: Line | None) -> Iterator[Edit]:
    fields = call.merged(until)
    details = {key: fields[key] for key in ("name", "title", "kind", "locations") if fields.get(key)}
    content = objects(fields, "content")
    is_the_result = frame.frame_type == "tool-result" and "rawOutput" not in fields
    last_diffs = {str(diff.get("path")): diff for diff in call.diffs(until)}
    if lost := [diff for diff in last_diffs.values() if diff not in content]:
        details["content"] = _content_with(lost + content, call.diffs(until))
    elif content and not is_the_result:
        details["content"] = content
    if details:
        yield change(frame, providerMetadata={"acp": details})


def _content_with(needed: list[JsonObject], diffs: list[JsonObject]) -> Like:
    def accepts(found: Any) -> bool:
        return isinstance(found, list) and [item for item in found if item in needed or item not in diffs] == needed

    return Like("each file's last diff and then the last content, with or without earlier diffs", accepts)


def count_all_tokens(transcript: Transcript) -> Iterator[Edit]:
    """The input total has the cached tokens in it, and the output total the thought tokens."""
    for line in frames_of(transcript.lines, "finish"):
        usage = line.msg["totalUsage"]
        inputs, outputs = usage["inputTokens"], usage["outputTokens"]
        cached = inputs.get("cacheRead", 0) + inputs.get("cacheWrite", 0)
        thought = outputs.get("reasoning", 0)
        # The agent's grand total tells whether its two counts hold these already.
        for left_out_of_input, left_out_of_output in product((cached, 0), (thought, 0)):
            read = inputs.get("total", 0) + left_out_of_input
            written = outputs.get("total", 0) + left_out_of_output
            if read + written == as_object(usage, "raw").get("totalTokens"):
                inputs = inputs | {"total": read, "noCache": read - cached}
                outputs = outputs | {"total": written}
                if "reasoning" in outputs:
                    outputs["text"] = written - thought
                yield change(line, totalUsage=usage | {"inputTokens": inputs, "outputTokens": outputs})
                break


def structure_host_results(transcript: Transcript) -> Iterator[Edit]:
    """A host tool's result is also sent as `structuredContent`."""
    for line in sent(transcript.lines, "mcp>agent"):
        if content := objects(line.msg, "result", "content"):
            output = parsed(content[0].get("text"))
            structured = output if isinstance(output, dict) else {"result": output}
            yield change(line, result=line.msg["result"] | {"structuredContent": structured})


def keep_null_results(transcript: Transcript) -> Iterator[Edit]:
    """A host tool's null is echoed as null."""
    nulls = {x.msg["toolCallId"] for x in commands_of(transcript.lines, "tool-result") if x.msg.get("output") is None}
    for line in frames_of(transcript.lines, "tool-result"):
        if line.msg["toolCallId"] in nulls and line.msg["result"] == {}:
            yield change(line, result=None)


def mark_other_sessions(transcript: Transcript) -> Iterator[Edit]:
    """A `raw` frame about another session says so."""
    for turn in turns_of(transcript):
        said = (as_object(line.msg, "params") for line in sent(turn.lines, "agent>bridge"))
        others = [one["update"] for one in said if "update" in one and one.get("sessionId") not in turn.sessions]
        yield from (change(line, otherSession=True) for line in turn.raw_frames_of(others))


def mark_updates_after_results(transcript: Transcript) -> Iterator[Edit]:
    """The `raw` frame of an update that adds to a finished call names that call, and the host shows it."""
    for turn, call_id, call in calls_of(transcript):
        end = call.ending()
        if not end or not call.frame("tool-result"):
            continue
        known = call.merged(end)
        for line, fields in call.reports.items():
            if line.number > end.number and any(fields.get(k) not in (None, [], known.get(k)) for k in _CALL_FIELDS):
                yield from (change(raw, afterResultOf=call_id) for raw in turn.raw_frames_of([fields]))
