"""Corrections for what an ACP agent said and upstream's frames leave out. Each is worked out from the recording."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from conformance.bridge.differences.acp_turn import RecordedCall, turns_of
from conformance.bridge.differences.edits import Edit, change
from conformance.bridge.transcript.format import Line, Transcript, frames_of
from conformance.core.json_text import parsed
from harness._util.json_values import JsonObject, as_object, objects

_NEWS = ("status", "title", "content", "locations", "rawInput", "rawOutput")


def describe_outcomes(transcript: Transcript) -> Iterator[Edit]:
    for turn in turns_of(transcript):
        for call in (call for call in turn.calls.values() if call.reports):
            for line, request in zip(frames_of(call.frames, "tool-approval-request"), call.requests, strict=False):
                yield from _with_details(line, _details(call, request, content_is_result=False))
            if result := call.frame("tool-result"):
                end = _ending_of(call) or turn.end
                yield from _with_details(result, _details(call, end, "rawOutput" not in call.merged(end)))


def _ending_of(call: RecordedCall) -> Line | None:
    return next((line for line, fields in call.reports if fields.get("status") in ("completed", "failed")), None)


def _with_details(line: Line, details: JsonObject) -> list[Edit]:
    return [change(line, providerMetadata={"acp": details})] if details else []


def _details(call: RecordedCall, until: Line | None, content_is_result: bool) -> JsonObject:
    fields = call.merged(until)
    details = {key: fields[key] for key in ("name", "title", "kind", "locations") if fields.get(key)}
    diffs: dict[str, list[JsonObject]] = {}
    for line, given in call.reports:
        if not until or line.number <= until.number:
            found = [item for item in objects(given, "content") if item.get("type") == "diff"]
            diffs |= {item["path"]: [one for one in found if one["path"] == item["path"]] for item in found}
    content = fields.get("content", [])
    replaced = [diff for of_path in diffs.values() for diff in of_path if diff not in content]
    return details | ({"content": replaced + content} if replaced or (content and not content_is_result) else {})


def count_all_tokens(transcript: Transcript) -> Iterator[Edit]:
    """Only counts that add up to the agent's total in some way are corrected."""
    for line in frames_of(transcript.lines, "finish"):
        usage = line.msg["totalUsage"]
        if not (counts := as_object(usage, "raw")):
            continue
        inputs, outputs = usage["inputTokens"], usage["outputTokens"]
        cached, thought = inputs.get("cacheRead", 0) + inputs.get("cacheWrite", 0), outputs.get("reasoning", 0)
        for more_input, more_output in product((cached, 0), (thought, 0)):
            given, made = inputs.get("total", 0) + more_input, outputs.get("total", 0) + more_output
            if given + made == counts.get("totalTokens"):
                inputs = inputs | {"total": given, "noCache": given - cached}
                outputs = outputs | {"total": made} | ({"text": made - thought} if "reasoning" in outputs else {})
                yield change(line, totalUsage=usage | {"inputTokens": inputs, "outputTokens": outputs})
                break


def structure_host_results(transcript: Transcript) -> Iterator[Edit]:
    for line in (line for line in transcript.lines if line.dir == "mcp>agent"):
        for block in objects(as_object(line.msg, "result"), "content")[:1]:
            output: Any = parsed(block.get("text"))
            structured = output if isinstance(output, dict) else {"result": output}
            yield change(line, result=line.msg["result"] | {"structuredContent": structured})


def keep_null_results(transcript: Transcript) -> Iterator[Edit]:
    for turn in turns_of(transcript):
        for answer in (line.msg for line in turn.lines if line.is_command("tool-result")):
            call = turn.calls.get(answer["toolCallId"])
            if answer.get("output") is None and call and (result := call.frame("tool-result")):
                yield change(result, result=None)


def mark_other_sessions(transcript: Transcript) -> Iterator[Edit]:
    for turn in turns_of(transcript):
        ours = {line.msg["threadId"] for line in frames_of(turn.lines, "bridge-thread")}
        sent = (as_object(line.msg, "params") for line in turn.lines if line.dir == "agent>bridge")
        others = [params["update"] for params in sent if "update" in params and params.get("sessionId") not in ours]
        yield from (change(x, otherSession=True) for x in frames_of(turn.lines, "raw") if x.msg["rawValue"] in others)


def mark_news_after_results(transcript: Transcript) -> Iterator[Edit]:
    for turn in turns_of(transcript):
        for call_id, call in turn.calls.items():
            end = _ending_of(call)
            if not end or not call.frame("tool-result"):
                continue
            known = call.merged(end)
            late = [fields for line, fields in call.reports if line.number > end.number]
            news = [one for one in late if any(one.get(key) not in (None, [], known.get(key)) for key in _NEWS)]
            raws = (line for line in frames_of(turn.lines, "raw") if line.msg["rawValue"] in news)
            yield from (change(line, afterResultOf=call_id) for line in raws)
