"""The AI SDK's UI message protocol, which `useChat` speaks: its chunks out, and its messages in."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from harness._util import codec
from harness._util.json_values import JsonObject
from harness._util.models import WireModel, validating
from harness.agent import parts
from harness.agent.serialization import as_text

UI_MESSAGE_STREAM_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-vercel-ai-ui-message-stream": "v1",
    "x-accel-buffering": "no",
}

_NULLABLE = ("input", "output")


class UIChunks:
    """Turns the parts of one stream into chunks."""

    def __init__(self, message_id: str | None, send_reasoning: bool, on_error: Callable[[object], str]) -> None:
        self._message_id = message_id
        self._send_reasoning = send_reasoning
        self._on_error = on_error
        # The kind of each block that is open at the client, by its id.
        self._blocks: dict[str, str] = {}
        # These three are by tool call id: whose input began to stream, which were denied, and what input was sent.
        self._inputs: set[str] = set()
        self._refused: set[str] = set()
        self._sent_inputs: dict[str, Any] = {}

    def __call__(self, part: parts.Part) -> list[JsonObject]:
        """Return the chunks of the next part, of which there may be none."""
        if isinstance(part, parts.DeltaPart | parts.BlockPart):
            return self._of_block(part)
        chunks: list[JsonObject] = []
        if isinstance(part, parts.FinishStepPart | parts.FinishPart):
            # The client forgets its open blocks here, so one that a pause has cut becomes two.
            chunks = [{"type": f"{kind}-end", "id": block} for block, kind in self._blocks.items()]
            self._blocks.clear()
        for chunk in (self._changed_call(part), self._of(part)):
            if chunk:
                chunks.append({key: value for key, value in chunk.items() if value is not None or key in _NULLABLE})
        return chunks

    def _changed_call(self, part: parts.Part) -> JsonObject | None:
        """The call again, if an approval or a result comes with an input that the client does not have."""
        call = part.tool_call if isinstance(part, parts.ApprovalRequestPart) else part
        if not isinstance(call, parts.ToolCallPart | parts.ToolOutcome):
            return None
        if self._sent_inputs.get(call.tool_call_id, call.input) == call.input:
            return None
        shared = (call.tool_call_id, call.tool_name, call.input, call.provider_executed, call.dynamic)
        return self._of_tool(parts.ToolCallPart(*shared))

    def _of_block(self, part: parts.DeltaPart | parts.BlockPart) -> list[JsonObject]:
        kind, _, edge = part.type.partition("-")
        if kind == "reasoning" and not self._send_reasoning:
            return []
        chunk: JsonObject = {"type": part.type, "id": part.id}
        if isinstance(part, parts.DeltaPart):
            chunk["delta"] = part.text
        if part.provider_metadata:
            chunk["providerMetadata"] = part.provider_metadata
        if edge == "end":
            return [chunk] if self._blocks.pop(part.id, None) else []
        if part.id in self._blocks:
            return [chunk]
        self._blocks[part.id] = kind
        return [chunk] if edge == "start" else [{"type": f"{kind}-start", "id": part.id}, chunk]

    def _of(self, part: parts.Part) -> JsonObject | None:
        match part:
            case parts.StartPart():
                return {"type": "start", "messageId": self._message_id}
            case parts.StartStepPart():
                return {"type": "start-step"}
            case parts.FinishStepPart():
                return {"type": "finish-step"}
            case parts.FinishPart():
                return {"type": "finish", "finishReason": part.finish_reason}
            case parts.ErrorPart():
                return {"type": "error", "errorText": self._on_error(part.error)}
            case parts.AbortPart():
                return part.to_wire()
            case parts.ToolInputStartPart():
                self._inputs.add(part.id)
                chunk = part.to_wire()
                chunk["toolCallId"] = chunk.pop("id")
                return chunk
            case parts.ToolInputDeltaPart() if part.id in self._inputs:
                return {"type": "tool-input-delta", "toolCallId": part.id, "inputTextDelta": part.delta}
            case parts.ToolCallPart() | parts.ToolResultPart() | parts.ToolErrorPart():
                return self._of_tool(part)
            case parts.ApprovalRequestPart():
                ids = {"approvalId": part.approval_id, "toolCallId": part.tool_call.tool_call_id}
                return {"type": part.type, **ids, "isAutomatic": part.is_automatic}
            case parts.ApprovalResponsePart():
                if not part.approved:
                    self._refused.add(part.tool_call.tool_call_id)
                return {key: value for key, value in part.to_wire().items() if key != "toolCall"}
            case parts.FilePart() if part.type == "file" or self._send_reasoning:
                chunk = part.to_wire()
                del chunk["data"]
                chunk["url"] = f"data:{part.media_type};base64,{part.data}"
                return chunk
            case parts.SourcePart():
                link = {"sourceId": part.url, "url": part.url, "title": part.title}
                return {"type": "source-url", **link, "providerMetadata": part.provider_metadata}
            case parts.UpdatePart():
                return {"type": "data-update", "data": {"kind": part.kind, "fields": part.fields}, "transient": True}
            case parts.PlanPart() | parts.ContextUsagePart():
                data = part.to_wire()
                del data["type"]
                # With a fixed id, each takes the place of the one before.
                return {"type": f"data-{part.type}", "id": part.type, "data": data}
        return None

    def _of_tool(self, part: parts.ToolCallPart | parts.ToolOutcome) -> JsonObject:
        shared = {
            "toolCallId": part.tool_call_id,
            "providerExecuted": part.provider_executed,
            "providerMetadata": part.provider_metadata,
            "dynamic": part.dynamic,
        }
        if isinstance(part, parts.ToolCallPart):
            self._sent_inputs[part.tool_call_id] = part.input
            chunk = {"type": "tool-input-available", **shared, "toolName": part.tool_name, "input": part.input}
            return chunk | {"type": "tool-input-error", "errorText": part.error} if part.invalid else chunk
        if part.tool_call_id in self._refused:
            return {"type": "tool-output-denied", "toolCallId": part.tool_call_id}
        if isinstance(part, parts.ToolErrorPart):
            text = as_text(part.error) if part.provider_executed else self._on_error(part.error)
            return {"type": "tool-output-error", **shared, "errorText": text}
        return {"type": "tool-output-available", **shared, "output": part.output, "preliminary": part.preliminary}


def to_server_sent_events(chunks: UIChunks) -> Callable[[parts.Part], list[bytes]]:
    """Make a function that turns a part into its chunks as server-sent events, and ends them with `[DONE]`."""

    def convert(part: parts.Part) -> list[bytes]:
        events = [b"data: %s\n\n" % codec.dumps(chunk) for chunk in chunks(part)]
        return [*events, b"data: [DONE]\n\n"] if part.type in ("finish", "error", "abort") else events

    return convert


class _Approval(WireModel):
    id: str
    approved: bool | None = None
    reason: str | None = None


class _UIPart(WireModel):
    type: str
    text: str | None = None
    url: str | None = None
    media_type: str | None = None
    filename: str | None = None
    tool_call_id: str | None = None
    tool_name: str | None = None
    state: str | None = None
    input: Any = None
    output: Any = None
    error_text: str | None = None
    provider_executed: bool | None = None
    approval: _Approval | None = None


class _UIMessage(WireModel):
    role: str
    parts: list[_UIPart]


def from_ui_messages(messages: Sequence[Mapping[str, Any]]) -> list[JsonObject]:
    """Turn the messages of a `useChat` request into a prompt for `stream` or `generate`.

    Args:
        messages: The request's `messages`. Only the last is read: the user's, or the one with the answers to a pause.

    Returns:
        Model messages, which start a turn or continue the paused one.

    Raises:
        SettingsError: There is no message, or the last is not a UI message.
    """
    given = messages[-1] if isinstance(messages, list | tuple) and messages else None
    with validating("The last UI message"):
        last = _UIMessage.model_validate(given)
    if last.role != "assistant":
        content = [_to_prompt_part(part) for part in last.parts if not part.type.startswith("data-")]
        return [{"role": last.role, "content": content}]
    said: list[JsonObject] = []
    answers: list[JsonObject] = []
    for part in last.parts:
        call = {"toolCallId": part.tool_call_id, "toolName": part.tool_name or part.type.removeprefix("tool-")}
        approval = part.approval
        if part.state == "approval-responded" and approval:
            said.append({"type": "tool-call", **call, "input": part.input})
            said.append({"type": "tool-approval-request", "approvalId": approval.id, "toolCallId": part.tool_call_id})
            verdict = {"approved": approval.approved, "reason": approval.reason}
            answers.append({"type": "tool-approval-response", "approvalId": approval.id, **verdict})
        elif part.state == "output-available" and not part.provider_executed:
            answers.append({"type": "tool-result", **call, "output": {"type": "json", "value": part.output}})
        elif part.state == "output-error" and not part.provider_executed:
            answers.append({"type": "tool-result", **call, "output": {"type": "error-text", "value": part.error_text}})
    return [{"role": "assistant", "content": said}, {"role": "tool", "content": answers}]


def _to_prompt_part(part: _UIPart) -> JsonObject:
    if part.type == "file":
        return {"type": "file", "data": part.url, "mediaType": part.media_type, "filename": part.filename}
    return {"type": part.type, "text": part.text}
