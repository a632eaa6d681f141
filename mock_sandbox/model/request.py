"""One request to the scripted model, in the same shape whichever API carried it."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from mock_sandbox.model.tools import Action, ModelToolCall, OfferedTool, find_tool

ApiName = Literal["anthropic", "openai-responses", "openai-chat", "gemini"]


@dataclass(frozen=True)
class Message:
    """`role` is `system`, `user`, `assistant` or `tool`. A tool's result has the `call_id` that it answers."""

    role: str
    text: str
    call_id: str | None = None
    is_error: bool = False


@dataclass(frozen=True)
class ModelConversation:
    model: str
    stream: bool
    messages: Sequence[Message]
    tools: Sequence[OfferedTool]
    output_schema: Mapping[str, Any] | None = None


@dataclass(eq=False)
class ModelRequest:
    """An entry of the journal. Header names are in lower case."""

    api: ApiName
    path: str
    headers: Mapping[str, str] = field(repr=False)
    body: dict[str, Any] = field(repr=False)
    conversation: ModelConversation = field(repr=False)
    side_call: str | None = None
    calls: list[ModelToolCall] = field(default_factory=list, repr=False)  # those sent in the answer
    error: Exception | None = None  # why the script could not answer
    closed_by_client: bool = False
    finished: asyncio.Event = field(default_factory=asyncio.Event, repr=False)

    @property
    def model(self) -> str:
        return self.conversation.model

    @property
    def api_key(self) -> str | None:
        """The key that the client sent, in whichever header it uses for that."""
        bearer = self.headers.get("authorization", "").removeprefix("Bearer ")
        return self.headers.get("x-api-key") or self.headers.get("x-goog-api-key") or bearer or None

    @property
    def messages(self) -> Sequence[Message]:
        return self.conversation.messages

    @property
    def tools(self) -> Sequence[OfferedTool]:
        return self.conversation.tools

    @property
    def system(self) -> str:
        return "\n".join(message.text for message in self.messages if message.role == "system")

    @property
    def prompt(self) -> str:
        """The text of the last user message."""
        return next((message.text for message in reversed(self.messages) if message.role == "user"), "")

    @property
    def text(self) -> str:
        """All the text that the model was shown, tool results included."""
        return "\n".join(message.text for message in self.messages)

    @property
    def tool_results(self) -> list[Message]:
        return [message for message in self.messages if message.role == "tool"]

    def tool_for(self, action: Action) -> OfferedTool | None:
        """The offered tool that is made for `action`, if any."""
        return find_tool(self.tools, action)
