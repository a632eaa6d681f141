"""In ACP v2: the states that a session reports, and how it is resumed and closed."""

from collections import defaultdict
from collections.abc import Iterator

from conformance.acp.findings import Finding, failed, judged, passed
from conformance.acp.patches import TERMINAL_UPDATES
from conformance.acp.rules.tools import FINAL, PERMISSION, call_fields, tool_calls
from conformance.acp.shapes import background_work
from conformance.acp.traffic import AGENT_OUTPUT, PROMPT, RESUME, STATE, Traffic, TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import as_string

_CLOSE = "session/close"


def turns(traffic: Traffic) -> Iterator[Finding]:
    """`state.running`, `state.idle`, `state.stop-reason`: work is reported when it starts, and with why it ended."""
    for prompt in traffic.calls(PROMPT):
        idle = prompt.ending
        if not idle or not idle.update:
            continue
        yield passed("state.idle")
        if not prompt.stopped_by:  # for which `cancel.stop-reason` demands more
            yield judged("state.stop-reason", prompt.stop_reason, "The turn ended without a stop reason.", idle)
        updates = [entry for entry in prompt.updates if entry.during]
        output = [entry for entry in updates if entry.update_kind in AGENT_OUTPUT]
        if prompt.state != "idle" or idle.during is not prompt or (prompt.stopped_by and not output):
            continue
        starts = [entry for entry in updates if _state(entry) in ("running", "requires_action")]
        if not starts:
            yield failed("state.running", "The turn ended, and was never reported as running.", prompt, idle)
        else:
            detail = "The turn was reported as running only after all of its output."
            yield judged("state.running", not output or starts[0].index < output[-1].index, detail, starts[0])


def waiting(traffic: Traffic) -> Iterator[Finding]:
    """`state.requires-action`, `state.running-again`: a wait for the user is reported, and so is its end."""
    asked: dict[TrafficEntry, list[TrafficEntry]] = defaultdict(list)
    for request in traffic.calls(PERMISSION, "elicitation/create"):
        if request.during and request.during.ending and request.during.method == PROMPT:
            asked[request.during].append(request)
    for prompt, requests in asked.items():
        updates = [entry for entry in prompt.updates if entry.during]
        is_reported = any(_state(entry) == "requires_action" for entry in updates)
        # With more calls than one, or with work in the background, other work may have gone on.
        is_blocked = len(tool_calls(updates)) <= 1 and not any(background_work(entry.update) for entry in updates)
        if requests[0].method == PERMISSION and (is_reported or is_blocked):
            detail = "The turn waited for a permission, and was never reported as `requires_action`."
            yield judged("state.requires-action", is_reported, detail, requests[0])
        yield from _resumptions(updates, requests)


def _resumptions(updates: list[TrafficEntry], requests: list[TrafficEntry]) -> Iterator[Finding]:
    progress: list[TrafficEntry] = []
    for entry in updates:
        if entry.state != "requires_action":
            continue
        if entry.update_kind == "tool_call_update" and entry.update.get("status") == "completed":
            progress.append(entry)
        elif _state(entry) == "running":
            progress.clear()
            yield passed("state.running-again")
        elif _state(entry) == "idle" and progress:
            answer = requests[-1].response
            if answer and answer.index < progress[-1].index:
                detail = "A tool ran after the user's answer, and the state stayed `requires_action`."
                yield failed("state.running-again", detail, answer, progress[-1])


def background(traffic: Traffic) -> Iterator[Finding]:
    """`state.background`: the list is in every state update. Its items are known, and stay until they end."""
    last: dict[str, TrafficEntry] = {}
    has_ended: dict[str, dict[tuple[str, str], bool]] = defaultdict(dict)
    for entry in traffic.sent_by("agent", "notification", "request", "response"):
        known = has_ended[entry.session]
        if entry.method == _CLOSE:
            last.pop(entry.session, None)
        elif entry.update_kind == STATE:
            yield from _background(entry, last.get(entry.session), known)
            if entry.update.get("background") is not None:
                last[entry.session] = entry
        elif entry.update_kind in TERMINAL_UPDATES:
            item = "terminal", as_string(entry.update, "terminalId")
            known[item] = known.get(item, False) or entry.update.get("exitStatus") is not None
        elif call := call_fields(entry):
            item = "tool_call", as_string(call, "toolCallId")
            known[item] = known.get(item, False) or call.get("status") in FINAL


