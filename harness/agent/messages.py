"""The AI SDK's model messages: reading a prompt or answers out of them, and writing a step as them."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from harness._util.json_values import JsonObject
from harness._util.models import WireModel, validating
from harness.agent import parts
from harness.agent.answers import Answer, ApprovalAnswer, ToolAnswer, read_answer
from harness.agent.attachments import AttachmentReader
from harness.errors import CapabilityUnsupportedError, SessionStateError, SettingsError
from harness.protocol.settings import Attachment

Prompt = str | Sequence[Mapping[str, Any]]


class _Message(WireModel):
    role: Literal["system", "user", "assistant", "tool"]
    content: str | list[JsonObject]

    @property
    def parts(self) -> list[JsonObject]:
        return [{"type": "text", "text": self.content}] if isinstance(self.content, str) else self.content


def _read(messages: object) -> list[_Message]:
    if not isinstance(messages, list | tuple):
        raise SettingsError(f"A prompt is a string or a list of messages, not a {type(messages).__name__}")
    with validating("A message of the prompt"):
        return [_Message.model_validate(message) for message in messages]


def read_prompt(prompt: Prompt, *, takes_attachments: bool) -> tuple[list[str], list[Attachment]]:
    """The texts and attachments to send: only the last user message's, because the runtime keeps the history."""
    if isinstance(prompt, str):
        return [prompt], []
    user_messages = [message for message in _read(prompt) if message.role == "user"]
    if not user_messages or not user_messages[-1].parts:
        raise SettingsError("The prompt has no user message to send")
    texts: list[str] = []
    reader = AttachmentReader()
    for part in user_messages[-1].parts:
        kind = part.get("type")
        if kind == "text":
            if not isinstance(part.get("text"), str):
                raise SettingsError("A text part of the prompt has no text")
            texts.append(part["text"])
        elif takes_attachments and kind in ("image", "file"):
            reader.read(part, len(texts))
        else:
            allowed = "text, image and file parts" if takes_attachments else "text with this adapter"
            raise CapabilityUnsupportedError(f"A prompt can hold only {allowed}, not a {kind!r} part")
    return texts, reader.attachments


def answers_in(prompt: Prompt) -> list[Answer]:
    """The answers in a final tool message. If there are any, the prompt continues a paused turn."""
    messages = [] if isinstance(prompt, str) else _read(prompt)
    if not messages or messages[-1].role != "tool":
        return []
    call_ids, call_id_by_approval = _requests_in(messages)
    answers = []
    for part in messages[-1].parts:
        if part.get("type") in ("tool-approval-response", "tool-result"):
            answers.append(read_answer(part))
    calls_with_results = {answer.tool_call_id for answer in answers if isinstance(answer, ToolAnswer)}
    needed = []
    for answer in answers:
        if isinstance(answer, ApprovalAnswer):
            if answer.approval_id not in call_id_by_approval:
                raise SessionStateError(f"The approval response {answer.approval_id!r} matches no earlier request")
            call_id = call_id_by_approval[answer.approval_id]
            if call_id not in call_ids:
                raise SessionStateError(f"The approval request {answer.approval_id!r} matches no earlier tool call")
            if call_id in calls_with_results:
                continue
        needed.append(answer)
    return needed


def _requests_in(messages: Sequence[_Message]) -> tuple[set[object], dict[object, object]]:
    """Return the ids of the assistant's tool calls, and the call that each of its approval requests is for."""
    call_ids: set[object] = set()
    call_id_by_approval: dict[object, object] = {}
    for message in messages:
        if message.role != "assistant":
            continue
        for part in message.parts:
            if part.get("type") == "tool-call":
                call_ids.add(part.get("toolCallId"))
            elif part.get("type") == "tool-approval-request":
                call_id_by_approval[part.get("approvalId")] = part.get("toolCallId")
    return call_ids, call_id_by_approval


def to_messages(content: Sequence[parts.Content]) -> list[JsonObject]:
    """One step: what the model and its runtime did, then what the host answered."""
    by_role: dict[str, list[JsonObject]] = {"assistant": [], "tool": []}
    for part in content:
        if part.type == "source":
            continue  # a model message has no such part
        is_host_outcome = isinstance(part, parts.ToolOutcome) and not part.provider_executed
        role = "tool" if is_host_outcome or part.type == "tool-approval-response" else "assistant"
        by_role[role].append(_to_part(part))
    return [{"role": role, "content": items} for role, items in by_role.items() if items]


def _to_part(part: parts.Content) -> JsonObject:
    wire = part.to_wire()
    match part:
        case parts.ToolCallPart():
            return _pick(wire, "type", "toolCallId", "toolName", "providerExecuted") | {"input": part.input}
        case parts.ToolResultPart() | parts.ToolErrorPart():
            return {"type": "tool-result", **_pick(wire, "toolCallId", "toolName"), "output": _to_output(part)}
        case parts.ApprovalRequestPart():
            return _pick(wire, "type", "approvalId", "isAutomatic") | {"toolCallId": part.tool_call.tool_call_id}
        case parts.ApprovalResponsePart():
            return _pick(wire, "type", "approvalId", "approved", "reason", "providerExecuted")
        case parts.FilePart():
            return _pick(wire, "type", "mediaType", "data")
    return wire


def _to_output(part: parts.ToolOutcome) -> Any:
    if isinstance(part, parts.ToolErrorPart):
        return {"type": "error-text" if isinstance(part.error, str) else "error-json", "value": part.error}
    if part.denied:
        return part.output
    return {"type": "text" if isinstance(part.output, str) else "json", "value": part.output}


def _pick(fields: JsonObject, *keys: str) -> JsonObject:
    return {key: fields[key] for key in keys if key in fields}
