"""The faults that can be switched on. Each is named for the requirement that it breaks, with `:` before a variant.

A fault that changes one outgoing message goes in `_EDITS`. Any other is listed in `_IN_BEHAVIOUR`, and the agent's code
asks `has_fault` at the place where it should misbehave.
"""

import sys
from collections.abc import Callable
from typing import Any

from harness._util.json_values import JsonObject

_Change = Callable[[Any], object]

_of_version: dict[int, set[str]] = {1: set(), 2: set()}
_switched_on: set[str] = set()


def _replace(key: str, old: str, new: str | None) -> _Change:
    """Where `key` has the value `old`, give it `new`, or remove it if that is None."""

    def change(payload: JsonObject) -> None:
        if payload.get(key) != old:
            return
        if new is None:
            del payload[key]
        else:
            payload[key] = new

    return change


def _in_each(key: str, **fields: object) -> _Change:
    """Set `fields` in each item of the list under `key`."""

    def change(payload: JsonObject) -> None:
        for item in payload[key]:
            item.update(fields)

    return change


def _misaddress_usage(params: JsonObject) -> None:
    if "used" in params["update"]:
        params["sessionId"] = "x"


def _clear_when_completed(params: JsonObject) -> None:
    if params["update"].get("status") == "completed":
        params["update"] = params["update"] | {"content": []}


def _reverse_diffs(call: JsonObject) -> None:
    for diff in call["content"]:
        diff.update(oldText=diff["newText"], newText="")


# Each of these changes one kind of result, request or update on its way out.
_EDITS: dict[str, tuple[str, _Change]] = {
    "schema.valid": ("tool_call", lambda call: call.update(kind="shell")),
    "schema.valid:stop-reason": ("session/prompt", lambda result: result.update(stopReason="done")),
    "schema.custom-fields": ("session/new", lambda result: result.update(models=[])),
    "schema.custom-fields:nested": ("agent_message_chunk", lambda chunk: chunk["content"].update(language="en")),
    "extension.trace-keys": ("session/prompt", lambda result: result.update(_meta={"traceparent": "mine"})),
    "path.absolute": ("tool_call", _in_each("locations", path="a.txt")),
    "path.line-numbers": ("tool_call", _in_each("locations", line=0)),
    "initialize.agent-info": ("initialize", lambda result: result.pop("agentInfo")),
    "session.known-id": ("session/update", _misaddress_usage),
    "tool.announced": ("tool_call", lambda call: call.update(sessionUpdate="tool_call_update")),
    "tool.in-progress": ("tool_call_update", _replace("status", "in_progress", "pending")),
    "tool.final-status": ("tool_call_update", _replace("status", "completed", None)),
    "tool.true-status": ("tool_call_update", _replace("status", "failed", "completed")),
    "tool.output": ("tool_call_update", lambda update: update.pop("content", None)),
    "tool.output:cleared": ("session/update", _clear_when_completed),
    "tool.output-in-meta": ("tool_call_update", lambda u: u.update(_meta={"output": u.pop("content", None)})),
    "tool.diff": ("tool_call", _reverse_diffs),
    "tool.diff:always-new": ("tool_call", _in_each("content", oldText=None)),
    "tool.diff:path": ("tool_call", _in_each("content", path="/elsewhere.txt")),
    "tool.locations": ("tool_call", _in_each("locations", path="/elsewhere.txt")),
    "terminal.known": ("tool_call", lambda call: call["content"].append({"type": "terminal", "terminalId": "mine"})),
    "permission.tool-call": (
        "session/request_permission",
        lambda params: params["toolCall"].update(toolCallId="other"),
    ),
    "permission.options": ("session/request_permission", lambda params: params["options"].append(params["options"][0])),
    "turn.text": ("agent_message_chunk", lambda c: c["content"].update(text=c["content"]["text"].strip())),
    "turn.stop-reason": ("session/prompt", _replace("stopReason", "max_tokens", "end_turn")),
    "cancel.stop-reason": ("session/prompt", _replace("stopReason", "cancelled", "end_turn")),
    "mode.current": ("session/new", lambda result: result["modes"].update(currentModeId="turbo")),
    "config.set": ("session/set_config_option", lambda result: result["configOptions"].pop(0)),
    "config.default": ("session/new", lambda result: result["configOptions"][0].update(currentValue="unlisted")),
    "config.category": ("session/new", lambda result: result["configOptions"][0].update(category="brains")),
    "list.sessions": ("session/list", lambda result: result["sessions"].clear()),
    "session.title": ("session/list", _in_each("sessions", title="Mine")),
    "plan.complete": ("plan", lambda plan: plan["entries"].pop()),
    "elicitation.url": ("elicitation/create", lambda params: params.update(url="http://example.com/ask")),
}

