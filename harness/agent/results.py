"""Steps, and the result of a slice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic

from harness.agent.messages import to_messages
from harness.agent.output import OutputT
from harness.agent.parts import (
    ApprovalRequestPart,
    Content,
    FilePart,
    SourcePart,
    TextPart,
    ToolCallPart,
    ToolErrorPart,
    ToolResultPart,
)
from harness.agent.usage import Usage
from harness.errors import OutputError, SettingsError
from harness.protocol.events import Metadata, UnifiedReason


class _ContentViews:
    content: list[Content]

    @property
    def reasoning_text(self) -> str:
        return _joined(self.content, "reasoning")

    @property
    def tool_calls(self) -> list[ToolCallPart]:
        return [part for part in self.content if isinstance(part, ToolCallPart)]

    @property
    def tool_results(self) -> list[ToolResultPart]:
        return [part for part in self.content if isinstance(part, ToolResultPart)]

    @property
    def tool_errors(self) -> list[ToolErrorPart]:
        return [part for part in self.content if isinstance(part, ToolErrorPart)]

    @property
    def files(self) -> list[FilePart]:
        return [part for part in self.content if isinstance(part, FilePart) and part.type == "file"]

    @property
    def sources(self) -> list[SourcePart]:
        return [part for part in self.content if isinstance(part, SourcePart)]


@dataclass(kw_only=True)
class Step(_ContentViews):
    step_number: int
    content: list[Content]
    finish_reason: UnifiedReason
    raw_finish_reason: str | None
    usage: Usage
    provider_metadata: Metadata | None
    warnings: list[dict[str, Any]]
    provider: str
    model_id: str | None

    @property
    def text(self) -> str:
        return _joined(self.content, "text")


@dataclass(kw_only=True)
class Result(_ContentViews, Generic[OutputT]):
    """What one call got of a turn. `text` is the last step's; the other views cover every step."""

    steps: list[Step]
    finish_reason: UnifiedReason
    raw_finish_reason: str | None
    usage: Usage
    provider_metadata: Metadata | None
    warnings: list[dict[str, Any]]
    pending_approvals: list[ApprovalRequestPart]
    pending_tool_calls: list[ToolCallPart]
    finished: bool
    """Whether the turn is over. If not, `continue_generate` or `continue_stream` takes it further."""
    content: list[Content] = field(repr=False)
    read_output: Callable[[], OutputT] | None = field(repr=False, compare=False)

    @property
    def text(self) -> str:
        return self.steps[-1].text if self.steps else ""

    @property
    def response_messages(self) -> list[dict[str, Any]]:
        """The steps as the AI SDK's model messages."""
        return [message for step in self.steps for message in to_messages(step.content)]

    @cached_property
    def output(self) -> OutputT:
        """The last step's text, parsed and validated. Raises `OutputError` if it does not fit."""
        if self.read_output is None:
            raise SettingsError("This agent has no structured output; pass output= to HarnessAgent")
        if not self.finished:
            raise OutputError("There is no output yet, because the turn is not finished", text=self.text)
        return self.read_output()


def _joined(content: list[Content], kind: str) -> str:
    return "".join([part.text for part in content if isinstance(part, TextPart) and part.type == kind])


def is_step_count(count: int) -> Callable[[Sequence[Step]], bool]:
    """A stop condition: this call has completed `count` steps."""
    return lambda steps: len(steps) >= count


def has_tool_call(*names: str) -> Callable[[Sequence[Step]], bool]:
    """A stop condition: the last step called one of these tools."""
    return lambda steps: any(call.tool_name in names for call in steps[-1].tool_calls)
