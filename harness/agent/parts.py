"""The parts of a stream and the content of a step. `part.type` is spelled as in the AI SDK."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import PlainSerializer, PlainValidator

from harness.agent.answers import ApprovalAnswer, ToolAnswer
from harness.agent.records import WireRecord
from harness.agent.usage import Usage
from harness.errors import TurnError
from harness.protocol.events import Metadata, UnifiedReason

_Exception = Annotated[
    Exception,
    PlainValidator(lambda value: value if isinstance(value, Exception) else TurnError(str(value))),
    PlainSerializer(str, return_type=str),
]


@dataclass(slots=True)
class StartPart(WireRecord):
    type: Literal["start"] = "start"


@dataclass(slots=True)
class StartStepPart(WireRecord):
    warnings: list[dict[str, Any]] = field(default_factory=list)
    type: Literal["start-step"] = "start-step"


@dataclass(slots=True)
class BlockPart(WireRecord):
    type: Literal["text-start", "text-end", "reasoning-start", "reasoning-end"]
    id: str
    provider_metadata: Metadata | None = None


@dataclass(slots=True)
class DeltaPart(WireRecord):
    type: Literal["text-delta", "reasoning-delta"]
    id: str
    text: str
    provider_metadata: Metadata | None = None


@dataclass(slots=True)
class TextPart(WireRecord):
    """Adjacent deltas, joined. It is found in a step's content and never in a stream."""

    type: Literal["text", "reasoning"]
    text: str


@dataclass(slots=True)
class ToolInputStartPart(WireRecord):
    id: str
    tool_name: str
    provider_executed: bool | None = None
    dynamic: bool | None = None
    title: str | None = None
    provider_metadata: Metadata | None = None
    type: Literal["tool-input-start"] = "tool-input-start"


@dataclass(slots=True)
class ToolInputDeltaPart(WireRecord):
    id: str
    delta: str
    provider_metadata: Metadata | None = None
    type: Literal["tool-input-delta"] = "tool-input-delta"


@dataclass(slots=True)
class ToolInputEndPart(WireRecord):
    id: str
    provider_metadata: Metadata | None = None
    type: Literal["tool-input-end"] = "tool-input-end"


@dataclass(slots=True)
class _ToolPart(WireRecord):
    tool_call_id: str
    tool_name: str
    input: Any = None
    provider_executed: bool | None = None
    dynamic: bool | None = None
    provider_metadata: Metadata | None = None


@dataclass(slots=True)
class ToolCallPart(_ToolPart):
    invalid: bool | None = None
    error: str | None = None
    type: Literal["tool-call"] = "tool-call"

    def answer(self, output: Any, *, is_error: bool = False) -> ToolAnswer:
        """The result of a pending call, for `continue_generate` or `continue_stream`."""
        return ToolAnswer(tool_call_id=self.tool_call_id, output=output, is_error=is_error)


@dataclass(slots=True)
class ToolResultPart(_ToolPart):
    output: Any = None
    preliminary: bool | None = None
    type: Literal["tool-result"] = "tool-result"

    @property
    def denied(self) -> bool:
        return isinstance(self.output, dict) and self.output.get("type") == "execution-denied"


@dataclass(slots=True)
class ToolErrorPart(_ToolPart):
    error: Any = None
    type: Literal["tool-error"] = "tool-error"


@dataclass(slots=True)
class ApprovalRequestPart(WireRecord):
    approval_id: str
    tool_call: ToolCallPart
    is_automatic: bool | None = None
    type: Literal["tool-approval-request"] = "tool-approval-request"

    @property
    def tool_call_id(self) -> str:
        return self.tool_call.tool_call_id

    @property
    def tool_name(self) -> str:
        return self.tool_call.tool_name

    @property
    def input(self) -> Any:
        return self.tool_call.input

    def approve(self) -> ApprovalAnswer:
        return ApprovalAnswer(approval_id=self.approval_id, approved=True)

    def deny(self, reason: str | None = None) -> ApprovalAnswer:
        return ApprovalAnswer(approval_id=self.approval_id, approved=False, reason=reason)


@dataclass(slots=True)
class ApprovalResponsePart(WireRecord):
    approval_id: str
    tool_call: ToolCallPart
    approved: bool
    reason: str | None = None
    provider_executed: bool | None = None
    type: Literal["tool-approval-response"] = "tool-approval-response"


@dataclass(slots=True)
class FilePart(WireRecord):
    """An image or other media in the agent's reply or its reasoning. `data` is base64."""

    media_type: str
    data: str
    type: Literal["file", "reasoning-file"] = "file"
    provider_metadata: Metadata | None = None


@dataclass(slots=True)
class SourcePart(WireRecord):
    """A link in the agent's reply, to a page or a file."""

    url: str
    title: str | None = None
    media_type: str | None = None
    provider_metadata: Metadata | None = None
    type: Literal["source"] = "source"


@dataclass(slots=True)
class UpdatePart(WireRecord):
    """What the runtime reports and no other part holds, such as a change of its mode. `fields` are in its terms."""

    kind: str
    fields: dict[str, Any]
    type: Literal["update"] = "update"


@dataclass(slots=True)
class PlanPart(WireRecord):
    entries: list[dict[str, Any]]
    type: Literal["plan"] = "plan"


@dataclass(slots=True)
class ContextUsagePart(WireRecord):
    """How many tokens of the model's context window are in use."""

    used: int
    size: int
    cost: dict[str, Any] | None = None
    type: Literal["context-usage"] = "context-usage"


@dataclass(slots=True)
class RawPart(WireRecord):
    raw_value: Any = None
    type: Literal["raw"] = "raw"


@dataclass(slots=True)
class FinishStepPart(WireRecord):
    finish_reason: UnifiedReason
    raw_finish_reason: str | None = None
    usage: Usage = field(default_factory=Usage)
    provider_metadata: Metadata | None = None
    type: Literal["finish-step"] = "finish-step"


@dataclass(slots=True)
class FinishPart(WireRecord):
    finish_reason: UnifiedReason
    raw_finish_reason: str | None = None
    total_usage: Usage = field(default_factory=Usage)
    provider_metadata: Metadata | None = None
    type: Literal["finish"] = "finish"


@dataclass(slots=True)
class ErrorPart(WireRecord):
    error: _Exception
    type: Literal["error"] = "error"


@dataclass(slots=True)
class AbortPart(WireRecord):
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
