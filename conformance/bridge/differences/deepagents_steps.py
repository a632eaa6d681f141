"""Corrections to a Deep Agents recording's settings, steps and usage."""

from collections import Counter
from collections.abc import Iterator

from conformance.bridge.compare.error_causes import CUT_OFF
from conformance.bridge.differences.deepagents_turn import RecordedDeepAgentsTurn, turns_of, usages_of
from conformance.bridge.differences.edits import Edit, add, change, drop
from conformance.bridge.transcript.format import Line, Transcript, commands_of, frames_of, sent

# What the stop reasons and the token counts of Anthropic's API are called in the AI SDK.
_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool-calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content-filter",
}
_COUNTS = {
    "input_tokens": "noCache",
    "cache_read_input_tokens": "cacheRead",
    "cache_creation_input_tokens": "cacheWrite",
}


def apply_each_turns_settings(transcript: Transcript) -> Iterator[Edit]:
    """The model, thinking and host tools may change between turns."""
    turns = turns_of(transcript)
    first = turns[0].start if turns else {}
    first_tools = [tool["name"] for tool in first.get("tools", ())]
    model = None
    for turn in turns:
        model = turn.start.get("model", model)
        tools = [tool["name"] for tool in turn.start.get("tools", ())]
        for line in frames_of(turn.lines, "stream-start"):
            if model and line.msg.get("modelId") == first.get("model"):
                yield change(line, modelId=model)
        for request in sent(turn.lines, "bridge>model"):
            changed = {}
            if model and request.msg.get("model") == first.get("model"):
                changed["model"] = model
            if tools != first_tools:
                changed["tools"] = [name for name in request.msg.get("tools", ()) if name not in first_tools] + tools
            if "thinking" in turn.start and request.msg.get("thinking") == first.get("thinking"):
                changed["thinking"] = turn.start["thinking"]
            yield change(request, **changed)


def count_output_once(transcript: Transcript) -> Iterator[Edit]:
    """Output tokens leave out the count in `message_start`."""
    for line, field, exchanges in usages_of(transcript):
        tokens = line.msg[field]["outputTokens"]
        if "total" in tokens:
            total = tokens["total"] - sum(exchange.opening_usage.get("output_tokens") or 0 for exchange in exchanges)
            yield change(line, **{field: line.msg[field] | {"outputTokens": tokens | {"total": total}}})


def detail_input_tokens(transcript: Transcript) -> Iterator[Edit]:
    """Usage has `noCache`, `cacheRead` and `cacheWrite`."""
    for line, field, exchanges in usages_of(transcript):
        detail = Counter[str]()
        for usage in (exchange.opening_usage for exchange in exchanges):
            detail.update({ours: usage[name] for name, ours in _COUNTS.items() if usage.get(name) is not None})
        yield change(line, **{field: line.msg[field] | {"inputTokens": dict(detail) | line.msg[field]["inputTokens"]}})


def report_stop_reasons(transcript: Transcript) -> Iterator[Edit]:
    """Finish reasons are the model's."""
    for turn in turns_of(transcript):
        answer = _structured_answer(turn)
        endings = list(zip(frames_of(turn.lines, "finish-step"), turn.steps, strict=False))
        endings += zip(frames_of(turn.lines, "finish"), reversed(turn.steps), strict=False)
        for line, step in endings:
            if line.msg["finishReason"] == {"unified": "stop"}:
                answered = answer and line.number > answer.number
                unified = "stop" if answered else _REASONS.get(step.stop_reason, "other")
                yield change(line, finishReason={"unified": unified, "raw": step.stop_reason})


def give_output_its_own_step(transcript: Transcript) -> Iterator[Edit]:
    """Structured output that follows other content has a step of its own."""
    for turn in turns_of(transcript):
        answer = _structured_answer(turn)
        if not answer:
            continue
        frames = list(frames_of(turn.lines))
        index = frames.index(answer)
        if frames[index - 1].frame_type in ("text-end", "reasoning-end", "tool-result"):
            for step in frames_of(frames[index:], "finish-step"):
                yield add(answer, step.msg | {"finishReason": step.msg["finishReason"] | {"unified": "tool-calls"}})
                yield change(step, usage={"inputTokens": {"total": 0}, "outputTokens": {"total": 0}})


def _structured_answer(turn: RecordedDeepAgentsTurn) -> Line | None:
    starts = frames_of(turn.lines, "text-start")
    return next((line for line in starts if line.msg["id"].startswith("structured-output-")), None)


def end_steps_after_approvals(transcript: Transcript) -> Iterator[Edit]:
    """A step with an approval ends after its results."""
    for turn in turns_of(transcript):
        frames = list(frames_of(turn.lines))
        for number, step in enumerate(frames_of(frames, "finish-step"), start=1):
            index = frames.index(step)
            if frames[index - 1].frame_type != "tool-approval-request":
                continue
            later_uses = {use.id for exchange in turn.steps[number:] for use in exchange.tool_uses}
            for line in frames[index + 1 :]:
                if "toolCallId" not in line.msg or turn.use_ids.get(line.msg["toolCallId"]) in later_uses:
                    failed_in_this_step = line.frame_type == "error" and turn.exchanges[-1:] == turn.replies[-1:]
                    yield drop(step) if failed_in_this_step else change(step, before=line)
                    break


def close_before_errors(transcript: Transcript) -> Iterator[Edit]:
    """The open block is ended before an `error`, and open calls get an error result."""
    for turn in turns_of(transcript):
        if not turn.end or turn.end.frame_type != "error":
            continue
        frames = [line.msg for line in frames_of(turn.lines) if line is not turn.end]
        reply_was_cut = turn.exchanges and not turn.exchanges[-1].complete
        if reply_was_cut and frames and frames[-1]["type"] in ("text-delta", "reasoning-delta"):
            yield add(turn.end, {"type": frames[-1]["type"].replace("delta", "end"), "id": frames[-1]["id"]})
        abort = next(commands_of(turn.lines, "abort"), turn.end)
        for call_id in turn.calls:
            if call_id not in turn.results:
                yield add(turn.end, turn.result_for(call_id, CUT_OFF) | {"isError": True})
            elif turn.results[call_id].number > abort.number:
                yield change(turn.results[call_id], result=CUT_OFF, isError=True)
