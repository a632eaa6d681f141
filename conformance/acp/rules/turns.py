"""The order of a turn, a load and a resume."""

from collections.abc import Iterator

from conformance.acp.findings import Finding, failed, judged, passed
from conformance.acp.patches import messages
from conformance.acp.rules.tools import FINAL, tool_calls
from conformance.acp.shapes import background_work
from conformance.acp.traffic import (
    AGENT_TEXT,
    CONVERSATION_UPDATES,
    LOAD,
    MESSAGE_UPDATES,
    PROMPT,
    RESUME,
    USER_TEXT,
    Traffic,
    TrafficEntry,
)
from conformance.core.json_text import quote
from harness.protocol.jsonrpc import REQUEST_CANCELLED


def cancellations(traffic: Traffic) -> Iterator[Finding]:
    """`cancel.stop-reason`, `close.cancels`: a stopped turn ends as `cancelled`.

    Any turn that ends with a stop reason also passes `prompt.text`.
    """
    for prompt in traffic.calls(PROMPT):
        stop = prompt.stopped_by
        response = prompt.ending
        if not response:
            continue
        if prompt.stop_reason != "error" and (prompt.stop_reason or response.update):
            yield passed("prompt.text")
        if prompt.version == 2 and not response.update:  # it was refused, or was a retry: no work of its own began
            continue
        if not stop or (stop.racing and prompt.stop_reason not in ("cancelled", "")):
            continue
        id = "cancel.stop-reason" if stop.method == "session/cancel" else "close.cancels"
        ending = f"the error {quote(response.error)}" if response.error else quote(prompt.stop_reason)
        detail = f"After {stop.method}, the turn ended with {ending}."
        yield judged(id, prompt.stop_reason == "cancelled", detail, stop, response)


def late_updates(traffic: Traffic) -> Iterator[Finding]:
    """`turn.late-update`, `cancel.late-update`, `load.before-response`: the response comes after the conversation.

    Updates of state, such as commands, usage and titles, may come at any time.
    """
    for request in traffic.calls(PROMPT, LOAD):
        # Nothing says that work must have ended by the time that `$/cancel_request` is confirmed.
        if not request.response or request.response.error_code == REQUEST_CANCELLED:
            continue
        late = [entry for entry in _conversation(request) if entry.after]
        id = "turn.late-update"
        if request.method == LOAD:
            id = "load.before-response"
        elif request.stopped_by and request.stop_reason == "cancelled":
            id = "cancel.late-update"
        if late:
            detail = f"{late[0].update_kind} came after the response to {request.method}."
            yield failed(id, detail, request.response, late[0])
        elif id == "cancel.late-update" or _conversation(request):
            yield passed(id)


def late_patches(traffic: Traffic) -> Iterator[Finding]:
    """`cancel.late-update`, `load.before-response` in v2, where new updates may come at any time.

    So only what goes on with a cancelled turn's work is late, and only the user's messages give late history away.
    """
    for request in traffic.calls(PROMPT, RESUME):
        if request.stopped_by and request.stop_reason == "cancelled":
            late = _continuations(request)
            detail = "An update of the cancelled turn came after the turn was reported as idle."
            yield judged("cancel.late-update", not late, detail, request.ending, *late[:1])
        elif request.is_replay and request.response and _conversation(request):
            markers = [entry for entry in request.updates if entry.update_kind == "replay_complete" and entry.during]
            end = markers[-1] if markers else request.response
            late = [entry for entry in _from_user(request.updates) if entry.index > end.index]
            yield judged("load.before-response", not late, "History came after the replay's end.", end, *late[:1])


def _continuations(prompt: TrafficEntry) -> list[TrafficEntry]:
    """The updates after a turn's `idle` that add to one of its messages, or to a call that it left unfinished."""
    late = []
    for message in messages(prompt.updates):
        if message.entries[0].during and message.kind != USER_TEXT:
            late += [entry for entry in message.entries if entry.after and entry.update_kind == message.kind]
    listed = background_work(prompt.ending.update) if prompt.ending else set()
    for call in tool_calls(prompt.updates):
        has_ended = any(entry.during and entry.update.get("status") in FINAL for entry in call.entries)
        if call.turn and not has_ended and ("tool_call", call.id) not in listed:
            late += [entry for entry in call.entries if entry.after]
    return late


def late_text(traffic: Traffic) -> Iterator[Finding]:
    """`turn.late-text`: none of the answer's text comes after the end of the turn."""
    for prompt in traffic.calls(PROMPT):
        if prompt.stop_reason and not prompt.stopped_by:
            texts = [entry for entry in prompt.updates if MESSAGE_UPDATES.get(entry.update_kind) == AGENT_TEXT]
            late = [entry for entry in texts if entry.after]
            detail = "Text of the answer came after the response to session/prompt."
            if prompt.version == 2:
                detail = "Text of the answer came after the turn was reported as idle."
                if len(late) < len(texts) or prompt.stop_reason != "end_turn":  # a new message is then no part of it
                    late = [entry for entry in _continuations(prompt) if entry.update_kind == AGENT_TEXT]
            if texts:
                yield judged("turn.late-text", not late, detail, prompt.ending, *late[:1])


def resumptions(traffic: Traffic) -> Iterator[Finding]:
    """`resume.no-replay`: `session/resume` does not replay the conversation."""
    active: set[str] = set()
    for response in traffic.results(RESUME, "session/new", "session/close"):
        request = response.request
        if request and request.method == RESUME and not request.is_replay:
            # The current plan is state, which a resumed session may report.
            replayed = [entry for entry in _conversation(request) if entry.during and entry.update_kind != "plan"]
            if request.version == 2 and request.session in active:  # whose work may go on meanwhile
                replayed = _from_user(replayed)
            detail = "The agent replayed the conversation before it answered session/resume."
            yield judged("resume.no-replay", not replayed, detail, request, *replayed[:1])
        if response.method == "session/close":
            active.discard(response.session)
        else:
            active.add(response.session)


def _from_user(updates: list[TrafficEntry]) -> list[TrafficEntry]:
    return [entry for entry in updates if MESSAGE_UPDATES.get(entry.update_kind) == USER_TEXT]


def _conversation(request: TrafficEntry) -> list[TrafficEntry]:
    return [entry for entry in request.updates if entry.update_kind in CONVERSATION_UPDATES]
