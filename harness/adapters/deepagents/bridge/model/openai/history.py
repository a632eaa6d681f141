"""A conversation in the plain form that every server and chat template takes."""

from collections.abc import Iterator, Sequence

from langchain_core.messages import AIMessage, BaseMessage

from harness._util.json_values import JsonObject

REASONING = "reasoning"
"""In a reply's metadata: its reasoning, under the field that the server sent it in."""
_MEDIA_NOTE = "[An image or document, which this model's API does not take in a tool's result]"


def as_text(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The messages with a string as each one's content, but for a prompt with media. Many templates take no list.

    A reply's text is left for `for_any_server` to put back, because LangChain would look at each of its characters.
    """
    return [_as_text(message) for message in messages]


def for_any_server(written: list[JsonObject], messages: Sequence[BaseMessage], model_name: str) -> list[JsonObject]:
    """Mend what LangChain has `written` for each of the `messages`, and give the model its own reasoning back."""
    mended: list[JsonObject] = []
    for entry, message in zip(written, messages, strict=True):
        if isinstance(message, AIMessage):
            entry["content"] = str(message.text) or None
            if not entry["content"] and not entry.get("tool_calls"):
                continue
            if message.response_metadata.get("model_name") == model_name:
                entry.update(message.response_metadata.get(REASONING, {}))
        if entry["role"] == "user" and mended and mended[-1]["role"] == "user":
            # After a failed turn, for one. Some templates refuse roles that do not alternate.
            mended[-1]["content"] = _joined(mended[-1]["content"], entry["content"])
        else:
            mended.append(entry)
    return mended


def call_ids(messages: Sequence[BaseMessage]) -> Iterator[str]:
    """The id of each tool call in the conversation."""
    for message in messages:
        if isinstance(message, AIMessage):
            for call in (*message.tool_calls, *message.invalid_tool_calls):
                yield call["id"] or ""


def _joined(first: str | list[JsonObject], second: str | list[JsonObject]) -> str | list[JsonObject]:
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    return [*_as_blocks(first), *_as_blocks(second)]


def _as_blocks(content: str | list[JsonObject]) -> list[JsonObject]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _as_text(message: BaseMessage) -> BaseMessage:
    if isinstance(message, AIMessage):
        # Servers parse the arguments of earlier calls, so malformed ones would fail every later request.
        emptied = [{**call, "args": "{}"} for call in message.invalid_tool_calls]
        return message.model_copy(update={"content": "", "invalid_tool_calls": emptied})
    if isinstance(message.content, str):
        return message
    if message.type == "human" and any(block["type"] != "text" for block in message.content_blocks):
        return message
    texts = [block["text"] if block["type"] == "text" else _MEDIA_NOTE for block in message.content_blocks]
    return message.model_copy(update={"content": "\n".join(texts)})
