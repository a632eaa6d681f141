"""The form of a client's lines and messages, and what each holds."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from conformance.acp.clients.rules.handshake import version_spoken
from conformance.acp.findings import Finding, failed, judged, passed
from conformance.acp.rules import framing
from conformance.acp.rules.messages import ABSOLUTE_PATH, judge_fields, judge_method, part_of, trace_keys
from conformance.acp.schema import SchemaChecker
from conformance.acp.traffic import PROMPT, Traffic, TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import as_object, dig, objects

FLOOD = "flooded the agent"
"""The label of the note that a live connection makes when the client passes a limit."""

_BLOCKS = [{"type": "text", "text": "?"}]
_MASKED_SERVER = ("ai-sdk-harness-tools", "node")  # golden transcripts leave out where Node was installed
_KEYS_OF_VERSION_1 = ("clientInfo", "clientCapabilities")


def lines(traffic: Traffic, version: int) -> Iterator[Finding]:
    """`transport.stdin`, `transport.utf8`: each line to the agent is a JSON-RPC message in UTF-8."""
    for entry in traffic.sent_by("client", "request", "notification", "response", "stray"):
        yield judged("client.transport.utf8", not entry.bad_encoding, "A line is not valid UTF-8.", entry)
        yield passed("client.transport.stdin")
    if stray := next(traffic.sent_by("client", "stray"), None):
        detail = f"This line on the agent's standard input is not a JSON-RPC message: {quote(stray.body)}"
        yield failed("client.transport.stdin", detail, stray)
    for note in traffic.sent_by("client", "note"):
        if note.method == FLOOD:
            yield failed("client.transport.stdin", f"The client {FLOOD}: {note.body}.", note)


def json_rpc(traffic: Traffic, version: int) -> Iterator[Finding]:
    """The rules on envelopes, ids and trace context, which are the same for both sides."""
    for rule in (framing.envelopes, framing.ids, trace_keys):
        yield from _as_client(rule(traffic, "client"))


def schemas(traffic: Traffic, version: int) -> Iterator[Finding]:
    """`schema.valid`, `schema.custom-fields`, `extension.prefix`: each message is one that the schema defines."""
    checker = SchemaChecker(version, "client")
    for entry in traffic.sent_by("client", "request", "notification", "response"):
        yield from _as_client(judge_method(entry, checker, f"an agent of v{version}"))
        definition = checker.methods[entry.kind].get(entry.method)
        is_of_other_version = entry.method == "initialize" and version_spoken(entry) != version
        if definition and entry.error is None and not is_of_other_version:
            value = _without_named_faults(entry, entry.body.get(part_of(entry)), version)
            yield from _as_client(judge_fields(entry, checker.faults(definition, value)))


def _as_client(findings: Iterator[Finding]) -> Iterator[Finding]:
    return (replace(finding, id=f"client.{finding.id}") for finding in findings)


def _without_named_faults(entry: TrafficEntry, value: Any, version: int) -> Any:
    """A message's params or result, without what is excused or has a requirement of its own."""
    if value is None:  # as in the specification's own examples, where the schema has an object with no required field
        return {}
    if not isinstance(value, dict):
        return value
    value = dict(value)
    if entry.method == "initialize" and version == 2:
        value.setdefault("info", {"name": "?", "version": "?"})
        for key in _KEYS_OF_VERSION_1:  # for an agent that steps down
            value.pop(key, None)
    if value.get("prompt") == []:
        value["prompt"] = _BLOCKS
    if dig(value, "systemPrompt", "content") == []:
        value["systemPrompt"] = value["systemPrompt"] | {"content": _BLOCKS}
    return value


def paths(traffic: Traffic, version: int) -> Iterator[Finding]:
    """`path.absolute`: the paths with which sessions are opened and listed are absolute."""
    for entry in traffic.sent_by("client", "request"):
        if not entry.method.startswith("session/"):
            continue
        more = entry.params.get("additionalDirectories")
        named = [("`cwd`", entry.params.get("cwd"))]
        named += [("An additional directory", path) for path in more] if isinstance(more, list) else []
        for server in objects(entry.params, "mcpServers"):
            if (server.get("name"), server.get("command")) != _MASKED_SERVER:
                named.append(("The command of an MCP server", server.get("command")))
        for what, path in named:
            if isinstance(path, str):
                yield judged("client.path.absolute", ABSOLUTE_PATH.match(path), f"{what} is {quote(path)}.", entry)


def contents(traffic: Traffic, version: int) -> Iterator[Finding]:
    """`prompt.not-empty`, `session.system-prompt`: neither kind of prompt is empty, and a system prompt is text."""
    for entry in traffic.sent_by("client", "request"):
        if entry.method == PROMPT:
            yield judged("client.prompt.not-empty", entry.params.get("prompt") != [], "The prompt is empty.", entry)
        elif entry.method.startswith("session/") and (system := as_object(entry.params, "systemPrompt")):
            kinds = [block.get("type") for block in objects(system, "content")]
            detail = f"The system prompt has blocks of the types {quote(kinds)}." if kinds else "It is an empty array."
            yield judged("client.session.system-prompt", kinds and all(k == "text" for k in kinds), detail, entry)
