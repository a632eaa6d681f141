"""What the server needs of a model API. Nothing in this package does I/O."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from harness._util.codec import dumps
from harness._util.json_values import JsonObject
from mock_sandbox.model.request import ApiName, ModelConversation, ModelRequest
from mock_sandbox.model.steps import Reply
from mock_sandbox.model.tools import ModelToolCall

Events = Iterator[bytes]


class Api(ABC):
    """The class reads requests; an instance writes one response, as events or, after the last of them, whole."""

    name: ClassVar[ApiName]
    path: ClassVar[str]  # a pattern for the end of the URL's path, so that any base URL works

    def __init__(self, request: ModelRequest, reply: Reply, id: str) -> None:
        self.request = request
        self.reply = reply
        self.id = id

    @staticmethod
    @abstractmethod
    def read(path: str, body: JsonObject) -> ModelConversation:
        """Read a request. A body of the wrong shape raises `LookupError`, `TypeError` or `AttributeError`."""

    @staticmethod
    @abstractmethod
    def check(body: JsonObject) -> None:
        """Raise `RefusedRequestError` if the real API would. A body of the wrong shape may raise as in `read`."""

    @staticmethod
    @abstractmethod
    def check_calls(body: JsonObject) -> None:
        """Like `check`, but only for whether tool calls and their results pair up."""

    @staticmethod
    @abstractmethod
    def error(status: int, message: str) -> JsonObject:
        """Return the body of an error response."""

    @abstractmethod
    def begin(self) -> Events:
        """Start the response. It comes before all other calls."""

    @abstractmethod
    def delta(self, kind: str, text: str) -> Events:
        """Add to the open block of this kind (`text` or `thinking`), or start one."""

    @abstractmethod
    def call(self, call: ModelToolCall) -> Events:
        """Add a tool call."""

    @abstractmethod
    def end(self) -> Events:
        """Finish the response."""

    @abstractmethod
    def whole(self) -> JsonObject:
        """Return the response as one body, for a client that did not ask for a stream."""

    @property
    def stop(self) -> str:
        """The stop reason, in Anthropic's words."""
        return "tool_use" if self.request.calls and self.reply.stop == "end_turn" else self.reply.stop


def event(data: Any, name: str | None = None) -> bytes:
    """One server-sent event."""
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + dumps(data) + b"\n\n"


def text_of(content: Any) -> str:
    """The text in a message's content, which every API gives as a string or as a list of parts."""
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if isinstance(part.get("text"), str))
    return content if isinstance(content, str) else ""
