"""What a client answers to the agent's requests."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from conformance.acp.findings import Finding, failed, judged, passed
from conformance.acp.traffic import PROMPT, Traffic, TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import JsonObject, as_object, as_string, dig, objects
from harness.protocol.jsonrpc import METHOD_NOT_FOUND

PERMISSION = "session/request_permission"
UNKNOWN_METHOD = "_harness/unknown"
"""No client has it."""

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
}


def never_given(traffic: Traffic, version: int) -> Iterator[Finding]:
    """`rpc.answers`, in a log: a request is open while its session's next turn runs to its end."""
    last_prompts = {entry.session: entry for entry in traffic.calls(PROMPT) if entry.stop_reason}
    cancelled = [entry.params.get("requestId") for entry in traffic.calls("$/cancel_request")]
    for request in traffic.sent_by("agent", "request"):
        later = last_prompts.get(request.session)
        may_last = request.method in ("terminal/wait_for_exit", "elicitation/create") or request.body["id"] in cancelled
        if request.response:
            yield passed("client.rpc.answers")
        elif later and later.index > request.index and not may_last:
            yield failed("client.rpc.answers", f"{request.method} was never answered.", later, request)


def unknown_methods(traffic: Traffic, version: int) -> Iterator[Finding]:
    """`rpc.unknown-method`. A client may have extensions of its own, so any other method can only pass."""
    for request in traffic.sent_by("agent", "request"):
        if not request.response or not request.method.startswith("_"):
            continue
        code = request.response.error_code
        if code == METHOD_NOT_FOUND:
            yield passed("client.rpc.unknown-method")
        elif request.method == UNKNOWN_METHOD:
            got = "a result" if request.response.error is None else f"the code {quote(code)}"
            yield failed("client.rpc.unknown-method", f"{quote(request.method)} got {got}.", request, request.response)


def permissions(traffic: Traffic, version: int) -> Iterator[Finding]:
    """`permission.served`, `permission.option`, `cancel.permissions`: the outcome is one that the request allows."""
    uncancelled: dict[str, list[TrafficEntry]] = defaultdict(list)
    for entry in traffic.calls(PERMISSION, "session/cancel"):
        if entry.method != PERMISSION:
            for request in uncancelled.pop(entry.session, []):
                yield from _after_cancel(request, entry)
        elif response := entry.response:
            uncancelled[entry.session].append(entry)
            if response.error is None or response.error_code == METHOD_NOT_FOUND:
                detail = "The client says that it has no such method."
                yield judged("client.permission.served", response.error is None, detail, entry, response)
            if dig(response.result, "outcome", "outcome") == "selected":
                chosen = dig(response.result, "outcome", "optionId")
                offered = [option.get("optionId") for option in objects(entry.params, "options")]
                detail = f"The client selected {quote(chosen)}, but was offered {quote(offered)}."
                yield judged("client.permission.option", chosen in offered, detail, entry, response)


def _after_cancel(request: TrafficEntry, cancel: TrafficEntry) -> Iterator[Finding]:
    response = request.response
    if response and response.index > cancel.index and response.error_code != METHOD_NOT_FOUND:
        outcome = dig(response.result, "outcome", "outcome")
        got = f"the outcome {quote(outcome)}" if response.error is None else "an error"
        detail = f"A request that was open at the cancel got {got}."
        yield judged("client.cancel.permissions", outcome == "cancelled", detail, request, cancel, response)


def forms(traffic: Traffic, version: int) -> Iterator[Finding]:
    """`elicitation.form`: an accepted form has each required answer, and each answer is one that its field allows."""
    for request in traffic.calls("elicitation/create"):
        response = request.response
        if request.params.get("mode") != "form" or not response or response.result.get("action") != "accept":
            continue
        schema = as_object(request.params, "requestedSchema")
        answers = as_object(response.result, "content")
        required = schema.get("required")
        wrong = []
        for name in as_object(schema, "properties"):
            if name in answers and not _fits(answers[name], as_object(schema, "properties", name)):
                wrong.append(f"{quote(name)} is {quote(answers[name], 40)}")
            elif name not in answers and isinstance(required, list) and name in required:
                wrong.append(f"{quote(name)} is missing")
        yield judged("client.elicitation.form", not wrong, f"In the answer, {'; '.join(wrong)}.", request, response)


def _fits(value: Any, field: JsonObject) -> bool:
    """Whether a value has its field's type, and is within its choices and bounds. Patterns are the agent's to run."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) not in _TYPES.get(as_string(field, "type"), (type(value),)):
        return False
    choices = field.get("enum") or [choice.get("const") for choice in objects(field, "oneOf")]
    if isinstance(choices, list) and choices and value not in choices:
        return False
    if isinstance(value, str):
        return _is_between(len(value), field.get("minLength"), field.get("maxLength"))
    return type(value) not in (int, float) or _is_between(value, field.get("minimum"), field.get("maximum"))


def _is_between(number: float, least: Any, most: Any) -> bool:
    is_low = type(least) in (int, float) and number < least
    is_high = type(most) in (int, float) and number > most
    return not (is_low or is_high)
