"""The life of each terminal."""

from collections.abc import Iterator

from conformance.acp.findings import Finding, judged
from conformance.acp.shapes import advertised
from conformance.acp.traffic import LOAD, Traffic, TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import as_object, as_string, objects


def life_cycles(traffic: Traffic) -> Iterator[Finding]:
    """`terminal.known`, `.after-release`, `.released`: a terminal is created, then used, then released."""
    created: dict[str, TrafficEntry] = {}
    released: dict[str, TrafficEntry] = {}
    embedded: set[str] = set()
    for entry in traffic.entries:
        if entry.kind == "response" and entry.method == "terminal/create" and entry.result:
            id = as_string(entry.result, "terminalId")
            created[id] = entry
            released.pop(id, None)
        is_use = entry.kind == "request" and entry.method.startswith("terminal/") and entry.method != "terminal/create"
        named = [as_string(entry.params, "terminalId")] if is_use else _embedded(entry)
        for id in named:
            detail = f"The terminal {quote(id)} did not come from terminal/create."
            yield judged("terminal.known", id in created, detail, entry)
            if id in created and (is_use or id not in embedded):
                detail = f"The terminal {quote(id)} was {'used' if is_use else 'embedded'} after its release."
                yield judged("terminal.after-release", id not in released, detail, released.get(id), entry)
            if entry.method == "terminal/release":
                released.setdefault(id, entry)
            elif not is_use:
                embedded.add(id)
    for id, response in created.items():
        turn = response.request.during if response.request else None
        if id in released or (turn and turn.response):
            detail = f"The terminal {quote(id)} was never released."
            yield judged("terminal.released", id in released, detail, response.request, response)


def _embedded(entry: TrafficEntry) -> list[str]:
    """Return the terminals that a message shows inside a tool call."""
    # A replay may show the terminals of an earlier connection to a client that has terminals.
    if entry.during and entry.during.method == LOAD and advertised(entry.client_capabilities, "terminal"):
        return []
    content = objects(entry.update or as_object(entry.params, "toolCall"), "content")
    return [as_string(item, "terminalId") for item in content if item.get("type") == "terminal"]
