"""What the model is told of a tool call."""

from typing import Any, NamedTuple

Content = str | list[Any]
"""A text, or LangChain's content blocks."""


class CallOutcome(NamedTuple):
    """The result of a tool call, and whether it is an error."""

    content: Content
    failed: bool
