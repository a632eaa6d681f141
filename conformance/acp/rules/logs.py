"""Rules for what scenarios judge in a live run, and so only a saved log needs."""

from collections import defaultdict
from collections.abc import Iterator

from conformance.acp.findings import Finding, failed, judged, passed
from conformance.acp.rules.messages import ABSOLUTE_PATH
from conformance.acp.rules.replays import PastTurn, compare_replay
from conformance.acp.rules.tools import FINAL, PERMISSION, tool_calls
from conformance.acp.traffic import LOAD, PROMPT, RESUME, UNSUPPORTED_VERSION, Traffic, TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import as_string, dig, objects
from harness.protocol.jsonrpc import INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND

_NOT_FOUND = -32002
_LONGEST_KEY = 255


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
    for entry in traffic.calls(PROMPT, LOAD, RESUME):
        if entry.repeats or (entry.method == RESUME and not entry.is_replay):
            continue
        # In v2 an agent need not keep a command that it handled by itself.
        is_command = entry.version == 2 and "".join(PastTurn(entry, []).asked).startswith("/")
        if entry.method == PROMPT and entry.stop_reason == "end_turn" and not is_command:
            past[entry.session].append(PastTurn.as_received(entry))
        elif entry.method == PROMPT:
            whole.discard(entry.session)  # an agent may keep or drop a turn that was cut short
        elif entry.session in whole and past[entry.session] and entry.response and not entry.response.error:
            last = past[entry.session][-1].prompt.ending
            if last and last.index < entry.index:  # v2 can replay a session in the middle of a turn
                yield from compare_replay(past[entry.session], entry)


def open_turns(traffic: Traffic) -> Iterator[Finding]:
    """`state.idle`: a turn of v2 ends. A log may stop at any point, so one that does not leaves it incomplete."""
    for prompt in traffic.calls(PROMPT):
        if prompt.message_id and not prompt.ending:
            detail = "The log ends before a turn is reported as idle."
            yield Finding("state.idle", "not-exercised", detail, remedy="Save the log to its end.", essential=True)


def negotiations(traffic: Traffic) -> Iterator[Finding]:
    """`initialize.version`, `.unsupported`: an agent of v2 chooses no version above the one asked for, and says why."""
    for request in traffic.calls("initialize"):
        asked = request.params.get("protocolVersion")
        response = request.response
        if not response or response.version != 2 or type(asked) is not int:
            continue
        if response.error is None:
            detail = f"Asked for version {asked}, the agent chose 2."
            yield passed("initialize.version") if asked >= 2 else failed("initialize.unsupported", detail, response)
        elif response.error_code == UNSUPPORTED_VERSION:
            supported = dig(response.error, "data", "supported")
            has_data = dig(response.error, "data", "requested") == asked and isinstance(supported, list)
            yield judged("initialize.unsupported", has_data, "The error lacks `requested` or `supported`.", response)
            if has_data and any(type(version) is int and version <= asked for version in supported):
                detail = f"Asked for version {asked}, the agent refused, though it supports {quote(supported)}."
                yield failed("initialize.version", detail, request, response)


def refusals(traffic: Traffic) -> Iterator[Finding]:
    """Each requirement of v2 that some parameters get the error -32602, and the error for an unknown session."""
    for request in traffic.sent_by("client", "request"):
        response = request.response
        if not response:
            continue
        if response.error_code == _NOT_FOUND:
            if request.method == "session/close":
                yield failed("close.unknown", "Closing a session that is not active failed.", request, response)
            elif request.method in (PROMPT, RESUME):
                is_named = dig(response.error, "data", "sessionId") == request.session
                yield judged("session.not-found", is_named, "The error lacks `data.sessionId`.", request, response)
        elif id := _must_refuse(request):
            got = "a result" if response.error is None else f"the code {quote(response.error_code)}"
            yield judged(id, response.error_code == INVALID_PARAMS, f"{request.method} got {got}.", request, response)


def _must_refuse(request: TrafficEntry) -> str:
    """Return the requirement by which no agent may accept the request, if there is one."""
    key = request.params.get("idempotencyKey")
    if request.method == PROMPT and key is not None and not (isinstance(key, str) and 0 < len(key) <= _LONGEST_KEY):
        return "prompt.key-invalid"
    if request.is_replay and not as_string(request.params, "replayFrom", "type"):
        return "resume.unknown-cursor"
    # A custom kind of cursor or content may be one that the agent knows, so only its refusal tells anything.
    was_refused = request.response_error is not None
    if request.is_replay and was_refused and as_string(request.params, "replayFrom", "type") != "start":
        return "resume.unknown-cursor"
    servers = objects(request.params, "mcpServers")
    names = {as_string(server, "name") for server in servers}
    commands = [as_string(server, "command") for server in servers if server.get("type") == "stdio"]
    return "mcp.invalid" if len(names) < len(servers) or not all(map(ABSOLUTE_PATH.match, commands)) else ""


def outcomes(traffic: Traffic) -> Iterator[Finding]:
    """`permission.unknown-outcome`: a call does not complete on the choice of an option that was not offered."""
    for call in tool_calls(traffic.entries):
        requests = [entry for entry in call.entries if entry.method == PERMISSION]
        answer = requests[-1].response if requests else None
        if answer and dig(answer.result, "outcome", "outcome") == "selected" and call.status in FINAL:
            offered = [option.get("optionId") for option in objects(requests[-1].params, "options")]
            if dig(answer.result, "outcome", "optionId") not in offered:
                detail = "The client chose an option that was not offered, and the call was reported as completed."
                yield judged("permission.unknown-outcome", call.status != "completed", detail, answer, call.entries[-1])
