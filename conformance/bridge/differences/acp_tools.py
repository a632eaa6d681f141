"""Corrections to the tool calls and permissions of an ACP recording."""

from collections.abc import Iterator

from conformance.bridge.compare.diff import Like, containing, including
from conformance.bridge.differences.acp_turn import CANDIDATE, AcpTurn, RecordedCall, turns_of
from conformance.bridge.differences.edits import Edit, Insert, add_frame, change, drop
from conformance.bridge.transcript.format import Line, Transcript, frames_of
from conformance.core.json_text import canonical, parsed
from harness._util.json_values import JsonObject, as_object, objects
from harness.adapters.acp.bridge.naming import find_builtin, tool_name
from harness.adapters.acp.bridge.tool_call import ToolCallState

_READS = ("read", "search", "think", "fetch")


_ALLOWED = {"allow-reads": _READS, "allow-edits": (*_READS, "edit", "delete", "move")}


_CANCELLED = {"outcome": {"outcome": "cancelled"}}


_ENDED = ("completed", "failed")


def decide_permissions(transcript: Transcript) -> Iterator[Edit]:
    for turn in turns_of(transcript):
        for call_id, call in turn.calls.items():
            for request in call.requests:
                params = request.msg["params"]
                options = {str(one.get("kind")): one.get("optionId") for one in objects(params, "options")}
                reply = turn.replies.get(request.msg.get("id"))
                if not reply or "allow_once" not in options or (turn.end and request.number > turn.end.number):
                    continue
                allowed = change(reply, result={"outcome": {"outcome": "selected", "optionId": options["allow_once"]}})
                needs_host = _needs_host(turn, call.merged(request))
                if "reject_once" not in options and reply.msg["result"] == _CANCELLED:
                    yield from _refused_by_host(turn, call_id, request, reply) if needs_host else [allowed]
                elif _needs_host(turn, as_object(params, "toolCall")) and not needs_host:
                    for asking in frames_of(call.frames, "tool-approval-request"):
                        yield from (
                            drop(one) for one in turn.lines if one.msg.get("approvalId") == asking.msg["approvalId"]
                        )
                        yield allowed


def _needs_host(turn: AcpTurn, fields: JsonObject) -> bool:
    mode = turn.start.get("permissionMode", "allow-all")
    return bool(turn.start.get("permissionModeMapping")) or (
        mode in _ALLOWED and fields.get("kind") not in _ALLOWED[mode]
    )


def _refused_by_host(turn: AcpTurn, call_id: str, request: Line, reply: Line) -> Iterator[Edit]:
    """The host is asked and says no, which leaves the agent with the reply that it had from upstream."""
    call = turn.calls[call_id]
    shown = list(frames_of(call.frames, CANDIDATE, "tool-call"))
    yield from map(drop, shown)
    yield from (add_frame(reply, frame) for frame in [line.msg for line in shown] or _announcement(turn, call_id))
    approval = {"approvalId": f"approval-{request.number}"}
    yield add_frame(reply, {"type": "tool-approval-request", "toolCallId": call_id} | approval)
    yield Insert(
        reply, Line(reply.number, "host>bridge", {"type": "tool-approval-response", "approved": False} | approval)
    )


def _announcement(turn: AcpTurn, call_id: str) -> Iterator[JsonObject]:
    """The frames for a call that upstream never showed. Its name follows rules that shown calls put to the test."""
    fields = turn.calls[call_id].merged()
    reported = ToolCallState(call_id)
    reported.merge(fields)
    call = {"type": "tool-call", "toolCallId": call_id, "input": canonical(fields.get("rawInput", {}))}
    if builtin := find_builtin(reported, turn.start.get("builtinTools", ())):
        name, native = builtin["toolName"], builtin.get("nativeName", builtin["toolName"])
        yield call | {"toolName": name, "providerExecuted": True} | ({} if native == name else {"nativeName": native})
    else:
        name = tool_name(str(fields.get("name", f"acp_tool_{call_id}")))
        yield {"type": CANDIDATE, "toolCall": {"title": name} | _described(fields)}
        yield call | {"toolName": name, "providerExecuted": True}


def _described(fields: JsonObject) -> JsonObject:
    return {key: value for key, value in fields.items() if key not in ("sessionUpdate", "name")}


def close_open_calls(transcript: Transcript) -> Iterator[Edit]:
    for turn in turns_of(transcript):
        answered = {line.msg["toolCallId"] for line in turn.lines if line.is_command("tool-result")}
        for call_id, call in turn.calls.items():
            if (
                not turn.end
                or call.frame("tool-result")
                or call_id in answered
                or call.merged().get("status") in _ENDED
            ):
                continue
            if shown := call.frame("tool-call"):
                name = shown.msg["toolName"]
            elif _never_began(turn, call):
                *_, last = frames = list(_announcement(turn, call_id))
                yield from (add_frame(turn.end, frame) for frame in frames)
                name = last["toolName"]
            else:
                continue
            result = {"type": "tool-result", "toolCallId": call_id, "toolName": name}
            if as_object(turn.end.msg, "finishReason").get("raw") == "end_turn" and not _was_refused(turn, call):
                yield add_frame(turn.end, result | {"result": including({"status": "unknown"})})
            else:
                yield add_frame(turn.end, result | {"isError": True, "result": including({"error": containing()})})


