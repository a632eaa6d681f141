"""The order of a turn, a load and a resume."""

from collections.abc import Iterator

from conformance.acp.findings import Finding, failed, judged, passed
from conformance.acp.traffic import AGENT_TEXT, CONVERSATION_UPDATES, LOAD, PROMPT, RESUME, Traffic, TrafficEntry
from conformance.core.json_text import quote
from harness.protocol.jsonrpc import REQUEST_CANCELLED


def cancellations(traffic: Traffic) -> Iterator[Finding]:
    """`cancel.stop-reason`, `close.cancels`: a stopped turn ends as `cancelled`.

    Any turn that ends with a stop reason also passes `prompt.text`.
    """
    for prompt in traffic.calls(PROMPT):
        stop = prompt.stopped_by
        response = prompt.response
        if not response:
            continue
        if prompt.stop_reason:
            yield passed("prompt.text")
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


def late_text(traffic: Traffic) -> Iterator[Finding]:
    """`turn.late-text`: none of the answer's text comes after the response to the prompt."""
    for prompt in traffic.calls(PROMPT):
        if prompt.stop_reason and not prompt.stopped_by:
            chunks = [entry for entry in prompt.updates if entry.update_kind == AGENT_TEXT]
            late = [entry for entry in chunks if entry.after]
            if chunks:
                detail = "Text of the answer came after the response to session/prompt."
                yield judged("turn.late-text", not late, detail, prompt.response, *late[:1])


def resumptions(traffic: Traffic) -> Iterator[Finding]:
    """`resume.no-replay`: `session/resume` does not replay the conversation."""
    for response in traffic.results(RESUME):
        if request := response.request:
            # The current plan is state, which a resumed session may report.
            replayed = [entry for entry in _conversation(request) if entry.during and entry.update_kind != "plan"]
            detail = "The agent replayed the conversation before it answered session/resume."
            yield judged("resume.no-replay", not replayed, detail, request, *replayed[:1])


def _conversation(request: TrafficEntry) -> list[TrafficEntry]:
    return [entry for entry in request.updates if entry.update_kind in CONVERSATION_UPDATES]
