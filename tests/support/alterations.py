"""Ways to make a recording wrong. Each yields the line that it alters, and the recording with that alteration."""

import copy
import json
from dataclasses import replace
from itertools import pairwise

from conformance.bridge.transcript.format import Line, frames_of, split_turns


def _first_seen(transcript):
    return [line for turn in split_turns(transcript.lines) for line in frames_of(turn)]


def _edited(transcript, target, edit):
    """Apply `edit` to a copy of the line, and to its replays."""
    lines = copy.deepcopy(transcript.lines)
    for line in lines:
        if line.number == target.number or ("seq" in target.msg and line.msg == target.msg):
            edit(line.msg)
    return replace(transcript, lines=lines)


def _rearranged(transcript, lines):
    """These lines with `seq` counted afresh, so that no gap gives the change away."""
    order = list(dict.fromkeys(line.msg["seq"] for line in frames_of(lines)))
    new = {seq: number for number, seq in enumerate(order, start=1)}
    lines = copy.deepcopy(lines)
    for message in (line.msg for line in lines if line.dir in ("bridge>host", "host>bridge")):
        if "seq" in message:
            message["seq"] = new[message["seq"]]
        for cursor in message.keys() & {"lastSeq", "lastSeenEventId"}:
            message[cursor] = sum(seq <= message[cursor] for seq in order)
    return replace(transcript, lines=[Line(n, line.dir, line.msg) for n, line in enumerate(lines, start=2)])


def delta_text(transcript):
    for line in frames_of(_first_seen(transcript), "text-delta", "reasoning-delta"):
        yield line, _edited(transcript, line, lambda msg: msg.update(delta=msg["delta"] + "!"))


def tool_input(transcript):
    for line in frames_of(_first_seen(transcript), "tool-call"):
        given = json.loads(line.msg["input"])
        altered = json.dumps(given | {"added": 1} if isinstance(given, dict) else [given])
        yield line, _edited(transcript, line, lambda msg, altered=altered: msg.update(input=altered))


def finish_reason(transcript):
    for line in frames_of(_first_seen(transcript), "finish", "finish-step"):
        other = "stop" if line.msg["finishReason"]["unified"] == "length" else "length"
        yield line, _edited(transcript, line, lambda msg, other=other: msg["finishReason"].update(unified=other))


def dropped_event(transcript):
    for target in _first_seen(transcript):
        yield target, _rearranged(transcript, [line for line in transcript.lines if line.msg != target.msg])


def swapped_deltas(transcript):
    for one, other in pairwise(frames_of(_first_seen(transcript), "text-delta", "reasoning-delta")):
        if one.msg["delta"] != other.msg["delta"]:
            swap = {one: other, other: one}
            yield one, _rearranged(transcript, [swap.get(line, line) for line in transcript.lines])


def result_before_its_call(transcript):
    calls = {}
    for line in frames_of(_first_seen(transcript), "tool-call", "tool-result"):
        if (call := calls.setdefault(line.msg["toolCallId"], line)) is not line:
            lines = [one for one in transcript.lines if one is not line]
            lines.insert(lines.index(call), line)
            yield line, _rearranged(transcript, lines)


def token_count(transcript):
    def add_one(msg):
        tokens = (msg.get("usage") or msg["totalUsage"])["outputTokens"]
        tokens["total"] = tokens.get("total", 0) + 1

    for line in frames_of(_first_seen(transcript), "finish", "finish-step"):
        yield line, _edited(transcript, line, add_one)


def result_data(transcript):
    for line in frames_of(_first_seen(transcript), "tool-result"):
        yield line, _edited(transcript, line, lambda msg: msg.update(result="something else"))


def success_or_failure(transcript):
    """Upstream never flags a Deep Agents failure, so there only a success can be made into one."""
    for line in frames_of(_first_seen(transcript), "tool-result"):
        failed = any(word in str(line.msg["result"]) for word in ("Error", "inactive", "Rejected", "No shell"))
        if transcript.adapter == "acp" or not failed:
            yield line, _edited(transcript, line, lambda msg: msg.pop("isError", None) or msg.update(isError=True))


def error_text(transcript):
    for line in frames_of(_first_seen(transcript), "error"):
        yield line, _edited(transcript, line, lambda msg: msg["error"].update(message="Something else"))


def message_to_another_party(transcript):
    def alter(msg):
        if "messages" in msg:
            msg["messages"].append({"role": "user", "content": "One more thing."})
        else:
            next(msg[key] for key in ("params", "result", "error") if key in msg)["added"] = 1

    for line in transcript.lines:
        if line.dir in ("bridge>agent", "mcp>agent", "bridge>model"):
            yield line, _edited(transcript, line, alter)


def file_left_behind(transcript):
    for line in transcript.lines:
        if line.is_event("files-after"):
            yield line, _edited(transcript, line, lambda msg: msg["files"].update(extra=""))


def host_command(transcript):
    for line in transcript.lines:
        if line.is_command("start", "tool-result", "tool-approval-response", "stop"):
            yield line, _edited(transcript, line, lambda msg: msg.update(added=1))


OF_THE_BRIDGE = (
    *(delta_text, tool_input, finish_reason, dropped_event, swapped_deltas, result_before_its_call),
    *(token_count, result_data, success_or_failure, error_text, message_to_another_party, file_left_behind),
)
