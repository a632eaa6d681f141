"""What a host must send, and give its caller, when a bridge behaves as recorded.

This is worked out from the frames alone, and shares no code with the agent that it checks.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from conformance.host.replay import Consumed, HostPerformance
from conformance.transcripts.calls import QUESTIONS
from conformance.transcripts.compare import Entry, Fault, Like, Strand, anything, compare, containing
from conformance.transcripts.model_traffic import object_at
from conformance.transcripts.transcript import WORK_DIR, Line, Transcript, frames_of, map_strings, parsed, split_turns
from harness.errors import CapabilityUnsupportedError
from harness.protocol import codec
from harness.protocol.codec import Frame
from harness.protocol.order import BLOCKS

_SHOWN_PATH = re.compile(rf"""(?<![^\s"'`=]){WORK_DIR}(/|(?![^\s"'`;&|<>()]))""")
_OUR_EXTRAS = ("turnId", "rawEvents", "restartAgent", "toolResult")
_Found = tuple[Strand, Line, Any]


def judge_host(recording: Transcript, performance: HostPerformance) -> list[Fault]:
    recorded_turns = split_turns(recording.lines)[1:]
    header = Line(1, "event", {})
    expected = [*_commands(recording.lines), (Strand(0, "the launch"), header, _expected_launch(recording))]
    found = [*_commands(performance.lines), (Strand(0, "the launch"), header, _launch(performance, recording))]
    for number, lines in enumerate(recorded_turns, start=1):
        expected += _expected_parts(number, lines)
    for number, consumed in enumerate(performance.turns, start=1):
        found += _parts(number, consumed, performance.work_dir, _left_unanswered(recorded_turns[number - 1]))
    expected = [
        (strand, line, _allowing_ours(recording, value) if strand.kind == "the commands" else value)
        for strand, line, value in expected
    ]
    faults = compare(_by_strand(expected), _by_strand(found))
    if performance.stuck:
        return [
            fault
            for fault in faults
            if fault.diff and fault.line < performance.stuck_at and "lacks" not in fault.problem
        ] or [Fault(performance.stuck_at, performance.stuck)]
    return faults


def _by_strand(found: list[_Found]) -> dict[Strand, list[Entry]]:
    strands = defaultdict(list)
    for strand, line, value in found:
        strands[strand].append(Entry(line, value))
    return dict(strands)


# What the host sends.


def _commands(lines: list[Line]) -> Iterator[_Found]:
    """An answer may be sent again after a reconnect, and `destroy` only tidies up after the replay."""
    for number, turn in enumerate(split_turns(lines)):
        answered = set()
        end = next(frames_of(turn, "finish", "error"), None)
        open_question = _left_unanswered(turn)
        for line in turn:
            command = {key: value for key, value in line.msg.items() if key not in _OUR_EXTRAS}
            if line.is_command(*QUESTIONS):
                if (key := str(command.get(QUESTIONS[command["type"]]))) not in answered:
                    answered.add(key)
                    # JavaScript leaves out an output that is undefined, where Python has only None.
                    absent = {"output": None} if command["type"] == "tool-result" else {}
                    yield Strand(number, "the answer to", key), line, absent | command
            elif line.is_command("resume", "abort") and (
                (end and line.number > end.number) or (open_question and line.is_command("abort"))
            ):
                continue
            elif line.dir == "host>bridge" and not line.is_command("destroy"):
                yield Strand(0, "the commands"), line, command


def _allowing_ours(recording: Transcript, command: Frame) -> Frame:
    if command["type"] != "start":
        return command
    ours: Frame = {}
    if "skillsPaths" in command:
        first = command["skillsPaths"][:1]
        ours["skillsPaths"] = Like(
            f"{first}, then the home directory's", lambda found: isinstance(found, list) and found[:1] == first
        )
    elif recording.adapter == "deepagents":
        ours["skillsPaths"] = anything("the skill roots")
    if filtering := object_at(command, "builtinToolFiltering"):
        names = sorted(filtering.get("toolNames", ()))
        ours["builtinToolFiltering"] = filtering | {
            "toolNames": Like(f"{names} in any order", lambda found: sorted(found) == names)
        }
    if recording.adapter == "acp" and "turnStartConfig" not in command:
        ours["turnStartConfig"] = anything("what the host keeps for recovery")
    defaults = {"tools": [], "permissionMode": "allow-all"}
    return defaults | command | ours


def _expected_launch(recording: Transcript) -> Frame:
    config = recording.header.config
    flags = dict(zip(config.args[::2], config.args[1::2], strict=False))
    paths = {name: containing("/") for name, value in flags.items() if value.startswith("/") and value != WORK_DIR}
    varying = {
        "BRIDGE_CHANNEL_TOKEN": Like("64 hex digits", lambda found: bool(re.fullmatch("[0-9a-f]{64}", str(found))))
    }
    varying |= {"BRIDGE_WS_PORT": containing(), "AI_SDK_HARNESS_CLIENT_APP": containing("ai-sdk/harness-deepagents/")}
    env = {name: varying.get(name, parsed(value)) for name, value in config.env.items() if _host_sets(name)}
    return {"flags": flags | paths, "env": env}


def _launch(performance: HostPerformance, recording: Transcript) -> Frame:
    argv = [word.replace(performance.work_dir, WORK_DIR) for word in performance.launch.get("argv", ())]
    env = object_at(performance.launch, "env")
    chosen = {name: env[name] for name in recording.header.config.env if _host_sets(name) and name in env}
    values = {name: value if name.startswith("BRIDGE_") else parsed(value) for name, value in chosen.items()}
    return {"flags": dict(zip(argv[::2], argv[1::2], strict=False)), "env": values}


def _host_sets(name: str) -> bool:
    return name.startswith(
        ("AI_SDK_ACP_BRIDGE", "AI_SDK_ACP_CLIENT", "AI_SDK_HARNESS", "BRIDGE_CHANNEL", "BRIDGE_WS_PORT")
    )


# What the caller gets.


def _left_unanswered(lines: list[Line]) -> Line | None:
    """An approval request that the host never answered. The caller sees nothing after it."""
    answered = {line.msg["approvalId"] for line in lines if line.is_command("tool-approval-response")}
    return next(
        (line for line in frames_of(lines, "tool-approval-request") if line.msg["approvalId"] not in answered), None
    )


def _expected_parts(turn: int, lines: list[Line]) -> Iterator[_Found]:
    stream, text = Strand(turn, "the parts"), _Text()
    paused = _left_unanswered(lines)
    inputs: dict[str, Frame] = {}
    candidates, results = set(), {line.msg["toolCallId"] for line in frames_of(lines, "tool-result")}
    steps: list[str] = [""]
    calls = 0
    for line in lines:
        frame, kind = line.msg, line.frame_type
        call = Strand(turn, "the parts of the call", str(frame.get("toolCallId")))
        if line.is_command("abort") or kind in ("finish", "error"):
            yield from ((stream, line, part) for part in text.close())
            yield stream, line, _last_part(line)
            if kind == "finish":
                outcome = {key: value for key, value in _last_part(line).items() if key != "type"}
                yield Strand(turn, "the result"), line, outcome | {"text": _last_text(steps), "toolCalls": calls}
            return
        if kind in BLOCKS:
            for part in text.take(frame):
                steps[-1] += part["text"] if part["type"] == "text-delta" else ""
                yield stream, line, part
        elif kind == "raw":
            yield (
                Strand(turn, "the raw parts"),
                line,
                {"type": "raw", "rawValue": map_strings(frame["rawValue"], codec.mend)},
            )
        elif kind == "finish-step":
            steps.append("")
            if _usage(frame["usage"]) != _usage({}):
                yield Strand(turn, "the steps' usage"), line, _usage(frame["usage"])
        elif kind == "acp-tool-call-candidate":
            candidates.add(object_at(frame, "toolCall").get("toolCallId"))
        elif kind == "tool-call":
            calls += 1
            shown = inputs[call.name] = _call_fields(frame, undeclared=call.name in candidates)
            yield call, line, {"type": "tool-call"} | shown
        elif kind == "tool-approval-request":
            yield call, line, {"type": kind, "approvalId": frame["approvalId"]}
            for answer in (
                one
                for one in lines
                if one.is_command("tool-approval-response") and one.msg["approvalId"] == frame["approvalId"]
            ):
                yield call, answer, answer.msg
            if line is paused:
                yield from ((stream, line, part) for part in text.close())
                return
        elif kind == "tool-result" or (line.is_command("tool-result") and call.name not in results):
            value = _displayed(frame.get("result", frame.get("output")))
            outcome = (
                {"type": "tool-error", "error": value}
                if frame.get("isError")
                else {"type": "tool-result", "output": value}
            )
            if kind or any(one.number > line.number for one in frames_of(lines, "finish-step")):
                yield call, line, outcome | inputs.get(call.name, {})
        elif kind == "file-change":
            calls += 1
            yield Strand(turn, "the file changes"), line, {"event": frame["event"], "path": _displayed(frame["path"])}


class _Text:
    """Blocks as a caller sees them: with whole characters, and closed when the turn ends."""

    def __init__(self) -> None:
        self._open: Frame | None = None
        self._half = ""

    def take(self, frame: Frame) -> Iterator[Frame]:
        part = {"type": frame["type"], "id": frame["id"]}
        if frame["type"].endswith("-end"):
            yield from self.close()
        elif frame["type"].endswith("-start"):
            self._open = part
            yield part
        else:
            whole, self._half = codec.split_open_pair(self._half + frame["delta"])
            yield from [part | {"text": whole}] if whole else ()

    def close(self) -> Iterator[Frame]:
        if block := self._open:
            if self._half:
                yield block | {"type": block["type"].replace("start", "delta"), "text": "\ufffd"}
            yield block | {"type": block["type"].replace("start", "end")}
        self._open, self._half = None, ""


def _last_text(steps: list[str]) -> str:
    return steps[-2] if len(steps) > 1 else ""


def _call_fields(frame: Frame, *, undeclared: bool) -> Frame:
    name: Any = frame["toolName"]
    if undeclared and name.startswith("acp_tool"):
        name = Like("a readable name", lambda found: isinstance(found, str) and not found.startswith("acp_tool"))
    fields = {
        "toolName": name,
        "input": _displayed(parsed(frame["input"])),
        "providerExecuted": frame.get("providerExecuted"),
    }
    return fields | {"dynamic": undeclared or bool(frame.get("dynamic"))}


def _last_part(line: Line) -> Frame:
    if line.frame_type == "finish":
        reason = line.msg["finishReason"]
        return {
            "type": "finish",
            "reason": [reason["unified"], reason.get("raw")],
            "usage": _usage(line.msg["totalUsage"]),
        }
    if line.frame_type == "error":
        error = line.msg["error"]
        unsupported = object_at(error).get("name") == CapabilityUnsupportedError.wire_name
        message = object_at(error).get("message", error)
        return {
            "type": "error",
            "unsupported": unsupported,
            "message": message if isinstance(message, str) else containing(),
        }
    return {"type": "abort"}


def _usage(usage: Frame) -> Frame:
    given, made = object_at(usage, "inputTokens"), object_at(usage, "outputTokens")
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


def _displayed(value: Any) -> Any:
    return map_strings(value, lambda text: _SHOWN_PATH.sub(lambda path: "" if path[1] else ".", codec.mend(text)))


def _parts(turn: int, consumed: Consumed, work_dir: str, paused: Line | None) -> Iterator[_Found]:
    nowhere = Line(0, "event", {})
    last = consumed.parts[-1] if consumed.parts else None
    for part in consumed.parts:
        for strand, value in _shape(turn, part, is_last=part is last and not (paused and part.type == "finish")):
            yield strand, nowhere, map_strings(value, lambda text: text.replace(work_dir, WORK_DIR))
    if consumed.results and (result := consumed.results[-1]).finished:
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
        yield Strand(turn, "the raw parts"), {"type": kind, "rawValue": part.raw_value}
    elif kind == "finish-step" and part.usage.to_wire() != _usage({}):
        yield Strand(turn, "the steps' usage"), part.usage.to_wire()
    elif kind.startswith("tool-approval-"):
        fields = {
            key: value for key, value in part.to_wire().items() if key in ("type", "approvalId", "approved", "reason")
        }
        yield Strand(turn, "the parts of the call", part.tool_call.tool_call_id), fields
    elif kind in ("tool-call", "tool-result", "tool-error"):
        if part.tool_call_id.startswith("harness-file-change-"):
            yield from [(Strand(turn, "the file changes"), part.output)] if kind == "tool-result" else ()
            return
        fields = {"toolName": part.tool_name, "input": part.input, "providerExecuted": part.provider_executed}
        outcome = (
            {} if kind == "tool-call" else {"error": part.error} if kind == "tool-error" else {"output": part.output}
        )
        yield (
            Strand(turn, "the parts of the call", part.tool_call_id),
            {"type": kind, "dynamic": bool(part.dynamic)} | fields | outcome,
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
