"""Rules for what scenarios judge in a live run, and so only a saved log needs."""

from collections import defaultdict
from collections.abc import Iterator

from conformance.acp.findings import Finding, failed, judged, passed
from conformance.acp.rules.replays import PastTurn, compare_replay
from conformance.acp.traffic import LOAD, PROMPT, Traffic, TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import dig
from harness.protocol.jsonrpc import INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND


def answers(traffic: Traffic) -> Iterator[Finding]:
    """`rpc.answers`: each request is answered.

    A log may stop at any point, so an open request is a fault only if a later one was answered. For a prompt, which may
    take long, that must be a prompt of the same session.
    """
    next_answered: TrafficEntry | None = None
    next_answered_prompt: dict[str, TrafficEntry] = {}
    for request in reversed(list(traffic.sent_by("client", "request"))):
        if request.response:
            next_answered = request
            if request.method == PROMPT:
                next_answered_prompt[request.session] = request
            yield passed("rpc.answers")
            continue
        later = next_answered_prompt.get(request.session) if request.method == PROMPT else next_answered
        if later:
            yield failed("rpc.answers", f"{request.method} was never answered.", later.response, request)
        else:
            detail = f"The log ends before {request.method} is answered."
            yield Finding("rpc.answers", "not-exercised", detail, remedy="Save the log to its end.", essential=True)


def bad_requests(traffic: Traffic) -> Iterator[Finding]:
    """`rpc.invalid-params`, `rpc.unknown-method`: a request that cannot be served gets the right error."""
    for request in traffic.sent_by("client", "request"):
        if not request.response:
            continue
        if request.method == "session/new" and "cwd" not in request.params:
            yield refusal_of_params(request)
        # An agent may have extensions of its own, so only an answer that has nothing in it gives it away.
        is_empty = request.response.body.get("result") is None
        if request.method.startswith("_") and is_empty and request.response.error_code in (None, METHOD_NOT_FOUND):
            yield refusal_of_method(request)


def refusal_of_method(request: TrafficEntry) -> Finding:
    """Judge the answer to a request for a method that does not exist."""
    answer = request.response.body if request.response else {}
    got = f"the code {quote(dig(answer, 'error', 'code'))}" if "error" in answer else "a result"
    is_right = dig(answer, "error", "code") == METHOD_NOT_FOUND
    return judged("rpc.unknown-method", is_right, f"{quote(request.method)} got {got}.", request, request.response)


def refusal_of_params(request: TrafficEntry) -> Finding:
    """Judge the answer to a request without `cwd`. An agent is free to fill in what is missing."""
    code = dig(request.response_error, "code")
    if request.response_error is None:
        return Finding("rpc.invalid-params", "not-applicable", f"The agent accepts {request.method} without `cwd`.")
    detail = f"{request.method} without `cwd` got the code {quote(code)}."
    is_right = code in (INVALID_PARAMS, INVALID_REQUEST)
    return judged("rpc.invalid-params", is_right, detail, request, request.response)


def replays(traffic: Traffic) -> Iterator[Finding]:
    """The `load.*` requirements of `compare_replay`, for each session whose whole life is in the log."""
    whole = {entry.session for entry in traffic.results("session/new")}
    past: dict[str, list[PastTurn]] = defaultdict(list)
    for entry in traffic.calls(PROMPT, LOAD):
        if entry.method == PROMPT and entry.stop_reason == "end_turn":
            past[entry.session].append(PastTurn.as_received(entry))
        elif entry.method == PROMPT:
            whole.discard(entry.session)  # an agent may keep or drop a turn that was cut short
        elif entry.session in whole and past[entry.session] and entry.response and not entry.response.error:
            yield from compare_replay(past[entry.session], entry)
