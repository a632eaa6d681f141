"""What the chat models of both APIs share: a reply is streamed straight to a listener, and tried again if it breaks."""

import asyncio
import random
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from typing import TypeVar

from pydantic import Field

from harness.adapters.deepagents.bridge import _compat
from harness.adapters.deepagents.bridge.model.listener import ReplyListener
from harness.adapters.deepagents.bridge.model.reply import BrokenReplyError, GatheredReply, LateRefusalError
from harness.errors import TurnError

RETRIES = 4
_FIRST_RETRY_SECONDS = 0.5

_Reply = TypeVar("_Reply", bound=GatheredReply)


class StreamedModel(_compat.ChatModelBase):
    """Builds one message for a whole reply, where LangChain's models build and merge one for each delta."""

    get_listener: Callable[[], ReplyListener] = Field(exclude=True)
    """Called for each reply, because a model outlives the turn that it was built for."""
    asked_name: str
    """The name that the host is told, and that a checkpoint keeps."""
    context_window: int | None = None
    reserved_tokens: int = 0
    """How much of the context window must stay free for a reply."""
    used_call_ids: set[str] = Field(default_factory=set, exclude=True)
    """Of the main agent and its subagents, whose calls must not be taken for each other if a server repeats ids."""

    @property
    @abstractmethod
    def can_force_tool_call(self) -> bool:
        """Whether the API lets a request to this model demand a tool call."""


async def with_retries(
    new_reply: Callable[[], _Reply], fill: Callable[[_Reply], Awaitable[None]], *, shown: bool
) -> _Reply:
    """A whole reply. A client retries by status. This retries what fails later, if the host has seen none of it."""
    retries = 0
    while True:
        reply = new_reply()
        try:
            await fill(reply)
            reply.check_whole()
            return reply
        except (BrokenReplyError, LateRefusalError) as error:
            if shown and reply.has_text:
                raise TurnError(str(error)) from None
            if isinstance(error, LateRefusalError) or retries == RETRIES:
                raise
        await asyncio.sleep(_FIRST_RETRY_SECONDS * 2**retries * random.uniform(0.75, 1))
        retries += 1
