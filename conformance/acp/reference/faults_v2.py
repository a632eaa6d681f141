"""The faults that only ACP v2 has. Any other of its requirements is broken by the fault that breaks it in v1."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import Any
from uuid import uuid4

from conformance.acp.reference.faults import has_fault
from harness._util.json_values import JsonObject


def _without_reason(state: JsonObject) -> None:
    if state.get("stopReason") == "end_turn":
        del state["stopReason"]


def _error_as_refusal(state: JsonObject) -> None:
    if state.pop("error", None):
        state["stopReason"] = "refusal"


def _without_background(state: JsonObject) -> None:
    if state["state"] == "idle":
        del state["background"]


def _echo(**fields: object) -> Callable[[JsonObject], None]:
    def change(message: JsonObject) -> None:
        if message["content"]:  # and not the empty one with which a replay begins it
            message.update(fields)

    return change


def _with_prefixes(call: JsonObject) -> None:
    for item in call.get("content", ()):
        if item["type"] == "diff":
            item["patch"]["text"] = item["patch"]["text"].replace("+++ /", "+++ b/")


def _null_for_absent(call: JsonObject) -> None:
    call.setdefault("status", None)


def _always_zero(terminal: JsonObject) -> None:
    if "exitCode" in terminal.get("exitStatus", ()):
        terminal["exitStatus"] = {"exitCode": 0}


def _as_text(chunk: JsonObject) -> None:
    chunk["data"] = b64encode(b64decode(chunk["data"]).decode(errors="replace").encode()).decode()


# Each of these changes one kind of result or update on its way out, when it has the form of v2.
EDITS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "v2.schema.valid": ("tool_call_update", lambda call: call.update(title=["Run"])),
    "v2.extension.values": ("tool_call_update", lambda call: call.update(kind="shell")),
    "v2.prompt.echo": ("user_message", _echo(messageId="another")),
    "v2.prompt.echo-content": ("user_message", _echo(content=[{"type": "text", "text": "A prompt"}])),
    "v2.state.stop-reason": ("state_update", _without_reason),
    "v2.state.background": ("state_update", _without_background),
    "v2.turn.error-reason": ("state_update", _error_as_refusal),
    "v2.turn.text:whole-messages": (
        "agent_message_chunk",
        lambda chunk: chunk.update(sessionUpdate="agent_message", content=[chunk["content"]]),
    ),
    "v2.command.names": (
        "session/new",
        lambda result: result.update(availableCommands=result["availableCommands"] * 2),
    ),
    "v2.config.unique": ("session/new", lambda result: result["configOptions"].append(result["configOptions"][-1])),
    "v2.tool.pending-again": ("tool_call_update", _null_for_absent),
    "v2.message.unique-id:each-chunk": ("agent_message_chunk", lambda chunk: chunk.update(messageId=str(uuid4()))),
    "v2.diff.patch": ("tool_call_update", _with_prefixes),
    "v2.terminal.encoding": ("terminal_output_chunk", lambda chunk: chunk.update(data=chunk["data"] + "%")),
    "v2.terminal.output": ("terminal_output_chunk", _as_text),
    "v2.terminal.exit-status": ("terminal_update", _always_zero),
}

# The agent's code asks `has_fault` for these.
_IN_BEHAVIOUR = """
    initialize.version initialize.unsupported session.not-found
    prompt.acknowledged-early prompt.inserted prompt.message-id prompt.idempotent prompt.idempotent-restart
    prompt.key-invalid prompt.unknown-content prompt.withdrawn message.unique-id
    state.running state.idle state.requires-action state.running-again
    tool.cancel tool.cancel-withdrawn terminal.cancel terminal.unique-id permission.unknown-outcome
    resume.state resume.unknown-cursor replay.marker replay.message-ids close.idle-first close.silent close.unknown
    config.invalid mcp.invalid
"""

OWN_NAMES = [*EDITS, *(f"v2.{name}" for name in _IN_BEHAVIOUR.split())]

ONLY_V1 = ["schema.valid:stop-reason", "rpc.answers:exit", "rpc.answers:flood"]
"""Variants that break another requirement in v2."""


def with_v2_faults(kind: str, payload: Any) -> Any:
    """Change an outgoing payload, in place, as the faults for its method or kind of update demand, and return it."""
    for fault, (edited_kind, change) in EDITS.items():
        if edited_kind == kind and has_fault(fault):
            change(payload)
    return payload
