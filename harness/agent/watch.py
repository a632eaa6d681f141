"""One reader's view of a session's latest turn."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Protocol, TypeVar

from harness._util.json_values import JsonObject
from harness.agent import parts
from harness.agent.turn.follower import LastPart, TurnFollower
from harness.agent.ui import UIChunks, to_server_sent_events
from harness.errors import TurnAbortedError, harness_error_message

T = TypeVar("T")
_Convert = Callable[[parts.Part], Iterable[T]]


class WatchedSession(Protocol):
    """What a watcher needs of its session."""

    async def follow(self) -> TurnFollower | None:
        """The follower of the latest turn, if there has been one."""

    def attend(self, follower: TurnFollower) -> None:
        """Have the turn taken up, as no process drives it."""

    async def is_paused(self, follower: TurnFollower) -> bool:
        """Whether the turn waits for answers at this moment."""

    async def last_part(self, follower: TurnFollower) -> LastPart:
        """The last part of a turn that has ended, once the session is ready for the next."""


class _WatchPosition:
    """How far one watcher has read. Cancelling a wait loses nothing."""

    def __init__(self, session: WatchedSession, through_pauses: bool, after_pause: bool) -> None:
        self.ready: deque[parts.Part] = deque()
        self.turn_id: str | None = None
        self.error: Exception | None = None
        self._session = session
        self._through_pauses = through_pauses
        self._after_pause = after_pause
        self._follower: TurnFollower | None = None
        self._offset = 0
        self._is_over = False

    async def fill(self) -> bool:
        """Wait until a part is ready, or return False after the last."""
        while not (self.ready or self._is_over):
            if self._follower:
                await self._read_on(self._follower)
            else:
                await self._begin()
        return bool(self.ready)

    def close(self) -> None:
        self.ready.clear()
        self._end()

    async def _begin(self) -> None:
        follower = await self._session.follow()
        if not follower:
            self._end()
            return
        if self._after_pause:
            await follower.catch_up()
            self._offset = follower.continued_at
        self._follower = follower
        self.turn_id = follower.turn_id
        self.ready.append(parts.StartPart())

    async def _read_on(self, follower: TurnFollower) -> None:
        if not (follower.is_attended or follower.last_part or follower.is_paused):
            self._session.attend(follower)
        if self._offset < follower.spool.size:
            await asyncio.sleep(0)  # a long replay must not keep other tasks waiting
            batch, self._offset = follower.spool.read(self._offset)
            self.ready.extend(batch)
        elif follower.last_part:
            self._end(await self._session.last_part(follower))
        elif self._through_pauses or not follower.is_paused:
            await follower.changed()
        elif await self._session.is_paused(follower) and self._offset == follower.spool.size:
            self._end(parts.FinishPart("tool-calls"))

    def _end(self, last_part: LastPart | None = None) -> None:
        self._is_over = True
        self._follower = None
        if last_part:
            self.ready.append(last_part)
        if isinstance(last_part, parts.ErrorPart):
            self.error = last_part.error
        elif isinstance(last_part, parts.AbortPart):
            self.error = TurnAbortedError(last_part.reason)


class WatchIterator(AsyncIterator[T]):
    """Gives the items that a converter makes of each part. The converter is made once the turn is known."""

    def __init__(
        self, position: _WatchPosition, make_converter: Callable[[], _Convert[T]], *, raises: bool = False
    ) -> None:
        self._position = position
        self._make_converter = make_converter
        self._convert: _Convert[T] | None = None
        self._raises = raises
        self._items: deque[T] = deque()

    def take_ready(self) -> T | None:
        """Take the next item if that needs no wait."""
        ready = self._position.ready
        while ready and not self._items:
            self._convert = self._convert or self._make_converter()
            self._items.extend(self._convert(ready.popleft()))
        return self._items.popleft() if self._items else None

    async def __anext__(self) -> T:
        while (item := self.take_ready()) is None:
            if not await self._position.fill():
                raise self._position.error if self._raises and self._position.error else StopAsyncIteration
        return item

    async def aclose(self) -> None:
        """Stop watching."""
        self._position.close()


class Watch:
    """The parts of a session's latest turn, from `start` to `finish`, `error` or `abort`. Made by `Session.watch`.

    Read it with `async for`, or through one of its views. Each part is given once, whichever is used. Which turn is the
    latest is decided when it is first read. Reading slowly, leaving it or cancelling its task does nothing to the turn.
    """

    def __init__(self, session: WatchedSession, *, through_pauses: bool, after_pause: bool) -> None:
        self._position = _WatchPosition(session, through_pauses, after_pause)

    def __aiter__(self) -> AsyncIterator[parts.Part]:
        return WatchIterator(self._position, lambda: _itself)

    def __anext__(self) -> Awaitable[parts.Part]:
        return anext(aiter(self))

    @property
    def turn_id(self) -> str | None:
        """The turn's id, which is the same in every process. None until the first part has been read."""
        return self._position.turn_id

    async def aclose(self) -> None:
        """Stop watching. The turn goes on."""
        self._position.close()

    async def wait(self) -> None:
        """Drop the parts that are left, and return when the turn has ended or waits for answers.

        Raises:
            TurnError: The turn failed, was aborted or was lost.
            HarnessError: Another subclass, if the bridge or the sandbox failed.
        """
        position = self._position
        while await position.fill():
            position.ready.clear()
        if position.error:
            raise position.error

    @property
    def text_stream(self) -> AsyncIterator[str]:
        """The text of each `text-delta` part. Iterating raises the turn's error, if it fails."""
        return WatchIterator(self._position, lambda: parts.text_of, raises=True)

    def to_ui_message_stream(
        self,
        *,
        message_id: str | None = None,
        send_reasoning: bool = True,
        on_error: Callable[[object], str] = harness_error_message,
    ) -> AsyncIterator[JsonObject]:
        """Read the turn as the AI SDK's UI message chunks. A failed turn gives an `error` chunk and does not raise.

        Args:
            message_id: The id of the assistant's message, which is sent in the `start` chunk. By default `turn_id`.
            send_reasoning: Whether the client gets the model's reasoning.
            on_error: Words the error of a turn or a host tool for the client. By default most errors are hidden.
        """
        return WatchIterator(self._position, lambda: UIChunks(message_id or self.turn_id, send_reasoning, on_error))

    def to_ui_message_sse(
        self,
        *,
        message_id: str | None = None,
        send_reasoning: bool = True,
        on_error: Callable[[object], str] = harness_error_message,
    ) -> AsyncIterator[bytes]:
        """Read the turn as UI message chunks in server-sent events, for a response with `UI_MESSAGE_STREAM_HEADERS`.

        Args:
            message_id: The id of the assistant's message, which is sent in the `start` chunk. By default `turn_id`.
            send_reasoning: Whether the client gets the model's reasoning.
            on_error: Words the error of a turn or a host tool for the client. By default most errors are hidden.
        """
        return WatchIterator(
            self._position,
            lambda: to_server_sent_events(UIChunks(message_id or self.turn_id, send_reasoning, on_error)),
        )


def _itself(part: parts.Part) -> tuple[parts.Part]:
    return (part,)
