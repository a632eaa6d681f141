"""A request as it is stored and compared: its settings and its messages, without what the model never sees."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import groupby
from typing import Any

from harness._util.codec import dumps
from harness._util.json_values import JsonObject, as_string, objects
from harness._util.redaction import Secrets
from mock_sandbox.model.request import ApiName, ModelRequest

_HISTORY_FIELDS: dict[ApiName, str] = {
    "anthropic": "messages",
    "openai-responses": "input",
    "openai-chat": "messages",
    "gemini": "contents",
}
# These are for the provider's caches and accounts, and differ from one session to the next.
_BOOKKEEPING = {
    "cache_control",
    "client_metadata",
    "diagnostics",
    "metadata",
    "prompt_cache_key",
    "safety_identifier",
    "user",
}
_BILLING_LINE = re.compile(r"x-anthropic-billing-header:.*\n*")


class Author(Enum):
    """Who wrote a part of a request."""

    APP = auto()
    MODEL = auto()
    TOOL = auto()


@dataclass(frozen=True, eq=False)
class Piece:
    """A message or a setting. It is one object in all the requests that repeat it, so it is worked on once.

    Attributes:
        value: Its JSON.
        author: Who wrote it.
        answers: If the whole message is a tool's result, the id of the call.
    """

    value: Any
    author: Author = Author.APP
    answers: str = ""

    @classmethod
    def of_message(cls, message: Any) -> "Piece":
        """Make the piece for a message of any API."""
        role, kind = as_string(message, "role"), as_string(message, "type")
        blocks = [*objects(message, "content"), *objects(message, "parts")]
        if role == "tool" or kind.endswith("_output"):
            return cls(message, Author.TOOL, as_string(message, "tool_call_id") or as_string(message, "call_id"))
        if any(block.get("type") == "tool_result" or "functionResponse" in block for block in blocks):
            return cls(message, Author.TOOL)
        if role in ("assistant", "model") or kind.endswith("_call") or kind == "reasoning":
            return cls(message, Author.MODEL)
        return cls(message)


@dataclass(frozen=True)
class RequestContent:
    """What a request asks for.

    Attributes:
        api: The API that carried it.
        settings: All but the conversation, such as the model, the system prompt and the tools by name.
        messages: The conversation.
    """

    api: ApiName
    settings: Mapping[str, Piece]
    messages: Sequence[Piece]

    def pieces(self) -> list[Piece]:
        """The settings in the order of their names, and then the messages."""
        return [*(self.settings[name] for name in sorted(self.settings)), *self.messages]


class ContentReader:
    """Reads requests, and hides the secrets in them."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._by_sent: dict[tuple[str, str, bytes], Piece] = {}
        self._by_tidied: dict[tuple[bool, bytes], Piece] = {}

    def read(self, request: ModelRequest) -> RequestContent:
        """Return a request's content."""
        # Gemini has the model and the choice of a stream in the URL.
        body = request.body | {"model": request.model, "stream": request.conversation.stream}
        history: Any = body.pop(_HISTORY_FIELDS[request.api], None) or []
        if isinstance(history, str):
            history = [{"role": "user", "content": history}]
        settings = {name: self._piece(request.api, name, body[name]) for name in body if name not in _BOOKKEEPING}
        messages = [self._piece(request.api, "", message) for message in history]
        return RequestContent(request.api, settings, list(_with_results_in_order(messages)))

    def _piece(self, api: ApiName, setting: str, value: Any) -> Piece:
        sent = (api, setting, dumps(value))
        if sent not in self._by_sent:
            tidied = self._secrets.hide(_tidy_setting(setting, value) if setting else _tidy_message(api, value))
            piece = Piece(tidied) if setting else Piece.of_message(tidied)
            self._by_sent[sent] = self._by_tidied.setdefault((bool(setting), dumps(tidied)), piece)
        return self._by_sent[sent]


def _with_results_in_order(messages: list[Piece]) -> Iterator[Piece]:
    """Tools that run side by side end in any order."""
    for _, run in groupby(messages, key=lambda message: bool(message.answers)):
        yield from sorted(run, key=lambda message: message.answers)


def _tidy_setting(name: str, value: Any) -> Any:
    if name == "system" and isinstance(value, list):
        # Where the blocks end is a matter of caching, and depends on the base URL.
        return _BILLING_LINE.sub("", "\n\n".join(as_string(block, "text") for block in value))
    if name == "tools" and isinstance(value, list):
        return _tools_by_name(objects(value))
    return value


def _tools_by_name(tools: list[JsonObject]) -> JsonObject:
    """MCP servers add their tools in the order in which they happen to start."""
    named: JsonObject = {}
    for group in tools:
        others = _without(group, "functionDeclarations", "cache_control")
        for tool in filter(None, [*objects(group, "functionDeclarations"), others]):
            name = (
                as_string(tool, "name") or as_string(tool, "function", "name") or as_string(tool, "type") or min(tool)
            )
            named[f"{name} {len(named)}" if name in named else name] = tool
    return dict(sorted(named.items()))


def _tidy_message(api: ApiName, message: JsonObject) -> JsonObject:
    if api == "gemini":
        return message | {"parts": [_without_call_id(part) for part in objects(message, "parts")]}
    if api == "openai-responses":
        return message if message.get("type") == "item_reference" else _without(message, "id")
    return _without_cache_marks(message)


def _without_call_id(part: JsonObject) -> JsonObject:
    """Gemini's clients make up these ids when the model gives none."""
    calls = {kind: part[kind] for kind in ("functionCall", "functionResponse") if isinstance(part.get(kind), dict)}
    return part | {kind: _without(call, "id") for kind, call in calls.items()}


def _without_cache_marks(holder: JsonObject) -> JsonObject:
    """Clients move the mark to the latest message, and turn its text into a block to carry it."""
    holder = _without(holder, "cache_control")
    blocks = holder.get("content")
    if not isinstance(blocks, list) or not all(isinstance(block, dict) for block in blocks):
        return holder
    blocks = [_without_cache_marks(block) for block in blocks]
    if len(blocks) == 1 and blocks[0].keys() == {"type", "text"}:
        return holder | {"content": blocks[0]["text"]}
    results = [block for block in blocks if block.get("type") == "tool_result"]
    others = [block for block in blocks if block.get("type") != "tool_result"]
    results.sort(key=lambda block: as_string(block, "tool_use_id"))
    return holder | {"content": results + others}


def _without(fields: JsonObject, *names: str) -> JsonObject:
    return {name: value for name, value in fields.items() if name not in names}
