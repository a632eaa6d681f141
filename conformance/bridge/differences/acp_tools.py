"""Corrections to which tool calls an ACP recording shows, and to its permission requests."""

import re
from collections.abc import Iterator

from conformance.bridge.compare.diff import ABSENT, OPTIONAL, Like, including, one_of
from conformance.bridge.compare.error_causes import CUT_OFF
from conformance.bridge.differences.acp_turn import CANDIDATE, ENDED, RecordedAcpTurn, RecordedCall, calls_of, turns_of
from conformance.bridge.differences.edits import Edit, add, change, drop
from conformance.bridge.transcript.format import Line, Transcript, commands_of, frames_of, sent
from conformance.core.json_text import canonical, parsed
from harness._util.json_values import JsonObject, as_object, objects

# The kinds of call that need no approval in each mode, as docs/acp-turns.md lists them.
_READS = ("read", "search", "think", "fetch")
_ALLOWED = {"allow-reads": _READS, "allow-edits": (*_READS, "edit", "delete", "move")}
_CANCELLED = {"outcome": {"outcome": "cancelled"}}


def decide_permissions(transcript: Transcript) -> Iterator[Edit]:
    """A permission request needs only the option that is chosen, and is judged by the call's merged `kind`."""
    for turn, call_id, call in calls_of(transcript):
        replies = {line.msg.get("id"): line for line in sent(turn.lines, "bridge>agent") if "result" in line.msg}
        for request in call.requests:
            options = _options_of(request)
            reply = replies.get(request.msg.get("id"))
            if not reply or "allow_once" not in options or (turn.end and request.number > turn.end.number):
                continue
            outcome = {"outcome": "selected", "optionId": options["allow_once"]}
            allow = change(reply, result=as_object(reply.msg, "result") | {"outcome": outcome})
            needs_approval = _needs_approval(turn, call.merged(request))
            if "reject_once" not in options and reply.msg["result"] == _CANCELLED:
                yield from _ask_and_refuse(turn, call_id, reply) if needs_approval else [allow]
            elif _needs_approval(turn, call.reports[request]) and not needs_approval:
                for asking in frames_of(call.frames, "tool-approval-request"):
                    yield from (
                        drop(one) for one in turn.lines if one.msg.get("approvalId") == asking.msg["approvalId"]
                    )
                    yield allow


def _options_of(request: Line) -> JsonObject:
    return {str(option.get("kind")): option.get("optionId") for option in objects(request.msg, "params", "options")}


def _needs_approval(turn: RecordedAcpTurn, fields: JsonObject) -> bool:
    if turn.start.get("permissionModeMapping"):
        return True
    mode = turn.start.get("permissionMode", "allow-all")
    return mode in _ALLOWED and fields.get("kind") not in _ALLOWED[mode]


def _ask_and_refuse(turn: RecordedAcpTurn, call_id: str, reply: Line) -> Iterator[Edit]:
    """The host is asked and says no, which leaves the agent with the reply that it had from upstream."""
    if shown := list(frames_of(turn.calls[call_id].frames, CANDIDATE, "tool-call")):
        yield from (change(line, before=reply) for line in shown)
    else:
        yield from (add(reply, frame) for frame in _frames_for_unshown(turn, call_id))
    approval = {"approvalId": f"approval-{reply.number}"}
    yield add(reply, {"type": "tool-approval-request", "toolCallId": call_id} | approval)
    yield add(reply, {"type": "tool-approval-response", "approved": False} | approval, "host>bridge")


def _frames_for_unshown(turn: RecordedAcpTurn, call_id: str) -> tuple[JsonObject, JsonObject]:
    """The candidate and the `tool-call` of a call that upstream never showed, from what the agent said of it.

    Which tool it is taken for is waived, since no recorded frame says. The calls that were shown test naming.
    """
    fields = turn.calls[call_id].merged()
    given = _letters(fields.get("name", call_id))[:64]
    name = Like(f"a name made from {given!r}", lambda found: isinstance(found, str) and given in _letters(found))
    candidate: JsonObject = {"type": CANDIDATE, "toolCall": {"title": name} | _described(fields)}
    call: JsonObject = {"type": "tool-call", "toolCallId": call_id, "toolName": name, "providerExecuted": True}
    call["input"] = canonical(fields.get("rawInput", {}))
    if declared := objects(turn.start, "builtinTools"):
        candidate[OPTIONAL] = True  # a declared tool has none
        call["toolName"] = one_of(f"a declared name or {name.description}", [name, *(t["toolName"] for t in declared)])
        call["nativeName"] = one_of(
            "a declared one or none", [ABSENT, *(t.get("nativeName", ABSENT) for t in declared)]
        )
    return candidate, call


def _letters(name: object) -> str:
    return re.sub("[^A-Za-z0-9]", "", str(name))


def _described(fields: JsonObject) -> JsonObject:
    return {key: value for key, value in fields.items() if key not in ("sessionUpdate", "name")}


