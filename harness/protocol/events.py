"""The frames that a bridge sends, as the host reads them."""

from functools import cache
from typing import Annotated, Any, Literal, get_args

from pydantic import Field, TypeAdapter, ValidationError

from harness._util import codec
from harness._util.models import WireModel, describe
from harness.errors import CapabilityUnsupportedError, HarnessError, LimitError, ProtocolError, TurnError, TurnLostError
from harness.protocol.frames import BlockEdgeType, DeltaType, Level
from harness.protocol.frames import Metadata as Metadata
from harness.protocol.frames import UnifiedReason as UnifiedReason
from harness.terminal import printable


class FinishReason(WireModel):
    """Why a step or a turn ended. `raw` is the agent's own word for it."""

    unified: UnifiedReason
    raw: str | None = None


class InputTokens(WireModel):
    """The tokens that the model read."""

    total: int | None = None
    no_cache: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None


class OutputTokens(WireModel):
    """The tokens that the model wrote."""

    total: int | None = None
    text: int | None = None
    reasoning: int | None = None


class WireUsage(WireModel):
    """The tokens of a step or a turn."""

    input_tokens: InputTokens
    output_tokens: OutputTokens
    total_tokens: int | None = None
    """Ours: the runtime's own total, where it is not the sum of the two."""
    raw: dict[str, Any] | None = None


class Event(WireModel):
    """One frame from a bridge. `seq` is its number in the bridge's log, or 0 if it has none."""

    type: str
    seq: int = 0


class StreamStart(Event):
    """Opens a turn, before any content."""

    type: Literal["stream-start"] = "stream-start"
    model_id: str | None = None
    warnings: list[dict[str, Any]] | None = None


class BlockEdge(Event):
    """Opens or closes a block of text or of reasoning."""

    type: BlockEdgeType
    id: str
    harness_metadata: Metadata | None = None


class Delta(Event):
    """Adds text to the open block."""

    type: DeltaType
    id: str
    delta: str
    harness_metadata: Metadata | None = None


class ToolInputStart(Event):
    """Begins the streamed input of the call whose id is `id`."""

    type: Literal["tool-input-start"] = "tool-input-start"
    id: str
    tool_name: str
    provider_executed: bool | None = None
    dynamic: bool | None = None
    title: str | None = None
    provider_metadata: Metadata | None = None


class ToolInputDelta(Event):
    """Adds text to a call's streamed input."""

    type: Literal["tool-input-delta"] = "tool-input-delta"
    id: str
    delta: str
    provider_metadata: Metadata | None = None


class ToolInputEnd(Event):
    """Ends a call's streamed input."""

    type: Literal["tool-input-end"] = "tool-input-end"
    id: str
    provider_metadata: Metadata | None = None


class ToolCall(Event):
    """A call of a tool, which the host runs unless it is `provider_executed`. `input` is a string that holds JSON."""

    type: Literal["tool-call"] = "tool-call"
    tool_call_id: str
    tool_name: str
    input: str
    provider_executed: bool | None = None
    dynamic: bool | None = None
    native_name: str | None = None
    step_tool_call_count: int | None = Field(default=None, ge=1)
    provider_metadata: Metadata | None = None


class ApprovalRequest(Event):
    """Asks the host whether a call may run."""

    type: Literal["tool-approval-request"] = "tool-approval-request"
    approval_id: str
    tool_call_id: str
    input: str | None = None
    """Ours: the call's input, if it has changed since `tool-call`."""
    mode_asks: bool | None = None
    """Ours: the permission mode would ask about this call even if its tool were not in `askAbout`."""
    provider_metadata: Metadata | None = None


class ToolResult(Event):
    """The result of a call, whoever ran it."""

    type: Literal["tool-result"] = "tool-result"
    tool_call_id: str
    tool_name: str
    result: Any
    input: str | None = None
    """Ours: the call's input, if it has changed since `tool-call`."""
    is_error: bool | None = None
    preliminary: bool | None = None
    dynamic: bool | None = None
    provider_metadata: Metadata | None = None


class FinishStep(Event):
    """Ends a step, after the results of all its calls."""

    type: Literal["finish-step"] = "finish-step"
    finish_reason: FinishReason
    usage: WireUsage
    harness_metadata: Metadata | None = None


class Finish(Event):
    """Ends a turn that did not fail."""

    type: Literal["finish"] = "finish"
    finish_reason: FinishReason
    total_usage: WireUsage
    harness_metadata: Metadata | None = None


class FileChange(Event):
    """Reports that the agent changed a file."""

    type: Literal["file-change"] = "file-change"
    event: Literal["create", "modify", "delete"]
    path: str
    harness_metadata: Metadata | None = None


class Compaction(Event):
    """Reports that the agent replaced part of its conversation with a summary."""

    type: Literal["compaction"] = "compaction"
    trigger: Literal["manual", "auto"]
    summary: str
    tokens_before: int | None = None
    tokens_after: int | None = None
    harness_metadata: Metadata | None = None


class Error(Event):
    """Ends a turn that failed. Without a `seq`, it answers a command that was refused."""

    type: Literal["error"] = "error"
    error: Any

    def to_exception(self) -> HarnessError:
        """A `CapabilityUnsupportedError` or `TurnLostError` by that name, or else a `TurnError` with `details`."""
        fields = self.error if isinstance(self.error, dict) else {"message": self.error}
        message = fields.get("message")
        # Its traceback may be printed, and `details` keeps the message as it came.
        text = codec.mend(message) if isinstance(message, str) else codec.dumps_text(self.error)
        text = printable(text)
        if fields.get("name") == CapabilityUnsupportedError.wire_name:
            return CapabilityUnsupportedError(text)
        if fields.get("name") == TurnLostError.wire_name:
            return TurnLostError(text)
        return TurnError(text, details=self.error)


