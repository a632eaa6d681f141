"""User messages that steer a running turn (BR-55 to BR-59)."""

import asyncio
from collections.abc import Callable

from harness.protocol.frames import Frame

MESSAGES_PER_TURN = 1000


def response(message_id: str, refusal: str | None) -> Frame:
    frame: Frame = {"type": "user-message-response", "messageId": message_id, "accepted": refusal is None}
    return frame if refusal is None else frame | {"error": {"message": refusal}}


class UserMessages:
    """An adapter that can be steered takes each message with `next` and then calls `answer`."""

    def __init__(self, emit: Callable[[Frame], None]) -> None:
        self._emit = emit
        self._queue: asyncio.Queue[tuple[str, str]] = asyncio.Queue()
        self._responses: dict[str, Frame | None] = {}

    async def next(self) -> tuple[str, str]:
        """A message's id and text."""
        return await self._queue.get()

    def answer(self, message_id: str, refusal: str | None = None) -> None:
        if self._responses[message_id] is None:
            self._responses[message_id] = frame = response(message_id, refusal)
            self._emit(frame)

    def offer(self, message_id: str, text: str) -> None:
        if message_id in self._responses:
            if settled := self._responses[message_id]:
                self._emit(settled)
        elif len(self._responses) >= MESSAGES_PER_TURN:
            self._emit(response(message_id, f"A turn takes at most {MESSAGES_PER_TURN} user messages"))
        else:
            self._responses[message_id] = None
            self._queue.put_nowait((message_id, text))

    def refuse_all(self, reason: str) -> None:
        for message_id in self._responses:
            self.answer(message_id, reason)