def close_open_calls(transcript: Transcript) -> Iterator[Edit]:
    """A call that is pending or running when the turn ends is shown, with an error or an unknown outcome."""
    for turn, call_id, call in calls_of(transcript):
        if not turn.end or call.frame("tool-result") or call.merged().get("status") in ENDED:
            continue
        if any(line.msg["toolCallId"] == call_id for line in commands_of(turn.lines, "tool-result")):
            continue
        if shown := call.frame("tool-call"):
            name = shown.msg["toolName"]
        elif _was_still_held(turn, call, turn.end):
            candidate, frame = _frames_for_unshown(turn, call_id)
            yield from (add(turn.end, candidate), add(turn.end, frame))
            name = frame["toolName"]
        else:
            continue
        result = {"type": "tool-result", "toolCallId": call_id, "toolName": name}
        if as_object(turn.end.msg, "finishReason").get("raw") == "end_turn" and not _was_refused(turn, call):
            yield add(turn.end, result | {"result": including({"status": "unknown"})})
        else:
            yield add(turn.end, result | {"result": {"error": CUT_OFF}, "isError": True})


def _was_refused(turn: RecordedAcpTurn, call: RecordedCall) -> bool:
    asked = {line.msg["approvalId"] for line in frames_of(call.frames, "tool-approval-request")}
    answers = (line.msg for line in commands_of(turn.lines, "tool-approval-response"))
    return any(answer["approvalId"] in asked and not answer["approved"] for answer in answers)


def _was_still_held(turn: RecordedAcpTurn, call: RecordedCall, end: Line) -> bool:
    """Whether upstream was still waiting to show the call: it was pending, or a built-in that lacked its input."""
    if not call.reported(end) or _reports_a_host_call(turn, call):
        return False
    only_asked = len(call.requests) == len(call.reports)
    if only_asked and not any("allow_once" in _options_of(request) for request in call.requests):
        return False
    return call.merged().get("status", "pending") == "pending" or bool(turn.start.get("builtinTools"))


def _reports_a_host_call(turn: RecordedAcpTurn, call: RecordedCall) -> bool:
    """Whether the call names a host tool that was called with the same input."""
    said = canonical(call.reported())
    hosted = (line.msg for line in frames_of(turn.lines, "tool-call") if not line.msg.get("providerExecuted"))
    return "ai-sdk-harness-" in said and any(
        frame["toolName"] in said and canonical(parsed(frame["input"])) in said for frame in hosted
    )


def show_host_calls_once(transcript: Transcript) -> Iterator[Edit]:
    """The agent's own report of a host tool call is hidden however late the call comes."""
    for turn, _, call in calls_of(transcript):
        if not call.frame("tool-approval-request") and _reports_a_host_call(turn, call):
            yield from map(drop, call.frames)


def report_changes_on_success(transcript: Transcript) -> Iterator[Edit]:
    """`file-change` comes when its call succeeds, and says `create` or `delete` where that is what happened."""
    for _, call_id, call in calls_of(transcript):
        fields = call.merged()
        result = call.frame("tool-result")
        changes = list(frames_of(call.frames, "file-change"))
        if not call.reports:
            continue
        if fields.get("status") != "completed" or not result:
            yield from map(drop, changes)
            continue
        located = [place.get("path") for place in objects(fields, "locations")]
        moved = result if call.frame("tool-approval-request") else None
        for line in changes:
            event = line.msg["event"]
            if fields.get("kind") == "delete":
                event = "delete"
            elif event == "modify" and line.msg["path"] in located and _creates(call, line.msg["path"]):
                event = "create"
            yield change(line, before=moved, event=event)
        if fields.get("kind") == "delete":
            deletion = {"type": "file-change", "event": "delete", "harnessMetadata": {"acp": {"toolCallId": call_id}}}
            shown = [line.msg["path"] for line in changes]
            yield from (add(result, deletion | {"path": path}) for path in located if path not in shown)


def _creates(call: RecordedCall, path: str) -> bool:
    return any(diff.get("path") == path and diff.get("oldText") is None for diff in call.diffs())


def describe_calls_when_shown(transcript: Transcript) -> Iterator[Edit]:
    """A candidate frame may describe its call as it was at another update."""
    for turn, _, call in calls_of(transcript):
        candidate = call.frame(CANDIDATE)
        if not candidate or not (call.requests or turn.start.get("tools")):
            continue
        recorded = as_object(candidate.msg, "toolCall")
        states = [call.merged(line) for line in call.reports] + call.reported()
        choices = [{"title": recorded.get("title")} | _described(state) for state in states]
        if recorded in choices:
            at_some_update = one_of(f"{canonical(recorded)} or that call at another update", choices)
            yield change(candidate, toolCall=at_some_update, toolCallId=recorded["toolCallId"])


def keep_announced_inputs(transcript: Transcript) -> Iterator[Edit]:
    """A call that awaits approval has the input that the agent announced for it."""
    for _, _, call in calls_of(transcript):
        shown = call.frame("tool-call")
        if shown and shown.msg["input"] == "{}" and call.requests and "rawInput" not in call.reports[call.requests[0]]:
            yield change(shown, input=canonical(call.merged(call.requests[0]).get("rawInput", {})))


def cancel_open_mcp_calls(transcript: Transcript) -> Iterator[Edit]:
    """A host tool call that the turn outlives gets an error result."""
    answered = {line.msg.get("id") for line in sent(transcript.lines, "mcp>agent")}
    result = including({"isError": True, "content": [{"type": "text", "text": CUT_OFF}]})
    for turn in turns_of(transcript):
        for line in sent(turn.lines, "agent>mcp"):
            if turn.end and line.msg.get("method") == "tools/call" and line.msg.get("id") not in answered:
                yield add(turn.end, {"jsonrpc": "2.0", "id": line.msg.get("id"), "result": result}, "mcp>agent")
