"""User messages that steer a running turn (BR-55 to BR-59)."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from harness.errors import HarnessError

if TYPE_CHECKING:
    from harness.protocol.frames import ErrorDict, UserMessageResponseFrame

MESSAGES_PER_TURN = 1000


def response(message_id: str, refusal: str | HarnessError | None) -> UserMessageResponseFrame:
    """The frame that accepts a message or, given a `refusal`, refuses it for that reason."""
    if refusal is None:
        return {"type": "user-message-response", "messageId": message_id, "accepted": True}
    error: ErrorDict = {"message": str(refusal)}
    if isinstance(refusal, HarnessError):
        error["name"] = refusal.wire_name
    return {"type": "user-message-response", "messageId": message_id, "accepted": False, "error": error}


class UserMessages:
    """The messages that the host sends while a turn runs. Made by the `Turn`, as its `user_messages`.

    An adapter that can be steered takes each with `next` and then calls `answer`.
    """

    def __init__(self, emit: Callable[[UserMessageResponseFrame], None]) -> None:
        self._emit = emit
        self._queue: asyncio.Queue[tuple[str, str]] = asyncio.Queue()
        self._responses: dict[str, UserMessageResponseFrame | None] = {}

    async def next(self) -> tuple[str, str]:
        """Wait for a message.

        Returns:
            Its id and its text.
        """
        return await self._queue.get()

    def answer(self, message_id: str, refusal: str | HarnessError | None = None) -> None:
        """Tell the host whether the agent took a message. Only the first answer counts.

        Args:
            message_id: The id that `next` gave.
            refusal: Why the message was refused, or None if it was taken. A `CapabilityUnsupportedError` is
                raised as such on the host.
        """
        if self._responses[message_id] is None:
            frame = response(message_id, refusal)
            self._responses[message_id] = frame
            self._emit(frame)

    def offer(self, message_id: str, text: str) -> None:
        """Queue a message from the host. One that the host repeats gets its answer again, if it has one."""
        if message_id in self._responses:
            if answered := self._responses[message_id]:
                self._emit(answered)
        elif len(self._responses) >= MESSAGES_PER_TURN:
            self._emit(response(message_id, f"A turn takes at most {MESSAGES_PER_TURN} user messages"))
        else:
            self._responses[message_id] = None
            self._queue.put_nowait((message_id, text))

    def refuse_all(self, reason: str) -> None:
        """Refuse every message that has no answer yet."""
        for message_id in self._responses:
            self.answer(message_id, reason)
