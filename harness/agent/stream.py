"""A stream of parts, and its views. It is read once, in order, through any of them."""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterable
from typing import Any, Generic, Self, TypeVar

from harness.agent.output import Elements, Output, OutputT, PartialOutputs
from harness.agent.parts import AbortPart, DeltaPart, ErrorPart, Part
from harness.agent.results import Result
from harness.agent.turn.reader import TurnReader
from harness.agent.ui import UIChunks, to_server_sent_events
from harness.errors import SettingsError, harness_error_message

T = TypeVar("T")


class _SharedReader:
    """Opens the slice on first use, and counts who reads it."""

    def __init__(self, claim: Callable[[], tuple[TurnReader, Awaitable[None]]]) -> None:
        self.slice: TurnReader | None = None
        self.readers = 0
        self._claim = claim

    def __del__(self) -> None:
        if self.slice and not self.slice.left:
            self.slice.reader_left()

    async def open(self) -> TurnReader:
        if self.slice is None:
            self.slice, opening = self._claim()
            await opening
        return self.slice


class _Reader:
    """Not a generator: one that is dropped is closed later, in a task, and the session must know at once."""

    def __init__(self, source: _SharedReader) -> None:
        self._source = source
        self._slice: TurnReader | None = None

    def __aiter__(self) -> Self:
        return self

    def __del__(self) -> None:
        if self._slice:
            self._source.readers -= 1
            if not self._source.readers:
                self._slice.reader_left()

    async def aclose(self) -> None:
        """Abort the turn if it is still running."""
        if self._source.slice:
            await self._source.slice.abandon("its stream was closed")

    async def _join(self) -> TurnReader:
        self._slice = await self._source.open()
        self._source.readers += 1
        self._slice.reader_came()
        return self._slice


class _Parts(_Reader):
    async def __anext__(self) -> Part:
        source = self._slice or await self._join()
        part = source.take_delta() or await source.take()
        if part is None:
            raise StopAsyncIteration
        return part


class _View(_Reader, Generic[T]):
    def __init__(self, source: _SharedReader, convert: Callable[[Part], Iterable[T]], *, raises: bool = True) -> None:
        super().__init__(source)
        self._convert, self._raises = convert, raises
        self._ready: deque[T] = deque()

    async def __anext__(self) -> T:
        source = self._slice or await self._join()
        while not self._ready:
            part = source.take_delta() or await source.take()
            if part is None:
                raise StopAsyncIteration
            if self._raises and type(part) in (ErrorPart, AbortPart) and isinstance(source.outcome, Exception):
                raise source.outcome
            self._ready.extend(self._convert(part))
        return self._ready.popleft()


class Stream(Generic[OutputT]):
    """The parts of one call, from `start` to `finish`, `error` or `abort`.

    The turn begins when the stream is first read or awaited. A reader who leaves early may read on, or save the turn;
    otherwise it is aborted by the next prompt or after a few seconds. `aclose` and `async with` abort it at once.
    """

    def __init__(self, claim: Callable[[], tuple[TurnReader, Awaitable[None]]], output: Output[OutputT] | None) -> None:
        self._source = _SharedReader(claim)
        self._output = output
        self._own_reader = _Parts(self._source)

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        await self._source.open()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __aiter__(self) -> AsyncIterator[Part]:
        return _Parts(self._source)

    def __anext__(self) -> Awaitable[Part]:
        return self._own_reader.__anext__()

    async def aclose(self) -> None:
        await self._own_reader.aclose()

    async def result(self) -> Result[OutputT]:
        """Read what is left, and return the result. Raises the turn's error."""
        reader = _Reader(self._source)
        source = await reader._join()
        while source.take_delta() or await source.take():
            pass
        if isinstance(source.outcome, Exception):
            raise source.outcome
        assert source.outcome is not None
        return source.outcome

    @property
    def text_stream(self) -> AsyncIterator[str]:
        """The text deltas. Like the next two views, it raises the turn's error."""
        return _View(self._source, _text_of)

    @property
    def partial_output_stream(self) -> AsyncIterator[Any]:
        """The structured output as it grows, as plain JSON values that are not validated."""
        if self._output is None:
            raise SettingsError("partial_output_stream needs an agent with output=")
        return _View(self._source, PartialOutputs(self._output))

    @property
    def element_stream(self) -> AsyncIterator[Any]:
        """Each element of a list output, validated."""
        if self._output is None or not self._output.is_list:
            raise SettingsError("element_stream needs an agent with output=list[...]")
        return _View(self._source, Elements(self._output))

    def to_ui_message_stream(
        self,
        *,
        message_id: str | None = None,
        send_reasoning: bool = True,
        on_error: Callable[[object], str] = harness_error_message,
    ) -> AsyncIterator[dict[str, Any]]:
        """The AI SDK's UI message chunks. `on_error` words an error for the client."""
        return _View(self._source, UIChunks(message_id, send_reasoning, on_error), raises=False)

    def to_ui_message_sse(
        self,
        *,
        message_id: str | None = None,
        send_reasoning: bool = True,
        on_error: Callable[[object], str] = harness_error_message,
    ) -> AsyncIterator[bytes]:
        """The same chunks as the body of a response with `UI_MESSAGE_STREAM_HEADERS`."""
        return _View(self._source, to_server_sent_events(UIChunks(message_id, send_reasoning, on_error)), raises=False)


def _text_of(part: Part) -> tuple[str, ...]:
    return (part.text,) if isinstance(part, DeltaPart) and part.type == "text-delta" else ()
