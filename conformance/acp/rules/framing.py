"""Lines, and JSON-RPC 2.0."""

from collections.abc import Iterator

from conformance.acp.findings import Finding, broken, kept
from conformance.acp.traffic import Traffic, TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import dig


def lines(traffic: Traffic) -> Iterator[Finding]:
    sent = list(traffic.sent_by("agent", "request", "notification", "response", "stray"))
    if sent:
        yield from map(kept, ("transport.stdout", "transport.utf8"))
    for entry in sent:
        if entry.bad_encoding:
            yield broken("transport.utf8", "A line on standard output is not valid UTF-8.", entry)
    if stray := next(traffic.sent_by("agent", "stray"), None):
        detail = f"This line on standard output is not a JSON-RPC message: {quote(stray.body)}"
        yield Finding("transport.stdout", "fail", detail, [stray], "Write logs to standard error.")


def envelopes(traffic: Traffic) -> Iterator[Finding]:
    for entry in traffic.sent_by("agent", "request", "notification", "response"):
        fault = envelope_fault(entry)
        yield broken("rpc.envelope", fault, entry) if fault else kept("rpc.envelope")


def envelope_fault(entry: TrafficEntry) -> str:
    body = entry.body
    if body.get("jsonrpc") != "2.0":
        return 'A message lacks "jsonrpc": "2.0".'
    if type(body.get("id")) not in (int, float, str, type(None)):
        return "An id is neither a number nor a string."
    if entry.kind != "response":
        if not isinstance(body["method"], str):
            return "A method name is not a string."
        return "A call carries a result or an error." if "result" in body or "error" in body else ""
    if ("result" in body) == ("error" in body):
        return 'A response must have exactly one of "result" and "error".'
    if "error" in body and (type(dig(entry.error, "code")), type(dig(entry.error, "message"))) != (int, str):
        return 'An error needs an integer "code" and a string "message".'
    return ""


def ids(traffic: Traffic) -> Iterator[Finding]:
    notification = garbage = None
    for entry in traffic.entries:
        if entry.sender == "client" and entry.kind == "notification":
            notification = entry
            yield kept("rpc.notification-reply")
        elif entry.sender == "client" and entry.kind == "stray":
            garbage = entry
        elif entry.sender == "agent" and entry.kind == "request":
            yield kept("rpc.request-id")
        elif entry.sender == "agent" and entry.kind == "response":
            id = entry.body.get("id")
            if entry.request or (id is None and garbage):
                yield kept("rpc.response-id")
            elif id is None and notification:
                detail = f"The notification {quote(notification.method)} got a response."
                yield broken("rpc.notification-reply", detail, notification, entry)
            else:
                yield broken("rpc.response-id", f"No open request has the id {quote(id)} of this response.", entry)
    for first, second in traffic.id_clashes:
        yield broken("rpc.request-id", f"Two open requests have the id {quote(second.body['id'])}.", first, second)
