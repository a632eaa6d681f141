"""What each message holds."""

import re
from collections.abc import Iterator
from typing import Any

from conformance.acp.findings import Finding, failed, judged, passed
from conformance.acp.rules.tools import call_fields, content_in
from conformance.acp.schema import SchemaChecker, SchemaFaults
from conformance.acp.traffic import TOOL_UPDATES, Party, Traffic, TrafficEntry
from conformance.core.json_text import quote
from harness._util.codec import dumps_text
from harness._util.json_values import as_object, as_string, dig, objects

ABSOLUTE_PATH = re.compile(r"/|[A-Za-z]:[\\/]|\\\\")  # a saved log may come from Windows
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_SAFE_URL = re.compile(r"https://[^/@]*(/|$)|http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?(/|$)", re.IGNORECASE)


def schemas(traffic: Traffic) -> Iterator[Finding]:
    """`schema.valid`, `schema.custom-fields`, `extension.prefix`, `.values`: the schema defines each message."""
    checkers = {version: SchemaChecker(version) for version in {entry.version for entry in traffic.entries}}
    for entry in traffic.sent_by("agent", "request", "notification", "response"):
        checker = checkers[entry.version]
        yield from judge_method(entry, checker, "a client")
        definition = checker.methods[entry.kind].get(entry.method)
        if not definition or entry.error is not None:
            continue
        value = entry.body.get(part_of(entry))
        # The specification's own examples answer with null where the schema has an object without required fields.
        faults = checker.faults(definition, {} if value is None else value)
        yield from judge_fields(entry, faults)
        if entry.version == 2 and not faults.invalid:
            values = " and ".join(faults.reserved_values)
            detail = f"In the {part_of(entry)} of {entry.method}, {values}, which ACP does not define."
            yield judged("extension.values", not faults.reserved_values, detail, entry)


def part_of(entry: TrafficEntry) -> str:
    """The member of a message that the schema describes."""
    return "result" if entry.kind == "response" else "params"


def judge_method(entry: TrafficEntry, checker: SchemaChecker, receiver: str) -> Iterator[Finding]:
    """Judge the method of a request or notification from either side."""
    method = entry.method
    if entry.kind == "response" or not method:
        return
    if checker.methods[entry.kind].get(method) or method.startswith(("_", "$/")):
        yield passed("extension.prefix")
    elif method in checker.methods["request"] or method in checker.methods["notification"]:
        yield failed("schema.valid", f"{method} must not be sent as a {entry.kind}.", entry)
    else:
        yield failed("extension.prefix", f"{quote(method)} is not a method that ACP gives {receiver}.", entry)


def judge_fields(entry: TrafficEntry, faults: SchemaFaults) -> Iterator[Finding]:
    """Judge the params or result of a message from either side."""
    where = f"the {part_of(entry)} of {entry.method}"
    if faults.invalid:
        yield failed("schema.valid", f"In {where}, {faults.invalid}.", entry)
        return
    yield passed("schema.valid")
    if faults.custom_fields:
        detail = f"Unknown in {where}: {quote(faults.custom_fields)}."
        yield Finding("schema.custom-fields", "fail", detail, [entry], "Move custom data into `_meta`.")
    else:
        yield passed("schema.custom-fields")


def trace_keys(traffic: Traffic, sender: Party = "agent") -> Iterator[Finding]:
    """`extension.trace-keys`: the keys of `_meta` that are reserved for W3C trace context hold nothing else."""
    for entry in traffic.sent_by(sender, "request", "notification", "response"):
        meta = as_object(entry.params or entry.result, "_meta")
        wrong: list[str] = [key for key in ("tracestate", "baggage") if key in meta and not isinstance(meta[key], str)]
        if "traceparent" in meta and not _TRACEPARENT.match(as_string(meta, "traceparent")):
            wrong.append("traceparent")
        yield judged("extension.trace-keys", not wrong, f"Not W3C trace context in `_meta`: {wrong}.", entry)


def paths(traffic: Traffic) -> Iterator[Finding]:
    """`path.absolute`, `path.line-numbers`: paths are absolute, and lines count from 1."""
    for entry in traffic.sent_by("agent", "request", "notification", "response"):
        for path, line in _paths_in(entry):
            if isinstance(path, str):
                yield judged("path.absolute", ABSOLUTE_PATH.match(path), f"The path {quote(path)} is relative.", entry)
            if isinstance(line, int):
                yield judged("path.line-numbers", line > 0, f"A position in a file is given as line {line}.", entry)


def _paths_in(entry: TrafficEntry) -> Iterator[tuple[Any, Any]]:
    """Each path in a message, with its line if it has one."""
    if entry.update_kind in TOOL_UPDATES or entry.method == "session/request_permission":
        places = objects(call_fields(entry), "locations")
        for diff in content_in(entry, "diff"):
            places = [*places, diff, *objects(diff, "changes")]
        for place in places:
            yield place.get("path"), place.get("line")
            yield place.get("oldPath"), None
        if dig(entry.params, "subject", "type") == "command":
            yield dig(entry.params, "subject", "cwd"), None
    elif entry.update_kind in ("terminal_update", "subagent_update"):
        yield entry.update.get("cwd"), None
    elif dig(entry.update, "plan", "type") == "markdown":
        yield dig(entry.update, "plan", "path"), None
    elif entry.method in ("fs/read_text_file", "fs/write_text_file"):
        yield entry.params.get("path"), entry.params.get("line")
    elif entry.method == "terminal/create":
        yield entry.params.get("cwd"), None
    elif entry.method == "session/list":
        for session in objects(entry.result, "sessions"):
            yield session.get("cwd"), None
            more = session.get("additionalDirectories")
            if isinstance(more, list):
                yield from ((path, None) for path in more)


def elicitations(traffic: Traffic) -> Iterator[Finding]:
    """`elicitation.ids`, `elicitation.url`: open elicitations have distinct ids, and URLs are safe and not in forms."""
    asked: dict[str, TrafficEntry] = {}
    completed: set[TrafficEntry] = set()
    for entry in traffic.calls("elicitation/create", "elicitation/complete"):
        id = as_string(entry.params, "elicitationId")
        earlier = asked.get(id)
        if entry.method == "elicitation/complete":
            yield judged("elicitation.ids", earlier, f"No elicitation has the id {quote(id)}.", entry)
            if earlier:
                completed.add(earlier)
        elif entry.params.get("mode") == "url":
            refused = earlier and earlier.response and dig(earlier.response.result, "action") != "accept"
            is_free = not earlier or earlier in completed or refused
            yield judged("elicitation.ids", is_free, f"Two open elicitations have the id {quote(id)}.", earlier, entry)
            asked[id] = entry
            is_safe = _SAFE_URL.match(as_string(entry.params, "url"))
            yield judged("elicitation.url", is_safe, "The URL does not use HTTPS, or holds a user's name.", entry)
        else:
            shown = [entry.params.get("message"), dig(entry.params, "requestedSchema", "properties")]
            yield judged("elicitation.url", not re.search("https?://", dumps_text(shown)), "A form has a URL.", entry)
