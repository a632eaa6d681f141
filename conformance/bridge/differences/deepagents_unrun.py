"""The correction for the calls that the model made and upstream's Deep Agents bridge never ran.

Each call's name and input come from the model's reply. What a skipped call gives and does is waived.
"""

from collections.abc import Iterator

from conformance.bridge.compare.diff import anything
from conformance.bridge.differences.deepagents_turn import (
    BUILTINS,
    COMMON_NAMES,
    RecordedDeepAgentsTurn,
    results_sent_to_model,
    turns_of,
)
from conformance.bridge.differences.edits import Edit, add, change
from conformance.bridge.transcript.format import Line, Transcript, frames_of, sent
from conformance.bridge.transcript.model_traffic import ToolUse, TranscriptExchange, blocks_of
from conformance.core.json_text import canonical

_RESULT = anything("its result")
_OUTCOME = anything("its outcome")


def answer_every_call(transcript: Transcript) -> Iterator[Edit]:
    """A call with a bad input is shown with its error, and a refusal does not stop the step's other calls."""
    results = results_sent_to_model(transcript)
    skipped: list[ToolUse] = []
    for turn in turns_of(transcript):
        call_ids = {use_id: call_id for call_id, use_id in turn.use_ids.items()}
        for step, finish in zip(turn.steps, frames_of(turn.lines, "finish-step"), strict=False):
            end = _end_of_calls(turn, step, finish)
            any_refused = any(call_ids.get(use.id) in turn.refused for use in step.tool_uses)
            for use in step.tool_uses:
                call_id = call_ids.get(use.id)
                if not call_id and str(results.get(use.id)).startswith("Error invoking tool "):
                    yield from _show(turn, use, call_id, end, error=results[use.id])
                elif any_refused and call_id not in (*turn.results, *turn.refused) and use.name != "task":
                    skipped.append(use)
                    yield from _show(turn, use, call_id, end, error=None)
    if skipped:
        yield _waive_files(transcript.lines[-1], skipped)
        yield from (_waive_results(request, skipped) for request in sent(transcript.lines, "bridge>model"))


def _end_of_calls(turn: RecordedDeepAgentsTurn, step: TranscriptExchange, finish: Line) -> Line:
    """The step's `finish-step`, or the next request to the model if that comes first and is not a subagent's."""
    if any(use.name == "task" for use in step.tool_uses):
        return finish
    between = turn.lines[turn.lines.index(step.request) + 1 : turn.lines.index(finish)]
    return next(sent(between, "bridge>model"), finish)


def _show(
    turn: RecordedDeepAgentsTurn, use: ToolUse, call_id: str | None, end: Line, error: str | None
) -> Iterator[Edit]:
    hosted = any(tool["name"] == use.name for tool in turn.start.get("tools", ()))
    if not hosted and use.name not in BUILTINS:
        return
    named = {"toolCallId": call_id or use.id, "toolName": use.name if hosted else COMMON_NAMES.get(use.name, use.name)}
    if not call_id:
        origin = {"providerExecuted": False} if hosted else {"providerExecuted": True, "nativeName": use.name}
        yield add(end, {"type": "tool-call", "input": canonical(use.input)} | named | origin)
    if hosted:  # the recorded host was never asked, so the replay answers for it
        error = error or "skipped"
        yield add(end, {"type": "tool-result", "toolCallId": use.id, "output": error, "isError": True}, "host>bridge")
    outcome = {"result": error, "isError": True} if error else {"result": _RESULT, "isError": _OUTCOME}
    yield add(end, {"type": "tool-result"} | named | outcome)


def _waive_files(files_after: Line, skipped: list[ToolUse]) -> Edit:
    """A file tool changes only the file that it names. A command may change any."""
    if any(use.name == "execute" for use in skipped):
        return change(files_after, files=anything("what the commands that upstream skipped have made"))
    paths = [use.file for use in skipped if use.name in ("write_file", "edit_file")]
    waived = dict.fromkeys(paths, anything("what the call that upstream skipped has made"))
    return change(files_after, files=files_after.msg["files"] | waived)


def _waive_results(request: Line, skipped: list[ToolUse]) -> Edit:
    """Put a waived result after each skipped call, in place of whatever upstream gave the model for it."""
    ids = {use.id for use in skipped}
    waived = {"type": "tool_result", "content": _RESULT, "is_error": _OUTCOME}
    messages = []
    for message in request.msg["messages"]:
        blocks = blocks_of(message)
        messages.append(message | {"content": [block for block in blocks if block.get("tool_use_id") not in ids]})
        if results := [waived | {"tool_use_id": block["id"]} for block in blocks if block.get("id") in ids]:
            messages.append({"role": "user", "content": results})
    return change(request, messages=messages)