def _was_refused(turn: AcpTurn, call: RecordedCall) -> bool:
    asked = {line.msg["approvalId"] for line in frames_of(call.frames, "tool-approval-request")}
    answers = (line.msg for line in turn.lines if line.is_command("tool-approval-response"))
    return any(answer["approvalId"] in asked and not answer["approved"] for answer in answers)


def _never_began(turn: AcpTurn, call: RecordedCall) -> bool:
    """Whether upstream was still waiting to show the call: it was pending, or a built-in that lacked its input."""
    if not call.reports or (turn.end and call.reports[0][0].number > turn.end.number) or _host_twin(turn, call):
        return False
    if len(call.requests) == len(call.reports) and "allow_once" not in canonical([line.msg for line in call.requests]):
        return False
    return call.merged().get("status", "pending") == "pending" or bool(turn.start.get("builtinTools"))


def _host_twin(turn: AcpTurn, call: RecordedCall) -> bool:
    """Whether the call names a host tool that was called with the same input."""
    said = canonical([fields for _, fields in call.reports])
    asked = (line.msg for line in frames_of(turn.lines, "tool-call") if not line.msg.get("providerExecuted"))
    return "ai-sdk-harness-" in said and any(
        m["toolName"] in said and canonical(parsed(m["input"])) in said for m in asked
    )


def show_host_calls_once(transcript: Transcript) -> Iterator[Edit]:
    for turn in turns_of(transcript):
        for call in turn.calls.values():
            if call.reports and call.frames and not call.frame("tool-approval-request") and _host_twin(turn, call):
                yield from map(drop, call.frames)


def report_changes_on_success(transcript: Transcript) -> Iterator[Edit]:
    for turn in turns_of(transcript):
        for call_id, call in turn.calls.items():
            fields, result = call.merged(), call.frame("tool-result")
            changes = list(frames_of(call.frames, "file-change"))
            if fields.get("status") != "completed" or not result:
                yield from map(drop, changes if call.reports else ())
                continue
            items = [item for _, given in call.reports for item in objects(given, "content")]
            created = [item.get("path") for item in items if item.get("type") == "diff" and item.get("oldText") is None]
            located = [place.get("path") for place in objects(fields, "locations")]
            asked = call.frame("tool-approval-request")
            for line in changes:
                event = "delete" if fields.get("kind") == "delete" else line.msg["event"]
                if event == "modify" and line.msg["path"] in created and line.msg["path"] in located:
                    event = "create"
                if asked:
                    yield from (drop(line), add_frame(result, line.msg | {"event": event}, line.number))
                else:
                    yield change(line, event=event)
            for path in located if fields.get("kind") == "delete" else ():
                if all(line.msg["path"] != path for line in changes):
                    metadata = {"acp": {"toolCallId": call_id}}
                    yield add_frame(
                        result, {"type": "file-change", "path": path, "event": "delete", "harnessMetadata": metadata}
                    )


def describe_calls_when_shown(transcript: Transcript) -> Iterator[Edit]:
    """A candidate is a snapshot. Any moment's will do, if the recorded one is of some moment too."""
    for turn in turns_of(transcript):
        for call in turn.calls.values():
            candidate = call.frame(CANDIDATE)
            if not candidate or not (call.requests or turn.start.get("tools")):
                continue
            recorded = as_object(candidate.msg, "toolCall")
            moments = [call.merged(line) for line, _ in call.reports] + [fields for _, fields in call.reports]
            defaults = {"title": recorded.get("title")}
            snapshots = [defaults | _described(moment) for moment in moments]
            if recorded in snapshots:
                like = Like(f"{canonical(recorded)} or that call at another moment", snapshots.__contains__)
                yield change(candidate, toolCall=like, toolCallId=recorded["toolCallId"])


def keep_announced_inputs(transcript: Transcript) -> Iterator[Edit]:
    for turn in turns_of(transcript):
        for call in turn.calls.values():
            shown = call.frame("tool-call")
            for request in call.requests[:1] if shown and shown.msg["input"] == "{}" else ():
                if shown and "rawInput" not in as_object(request.msg, "params", "toolCall"):
                    yield change(shown, input=canonical(call.merged(request).get("rawInput", {})))


def cancel_open_mcp_calls(transcript: Transcript) -> Iterator[Edit]:
    answered = {line.msg.get("id") for line in transcript.lines if line.dir == "mcp>agent"}
    for turn in turns_of(transcript):
        for line in turn.lines:
            if (
                turn.end
                and line.dir == "agent>mcp"
                and line.msg.get("method") == "tools/call"
                and line.msg.get("id") not in answered
            ):
                reply = {"jsonrpc": "2.0", "id": line.msg.get("id"), "result": including({"isError": True})}
                yield Insert(turn.end, Line(line.number, "mcp>agent", reply))
