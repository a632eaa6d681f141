"""What a bridge did, as groups of values to compare. What varies between runs is taken out, from both sides alike.

That is `seq`, generated ids, stack traces, how the MCP server is launched, and the runtime's own wording.
`invariants.py` checks what is left out here for the sake of timing: sequence numbers, replays and ACP's inferred steps.
"""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from conformance.bridge.compare.diff import Group, GroupedValue, Groups, anything, grouped
from conformance.bridge.compare.tool_results import facts_of, text_of
from conformance.bridge.transcript.call_names import CallNames, call_of
from conformance.bridge.transcript.format import HOST_TOOL_SERVER, AdapterName, Line, Transcript, split_turns
from conformance.bridge.transcript.model_traffic import OUTPUT_TOOL, UNRECORDED, blocks_of, opening_of
from conformance.core.json_text import parsed
from harness._util.json_values import JsonObject, as_object
from harness.protocol.order import BLOCKS

_DIAGNOSTICS = ("debug-event", "sandbox-log")
_COUNTED_BLOCK = re.compile(r"acp-(text|reasoning)-\d+")
_LAUNCH = anything("however this bridge starts its MCP server")
_BLOCK_FIELDS = {
    "text": ("text",),
    "thinking": ("thinking", "signature"),
    "tool_use": ("id", "name", "input"),
    "tool_result": ("tool_use_id", "content", "is_error"),
}

_Found = tuple[Group, Any]


def groups_of(transcript: Transcript) -> Groups:
    """What is compared of all that the bridge and its MCP server did."""
    return grouped(_values_of(transcript))


def _values_of(transcript: Transcript) -> Iterator[GroupedValue]:
    for number, lines in enumerate(split_turns(transcript.lines)):
        turn = _TurnFrames(number, transcript.adapter)
        for line in lines:
            found = turn.take(line.msg) if line.frame_type and "seq" in line.msg else _other_traffic(line)
            yield from ((group, line, value) for group, value in found)


def _without(message: JsonObject, left_out: str) -> JsonObject:
    return {key: item for key, item in message.items() if key != left_out}


class _TurnFrames:
    def __init__(self, number: int, adapter: AdapterName) -> None:
        self._number = number
        self._adapter = adapter
        self._names = CallNames(adapter)
        self._calls: dict[str, JsonObject] = {}
        self._blocks: dict[str, str] = {}
        self._step = 1

    def take(self, frame: JsonObject) -> Iterator[_Found]:
        kind = frame["type"]
        value = _without(frame, "seq")
        if kind == "error" and "stack" in as_object(frame, "error"):
            value["error"] = _without(frame["error"], "stack")
        self._names.take(frame)
        call_id = call_of(frame)
        if kind in ("raw", "user-message-response"):
            yield Group(self._number, f"the stream of {kind} frames"), value
        elif call_id is not None:
            yield Group(self._number, "the call", self._names.of(call_id)), self._of_call(call_id, value)
        elif self._adapter == "deepagents" and frame.get("delta") == "":
            return  # no bridge sends these, but taking a path out of a recording can leave one
        elif kind in BLOCKS:
            yield Group(self._number, "the stream"), value | {"id": self._block_name(str(frame.get("id")))}
        elif kind == "finish-step":
            if self._adapter != "acp":
                self._step += 1
                yield Group(self._number, "the stream"), value
        elif kind not in _DIAGNOSTICS:
            yield Group(self._number, "the stream"), value

    def _block_name(self, block_id: str) -> str:
        generated = self._adapter == "deepagents" or _COUNTED_BLOCK.fullmatch(block_id)
        return self._blocks.setdefault(block_id, f"block {len(self._blocks) + 1}" if generated else block_id)

    def _of_call(self, call_id: str, value: JsonObject) -> JsonObject:
        for generated in ("toolCallId", "approvalId", "requestId", "id"):
            value.pop(generated, None)
        if value["type"] == "tool-call":
            value["input"] = parsed(value.get("input"))
            self._calls[call_id] = value
        if self._adapter == "deepagents":
            value["step"] = self._step
            call = self._calls.get(call_id, {})
            if "result" in value and call.get("providerExecuted"):
                value["result"] = facts_of(str(call.get("nativeName")), call["input"], value["result"])
        return value


def _other_traffic(line: Line) -> Iterator[_Found]:
    message = line.msg
    if line.dir == "bridge>host":
        value = _without(message, "lastSeq")
        if "extensions" in as_object(message, "capabilities"):
            # What a bridge can do besides the recorded protocol grows with each release, and no replay uses it.
            value["capabilities"] = _without(message["capabilities"], "extensions")
        yield Group(0, "the link"), value
    elif line.is_event("disconnect") and message["by"] == "bridge":
        yield Group(0, "the link"), message
    elif line.is_event("bridge-exit", "files-after", "model-request-closed"):
        yield Group(0, "the event", message["type"]), message
    elif line.dir == "bridge>model":
        yield Group(0, "the model conversation that opens with", repr(opening_of(message))), _model_request(message)
    elif line.dir in ("bridge>agent", "mcp>agent"):
        peer = "the agent" if line.dir == "bridge>agent" else "the MCP client"
        if "method" in message:
            yield Group(0, f"the traffic to {peer}"), _request(message)
        else:
            yield Group(0, f"the reply to {peer}'s request", str(message.get("id"))), message


def _request(message: JsonObject) -> JsonObject:
    request = message | {"id": "<generated>"} if "id" in message else dict(message)
    servers = as_object(message, "params").get("mcpServers")
    if isinstance(servers, list):
        request["params"] = message["params"] | {"mcpServers": list(map(_without_launch, servers))}
    return request


def _without_launch(server: Any) -> Any:
    if as_object(server).get("name") != HOST_TOOL_SERVER:
        return server
    return {key: _LAUNCH if key in ("command", "args", "env") else item for key, item in server.items()}


def _model_request(request: JsonObject) -> JsonObject:
    """Messages become one list of blocks, since a client may join neighbours that have the same role."""
    blocks: list[JsonObject] = []
    for is_result, neighbours in groupby(_blocks_in(request), key=lambda block: block["type"] == "tool_result"):
        run = list(neighbours)
        if is_result:
            run.sort(key=lambda block: str(block.get("tool_use_id")))
        blocks += run
    tools = dict.fromkeys(map(_tool_name, request.get("tools", ())), "offered")
    return _without(request, UNRECORDED) | {"tools": tools, "messages": blocks}


def _blocks_in(request: JsonObject) -> Iterator[JsonObject]:
    uses: dict[str, JsonObject] = {}
    for message in request["messages"]:
        for whole in blocks_of(message):
            kind = str(whole.get("type"))
            fields = _BLOCK_FIELDS.get(kind, _without(whole, "cache_control"))
            block = {"role": message["role"], "type": kind} | {key: whole[key] for key in fields if key in whole}
            if kind == "tool_use":
                uses[str(block.get("id"))] = block
                block["name"] = _tool_name(str(block.get("name")))
            elif kind == "tool_result":
                use = uses.get(str(block.get("tool_use_id")), {})
                content = text_of(block.get("content"))
                block["content"] = parsed(facts_of(str(use.get("name")), use.get("input"), content))
                block.setdefault("is_error", False)
            yield block


def _tool_name(name: str) -> str:
    return "<output tool>" if OUTPUT_TOOL.fullmatch(name) else name
