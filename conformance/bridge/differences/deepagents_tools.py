"""Corrections to the tools and tool calls of a Deep Agents recording."""

import posixpath
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from conformance.bridge.compare.diff import Like, anything
from conformance.bridge.compare.tool_results import tells_of_failure, text_of
from conformance.bridge.differences.deepagents_turn import (
    BUILTINS,
    COMMON_NAMES,
    DeepAgentsTurn,
    result_of,
    retell,
    turns_of,
)
from conformance.bridge.differences.edits import Edit, Insert, add_frame, change, drop
from conformance.bridge.transcript.format import WORK_DIR, Line, Transcript, frames_of
from conformance.bridge.transcript.model_traffic import ToolUse, blocks_of, exchanges_in, tool_results_in
from conformance.core.json_text import canonical
from harness._util.json_values import JsonObject, as_object

_FILTERED = "Tool '{}' is inactive due to the HarnessAgent tool filtering policy."


def echo_host_results(transcript: Transcript) -> Iterator[Edit]:
    amendments: dict[str | None, JsonObject] = {}
    for turn in turns_of(transcript):
        use_ids = turn.use_ids()
        unanswered = {call_id for call_id, call in turn.calls.items() if not call.msg.get("providerExecuted")}
        for answer, following in pairwise(turn.lines):
            if answer.is_command("tool-result") and (call_id := answer.msg["toolCallId"]) in unanswered:
                unanswered.remove(call_id)
                told = amendments[use_ids.get(call_id)] = {} if "output" in answer.msg else {"content": "null"}
                echo = result_of(turn.calls[call_id], answer.msg.get("output"))
                if answer.msg.get("isError"):
                    told["is_error"] = echo["isError"] = True
                yield add_frame(following, echo)
    yield from retell(transcript, lambda told: amendments.get(told.get("tool_use_id"), {}))


def finish_approved_subagent_calls(transcript: Transcript) -> Iterator[Edit]:
    told = {block.get("tool_use_id"): block.get("content") for block in tool_results_in(transcript.lines)}
    for turn in turns_of(transcript):
        own = {use.id for step in turn.steps for use in step.tool_uses}
        for call_id, use_id in turn.use_ids().items():
            if use_id not in own and use_id in told and call_id not in turn.results:
                answers = (line for line in turn.lines if line.msg.get("approvalId") == call_id)
                if len(asked := list(answers)) == 2:
                    yield add_frame(
                        turn.lines[turn.lines.index(asked[1]) + 1], result_of(turn.calls[call_id], told[use_id])
                    )


def show_tasks_once(transcript: Transcript) -> Iterator[Edit]:
    for turn in turns_of(transcript):
        known = turn.use_ids()
        for call_id, again in turn.calls.items():
            firsts = [
                one for one in known if turn.calls[one].msg["input"] == again.msg["input"] and one not in turn.results
            ]
            if again.msg["toolName"] == "task" and call_id not in known and firsts:
                yield drop(again)
                if result := turn.results.get(call_id):
                    yield change(result, toolCallId=firsts[0])


def report_calls_that_never_ran(transcript: Transcript) -> Iterator[Edit]:
    """Upstream is silent about a call with a bad input, and skips a step's other calls when one is refused."""
    told = {block.get("tool_use_id"): text_of(block.get("content")) for block in tool_results_in(transcript.lines)}
    skipped: list[ToolUse] = []
    for turn in turns_of(transcript):
        call_ids = {use_id: call_id for call_id, use_id in turn.use_ids().items()}
        refused = {line.msg["approvalId"] for line in turn.lines if line.msg.get("approved") is False}
        for step, end in zip(turn.steps, frames_of(turn.lines, "finish-step"), strict=False):
            requests = [line for line in turn.lines if line.dir == "bridge>model" and line.number > step.request.number]
            end = (
                min([end, *requests[:1]], key=turn.lines.index)
                if "task" not in (u.name for u in step.tool_uses)
                else end
            )
            any_refused = any(call_ids.get(use.id) in refused for use in step.tool_uses)
            for use in step.tool_uses:
                invalid = use.id not in call_ids and str(told.get(use.id)).startswith("Error invoking tool ")
                if invalid or (
                    any_refused and call_ids.get(use.id) not in {*turn.results, *refused} and use.name != "task"
                ):
                    skipped += [] if invalid else [use]
                    yield from _run_now(
                        turn, use, call_ids.get(use.id), end, str(told.get(use.id)) if invalid else None
                    )
    yield change(last := transcript.lines[-1], files=_files_after(last.msg["files"], skipped))
    for line in (line for line in transcript.lines if line.dir == "bridge>model" and skipped):
        yield change(line, messages=list(_with_any_results(line.msg["messages"], {use.id for use in skipped})))


def _files_after(recorded: JsonObject, skipped: list[ToolUse]) -> Any:
    """A file tool changes only the file that it names. A command may change any."""
    if any(use.name == "execute" for use in skipped):
        return anything("what the commands that upstream skipped have made")
    paths = (_file_named_by(use) for use in skipped if use.name in ("write_file", "edit_file"))
    return recorded | dict.fromkeys(paths, anything("what the call that upstream skipped has made"))


def _file_named_by(use: ToolUse) -> str:
    return posixpath.relpath(posixpath.join(WORK_DIR, str(as_object(use.input).get("file_path"))), WORK_DIR)


