"""What a caller must get when a bridge behaves as recorded.

This is worked out from the frames alone, apart from the agent that it checks.
"""

from collections.abc import Iterator
from typing import Any

from conformance.bridge.compare.diff import Like, Placed, Strand, containing
from conformance.bridge.replay.host.recorded import RecordedTurn
from conformance.bridge.replay.host.run import Consumed
from conformance.bridge.transcript.format import WORK_DIR, Line
from conformance.core.json_text import map_strings, parsed
from harness._util import codec
from harness._util.json_values import JsonObject, as_object
from harness.errors import CapabilityUnsupportedError
from harness.protocol.order import BLOCKS


def expected_parts(number: int, turn: RecordedTurn) -> Iterator[Placed]:
    """The parts and the result that a caller must get of the recorded turn with that number."""
    expected = _Expected(number, turn)
    for line in turn.lines:
        yield from ((strand, line, value) for strand, value in expected.take(line))
        if line in (turn.abort, turn.end, turn.left_waiting):
            yield from ((strand, line, value) for strand, value in expected.end(line))
            return


class _Expected:
    def __init__(self, number: int, turn: RecordedTurn) -> None:
        self._number, self._turn = number, turn
        self._stream = Strand(number, "the parts")
        self._text = _Text()
        self._steps: list[list[str]] = [[]]
        self._calls: dict[str, JsonObject] = {}
        self._changes = 0
        self._unechoed: dict[str, JsonObject] = {}

    def take(self, line: Line) -> Iterator[tuple[Strand, Any]]:
        frame, kind = line.msg, line.frame_type
        call = self._call(str(frame.get("toolCallId")))
        if kind in BLOCKS:
            for part in self._text.take(frame):
                if part["type"] == "text-delta":
                    self._steps[-1].append(part["text"])
                yield self._stream, part
        elif kind == "raw":
            yield Strand(self._number, "the raw parts"), _mended(frame["rawValue"])
        elif kind == "tool-call":
            yield call, {"type": kind} | self._calls.setdefault(call.name, self._call_fields(frame))
        elif kind == "tool-approval-request":
            self._steps.append([])  # a pause ends the caller's step
            yield call, {"type": kind, "approvalId": frame["approvalId"]}
            if answer := self._turn.answers.get(frame["approvalId"]):
                yield call, answer.msg
        elif line.is_command("tool-result"):
            self._unechoed[call.name] = frame
        elif kind == "tool-result":
            self._unechoed.pop(call.name, None)
            yield call, self._outcome(frame, frame["result"])
        elif kind == "file-change":
            self._changes += 1
            yield Strand(self._number, "the file changes"), {"event": frame["event"], "path": _mended(frame["path"])}
        elif kind == "finish-step":
            yield from self._end_step(frame)

    def end(self, line: Line) -> Iterator[tuple[Strand, Any]]:
        yield from ((self._stream, part) for part in self._text.close())
        if line is not self._turn.left_waiting:
            last = _last_part(line)
            yield self._stream, last
        if line.frame_type == "finish":
            content = {
                "text": "".join(self._steps[-2] if self._steps[1:] else ()),
                "toolCalls": len(self._calls) + self._changes,
            }
            yield Strand(self._number, "the result"), {"reason": last["reason"], "usage": last["usage"]} | content

    def _end_step(self, frame: JsonObject) -> Iterator[tuple[Strand, Any]]:
        """A host result that the bridge did not echo is shown when its step ends."""
        for call_id, answer in self._unechoed.items():
            output = answer.get("output")
            yield self._call(call_id), self._outcome(answer, None if isinstance(output, Like) else output)
        self._unechoed.clear()
        self._steps.append([])
        if _usage(frame["usage"]) != _usage({}):
            yield Strand(self._number, "the steps' usage"), _usage(frame["usage"])

    def _call(self, call_id: str) -> Strand:
        return Strand(self._number, "the parts of the call", call_id)

    def _call_fields(self, frame: JsonObject) -> JsonObject:
        dynamic = bool(frame.get("dynamic")) or not self._turn.fits_its_schema(frame)
        fields = {"toolName": frame["toolName"], "input": _mended(parsed(frame["input"])), "dynamic": dynamic}
        return fields | {"providerExecuted": frame.get("providerExecuted")}

    def _outcome(self, frame: JsonObject, value: Any) -> JsonObject:
        kind, key = ("tool-error", "error") if frame.get("isError") else ("tool-result", "output")
        return {"type": kind, key: _mended(value)} | self._calls.get(frame["toolCallId"], {})


