"""Corrections to the tools that a Deep Agents recording offers, and to the results of its calls."""

import posixpath
from collections.abc import Iterator
from itertools import pairwise

from conformance.bridge.compare.diff import anything, one_of
from conformance.bridge.compare.error_causes import meaning
from conformance.bridge.compare.tool_results import tells_of_failure, text_of
from conformance.bridge.differences.deepagents_turn import (
    COMMON_NAMES,
    change_results_sent_to_model,
    results_sent_to_model,
    turns_of,
)
from conformance.bridge.differences.edits import Edit, add, change, drop
from conformance.bridge.transcript.format import WORK_DIR, Transcript, frames_of, sent
from harness._util.json_values import JsonObject, as_object, as_string

_FILTERED = "Tool '{}' is inactive due to the HarnessAgent tool filtering policy."
_EMPTY_OR_MISSING = one_of("an empty list or a missing folder", [{"paths": []}, meaning("No such file or directory")])


def echo_host_results(transcript: Transcript) -> Iterator[Edit]:
    """A host tool's result is echoed, and the model is told if it is an error."""
    for_model: dict[str, JsonObject] = {}
    for turn in turns_of(transcript):
        unanswered = {call_id for call_id, call in turn.calls.items() if not call.msg.get("providerExecuted")}
        for answer, following in pairwise(turn.lines):
            if not answer.is_command("tool-result") or answer.msg["toolCallId"] not in unanswered:
                continue
            call_id = str(answer.msg["toolCallId"])
            unanswered.remove(call_id)
            echo = turn.result_for(call_id, answer.msg.get("output"))
            changes: JsonObject = {} if "output" in answer.msg else {"content": "null"}
            if answer.msg.get("isError"):
                echo["isError"] = changes["is_error"] = True
            for_model[turn.use_ids.get(call_id, call_id)] = changes
            yield add(following, echo)
    yield from change_results_sent_to_model(transcript, for_model)


def finish_approved_subagent_calls(transcript: Transcript) -> Iterator[Edit]:
    """A subagent's call that the host approved gets its result."""
    results = results_sent_to_model(transcript)
    for turn in turns_of(transcript):
        of_main_agent = {use.id for step in turn.steps for use in step.tool_uses}
        for call_id, use_id in turn.use_ids.items():
            unended = call_id in turn.approvals and call_id not in turn.results
            if unended and use_id not in of_main_agent and use_id in results:
                following = turn.lines[turn.lines.index(turn.approvals[call_id]) + 1]
                yield add(following, turn.result_for(call_id, results[use_id]))


def show_tasks_once(transcript: Transcript) -> Iterator[Edit]:
    """A `task` whose subagent needs an approval is shown once."""
    for turn in turns_of(transcript):
        tasks = {call_id: line for call_id, line in turn.calls.items() if line.msg["toolName"] == "task"}
        repeats = [line for call_id, line in tasks.items() if call_id not in turn.use_ids]
        for call_id, first in tasks.items():
            same = [line for line in repeats if line.msg["input"] == first.msg["input"]]
            if same and first not in repeats and call_id not in turn.results:
                yield from map(drop, [first, *same[:-1]])
                yield change(same[-1], before=first)  # the result has the last one's id


def follow_the_python_file_tools(transcript: Transcript) -> Iterator[Edit]:
    """`write` replaces an existing file, and `ls` of a missing folder is an error."""
    results = results_sent_to_model(transcript)
    files_after = transcript.lines[-1]
    files = dict(as_object(files_after.msg, "files"))
    paths = [posixpath.join(WORK_DIR, path) for path in (*transcript.header.files, *files)]
    for_model: dict[str, JsonObject] = {}
    for turn in turns_of(transcript):
        for_host: dict[str, JsonObject] = {}
        for use in turn.uses:
            said = str(results.get(use.id))
            folder = as_string(use.input, "path")
            if use.name == "write_file" and said.startswith("Cannot write to ") and "already exists" in said:
                for_host[use.id] = {"result": f"Updated file {as_string(use.input, 'file_path')}"}
                for_model[use.id] = {"content": for_host[use.id]["result"], "is_error": False}
                files[use.file] = as_object(use.input).get("content")
            elif said.startswith("No files found") and not any(path.startswith(folder) for path in paths):
                # A transcript lists no folders, so this one may be missing or only empty.
                for_host[use.id] = {"result": _EMPTY_OR_MISSING, "isError": anything("its outcome")}
                for_model[use.id] = {"content": _EMPTY_OR_MISSING, "is_error": anything("its outcome")}
        for call_id, use_id in turn.use_ids.items():
            line = turn.results.get(call_id)
            if line and use_id in for_host and text_of(line.msg["result"]) == results[use_id]:
                yield change(line, **for_host[use_id])
    yield from change_results_sent_to_model(transcript, for_model)
    if isinstance(files_after.msg["files"], dict):
        yield change(files_after, files=files)


def unwrap_commands(transcript: Transcript) -> Iterator[Edit]:
    """`task` and `write_todos` give their text."""
    for line in frames_of(transcript.lines, "tool-result"):
        match line.msg["result"]:
            case {"lg_name": "Command", "update": {"messages": [*_, {"kwargs": {"content": content}}]}}:
                yield change(line, result=content)


def flag_failures(transcript: Transcript) -> Iterator[Edit]:
    """A failed, refused or filtered call has `isError`, for the host and for the model."""
    results = results_sent_to_model(transcript)
    failed = set()
    for turn in turns_of(transcript):
        for use in turn.uses:
            if turn.is_filtered(use.name) or tells_of_failure(use.name, results.get(use.id)):
                failed.add(use.id)
        for call_id, line in turn.results.items():
            name = turn.calls[call_id].msg.get("nativeName", "") if call_id in turn.calls else ""
            if call_id in turn.refused or turn.is_filtered(name) or tells_of_failure(name, line.msg["result"]):
                failed.add(turn.use_ids.get(call_id, call_id))
                yield change(line, isError=True)
    yield from change_results_sent_to_model(transcript, {use_id: {"is_error": True} for use_id in failed})


def offer_delete(transcript: Transcript) -> Iterator[Edit]:
    """The model is also offered `delete`."""
    for request in sent(transcript.lines, "bridge>model"):
        yield change(request, tools=[*request.msg.get("tools", ()), "delete"])


def hide_filtered_tools(transcript: Transcript) -> Iterator[Edit]:
    """The model is not offered filtered tools."""
    for turn in turns_of(transcript):
        for request in sent(turn.lines, "bridge>model"):
            yield change(request, tools=[name for name in request.msg.get("tools", ()) if not turn.is_filtered(name)])


def filter_subagents(transcript: Transcript) -> Iterator[Edit]:
    """A subagent is refused a filtered tool."""
    refusals = {}
    for turn in turns_of(transcript):
        of_main_agent = {use.id for step in turn.steps for use in step.tool_uses}
        for use in turn.uses:
            if use.id not in of_main_agent and turn.is_filtered(use.name):
                refusals[use.id] = {"content": _FILTERED.format(COMMON_NAMES.get(use.name, use.name))}
    return change_results_sent_to_model(transcript, refusals)


def leave_files_untouched(transcript: Transcript) -> Iterator[Edit]:
    """The file `ran` is not made."""
    last = transcript.lines[-1]
    if last.msg["files"] == transcript.header.files | {"ran": ""}:
        yield change(last, files=transcript.header.files)
