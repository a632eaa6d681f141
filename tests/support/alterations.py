"""Ways to make a recording wrong. Each yields the line that it alters, and the recording with that alteration."""

import copy
import json
import re
from dataclasses import replace
from itertools import pairwise, product

from conformance.bridge.transcript.format import Line, commands_of, frames_of, sent, split_turns
from conformance.bridge.transcript.model_traffic import tool_results_in
from harness._util.json_values import walk


def _first_seen(transcript):
    return [line for turn in split_turns(transcript.lines) for line in frames_of(turn)]


def _edited(transcript, target, edit):
    """Apply `edit` to a copy of the line, and to its replays."""
    lines = list(transcript.lines)
    for index, line in enumerate(lines):
        if line is target or ("seq" in target.msg and line.msg == target.msg):
            lines[index] = copy.deepcopy(line)
            edit(lines[index].msg)
    return replace(transcript, lines=lines)


def _rearranged(transcript, lines):
    """These lines with `seq` counted afresh, so that no gap gives the change away."""
    order = list(dict.fromkeys(line.msg["seq"] for line in frames_of(lines)))
    new = {seq: number for number, seq in enumerate(order, start=1)}
    lines = [Line(line.number, line.dir, dict(line.msg)) for line in lines]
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


def tool_name(transcript):
    for line in frames_of(_first_seen(transcript), "tool-call"):
        yield line, _edited(transcript, line, lambda msg: msg.update(toolName="misnamed"))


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
    reasons = [line.msg.get("reason") for line in commands_of(transcript.lines, "tool-approval-response")]
    for line in frames_of(_first_seen(transcript), "tool-result"):
        result = line.msg["result"]
        failed = str(result) in reasons or any(word in str(result) for word in ("Error", "inactive", "Rejected"))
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
            next((msg[key] for key in ("params", "result", "error") if key in msg), msg)["added"] = 1

    for line in transcript.lines:
        if line.dir in ("bridge>agent", "mcp>agent", "bridge>model"):
            yield line, _edited(transcript, line, alter)


def file_left_behind(transcript):
    for line in transcript.lines:
        if line.is_event("files-after"):
            yield line, _edited(transcript, line, lambda msg: msg["files"].update(extra=""))


def error_cause(transcript):
    """Another cause, in an error that is as it was up to its first colon."""

    def alter(msg):
        prefix, colon, _ = msg["error"]["message"].partition(": ")
        msg["error"]["message"] = f"{prefix}: the disk is full" if colon and "failed" in prefix else "The disk is full"

    for line in transcript.lines:
        if line.from_bridge and "error" in line.msg:
            yield line, _edited(transcript, line, alter)


def failure_cause(transcript):
    """A built-in tool of Deep Agents fails for another reason, as the host or the model is told."""

    def failures(msg):
        return [block for block in tool_results_in([Line(0, "bridge>model", msg)]) if is_failure(block["content"])]

    def is_failure(result):
        return re.match(r"(\[{'type': 'text', 'text': .)?Error", str(result))

    other = "Error: the disk is full"
    for line in frames_of(_first_seen(transcript), "tool-result"):
        if transcript.adapter == "deepagents" and is_failure(line.msg["result"]):
            yield line, _edited(transcript, line, lambda msg: msg.update(result=other))
    for line in sent(transcript.lines, "bridge>model"):
        if failures(line.msg):
            yield line, _edited(transcript, line, lambda msg: failures(msg)[-1].update(content=other))


def instructions(transcript):
    """Other instructions than reached the model, or than reached the agent."""
    for start in commands_of(transcript.lines, "start"):
        given = start.msg.get("instructions", "")
        if transcript.adapter == "deepagents":
            for other in filter(None, (f"{given} Answer in French.", given[:-1])):
                yield start, _edited(transcript, start, lambda msg, other=other: msg.update(instructions=other))
    given = {start.msg.get("instructions") for start in commands_of(transcript.lines, "start")} - {None}
    for line, text in product(sent(transcript.lines, "bridge>agent"), given):
        if text in json.dumps(line.msg):
            altered = json.loads(json.dumps(line.msg).replace(text, "Say nothing."))
            yield line, _edited(transcript, line, lambda msg, altered=altered: msg.update(altered))


def _host_tool_alterations(transcript, alter):
    """Deep Agents' tools are recorded only in `start`. Those of ACP are also in the MCP server's list."""

    def tools_in(msg):
        return [value for value in walk(msg) if isinstance(value, dict) and "inputSchema" in value]

    lines = transcript.lines
    for line in commands_of(lines, "start") if transcript.adapter == "deepagents" else sent(lines, "mcp>agent"):
        for index in range(len(tools_in(line.msg))):
            yield line, _edited(transcript, line, lambda msg, index=index: alter(tools_in(msg)[index]))


def host_tool_schema(transcript):
    yield from _host_tool_alterations(transcript, lambda tool: tool["inputSchema"].update(minProperties=1))
    yield from _host_tool_alterations(transcript, lambda tool: tool.update(inputSchema={"type": "object", "x": 1}))


def host_tool_description(transcript):
    return _host_tool_alterations(transcript, lambda tool: tool.update(description="Does something else."))


def host_command(transcript):
    for line in transcript.lines:
        if line.is_command("start", "tool-result", "tool-approval-response", "stop"):
            yield line, _edited(transcript, line, lambda msg: msg.update(added=1))


OF_THE_BRIDGE = (
    *(delta_text, tool_input, finish_reason, dropped_event, swapped_deltas, result_before_its_call),
    *(token_count, result_data, success_or_failure, error_text, message_to_another_party, file_left_behind),
    *(tool_name, error_cause, failure_cause, instructions, host_tool_schema, host_tool_description),
)
