"""Corrections to a Deep Agents recording's settings, steps, usage and errors."""

from collections import Counter
from collections.abc import Iterator

from conformance.bridge.compare.diff import containing, error_like
from conformance.bridge.differences.deepagents_turn import DeepAgentsTurn, result_of, turns_of
from conformance.bridge.differences.edits import Edit, add_frame, change, drop
from conformance.bridge.transcript.format import Line, Transcript, frames_of
from harness._util.json_values import JsonObject, as_object

_REASONS = {"end_turn": "stop", "stop_sequence": "stop", "tool_use": "tool-calls", "max_tokens": "length"} | {
    "model_context_window_exceeded": "length",
    "refusal": "content-filter",
}


_INPUT_DETAIL = {"input_tokens": "noCache", "cache_read_input_tokens": "cacheRead"} | {
    "cache_creation_input_tokens": "cacheWrite"
}


def apply_each_turns_settings(transcript: Transcript) -> Iterator[Edit]:
    turns = turns_of(transcript)
    first, model = turns[0].start if turns else {}, None
    for turn in turns:
        model = turn.start.get("model", model)
        for line in frames_of(turn.lines, "stream-start"):
            if model and line.msg.get("modelId") == first.get("model"):
                yield change(line, modelId=model)
        were, are = ([tool["name"] for tool in start.get("tools", ())] for start in (first, turn.start))
        for request in (exchange.request for exchange in turn.exchanges):
            changed = {}
            if model and request.msg.get("model") == first.get("model"):
                changed["model"] = model
            if were != are:
                changed["tools"] = [*(name for name in request.msg.get("tools", ()) if name not in were), *are]
            if "thinking" in turn.start and request.msg.get("thinking") == first.get("thinking"):
                changed["thinking"] = turn.start["thinking"]
            yield change(request, **changed)


def count_output_once(transcript: Transcript) -> Iterator[Edit]:
    for line, field, counted in (found for turn in turns_of(transcript) for found in turn.usages()):
        usage = line.msg[field]
        if "total" in usage["outputTokens"]:
            total = usage["outputTokens"]["total"] - sum(e.opening_usage.get("output_tokens") or 0 for e in counted)
            yield change(line, **{field: usage | {"outputTokens": usage["outputTokens"] | {"total": total}}})


def detail_input_tokens(transcript: Transcript) -> Iterator[Edit]:
    for line, field, counted in (found for turn in turns_of(transcript) for found in turn.usages()):
        detail = Counter[str]()
        for usage in (exchange.opening_usage for exchange in counted):
            detail.update({ours: usage[name] for name, ours in _INPUT_DETAIL.items() if usage.get(name) is not None})
        yield change(line, **{field: line.msg[field] | {"inputTokens": dict(detail) | line.msg[field]["inputTokens"]}})


def report_stop_reasons(transcript: Transcript) -> Iterator[Edit]:
    for turn in turns_of(transcript):
        answer = _structured_answer(turn)
        for line, _, counted in turn.usages():
            if line.msg["finishReason"] == {"unified": "stop"} and turn.steps:
                raw = (counted[0] if line.frame_type == "finish-step" else turn.steps[-1]).stop_reason
                unified = "stop" if answer and line.number > answer.number else _REASONS.get(raw, "other")
                yield change(line, finishReason={"unified": unified, "raw": raw})


def give_output_its_own_step(transcript: Transcript) -> Iterator[Edit]:
    for turn in turns_of(transcript):
        frames = list(frames_of(turn.lines))
        if (answer := _structured_answer(turn)) and (before := frames[frames.index(answer) - 1]).frame_type in (
            "text-end",
            "reasoning-end",
            "tool-result",
        ):
            for step in (line for line in frames_of(frames, "finish-step") if line.number > before.number):
                reason = step.msg["finishReason"]
                yield add_frame(answer, step.msg | {"finishReason": reason | {"unified": "tool-calls"}})
                yield change(step, usage={"inputTokens": {"total": 0}, "outputTokens": {"total": 0}})


def end_steps_after_approvals(transcript: Transcript) -> Iterator[Edit]:
    for turn in turns_of(transcript):
        frames = list(frames_of(turn.lines))
        use_ids = turn.use_ids()
        for number, step in enumerate(frames_of(frames, "finish-step"), start=1):
            index = frames.index(step)
            if frames[index - 1].frame_type == "tool-approval-request":
                later = {use.id for exchange in turn.steps[number:] for use in exchange.tool_uses}
                for line in frames[index + 1 :]:
                    if "toolCallId" not in line.msg or use_ids.get(line.msg["toolCallId"]) in later:
                        yield drop(step)
                        if (
                            line.frame_type != "error"
                            or len(turn.exchanges) > turn.exchanges.index(turn.replies[-1]) + 1
                        ):
                            yield add_frame(line, step.msg, step.number)
                        break


def close_before_errors(transcript: Transcript) -> Iterator[Edit]:
    for turn in turns_of(transcript):
        if turn.end and turn.end.frame_type == "error":
            cut = turn.exchanges and not turn.exchanges[-1].complete
            last = [line for line in frames_of(turn.lines) if line is not turn.end][-1:]
            if cut and last and (kind := str(last[0].frame_type)).endswith("-delta"):
                yield add_frame(turn.end, {"type": kind.replace("delta", "end"), "id": last[0].msg["id"]})
            abort = next((line.number for line in turn.lines if line.is_command("abort")), turn.end.number)
            for late in (line for line in turn.results.values() if line.number > abort):
                yield change(late, result=containing(), isError=True)
            for call_id in (call_id for call_id in turn.calls if call_id not in turn.results):
                yield add_frame(turn.end, result_of(turn.calls[call_id], containing()) | {"isError": True})


def reword_errors(transcript: Transcript) -> Iterator[Edit]:
    for turn in turns_of(transcript):
        if not turn.end or not isinstance(message := as_object(turn.end.msg, "error").get("message"), str):
            continue
        reply = turn.exchanges[-1].reply if turn.exchanges else None
        causes = [as_object(reply.msg, "body", "error"), *_stream_errors(reply.msg)] if reply else []
        if said := next((str(cause["message"]) for cause in causes if "message" in cause), None):
            pieces = [said] if not reply or reply.msg["status"] == 200 else [str(reply.msg["status"]), said]
            if all(piece in message for piece in pieces):
                yield change(turn.end, error=error_like(*pieces))
        elif not any(line.is_command("abort") for line in turn.lines):
            yield change(turn.end, error=error_like())


def _stream_errors(reply: JsonObject) -> Iterator[JsonObject]:
    return (as_object(event["data"], "error") for event in reply.get("events", ()))


def _structured_answer(turn: DeepAgentsTurn) -> Line | None:
    starts = frames_of(turn.lines, "text-start")
    return next((line for line in starts if line.msg["id"].startswith("structured-output-")), None)