class Raw(Event):
    """Something that the agent said, untranslated."""

    type: Literal["raw"] = "raw"
    raw_value: Any
    after_result_of: str | None = None
    """Ours: the call that this tells more of, although it has had its result."""
    other_session: bool | None = None
    """Ours: this is about a session other than the one that has the turn."""


class HostNote(Event):
    """Ours: something that a host did in the turn. Notes are numbered from 0, which opens the turn and has its `id`."""

    type: Literal["host-note"] = "host-note"
    number: int
    note: dict[str, Any]


# Control and diagnostic frames. They never reach a consumer.


class Hello(Event):
    """The first frame on each socket. It says whether a turn is running, and the number of the newest frame."""

    type: Literal["bridge-hello"] = "bridge-hello"
    state: str | None = None
    last_seq: int | None = None
    capabilities: dict[str, Any] | None = None


class BridgeStatus(Event):
    """Ours: which turn the log holds, how far it and its notes go, and whether a host is subscribed to it."""

    type: Literal["bridge-status"] = "bridge-status"
    request: int
    state: str
    last_seq: int
    attended: bool
    turn_id: str | None = None
    last_note: int
    last_note_seq: int


class BridgeStop(Event):
    """Answers `stop` with what the adapter saved."""

    type: Literal["bridge-stop"] = "bridge-stop"
    data: Any


class BridgeThread(Event):
    """Gives the agent's own id for the conversation."""

    type: Literal["bridge-thread"] = "bridge-thread"
    thread_id: str


class UserMessageResponse(Event):
    """Says whether the agent took a `user-message`."""

    type: Literal["user-message-response"] = "user-message-response"
    message_id: str
    accepted: bool
    error: dict[str, Any] | None = None


class SandboxLog(Event):
    """A line that the bridge's process printed."""

    type: Literal["sandbox-log"] = "sandbox-log"
    source: str
    stream: Literal["stdout", "stderr"]
    line: str


class DebugEvent(Event):
    """A diagnostic, sent only while they are enabled."""

    type: Literal["debug-event"] = "debug-event"
    level: Level
    subsystem: str
    message: str
    attrs: dict[str, Any] | None = None
    error: dict[str, Any] | None = None


class Extension(Event):
    """A frame whose type the shared protocol does not know. Its adapter may."""

    frame: dict[str, Any]


# Adapters make these on the host, out of `raw` frames.


class Plan(Event):
    """The agent's whole plan, which replaces the one before."""

    type: Literal["plan"] = "plan"
    entries: list[dict[str, Any]]


class ContextUsage(Event):
    """How many tokens of the model's context are `used`, out of `size`, and the cost so far."""

    type: Literal["context-usage"] = "context-usage"
    used: int
    size: int
    cost: dict[str, Any] | None = None


class File(Event):
    """An image or other media in the agent's reply. `data` is base64."""

    type: Literal["file", "reasoning-file"] = "file"
    media_type: str
    data: str
    harness_metadata: Metadata | None = None


class Source(Event):
    """A link in the agent's reply."""

    type: Literal["source"] = "source"
    url: str
    title: str | None = None
    media_type: str | None = None
    harness_metadata: Metadata | None = None


class Update(Event):
    """Anything else that the runtime reports, in its own terms."""

    type: Literal["update"] = "update"
    kind: str
    fields: dict[str, Any]


_WireEvent = (
    StreamStart
    | BlockEdge
    | Delta
    | ToolInputStart
    | ToolInputDelta
    | ToolInputEnd
    | ToolCall
    | ApprovalRequest
    | ToolResult
    | FinishStep
    | Finish
    | FileChange
    | Compaction
    | Error
    | Raw
    | HostNote
    | Hello
    | BridgeStatus
    | BridgeStop
    | BridgeThread
    | UserMessageResponse
    | SandboxLog
    | DebugEvent
)
WIRE_TYPES = frozenset(
    name for model in get_args(_WireEvent) for name in get_args(model.model_fields["type"].annotation)
)


@cache
def _reader() -> TypeAdapter[Event]:
    return TypeAdapter(Annotated[_WireEvent, Field(discriminator="type")])


def parse_event(data: bytes) -> Event:
    """Read one frame. Raises `ProtocolError` for bad JSON or a wrong shape (BR-18)."""
    try:
        event: Event = _reader().validator.validate_json(data)
    except ValidationError:
        return _parse_unusual(data)
    return event


def _parse_unusual(data: bytes) -> Event:
    """The slow path: lone surrogates, unknown types, and finding the words for a fault."""
    try:
        frame = codec.loads(data)
    except (ValueError, LimitError) as error:
        raise ProtocolError(f"The bridge sent a frame that cannot be read: {error}") from None
    if not isinstance(frame, dict) or not isinstance(frame.get("type"), str):
        raise ProtocolError("The bridge sent a frame that is not an object with a type")
    try:
        if frame["type"] in WIRE_TYPES:
            return _reader().validate_python(frame)
        return Extension(type=frame["type"], seq=frame.get("seq", 0), frame=frame)
    except ValidationError as error:
        raise ProtocolError(f"The bridge sent a malformed {frame['type']} frame: {describe(error)}") from None
