"""Ids that are the same in every run.

An id comes from a reply's place in its conversation and from its steps. The server counts nothing, so neither a new
server nor the order in which requests arrive makes a difference. Paths, tool results and system prompts differ from run
to run, and are left out.
"""

import hashlib
import re
from collections.abc import Sequence

from mock_sandbox.model.request import Message, ModelRequest
from mock_sandbox.model.steps import Hold, Part, Text, UseAction, UseTool

_CALL_ID = re.compile(r"call_[0-9a-f]{20}")
_WORDS = 200


def digest(*values: object) -> str:
    """Return 20 hex digits that stand for the values, which must have the same `repr` in every run."""
    return hashlib.blake2b(repr(values).encode(errors="backslashreplace"), digest_size=10).hexdigest()


def reply_id(request: ModelRequest, parts: Sequence[Part]) -> str:
    """Return the id of the response that answers `request` with these parts."""
    return digest(_place(request.messages), [_summary(part) for part in parts])


def call_id(reply: str, index: int) -> str:
    """Return the id of the tool call that is the part at `index` of the response with the id `reply`."""
    return f"call_{digest(reply, index)}"


def _place(messages: Sequence[Message]) -> tuple[int, list[str], list[str]]:
    """The length of a conversation, its last call and the last line of its prompt.

    The call keeps ids apart when old messages are cut off, and the prompt when there are subagents.
    """
    length = 0
    last_call = prompt = last_role = ""
    for message in messages:
        # Agents add reminders after a tool's result, and context in front of a prompt, as they see fit.
        is_reminder = message.role == "user" and last_role == "tool"
        if message.role == "system":
            continue
        last_role = message.role
        if is_reminder:
            continue
        length += 1
        if message.role == "user":
            prompt = message.text
        elif message.call_id:
            last_call = message.call_id
    return length, _CALL_ID.findall(last_call), _without_paths(prompt.rstrip().rpartition("\n")[2])


def _summary(part: Part) -> list[str]:
    match part:
        case Text():
            return [part.kind, *_without_paths("".join(part.chunks))]
        case UseAction():
            return [part.action, *_without_paths(" ".join(part.values.values()))]
        case UseTool():
            texts = [value for value in part.input.values() if isinstance(value, str | int)]
            return [part.name, *_without_paths(" ".join(map(str, texts)))]
        case Hold():
            return ["hold", *_without_paths(part.text)]
        case _:
            return ["drop"]


def _without_paths(text: str) -> list[str]:
    return [word for word in text.split(maxsplit=_WORDS)[:_WORDS] if "/" not in word]