def _background(
    entry: TrafficEntry, before: TrafficEntry | None, has_ended: dict[tuple[str, str], bool]
) -> Iterator[Finding]:
    if entry.update.get("background") is None:
        if before:
            yield failed(
                "state.background", "An earlier state update had `background`, and this has none.", before, entry
            )
        return
    listed = background_work(entry.update)
    for kind, id in sorted(listed - has_ended.keys()):
        yield failed("state.background", f"The {kind} {quote(id)} is listed before it was announced.", entry)
    earlier = background_work(before.update) if before else set()
    for kind, id in sorted(earlier - listed):
        # A call is no longer listed once its only work is a terminal that is.
        is_replaced = kind == "tool_call" and any(other == "terminal" for other, _ in listed)
        detail = f"The {kind} {quote(id)} left the list before its end was reported."
        yield judged("state.background", has_ended.get((kind, id), True) or is_replaced, detail, before, entry)
    if before:
        yield passed("state.background")


def resumptions(traffic: Traffic) -> Iterator[Finding]:
    """`resume.state`, `replay.marker`: a resume sends the replay, its marker, the state and the response, in order."""
    for request in traffic.calls(RESUME):
        response = request.response
        if not response or response.error is not None:
            continue
        markers = [entry for entry in request.updates if entry.update_kind == "replay_complete"]
        if request.is_replay:
            in_time = [marker for marker in markers if marker.during]
            detail = f"`replay_complete` came {len(in_time)} times before the response, and {len(markers)} in all."
            yield judged("replay.marker", len(markers) == len(in_time) == 1, detail, request, *markers, response)
        elif markers:
            yield failed("replay.marker", "`replay_complete` came, but no replay was asked for.", request, markers[0])
        # The schema puts the state after the replayed history, which leaves it free to precede the marker.
        history = [entry for entry in request.updates if entry.update_kind in AGENT_OUTPUT and entry.during]
        replayed = [entry.index for entry in history if markers and entry.index < markers[0].index]
        states = [entry for entry in request.updates if entry.update_kind == STATE and entry.during]
        is_sent = states and states[-1].index > max(replayed, default=0)
        detail = "No state update came after the replay, if any, and before the response."
        yield judged("resume.state", is_sent, detail, request, response)


def closings(traffic: Traffic) -> Iterator[Finding]:
    """`close.idle-first`, `close.silent`: a close ends the turn before it is answered, and nothing follows."""
    for prompt in traffic.calls(PROMPT):
        close = prompt.stopped_by
        answer = close.response if close and close.method == _CLOSE else None
        if answer and answer.error is None and prompt.message_id:
            is_first = prompt.ending and prompt.ending.index < answer.index
            detail = "The close was answered before the turn that it ended was reported as idle."
            yield judged("close.idle-first", is_first, detail, prompt.ending, answer)
    closed: dict[str, TrafficEntry] = {}
    active = set()
    for entry in traffic.entries:
        is_result = entry.kind == "response" and entry.error is None
        if entry.method in (RESUME, "session/new"):
            closed.pop(entry.session, None)
            active.add(entry.session)
        elif entry.method == _CLOSE and is_result:
            closed[entry.session] = entry
            if entry.session in active:
                yield passed("close.silent")
        elif entry.sender == "agent" and entry.kind != "response" and entry.session and entry.session in closed:
            detail = f"{entry.update_kind or entry.method} came after the session was closed."
            yield failed("close.silent", detail, closed[entry.session], entry)


def _state(entry: TrafficEntry) -> str:
    return as_string(entry.update, "state") if entry.update_kind == STATE else ""
