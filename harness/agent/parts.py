"""The parts of a stream and the content of a step. `part.type` is spelled as in the AI SDK."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import PlainSerializer, PlainValidator

from harness._util.json_values import JsonObject
from harness.agent.answers import ApprovalAnswer, ToolAnswer
from harness.agent.serialization import WireDataclass
from harness.agent.usage import Usage
from harness.errors import TurnError
from harness.protocol.events import Metadata, UnifiedReason

_Exception = Annotated[
    Exception,
    PlainValidator(lambda value: value if isinstance(value, Exception) else TurnError(str(value))),
    PlainSerializer(str, return_type=str),
]


@dataclass(slots=True)
class StartPart(WireDataclass):
    """The first part of every call.

    Attributes:
        type: `start`.
    """

    type: Literal["start"] = "start"


@dataclass(slots=True)
class StartStepPart(WireDataclass):
    """The start of a step.

    Attributes:
        warnings: What the runtime warned of before the step.
        type: `start-step`.
    """

    warnings: list[JsonObject] = field(default_factory=list)
    type: Literal["start-step"] = "start-step"


@dataclass(slots=True)
class BlockPart(WireDataclass):
    """The start or the end of a block of text or reasoning.

    Attributes:
        type: `text-start`, `text-end`, `reasoning-start` or `reasoning-end`.
        id: The block's id, which its deltas have too.
        provider_metadata: What the runtime added, by provider.
    """

    type: Literal["text-start", "text-end", "reasoning-start", "reasoning-end"]
    id: str
    provider_metadata: Metadata | None = None


@dataclass(slots=True)
class DeltaPart(WireDataclass):
    """The next piece of a block of text or reasoning.

    Attributes:
        type: `text-delta` or `reasoning-delta`.
        id: The block's id.
        text: The piece, which never ends in half a character.
        provider_metadata: What the runtime added, by provider.
    """

    type: Literal["text-delta", "reasoning-delta"]
    id: str
    text: str
    provider_metadata: Metadata | None = None


@dataclass(slots=True)
class TextPart(WireDataclass):
    """Adjacent deltas, joined. It is found in a step's content and never in a stream.

    Attributes:
        type: `text` or `reasoning`.
        text: The deltas' text.
    """

    type: Literal["text", "reasoning"]
    text: str


@dataclass(slots=True)
class ToolInputStartPart(WireDataclass):
    """The model has begun to write a tool's input.

    Attributes:
        id: The `tool_call_id` of the call that follows.
        tool_name: The tool's name.
        provider_executed: True if the runtime runs the tool, and not your process.
        dynamic: True if the tool was not declared in advance, as with an MCP tool.
        title: The runtime's label for the call.
        provider_metadata: What the runtime added, by provider.
        type: `tool-input-start`.
    """

    id: str
    tool_name: str
    provider_executed: bool | None = None
    dynamic: bool | None = None
    title: str | None = None
    provider_metadata: Metadata | None = None
    type: Literal["tool-input-start"] = "tool-input-start"


@dataclass(slots=True)
class ToolInputDeltaPart(WireDataclass):
    """The next piece of a tool's input.

    Attributes:
        id: The `tool_call_id` of the call that follows.
        delta: A piece of JSON text.
        provider_metadata: What the runtime added, by provider.
        type: `tool-input-delta`.
    """

    id: str
    delta: str
    provider_metadata: Metadata | None = None
    type: Literal["tool-input-delta"] = "tool-input-delta"


@dataclass(slots=True)
class ToolInputEndPart(WireDataclass):
    """The model has written all of a tool's input.

    Attributes:
        id: The `tool_call_id` of the call that follows.
        provider_metadata: What the runtime added, by provider.
        type: `tool-input-end`.
    """

    id: str
    provider_metadata: Metadata | None = None
    type: Literal["tool-input-end"] = "tool-input-end"


@dataclass(slots=True)
class _ToolPart(WireDataclass):
    """The fields that a tool call and its outcome share."""

    tool_call_id: str
    tool_name: str
    input: Any = None
    provider_executed: bool | None = None
    dynamic: bool | None = None
    provider_metadata: Metadata | None = None


@dataclass(slots=True)
class ToolCallPart(_ToolPart):
    """A call of a built-in tool or a host tool.

    Attributes:
        tool_call_id: The id that the call and its outcome share.
        tool_name: The tool's name.
        input: The input as a JSON value, or its text if that is not JSON.
        provider_executed: True if the runtime runs the tool, and not your process.
        dynamic: True if the tool was not declared in advance, as with an MCP tool, or if the call is invalid.
        provider_metadata: What the runtime added, by provider.
        invalid: True for an unknown tool or bad input. A host tool is then not run.
        error: Why the call is invalid.
        type: `tool-call`.
    """

    invalid: bool | None = None
    error: str | None = None
    type: Literal["tool-call"] = "tool-call"

    def answer(self, output: object, *, is_error: bool = False) -> ToolAnswer:
        """Make the result of this pending call, for `continue_generate` or `continue_stream`.

        Args:
            output: Any value that can be written as JSON.
            is_error: Whether `output` describes a failure.
        """
        return ToolAnswer(tool_call_id=self.tool_call_id, output=output, is_error=is_error)


@dataclass(slots=True)
class ToolResultPart(_ToolPart):
    """What a tool returned.

    Attributes:
        tool_call_id: The id that the call and its outcome share.
        tool_name: The tool's name.
        input: The call's input.
        provider_executed: True if the runtime runs the tool, and not your process.
        dynamic: True if the tool was not declared in advance, as with an MCP tool.
        provider_metadata: What the runtime added, by provider.
        output: The result as a JSON value.
        preliminary: True if the tool is still running. Such a part is not in a step's content.
        type: `tool-result`.
    """

    output: Any = None
    preliminary: bool | None = None
    type: Literal["tool-result"] = "tool-result"

    @property
    def denied(self) -> bool:
        """Whether the tool did not run, because it was denied or is turned off."""
        return isinstance(self.output, dict) and self.output.get("type") == "execution-denied"


@dataclass(slots=True)
class ToolErrorPart(_ToolPart):
    """A tool call that failed. The turn goes on.

    Attributes:
        tool_call_id: The id that the call and its outcome share.
        tool_name: The tool's name.
        input: The call's input.
        provider_executed: True if the runtime runs the tool, and not your process.
        dynamic: True if the tool was not declared in advance, as with an MCP tool.
        provider_metadata: What the runtime added, by provider.
        error: The failure as a JSON value. For a host tool that raised, it is `{"error": <type and message>}`.
        type: `tool-error`.
    """

    error: Any = None
    type: Literal["tool-error"] = "tool-error"


@dataclass(slots=True)
class ApprovalRequestPart(WireDataclass):
    """A tool call that needs approval before it runs.

    Attributes:
        approval_id: The id that the request and its answer share.
        tool_call: The call, with the input that will run.
        is_automatic: True if `tool_approval` has denied the call, so that no answer is wanted.
        type: `tool-approval-request`.
    """

    approval_id: str
    tool_call: ToolCallPart
    is_automatic: bool | None = None
    type: Literal["tool-approval-request"] = "tool-approval-request"

    @property
    def tool_call_id(self) -> str:
        """The id of the call."""
        return self.tool_call.tool_call_id

    @property
    def tool_name(self) -> str:
        """The name of the tool."""
        return self.tool_call.tool_name

    @property
    def input(self) -> Any:
        """The input that will run, as a JSON value."""
        return self.tool_call.input

    def approve(self) -> ApprovalAnswer:
        """Make the answer that lets the tool run, for `continue_generate` or `continue_stream`."""
        return ApprovalAnswer(approval_id=self.approval_id, approved=True)

    def deny(self, reason: str | None = None) -> ApprovalAnswer:
        """Make the answer that refuses the call, for `continue_generate` or `continue_stream`. The turn goes on.

        Args:
            reason: What the model is told.
        """
        return ApprovalAnswer(approval_id=self.approval_id, approved=False, reason=reason)


@dataclass(slots=True)
class ApprovalResponsePart(WireDataclass):
    """The answer that an approval request got.

    Attributes:
        approval_id: The id that the request and its answer share.
        tool_call: The call that it is about.
        approved: Whether the answer was yes.
        reason: The reason that came with the answer.
        provider_executed: True if the runtime runs the tool, and not your process.
        type: `tool-approval-response`.
    """

    approval_id: str
    tool_call: ToolCallPart
    approved: bool
    reason: str | None = None
    provider_executed: bool | None = None
    type: Literal["tool-approval-response"] = "tool-approval-response"


@dataclass(slots=True)
class FilePart(WireDataclass):
    """An image or other media in the agent's reply or its reasoning.

    Attributes:
        media_type: Such as `image/png`.
        data: The bytes, in base64.
        type: `file` or `reasoning-file`.
        provider_metadata: What the runtime added, by provider.
    """

    media_type: str
    data: str
    type: Literal["file", "reasoning-file"] = "file"
    provider_metadata: Metadata | None = None


@dataclass(slots=True)
class SourcePart(WireDataclass):
    """A link in the agent's reply, to a page or a file.

    Attributes:
        url: Where it leads.
        title: Its label.
        media_type: The type of what it leads to.
        provider_metadata: What the runtime added, by provider.
        type: `source`.
    """

    url: str
    title: str | None = None
    media_type: str | None = None
    provider_metadata: Metadata | None = None
    type: Literal["source"] = "source"


@dataclass(slots=True)
class UpdatePart(WireDataclass):
    """What the runtime reports and no other part holds, such as a change of its mode.

    Attributes:
        kind: The runtime's name for this kind of update.
        fields: Its content, in the runtime's terms.
        type: `update`.
    """

    kind: str
    fields: JsonObject
    type: Literal["update"] = "update"


@dataclass(slots=True)
class PlanPart(WireDataclass):
    """The agent's whole plan, which takes the place of the one before.

    Attributes:
        entries: Its items as the runtime sent them. An ACP agent's have `content`, `priority` and `status`.
        type: `plan`.
    """

    entries: list[JsonObject]
    type: Literal["plan"] = "plan"


@dataclass(slots=True)
class ContextUsagePart(WireDataclass):
    """How full the model's context window is.

    Attributes:
        used: The tokens that are in use.
        size: The tokens that fit.
        cost: What the session has cost, if the runtime says.
        type: `context-usage`.
    """

    used: int
    size: int
    cost: JsonObject | None = None
    type: Literal["context-usage"] = "context-usage"


@dataclass(slots=True)
class RawPart(WireDataclass):
    """A message of the runtime's own. It comes only with `raw_events=True`.

    Attributes:
        raw_value: The message, as a JSON value.
        type: `raw`.
    """

    raw_value: Any = None
    type: Literal["raw"] = "raw"


@dataclass(slots=True)
class FinishStepPart(WireDataclass):
    """The end of a step.

    Attributes:
        finish_reason: `stop`, `length`, `content-filter`, `tool-calls`, `error` or `other`.
        raw_finish_reason: The runtime's own word for that.
        usage: The tokens that the step used.
        provider_metadata: What the runtime added, by provider.
        type: `finish-step`.
    """

    finish_reason: UnifiedReason
    raw_finish_reason: str | None = None
    usage: Usage = field(default_factory=Usage)
    provider_metadata: Metadata | None = None
    type: Literal["finish-step"] = "finish-step"


@dataclass(slots=True)
class FinishPart(WireDataclass):
    """The last part of a call that did not fail. `Result.finished` says whether the turn is over too.

    Attributes:
        finish_reason: `stop`, `length`, `content-filter`, `tool-calls`, `error` or `other`.
        raw_finish_reason: The runtime's own word for that.
        total_usage: The whole turn's if this call finished it, else the sum of this call's steps.
        provider_metadata: What the runtime added, by provider.
        type: `finish`.
    """

    finish_reason: UnifiedReason
    raw_finish_reason: str | None = None
    total_usage: Usage = field(default_factory=Usage)
    provider_metadata: Metadata | None = None
    type: Literal["finish"] = "finish"


@dataclass(slots=True)
class ErrorPart(WireDataclass):
    """The last part of a turn that failed.

    Attributes:
        error: The exception, which `Stream.result` raises.
        type: `error`.
    """

    error: _Exception
    type: Literal["error"] = "error"


@dataclass(slots=True)
class AbortPart(WireDataclass):
    """The last part of a turn that was aborted or timed out.

    Attributes:
        reason: Why, if that was said.
        type: `abort`.
    """

    reason: str | None = None
    type: Literal["abort"] = "abort"


ToolOutcome = ToolResultPart | ToolErrorPart
_Shared = ToolCallPart | ToolOutcome | ApprovalRequestPart | ApprovalResponsePart | FilePart | SourcePart
Content = TextPart | _Shared
Part = (
    StartPart
    | StartStepPart
    | BlockPart
    | DeltaPart
    | ToolInputStartPart
    | ToolInputDeltaPart
    | ToolInputEndPart
    | _Shared
    | PlanPart
    | ContextUsagePart
    | UpdatePart
    | RawPart
    | FinishStepPart
    | FinishPart
    | ErrorPart
    | AbortPart
)


def text_of(part: Part) -> tuple[str, ...]:
    """The text of a `text-delta` part, and nothing for any other."""
    return (part.text,) if isinstance(part, DeltaPart) and part.type == "text-delta" else ()


def join_text(content: list[Content], kind: Literal["text", "reasoning"]) -> str:
    """Join the text parts of one kind."""
    return "".join([part.text for part in content if isinstance(part, TextPart) and part.type == kind])
