"""The faults that can be switched on. Each is named for the requirement that it breaks, with `:` before a variant."""

import sys
from collections.abc import Callable
from typing import Any

FAULTS: set[str] = set()

# Each of these changes one kind of result, request or update on its way out.
_EDITS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "schema.valid": ("tool_call", lambda call: call.update(kind="shell")),
    "schema.valid:stop-reason": ("session/prompt", lambda result: result.update(stopReason="done")),
    "schema.custom-fields": ("session/new", lambda result: result.update(models=[])),
    "schema.custom-fields:nested": ("agent_message_chunk", lambda chunk: chunk["content"].update(language="en")),
    "extension.trace-keys": ("session/prompt", lambda result: result.update(_meta={"traceparent": "mine"})),
    "path.absolute": ("tool_call", lambda call: [place.update(path="a.txt") for place in call["locations"]]),
    "path.line-numbers": ("tool_call", lambda call: [place.update(line=0) for place in call["locations"]]),
    "initialize.agent-info": ("initialize", lambda result: result.pop("agentInfo")),
    "session.known-id": ("session/update", lambda params: "used" in params["update"] and params.update(sessionId="x")),
    "tool.announced": ("tool_call", lambda call: call.update(sessionUpdate="tool_call_update")),
    "tool.in-progress": ("tool_call_update", lambda u: u["status"] == "in_progress" and u.update(status="pending")),
    "tool.final-status": ("tool_call_update", lambda u: u["status"] == "completed" and u.pop("status")),
    "tool.true-status": ("tool_call_update", lambda u: u["status"] == "failed" and u.update(status="completed")),
    "tool.output": ("tool_call_update", lambda update: update.pop("content", None)),
    "tool.output-in-meta": ("tool_call_update", lambda u: u.update(_meta={"output": u.pop("content", None)})),
    "tool.diff": (
        "tool_call",
        lambda call: [diff.update(oldText=diff["newText"], newText="") for diff in call["content"]],
    ),
    "terminal.known": ("tool_call", lambda call: call["content"].append({"type": "terminal", "terminalId": "mine"})),
    "permission.tool-call": (
        "session/request_permission",
        lambda params: params["toolCall"].update(toolCallId="other"),
    ),
    "permission.options": ("session/request_permission", lambda params: params["options"].append(params["options"][0])),
    "turn.text": ("agent_message_chunk", lambda c: c["content"].update(text=c["content"]["text"].strip())),
    "turn.stop-reason": (
        "session/prompt",
        lambda r: r["stopReason"] == "max_tokens" and r.update(stopReason="end_turn"),
    ),
    "cancel.stop-reason": (
        "session/prompt",
        lambda r: r["stopReason"] == "cancelled" and r.update(stopReason="end_turn"),
    ),
    "mode.current": ("session/new", lambda result: result["modes"].update(currentModeId="turbo")),
    "config.set": ("session/set_config_option", lambda result: result["configOptions"].pop(0)),
    "config.default": ("session/new", lambda result: result["configOptions"][0].update(currentValue="unlisted")),
    "config.category": ("session/new", lambda result: result["configOptions"][0].update(category="brains")),
    "list.sessions": ("session/list", lambda result: result["sessions"].clear()),
    "session.title": ("session/list", lambda result: [session.update(title="Mine") for session in result["sessions"]]),
    "plan.complete": ("plan", lambda plan: plan["entries"].pop()),
    "elicitation.url": ("elicitation/create", lambda params: params.update(url="http://example.com/ask")),
}

# These are where the agent asks `has`.
_IN_BEHAVIOUR = """
    transport.stdout transport.stdout:farewell transport.stdout:flood transport.utf8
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
"""

NAMES = sorted([*_EDITS, *_IN_BEHAVIOUR.split()])


def has(fault: str) -> bool:
    return fault in FAULTS


def bent(kind: str, payload: Any) -> Any:
    for fault in FAULTS:
        if fault in _EDITS and _EDITS[fault][0] == kind:
            _EDITS[fault][1](payload)
    return payload


def write(line: bytes) -> None:
    if b'"agentInfo"' in line:
        if has("transport.stdout"):
            line = b"Reference agent ready\n" + line
        if has("transport.utf8"):
            line = line.replace(b"Reference", "Référence".encode("latin-1"))
        if has("rpc.envelope"):
            line = line.replace(b'"jsonrpc":"2.0",', b"")
        if has("rpc.response-id"):
            line *= 2
        if has("rpc.request-id"):
            line += b'{"jsonrpc":"2.0","id":"ping","method":"_reference/ping"}\n' * 2
        if has("extension.prefix"):
            line += b'{"jsonrpc":"2.0","method":"reference/ready"}\n'
        while has("transport.stdout:flood"):
            print("y")
    while has("rpc.answers:flood") and b"agent_message_chunk" in line:
        sys.stdout.buffer.write(line)
    sys.stdout.buffer.write(line)
    sys.stdout.buffer.flush()
