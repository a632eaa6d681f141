"""The agent uses only what the client advertised. A rule passes only where the agent had cause to break it."""

from collections.abc import Iterator

from conformance.acp.findings import Finding, failed, judged, passed
from conformance.acp.rules.sessions import option_lists
from conformance.acp.rules.tools import tool_calls
from conformance.acp.shapes import advertised
from conformance.acp.traffic import PROMPT, Traffic, TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import as_string, objects

_CAPABILITY_OF_TOOL_KIND = {"read": "fs", "edit": "fs", "execute": "terminal"}
_CAPABILITY_OF_UPDATE = {
    "plan_update": "plan",
    "plan_removed": "plan",
    "notice": "session.notices",
    "compaction_update": "session.compaction",
    "compaction_summary_chunk": "session.compaction",
    "subagent_update": "subagents",
    "session_message": "subagents",
    "session_message_chunk": "subagents",
    "prompt_suggestions_update": "session.promptSuggestions",
    "cursor_update": "session.cursors",
}


def client_methods(traffic: Traffic) -> Iterator[Finding]:
    """`capability.fs`, `.terminal`, `.elicitation`: the agent calls only methods that the client advertised."""
    if not any(traffic.calls("initialize")):
        return
    for entry in traffic.sent_by("agent", "request"):
        if needed := _capability_of_request(entry):
            detail = f"The agent called {entry.method}, but the client did not advertise {quote(needed)}."
            yield judged(
                f"capability.{needed.partition('.')[0]}", advertised(entry.client_capabilities, needed), detail, entry
            )
    # An agent that ran a tool without the client's files or terminals had cause to call for them.
    for call in tool_calls(traffic.entries):
        name = _CAPABILITY_OF_TOOL_KIND.get(call.kind)
        has_run = call.status == "completed" and call.turn and call.turn.method == PROMPT
        if name and has_run and not call.entries[0].client_capabilities.get(name):
            yield passed(f"capability.{name}")


def _capability_of_request(entry: TrafficEntry) -> str:
    if entry.method.startswith("terminal/"):
        return "terminal"
    if entry.method == "elicitation/create" and entry.params.get("mode") in ("form", "url"):
        return f"elicitation.{entry.params['mode']}"
    return {"fs/read_text_file": "fs.readTextFile", "fs/write_text_file": "fs.writeTextFile"}.get(entry.method, "")


def update_kinds(traffic: Traffic) -> Iterator[Finding]:
    """`capability.updates`: an optional kind of update goes only to a client that advertised it."""
    if not any(traffic.calls("initialize")):
        return
    if any(prompt.response and prompt.updates for prompt in traffic.calls(PROMPT)):
        yield passed("capability.updates")
    for entry in traffic.updates(*_CAPABILITY_OF_UPDATE):
        needed = _CAPABILITY_OF_UPDATE[entry.update_kind]
        if not advertised(entry.client_capabilities, needed):
            detail = f"The agent sent {entry.update_kind}, but the client did not advertise {quote(needed)}."
            yield failed("capability.updates", detail, entry)


def boolean_options(traffic: Traffic) -> Iterator[Finding]:
    """`capability.boolean-options`: a boolean config option goes only to a client that advertised them."""
    if not any(traffic.calls("initialize")):
        return
    for entry, options in option_lists(traffic):
        if options and not advertised(entry.client_capabilities, "session.configOptions.boolean"):
            flags = [as_string(option, "id") for option in options if option.get("type") == "boolean"]
            detail = f"The client did not advertise boolean options, but got {quote(flags)}."
            yield judged("capability.boolean-options", not flags, detail, entry)


def auth_methods(traffic: Traffic) -> Iterator[Finding]:
    """`capability.terminal-auth`: signing in through a terminal is listed only for a client that advertised it."""
    for entry in traffic.results("initialize"):
        if not advertised(entry.client_capabilities, "auth.terminal"):
            names = [as_string(m, "id") for m in objects(entry.result, "authMethods") if m.get("type") == "terminal"]
            detail = f"The client did not advertise `auth.terminal`, but was offered {quote(names)}."
            yield judged("capability.terminal-auth", not names, detail, entry)
