"""What a bridge did, as strands to compare. Only what varies between runs is taken out, from both sides alike.

That is `seq`, generated ids, stack traces, how the MCP server is launched, and the runtime's own wording.
`audit.py` checks what is left out here for the sake of timing: sequence numbers, replays and ACP's inferred steps.
"""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from conformance.bridge.compare.diff import Placed, Strand, Strands, by_strand
from conformance.bridge.compare.tool_results import facts_of, text_of
from conformance.bridge.transcript.call_names import CallNames, call_of
from conformance.bridge.transcript.format import AdapterName, Line, Transcript, split_turns
from conformance.bridge.transcript.model_traffic import OUTPUT_TOOL, blocks_of, opening_of
from conformance.core.json_text import parsed
from harness._util.json_values import JsonObject, as_object
from harness.adapters.acp.bridge.correlation import SERVER_NAME
from harness.protocol.order import BLOCKS

_DIAGNOSTICS = ("debug-event", "sandbox-log")
_COUNTED_BLOCK = re.compile(r"acp-(text|reasoning)-\d+")
_BLOCK_FIELDS = {
    "text": ("text",),
    "thinking": ("thinking", "signature"),
    "tool_use": ("id", "name", "input"),
    "tool_result": ("tool_use_id", "content", "is_error"),
}

_Found = tuple[Strand, Any]


def strands_of(transcript: Transcript) -> Strands:
    return by_strand(_placed(transcript))


def _placed(transcript: Transcript) -> Iterator[Placed]:
    for number, lines in enumerate(split_turns(transcript.lines)):
        turn = _TurnFrames(number, transcript.adapter)
        for line in lines:
            found = turn.take(line.msg) if line.frame_type and "seq" in line.msg else _other_traffic(line)
            yield from ((strand, line, value) for strand, value in found)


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
        value = {key: item for key, item in frame.items() if key != "seq"}
        if kind == "error" and "stack" in as_object(frame, "error"):
            value["error"] = {key: item for key, item in frame["error"].items() if key != "stack"}
        self._names.take(frame)
        if kind in ("raw", "user-message-response"):
            yield Strand(self._number, f"the stream of {kind} frames"), value
        elif (call_id := call_of(frame)) is not None:
            yield Strand(self._number, "the call", self._names.of(call_id)), self._of_call(call_id, value)
        elif self._adapter == "deepagents" and frame.get("delta") == "":
            return  # no bridge sends these, but taking a path out of a recording can leave one
        elif kind in BLOCKS:
            yield Strand(self._number, "the stream"), value | {"id": self._block_name(str(frame.get("id")))}
        elif kind not in _DIAGNOSTICS and (kind != "finish-step" or self._adapter != "acp"):
            self._step += kind == "finish-step"
            yield Strand(self._number, "the stream"), value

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
        yield Strand(0, "the link"), {key: item for key, item in message.items() if key != "lastSeq"}
    elif line.is_event("disconnect") and message["by"] == "bridge":
        yield Strand(0, "the link"), message
    elif line.is_event("bridge-exit", "files-after", "model-request-closed"):
        yield Strand(0, "the event", message["type"]), message
    elif line.dir == "bridge>model":
        yield Strand(0, "the model conversation that opens with", repr(opening_of(message))), _model_request(message)
    elif line.dir in ("bridge>agent", "mcp>agent"):
        peer = "the agent" if line.dir == "bridge>agent" else "the MCP client"
        if "method" in message:
            yield Strand(0, f"the traffic to {peer}"), _request(message)
        else:
            yield Strand(0, f"the reply to {peer}'s request", str(message.get("id"))), message


def _request(message: JsonObject) -> JsonObject:
    request = message | {"id": "<generated>"} if "id" in message else dict(message)
    if isinstance(servers := as_object(message, "params").get("mcpServers"), list):
        request["params"] = message["params"] | {"mcpServers": list(map(_without_launch, servers))}
    return request


def _without_launch(server: Any) -> Any:
    if as_object(server).get("name") != SERVER_NAME:
        return server
    return {key: "<varies>" if key in ("command", "args", "env") else item for key, item in server.items()}


def _model_request(request: JsonObject) -> JsonObject:
    """Messages become one list of blocks, since a client may join neighbours that have the same role."""
    uses: dict[str, JsonObject] = {}
    blocks = []
    for message in request["messages"]:
        for whole in blocks_of(message):
            kind = str(whole.get("type"))
            fields = _BLOCK_FIELDS.get(kind) or [key for key in whole if key != "cache_control"]
            block = {"role": message["role"], "type": kind} | {key: whole[key] for key in fields if key in whole}
            if kind == "tool_use":
                uses[str(block.get("id"))] = block
                block["name"] = _tool_name(str(block.get("name")))
            elif kind == "tool_result":
                use, content = uses.get(str(block.get("tool_use_id")), {}), text_of(block.get("content"))
                block["content"] = parsed(facts_of(str(use.get("name")), use.get("input"), content))
                block["is_error"] = block.get("is_error", False)
            blocks.append(block)
    runs = groupby(blocks, key=lambda block: block["type"] == "tool_result")
    ordered = [block for _, run in runs for block in sorted(run, key=lambda block: str(block.get("tool_use_id")))]
    return request | {"tools": dict.fromkeys(map(_tool_name, request.get("tools", ())), "offered"), "messages": ordered}


def _tool_name(name: str) -> str:
    return "<output tool>" if OUTPUT_TOOL.fullmatch(name) else name
