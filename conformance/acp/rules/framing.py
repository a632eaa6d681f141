"""Lines, and JSON-RPC 2.0."""

from collections.abc import Iterator

from conformance.acp.findings import Finding, failed, passed
from conformance.acp.traffic import Party, Traffic, TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import dig


def lines(traffic: Traffic) -> Iterator[Finding]:
    """`transport.stdout`, `transport.utf8`: each line of standard output is a JSON-RPC message in UTF-8."""
    sent = list(traffic.sent_by("agent", "request", "notification", "response", "stray"))
    if sent:
        yield from map(passed, ("transport.stdout", "transport.utf8"))
    for entry in sent:
        if entry.bad_encoding:
            yield failed("transport.utf8", "A line on standard output is not valid UTF-8.", entry)
    if stray := next(traffic.sent_by("agent", "stray"), None):
        detail = f"This line on standard output is not a JSON-RPC message: {quote(stray.body)}"
        yield Finding("transport.stdout", "fail", detail, [stray], "Write logs to standard error.")


def envelopes(traffic: Traffic, sender: Party = "agent") -> Iterator[Finding]:
    """`rpc.envelope`: each message has the members that JSON-RPC 2.0 demands, of the right types."""
    for entry in traffic.sent_by(sender, "request", "notification", "response"):
        fault = _envelope_fault(entry)
        yield failed("rpc.envelope", fault, entry) if fault else passed("rpc.envelope")


def _envelope_fault(entry: TrafficEntry) -> str:
    body = entry.body
    if body.get("jsonrpc") != "2.0":
        return 'A message lacks "jsonrpc": "2.0".'
    if type(body.get("id")) not in (int, float, str, type(None)):
        return "An id is neither a number nor a string."
    if entry.kind == "request" and entry.version == 2 and type(body["id"]) not in (int, str):
        return "The id of a request is neither an integer nor a string."
    if entry.kind != "response":
        if not isinstance(body["method"], str):
            return "A method name is not a string."
        return "A call carries a result or an error." if "result" in body or "error" in body else ""
    if ("result" in body) == ("error" in body):
        return 'A response must have exactly one of "result" and "error".'
    is_error_object = type(entry.error_code) is int and type(dig(entry.error, "message")) is str
    if "error" in body and not is_error_object:
        return 'An error needs an integer "code" and a string "message".'
    return ""


def ids(traffic: Traffic, sender: Party = "agent") -> Iterator[Finding]:
    """`rpc.response-id`, `.notification-reply`, `.request-id`: responses match requests, and open ids differ."""
    # The other side's latest of each. A response without an id is taken to be an answer to one of them.
    notification = stray = None
    for entry in traffic.entries:
        if entry.receiver == sender and entry.kind == "notification":
            notification = entry
        elif entry.receiver == sender and entry.kind == "stray":
            stray = entry
        elif entry.sender == sender and entry.kind == "response":
            id = entry.body.get("id")
            if entry.request or (id is None and stray):
                yield passed("rpc.response-id")
                if notification:  # the agent has lived to answer something else
                    yield passed("rpc.notification-reply")
            elif id is None and notification:
                detail = f"The notification {quote(notification.method)} got a response."
                yield failed("rpc.notification-reply", detail, notification, entry)
            else:
                yield failed("rpc.response-id", f"No open request has the id {quote(id)} of this response.", entry)
    if len(list(traffic.sent_by(sender, "request"))) > 1:
        yield passed("rpc.request-id")
    for first, second in traffic.id_clashes:
        if second.sender == sender:
            yield failed("rpc.request-id", f"Two open requests have the id {quote(second.body['id'])}.", first, second)