# The agent's code asks `has_fault` for these.
_IN_BEHAVIOUR = """
    transport.stdout transport.stdout:on-exit transport.stdout:flood transport.utf8
    rpc.envelope rpc.response-id rpc.notification-reply rpc.request-id rpc.unknown-method rpc.invalid-params
    rpc.answers rpc.answers:exit rpc.answers:flood rpc.answers:bad-params
    extension.prefix extension.unknown-notification
    initialize.answer initialize.answer:silent initialize.version
    capability.fs capability.terminal capability.elicitation capability.updates capability.boolean-options
    capability.terminal-auth auth.authenticate auth.logout auth.status
    session.new session.unique-id session.cwd session.additional-directories session.isolated session.unknown
    session.system-prompt prompt.text prompt.resource-link prompt.image prompt.audio prompt.embedded-resource
    prompt.delivered prompt.delivered:first-block turn.context turn.model-error turn.late-text turn.late-update
    tool.reported tool.unique-id tool.stays-final tool.effect tool.result permission.respected fs.missing-file
    terminal.released terminal.after-release cancel.stop-reason:error cancel.stop-reason:streams-on cancel.late-update
    cancel.stops-model cancel.stops-tools cancel.next-turn cancel.other-sessions cancel.request
    load.replay load.before-response load.faithful load.tool-calls load.context load.restart
    resume.no-replay resume.context close.cancels list.filter list.cursor delete.removes delete.idempotent
    mode.set config.model config.mode-in-step
    mcp.stdio mcp.stdio:never-lists mcp.http mcp.sse mcp.all-servers plan.reported
    elicitation.declined elicitation.ids
    tool.history tool.history:refused tool.stdin close.stops-tools mcp.on-load mcp.stdio:hidden mcp.stdio:never-calls
    turn.model-outage turn.broken-stream turn.model-error:forgets turn.text:so-far
    tool.history:claims-success tool.result:merged load.context:no-results session.cwd:on-load
"""

NAMES = sorted([*_EDITS, *_IN_BEHAVIOUR.split()])


def switch_on(fault: str, *, version: int) -> None:
    """Have a fault act whenever the connection speaks this protocol version."""
    _of_version[version].add(fault)


def use_faults_of(version: int) -> None:
    """Act on the faults of this protocol version from now on. Those that only v2 has may act on its choice too."""
    _switched_on.clear()
    _switched_on.update(_of_version[version], (fault for fault in _of_version[2] if fault.startswith("v2.")))


def has_fault(fault: str) -> bool:
    """Whether a fault is switched on."""
    return fault in _switched_on


def with_faults(kind: str, payload: Any) -> Any:
    """Change an outgoing payload, in place, as the faults for its method or kind of update demand, and return it."""
    for fault in _switched_on & _EDITS.keys():
        edited_kind, change = _EDITS[fault]
        if edited_kind == kind:
            change(payload)
    return payload


def write(line: bytes) -> None:
    """Write a line to standard output. Most faults of the transport show with the result of `initialize`."""
    if b'"reference-agent"' in line:
        if has_fault("transport.stdout"):
            line = b"Reference agent ready\n" + line
        if has_fault("transport.utf8"):
            line = line.replace(b"Reference", "Référence".encode("latin-1"))
        if has_fault("rpc.envelope"):
            line = line.replace(b'"jsonrpc":"2.0",', b"")
        if has_fault("rpc.response-id"):
            line *= 2
        if has_fault("rpc.request-id"):
            line += b'{"jsonrpc":"2.0","id":"ping","method":"_reference/ping"}\n' * 2
        if has_fault("extension.prefix"):
            line += b'{"jsonrpc":"2.0","method":"reference/ready"}\n'
        while has_fault("transport.stdout:flood"):
            print("y")
    while has_fault("rpc.answers:flood") and b"agent_message_chunk" in line:
        sys.stdout.buffer.write(line)
    sys.stdout.buffer.write(line)
    sys.stdout.buffer.flush()
