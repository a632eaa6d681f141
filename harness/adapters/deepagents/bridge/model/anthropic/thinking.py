"""Which thinking blocks can be sent back to the model.

The API binds a block to the system prompt, the tools and the messages before it, and refuses a request in which they
have changed. Blocks may be left out from the start of the history, and must then stay out. So each reply records what
it was made under, and the blocks of the latest unbroken run of replies are sent.
"""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from harness._util import codec

BINDING = "thinking_binding"
"""In a reply's metadata: the `binding_of` its request."""
STARTS_AFRESH = "thinking_starts_afresh"
"""In a reply's metadata: the API refused the earlier blocks."""


def binding_of(messages: Sequence[BaseMessage], tools: Any) -> str:
    """A digest of the system prompt and the tools. Earlier messages seldom change, and the API says when they have."""
    system = [message.content for message in messages[:1] if message.type == "system"]
    return sha256(codec.dumps([system, tools])).hexdigest()[:16]


def without_stale_blocks(messages: list[BaseMessage], binding: str) -> list[BaseMessage]:
    """The messages without the thinking blocks that the API would refuse in a request with this `binding`."""
    for index in reversed(range(len(messages))):
        metadata = messages[index].response_metadata
        if metadata.get(BINDING, binding) != binding:
            return without_blocks(messages[: index + 1]) + messages[index + 1 :]
        if metadata.get(STARTS_AFRESH):
            return without_blocks(messages[:index]) + messages[index:]
    return messages


def without_blocks(messages: list[BaseMessage]) -> list[BaseMessage]:
    """The messages without any thinking block."""
    return [_without_blocks(message) for message in messages]


def _without_blocks(message: BaseMessage) -> BaseMessage:
    if not isinstance(message, AIMessage) or isinstance(message.content, str):
        return message
    kept = [block for block in message.content if not _is_thinking(block)]
    if len(kept) == len(message.content):
        return message
    return message.model_copy(update={"content": kept})


def _is_thinking(block: Any) -> bool:
    return isinstance(block, dict) and block["type"] in ("thinking", "redacted_thinking")
