"""The client uses only what the agent advertised, and serves what it advertised itself."""

from collections.abc import Iterator

from conformance.acp.clients.rules.handshake import with_offer
from conformance.acp.findings import Finding, judged, passed
from conformance.acp.shapes import advertised
from conformance.acp.traffic import LOAD, PROMPT, RESUME, Traffic, TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import JsonObject, as_object, as_string, dig, objects
from harness.protocol.jsonrpc import METHOD_NOT_FOUND

_OPENING = ("session/new", LOAD, RESUME)
_SESSION = {1: "sessionCapabilities", 2: "session"}
_PROMPT = {1: "promptCapabilities", 2: "session.prompt"}
_MCP = {1: "mcpCapabilities", 2: "session.mcp"}
_OPTIONAL_METHODS = {
    1: {
        LOAD: "loadSession",
        RESUME: "sessionCapabilities.resume",
        "session/close": "sessionCapabilities.close",
        "session/list": "sessionCapabilities.list",
        "session/delete": "sessionCapabilities.delete",
        "session/fork": "sessionCapabilities.fork",
        "session/set_title": "sessionCapabilities.title",
        "logout": "auth.logout",
        "auth/status": "auth.status",
    },
    2: {"session/delete": "session.delete", "session/set_title": "session.title", "auth/status": "auth.status"},
}
_OPTIONAL_BLOCKS = {"image": "image", "audio": "audio", "resource": "embeddedContext"}
_SERVED = {"fs/read_text_file": "fs.readTextFile", "fs/write_text_file": "fs.writeTextFile"}
_SINGLE_CANCELS = {"tool_call/cancel": "toolCallId", "terminal/cancel": "terminalId"}
_CANCELLABLE = {"tool_call_update": "toolCallId", "terminal_update": "terminalId"}


def _has(offer: JsonObject, version: int, name: str) -> bool:
    return advertised(offer.get("agentCapabilities" if version == 1 else "capabilities"), name)


def _use(id: str, what: str, needed: str, entry: TrafficEntry, offer: JsonObject, version: int) -> Finding:
    detail = f"The client sent {what}, but the agent did not advertise `{needed}`."
    return judged(f"client.capability.{id}", _has(offer, version, needed), detail, entry)


def methods(traffic: Traffic, version: int) -> Iterator[Finding]:
    """`capability.methods`: an optional method is called only on an agent that advertised it."""
    optional = _OPTIONAL_METHODS[version]
    for entry, offer in with_offer(traffic):
        if needed := optional.get(entry.method):
            yield _use("methods", entry.method, needed, entry, offer, version)
        elif entry.method == PROMPT and not any(_has(offer, version, name) for name in optional.values()):
            yield passed("client.capability.methods")


def session_settings(traffic: Traffic, version: int) -> Iterator[Finding]:
    """`capability.session-settings`, `.mcp`: a session is opened only with what the agent advertised."""
    for entry, offer in with_offer(traffic):
        if entry.method not in _OPENING:
            continue
        for name in ("systemPrompt", "additionalDirectories"):
            if entry.params.get(name):
                yield _use("session-settings", f"`{name}`", f"{_SESSION[version]}.{name}", entry, offer, version)
        for server in objects(entry.params, "mcpServers"):
            transport = as_string(server, "type")
            if transport in (("http", "sse") if version == 1 else ("http", "stdio")):
                what = f"an MCP server of the type {transport}"
                yield _use("mcp", what, f"{_MCP[version]}.{transport}", entry, offer, version)


def content(traffic: Traffic, version: int) -> Iterator[Finding]:
    """`capability.content`: a prompt holds only the kinds of block that the agent advertised."""
    for entry, offer in with_offer(traffic):
        if entry.method != PROMPT:
            continue
        for block in objects(entry.params, "prompt"):
            kind = as_string(block, "type")
            if kind in _OPTIONAL_BLOCKS:
                needed = f"{_PROMPT[version]}.{_OPTIONAL_BLOCKS[kind]}"
                yield _use("content", f"a block of the type {kind}", needed, entry, offer, version)
            elif kind == "resource_link" and not _has(offer, version, f"{_PROMPT[version]}.embeddedContext"):
                yield passed("client.capability.content")


def served(traffic: Traffic, version: int) -> Iterator[Finding]:
    """`capability.served`: a method that the client advertised does not get -32601."""
    capabilities: JsonObject = {}
    for entry in traffic.entries:
        if entry.method == "initialize" and entry.sender == "client":
            capabilities = as_object(entry.params, "clientCapabilities" if version == 1 else "capabilities")
        elif entry.sender == "agent" and entry.response and advertised(capabilities, _capability_of(entry)):
            detail = f"The client advertised {entry.method}, but says that it has no such method."
            is_served = entry.response.error_code != METHOD_NOT_FOUND
            yield judged("client.capability.served", is_served, detail, entry, entry.response)


def _capability_of(request: TrafficEntry) -> str:
    if request.method.startswith("terminal/"):
        return "terminal"
    if request.method == "elicitation/create":
        return f"elicitation.{as_string(request.params, 'mode')}"
    return _SERVED.get(request.method, "")


def single_cancels(traffic: Traffic, version: int) -> Iterator[Finding]:
    """`tool.cancel`: a tool call or terminal is cancelled only if it has advertised that. Its end may be on the way."""
    has_advertised: dict[tuple[str, str, str], bool] = {}
    for entry in traffic.entries:
        if key := _CANCELLABLE.get(entry.update_kind):
            item = entry.session, key, as_string(entry.update, key)
            has_advertised[item] = has_advertised.get(item) or dig(entry.update, "capabilities", "cancel") is not None
        elif entry.sender == "client" and entry.kind == "request" and (key := _SINGLE_CANCELS.get(entry.method)):
            id = as_string(entry.params, key)
            detail = f"{entry.method} names {quote(id)}, which did not advertise `capabilities.cancel`."
            yield judged("client.tool.cancel", has_advertised.get((entry.session, key, id)), detail, entry)