class _Text:
    """Blocks as a caller sees them: with whole characters, and closed when the turn ends."""

    def __init__(self) -> None:
        self._open: JsonObject | None = None
        self._half = ""

    def take(self, frame: JsonObject) -> Iterator[JsonObject]:
        part = {"type": frame["type"], "id": frame["id"]}
        if frame["type"].endswith("-end"):
            yield from self.close()
        elif frame["type"].endswith("-start"):
            self._open = part
            yield part
        else:
            whole, self._half = codec.split_open_pair(self._half + frame["delta"])
            if whole:
                yield part | {"text": whole}

    def close(self) -> Iterator[JsonObject]:
        if block := self._open:
            if self._half:
                yield block | {"type": block["type"].replace("start", "delta"), "text": "\ufffd"}
            yield block | {"type": block["type"].replace("start", "end")}
        self._open, self._half = None, ""


def _last_part(line: Line) -> JsonObject:
    if line.frame_type == "finish":
        reason = line.msg["finishReason"]
        return {
            "type": "finish",
            "reason": [reason["unified"], reason.get("raw")],
            "usage": _usage(line.msg["totalUsage"]),
        }
    if line.frame_type == "error":
        error = line.msg["error"]
        unsupported = as_object(error).get("name") == CapabilityUnsupportedError.wire_name
        message = as_object(error).get("message", error)
        return {
            "type": "error",
            "unsupported": unsupported,
            "message": message if isinstance(message, str) else containing(),
        }
    return {"type": "abort"}


def _usage(usage: JsonObject) -> JsonObject:
    given, made = as_object(usage, "inputTokens"), as_object(usage, "outputTokens")
    totals = [side["total"] for side in (given, made) if "total" in side]
    flat = {
        "inputTokens": given.get("total"),
        "outputTokens": made.get("total"),
        "totalTokens": sum(totals) if totals else None,
    }
    return {key: value for key, value in (flat | {"raw": usage.get("raw")}).items() if value is not None} | {
        "inputTokenDetails": {f"{key}Tokens": count for key, count in given.items() if key != "total"},
        "outputTokenDetails": {f"{key}Tokens": count for key, count in made.items() if key != "total"},
    }


def _mended(value: Any) -> Any:
    return map_strings(value, codec.mend)


def parts_of(turn: int, consumed: Consumed, work_dir: str) -> Iterator[Placed]:
    """The parts and the result that the caller did get, in the form of `expected_parts`."""
    nowhere = Line(0, "event", {})
    finished = bool(consumed.results) and consumed.results[-1].finished
    for part in consumed.parts:
        for strand, value in _shape(turn, part, is_last=finished and part is consumed.parts[-1]):
            yield strand, nowhere, map_strings(value, lambda text: text.replace(work_dir, WORK_DIR))
    if finished:
        result = consumed.results[-1]
        summary = {"reason": [result.finish_reason, result.raw_finish_reason], "usage": result.usage.to_wire()}
        text = next((one.text for one in reversed(consumed.results) if one.steps), "").replace(work_dir, WORK_DIR)
        yield (
            Strand(turn, "the result"),
            nowhere,
            summary | {"text": text, "toolCalls": sum(len(one.tool_calls) for one in consumed.results)},
        )


def _shape(turn: int, part: Any, *, is_last: bool) -> Iterator[tuple[Strand, Any]]:
    stream, kind = Strand(turn, "the parts"), part.type
    if kind in BLOCKS and getattr(part, "text", True):
        yield stream, {key: value for key, value in part.to_wire().items() if key != "providerMetadata"}
    elif kind == "raw":
        yield Strand(turn, "the raw parts"), part.raw_value
    elif kind == "finish-step" and part.usage.to_wire() != _usage({}):
        yield Strand(turn, "the steps' usage"), part.usage.to_wire()
    elif kind.startswith("tool-approval-"):
        fields = {
            key: value for key, value in part.to_wire().items() if key in ("type", "approvalId", "approved", "reason")
        }
        yield Strand(turn, "the parts of the call", part.tool_call.tool_call_id), fields
    elif kind in ("tool-call", "tool-result", "tool-error"):
        if part.tool_call_id.startswith("harness-file-change-"):
            if kind == "tool-result":
                yield Strand(turn, "the file changes"), part.output
            return
        fields = {"toolName": part.tool_name, "input": part.input, "providerExecuted": part.provider_executed}
        if kind == "tool-error":
            fields["error"] = part.error
        elif kind == "tool-result":
            fields["output"] = part.output
        yield (
            Strand(turn, "the parts of the call", part.tool_call_id),
            {"type": kind, "dynamic": bool(part.dynamic)} | fields,
        )
    elif kind == "finish" and is_last:
        yield (
            stream,
            {"type": kind, "reason": [part.finish_reason, part.raw_finish_reason], "usage": part.total_usage.to_wire()},
        )
    elif kind == "error":
        yield (
            stream,
            {
                "type": kind,
                "unsupported": isinstance(part.error, CapabilityUnsupportedError),
                "message": str(part.error),
            },
        )
    elif kind == "abort":
        yield stream, {"type": kind}
