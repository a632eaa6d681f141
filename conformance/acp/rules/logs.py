"""What only a saved log needs rules for."""

from collections import defaultdict
from collections.abc import Iterator

from conformance.acp.findings import Finding, broken, judged, kept
from conformance.acp.rules.replays import PastTurn, compare_replay
from conformance.acp.traffic import LOAD, PROMPT, Traffic, TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import dig
from harness.protocol.jsonrpc import INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND


def answers(traffic: Traffic) -> Iterator[Finding]:
    """A log may stop at any point, so an open request is a fault only if a later one like it was answered."""
    overtaking: dict[tuple[bool, str], TrafficEntry] = {}
    for request in reversed(list(traffic.sent_by("client", "request"))):
        queue = (True, request.session) if request.method == PROMPT else (False, "")
        if request.response:
            overtaking[queue] = overtaking[False, ""] = request
            yield kept("rpc.answers")
        elif later := overtaking.get(queue):
            yield broken("rpc.answers", f"{request.method} was never answered.", later.response, request)
        else:
            detail = f"The log ends before {request.method} is answered."
            yield Finding("rpc.answers", "not-exercised", detail, remedy="Save the log to its end.", essential=True)


def bad_requests(traffic: Traffic) -> Iterator[Finding]:
    for request in traffic.sent_by("client", "request"):
        if not request.response:
            continue
        if request.method == "session/new" and "cwd" not in request.params:
            yield refusal_of_params(request)
        # An agent may have extensions of its own, so only an answer that has nothing in it gives it away.
        is_empty = request.response.body.get("result") is None
        if (
            request.method.startswith("_")
            and is_empty
            and dig(request.response.error, "code") in (None, METHOD_NOT_FOUND)
        ):
            yield refusal_of_method(request)


def refusal_of_method(request: TrafficEntry) -> Finding:
    answer = request.response.body if request.response else {}
    got = f"the code {quote(dig(answer, 'error', 'code'))}" if "error" in answer else "a result"
    is_right = dig(answer, "error", "code") == METHOD_NOT_FOUND
    return judged("rpc.unknown-method", is_right, f"{quote(request.method)} got {got}.", request, request.response)


def refusal_of_params(request: TrafficEntry) -> Finding:
    """An agent is free to be lenient and fill in what is missing."""
    code = dig(request.response and request.response.error, "code")
    detail = f"{request.method} without `cwd` got the code {quote(code)}."
    is_right = code in (None, INVALID_PARAMS, INVALID_REQUEST)
    return judged("rpc.invalid-params", is_right, detail, request, request.response)


def replays(traffic: Traffic) -> Iterator[Finding]:
    """Only a session whose whole life is in the log can be compared."""
    whole = {entry.session for entry in traffic.results("session/new")}
    past: dict[str, list[PastTurn]] = defaultdict(list)
    for entry in traffic.calls(PROMPT, LOAD):
        if entry.method == PROMPT and entry.stop_reason == "end_turn":
            past[entry.session].append(PastTurn.as_received(entry))
        elif entry.method == PROMPT:
            whole.discard(entry.session)  # an agent may keep or drop a turn that was cut short
        elif entry.session in whole and past[entry.session] and entry.response and not entry.response.error:
            yield from compare_replay(past[entry.session], entry)
