"""Steps, the result of a call, and conditions on which to end one."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic

from harness._util.json_values import JsonObject
from harness.agent.messages import to_messages
from harness.agent.output import OutputT
from harness.agent.parts import (
    ApprovalRequestPart,
    Content,
    FilePart,
    SourcePart,
    ToolCallPart,
    ToolErrorPart,
    ToolResultPart,
    join_text,
)
from harness.agent.usage import Usage
from harness.errors import OutputError, SettingsError
from harness.protocol.events import Metadata, UnifiedReason


class _ContentViews:
    content: list[Content]

    @property
    def reasoning_text(self) -> str:
        """The reasoning in `content`, joined."""
        return join_text(self.content, "reasoning")

    @property
    def tool_calls(self) -> list[ToolCallPart]:
        """The tool calls in `content`, built-in and host."""
        return [part for part in self.content if isinstance(part, ToolCallPart)]

    @property
    def tool_results(self) -> list[ToolResultPart]:
        """The final results in `content`, which include denials of host tools."""
        return [part for part in self.content if isinstance(part, ToolResultPart)]

    @property
    def tool_errors(self) -> list[ToolErrorPart]:
        """The outcomes in `content` of the tool calls that failed."""
        return [part for part in self.content if isinstance(part, ToolErrorPart)]

    @property
    def files(self) -> list[FilePart]:
        """The media in `content`, without those of the model's reasoning."""
        return [part for part in self.content if isinstance(part, FilePart) and part.type == "file"]

    @property
    def sources(self) -> list[SourcePart]:
        """The links in `content`."""
        return [part for part in self.content if isinstance(part, SourcePart)]


@dataclass(kw_only=True)
class Step(_ContentViews):
    """One model call of a turn, with the tool calls that it made. A pause for your answer also ends a step.

    Attributes:
        step_number: Its index in `Result.steps`. Each call counts from 0.
        content: Its text, reasoning, tool calls, outcomes, approvals, files and sources, in order.
        finish_reason: `stop`, `length`, `content-filter`, `tool-calls`, `error` or `other`.
        raw_finish_reason: The runtime's own word for that.
        usage: The tokens that it used.
        provider_metadata: What the runtime added to the step's end, by provider.
        warnings: What the runtime warned of before the step.
        provider: `harness:` and the adapter's id.
        model_id: The model that the runtime reported, or else the one that was asked for.
    """

    step_number: int
    content: list[Content]
    finish_reason: UnifiedReason
    raw_finish_reason: str | None
    usage: Usage
    provider_metadata: Metadata | None
    warnings: list[JsonObject]
    provider: str
    model_id: str | None

    @property
    def text(self) -> str:
        """The step's text, joined, without its reasoning."""
        return join_text(self.content, "text")


@dataclass(kw_only=True)
class Result(_ContentViews, Generic[OutputT]):
    """What one call got of a turn. `text` and `output` are the last step's; the other views cover every step.

    Attributes:
        steps: The steps that ended during this call.
        finish_reason: From `generate`, the last step's; from a stream, that of its `finish` part.
        raw_finish_reason: The runtime's own word for that.
        usage: The whole turn's if this call finished it, else the sum of this call's steps.
        provider_metadata: What the runtime added to the end of the turn or, if that is unfinished, of the last step.
        warnings: What the runtime warned of.
        pending_approvals: The requests that wait for `approve` or `deny`.
        pending_tool_calls: The calls that wait for `answer`.
        finished: Whether the turn is over. If not, `continue_generate` or `continue_stream` takes it further.
        content: The content of all the steps, in order.
        read_output: Parses the structured output for `output`, or is None if the agent has none.
    """

    steps: list[Step]
    finish_reason: UnifiedReason
    raw_finish_reason: str | None
    usage: Usage
    provider_metadata: Metadata | None
    warnings: list[JsonObject]
    pending_approvals: list[ApprovalRequestPart]
    pending_tool_calls: list[ToolCallPart]
    finished: bool
    content: list[Content] = field(repr=False)
    read_output: Callable[[], OutputT] | None = field(repr=False, compare=False)

    @property
    def text(self) -> str:
        """The last step's text, or an empty string if there is no step."""
        return self.steps[-1].text if self.steps else ""

    @property
    def response_messages(self) -> list[JsonObject]:
        """The steps as the AI SDK's model messages."""
        messages = []
        for step in self.steps:
            messages += to_messages(step.content)
        return messages

    @cached_property
    def output(self) -> OutputT:
        """The last step's text, parsed and validated as the agent's `output`.

        Raises:
            OutputError: The text does not fit, or the turn is not finished.
            SettingsError: The agent has no `output`.
        """
        if self.read_output is None:
            raise SettingsError("This agent has no structured output; pass output= to HarnessAgent")
        if not self.finished:
            raise OutputError("There is no output yet, because the turn is not finished", text=self.text)
        return self.read_output()


StopCondition = Callable[[Sequence[Step]], bool | Awaitable[bool]]


def is_step_count(count: int) -> Callable[[Sequence[Step]], bool]:
    """Make a condition for `stop_when` that ends a call after some steps.

    Args:
        count: How many steps one call may complete.
    """
    return lambda steps: len(steps) >= count


def has_tool_call(*names: str) -> Callable[[Sequence[Step]], bool]:
    """Make a condition for `stop_when` that ends a call after a step that called a certain tool.

    Args:
        *names: The tools. A call of any one of them is enough.
    """
    return lambda steps: any(call.tool_name in names for call in steps[-1].tool_calls)
