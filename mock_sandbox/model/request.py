"""One request to the scripted model, in the same shape whichever API carried it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from harness._util.json_values import JsonObject
from mock_sandbox.model.shared_event import SharedEvent
from mock_sandbox.model.tools import Action, ModelToolCall, OfferedTool, find_tool

ApiName = Literal["anthropic", "openai-responses", "openai-chat", "gemini"]


@dataclass(frozen=True)
class Message:
    """One message of the conversation in a request.

    Attributes:
        role: `system`, `user`, `assistant` or `tool`.
        text: Its text, without images and tool calls.
        call_id: For a tool's result, the id of the call that it answers.
        is_error: Whether a tool's result is marked as an error. The OpenAI APIs have no such mark.
    """

    role: str
    text: str
    call_id: str | None = None
    is_error: bool = False


@dataclass(frozen=True)
class ModelConversation:
    """What a request's body says, whichever API it is for.

    Attributes:
        model: The name of the model that is asked for.
        stream: Whether the response is to be streamed.
        messages: The system prompt and the conversation, in order.
        tools: The tools that the model may call.
        output_schema: The JSON schema that the answer is to fit, if there is one.
        must_call: Whether the model is made to call a tool.
    """

    model: str
    stream: bool
    messages: Sequence[Message]
    tools: Sequence[OfferedTool]
    output_schema: Mapping[str, Any] | None = None
    must_call: bool = False


@dataclass(eq=False)
class ModelRequest:
    """A request that a `ScriptedModel` got, and what became of it. Made by the model.

    Attributes:
        api: The API that carried it.
        path: The path of its URL.
        headers: Its headers, with their names in lower case.
        body: Its JSON body, as it was sent.
        conversation: What the body says, in the same shape for every API, with any history that the server keeps.
            It is empty if the request was refused.
        side_call: For a request that is the agent's own housekeeping, its purpose, such as `title`.
        calls: The tool calls that have been sent in the answer.
        error: Why it was refused or could not be answered, if so.
        closed_by_client: Whether the client left before the response ended.
        finished: Set when the response has ended, in whatever way.
    """

    api: ApiName
    path: str
    headers: Mapping[str, str] = field(repr=False)
    body: JsonObject = field(repr=False)
    conversation: ModelConversation = field(repr=False)
    side_call: str | None = None
    calls: list[ModelToolCall] = field(default_factory=list, repr=False)
    error: Exception | None = None
    closed_by_client: bool = False
    finished: SharedEvent = field(default_factory=SharedEvent, repr=False)

    @property
    def model(self) -> str:
        """The name of the model that is asked for."""
        return self.conversation.model

    @property
    def api_key(self) -> str | None:
        """The key that the client sent, in whichever header it uses for that."""
        bearer = self.headers.get("authorization", "").removeprefix("Bearer ")
        keys = (self.headers.get("x-api-key"), self.headers.get("x-goog-api-key"), bearer)
        return next((key for key in keys if key), None)

    @property
    def messages(self) -> Sequence[Message]:
        """The system prompt and the conversation, in order."""
        return self.conversation.messages

    @property
    def tools(self) -> Sequence[OfferedTool]:
        """The tools that the model may call."""
        return self.conversation.tools

    @property
    def system(self) -> str:
        """The text of the system messages."""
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
        """The messages that are results of tool calls, in order."""
        return [message for message in self.messages if message.role == "tool"]

    def tool_for(self, action: Action) -> OfferedTool | None:
        """Find the tool that is made for an action, by its name, description and arguments.

        Args:
            action: `shell`, `read_file`, `write_file` or `edit_file`.

        Returns:
            The tool that fits best, or None.
        """
        return find_tool(self.tools, action)