def _run_now(
    turn: DeepAgentsTurn, use: ToolUse, call_id: str | None, before: Line, error: str | None
) -> Iterator[Edit]:
    hosted = any(tool["name"] == use.name for tool in turn.start.get("tools", ()))
    named = {"toolCallId": call_id or use.id, "toolName": use.name if hosted else COMMON_NAMES.get(use.name, use.name)}
    if not hosted and use.name not in BUILTINS:
        return
    if not call_id:
        origin = {"providerExecuted": False} if hosted else {"providerExecuted": True, "nativeName": use.name}
        yield add_frame(before, {"type": "tool-call", "input": canonical(use.input)} | named | origin)
    if hosted:
        answer = {"type": "tool-result", "toolCallId": use.id, "output": error or "skipped", "isError": True}
        yield Insert(before, Line(before.number, "host>bridge", answer))
        yield add_frame(before, {"type": "tool-result", "result": answer["output"], "isError": True} | named)
    else:
        outcome = {"result": error or anything("its result"), "isError": bool(error) or anything("its outcome")}
        yield add_frame(before, {"type": "tool-result"} | named | outcome)


def _with_any_results(messages: list[JsonObject], use_ids: set[str]) -> Iterator[JsonObject]:
    unknown = {"type": "tool_result", "content": anything("its result"), "is_error": anything("its outcome")}
    for message in messages:
        blocks = blocks_of(message)
        yield message | {"content": [block for block in blocks if block.get("tool_use_id") not in use_ids]}
        if results := [unknown | {"tool_use_id": block["id"]} for block in blocks if block.get("id") in use_ids]:
            yield {"role": "user", "content": results}


def follow_the_python_file_tools(transcript: Transcript) -> Iterator[Edit]:
    """Its `write_file` replaces a file, and its `ls` fails on a folder that does not exist."""
    uses = [use for exchange in exchanges_in(transcript.lines) for use in exchange.tool_uses]
    told = {block.get("tool_use_id"): str(text_of(block.get("content"))) for block in tool_results_in(transcript.lines)}
    after = transcript.lines[-1].msg["files"]
    known = [
        posixpath.join(WORK_DIR, path)
        for path in (*transcript.header.files, *(after if isinstance(after, dict) else ()))
    ]
    outcomes: dict[str, tuple[Any, Any]] = {}
    written = {}
    for use in uses:
        given, said = as_object(use.input), told.get(use.id, "")
        if use.name == "write_file" and said.startswith("Cannot write to ") and "already exists" in said:
            outcomes[use.id] = f"Updated file {given.get('file_path')}", False
            written[_file_named_by(use)] = given.get("content")
        elif said.startswith("No files found") and not any(
            path.startswith(str(given.get("path", ""))) for path in known
        ):
            either = Like("an empty list or a failure", [{"paths": []}, {"failed": True}].__contains__)
            outcomes[use.id] = either, anything("its outcome")
    for turn in turns_of(transcript):
        for call_id, use_id in turn.use_ids().items():
            if use_id in outcomes and call_id in turn.results:
                result, failed = outcomes[use_id]
                yield change(turn.results[call_id], result=result, **{"isError": failed} if failed else {})
    amended = {use_id: {"content": content, "is_error": failed} for use_id, (content, failed) in outcomes.items()}
    yield from retell(transcript, lambda block: amended.get(str(block.get("tool_use_id")), {}))
    if isinstance(after, dict):
        yield change(transcript.lines[-1], files=after | written)


def unwrap_commands(transcript: Transcript) -> Iterator[Edit]:
    for line in frames_of(transcript.lines, "tool-result"):
        match line.msg["result"]:
            case {"lg_name": "Command", "update": {"messages": [*_, {"kwargs": {"content": content}}]}}:
                yield change(line, result=content)


def flag_failures(transcript: Transcript) -> Iterator[Edit]:
    failed: set[str | None] = set()
    names: dict[str, str] = {}
    for turn in turns_of(transcript):
        use_ids = turn.use_ids()
        names |= {use.id: use.name for exchange in turn.replies for use in exchange.tool_uses}
        failed |= {use.id for exchange in turn.replies for use in exchange.tool_uses if turn.is_filtered(use.name)}
        refused = {line.msg["approvalId"] for line in turn.lines if line.msg.get("approved") is False}
        for call_id, line in turn.results.items():
            name = turn.calls[call_id].msg.get("nativeName", "") if call_id in turn.calls else ""
            if call_id in refused or turn.is_filtered(name) or tells_of_failure(name, line.msg["result"]):
                failed.add(use_ids.get(call_id))
                yield change(line, isError=True)

    def flag(told: JsonObject) -> JsonObject:
        use_id, content = told.get("tool_use_id"), told.get("content")
        return {"is_error": True} if use_id in failed or tells_of_failure(names.get(str(use_id), ""), content) else {}

    yield from retell(transcript, flag)


def offer_delete(transcript: Transcript) -> Iterator[Edit]:
    return (
        change(e.request, tools=[*e.request.msg.get("tools", ()), "delete"]) for e in exchanges_in(transcript.lines)
    )


def hide_filtered_tools(transcript: Transcript) -> Iterator[Edit]:
    for turn in turns_of(transcript):
        for request in (exchange.request for exchange in turn.exchanges):
            yield change(request, tools=[name for name in request.msg.get("tools", ()) if not turn.is_filtered(name)])


def filter_subagents(transcript: Transcript) -> Iterator[Edit]:
    refusals = {
        use.id: _FILTERED.format(COMMON_NAMES.get(use.name, use.name))
        for turn in turns_of(transcript)
        for exchange in turn.replies
        for use in exchange.tool_uses
        if exchange not in turn.steps and turn.is_filtered(use.name)
    }
    return retell(transcript, lambda told: {"content": r} if (r := refusals.get(str(told.get("tool_use_id")))) else {})


def leave_files_untouched(transcript: Transcript) -> Iterator[Edit]:
    last = transcript.lines[-1]
    if last.msg["files"] == transcript.header.files | {"ran": ""}:
        yield change(last, files=transcript.header.files)
