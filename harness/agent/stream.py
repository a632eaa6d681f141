"""A stream of parts, and its views. It is read once, in order, through any of them."""

from abc import abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterable
from typing import Any, Generic, Self, TypeVar

from harness._util.json_values import JsonObject
from harness.agent.output import Elements, Output, OutputT, PartialOutputs
from harness.agent.parts import AbortPart, ErrorPart, Part, text_of
from harness.agent.results import Result
from harness.agent.turn.reader import TurnReader
from harness.agent.ui import UIChunks, to_server_sent_events
from harness.errors import SettingsError, harness_error_message

T = TypeVar("T")

# A call's reader, and what must be awaited before it is read.
StartedCall = tuple[TurnReader, Awaitable[None]]


class _LazyCall:
    """Starts a stream's call on first use, and tells its reader whether any iterator over the stream is left."""

    def __init__(self, start_call: Callable[[], StartedCall]) -> None:
        self._start_call = start_call
        self._reader: TurnReader | None = None
        self._iterators = 0

    def __del__(self) -> None:
        if self._reader and not self._reader.is_unattended:
            self._reader.mark_unattended()

    async def open(self) -> TurnReader:
        if self._reader is None:
            self._reader, opening = self._start_call()
            await opening
        return self._reader

    async def add_iterator(self) -> TurnReader:
        reader = await self.open()
        self._iterators += 1
        reader.mark_attended()
        return reader

    def remove_iterator(self) -> None:
        self._iterators -= 1
        if self._reader and not self._iterators:
            self._reader.mark_unattended()

    async def abort(self) -> None:
        if self._reader:
            await self._reader.abort("its stream was closed")


class StreamIterator(AsyncIterator[T]):
    """Not a generator: one that is dropped is closed later, in a task, and the session must know at once."""

    def __init__(self, call: _LazyCall) -> None:
        self._call = call
        self._reader: TurnReader | None = None

    def __del__(self) -> None:
        if self._reader:
            self._call.remove_iterator()

    @abstractmethod
    def take_ready(self) -> T | None:
        """Take the next item if a delta that has arrived gives it. This touches no task or timer."""

    async def aclose(self) -> None:
        """Abort the turn if the call is still running."""
        await self._call.abort()

    async def _attach(self) -> TurnReader:
        self._reader = await self._call.add_iterator()
        return self._reader


class _PartIterator(StreamIterator[Part]):
    def take_ready(self) -> Part | None:
        return self._reader.take_delta() if self._reader else None

    async def __anext__(self) -> Part:
        reader = self._reader or await self._attach()
        part: Part | None = reader.take_delta()
        if part is None:
            part = await reader.take()
            if part is None:
                raise StopAsyncIteration
        return part

    async def read_to_end(self) -> Result | Exception:
        """Drop the remaining parts, and return the call's outcome."""
        reader = await self._attach()
        while reader.outcome is None:
            if reader.take_delta() is None:
                await reader.take()
        while await reader.take():  # the `finish` of a call that ended before its turn
            pass
        return reader.outcome


class _ConvertingIterator(StreamIterator[T]):
    """Gives the items that `convert` makes of each part. With `raises`, a failed turn raises its error."""

    def __init__(self, call: _LazyCall, convert: Callable[[Part], Iterable[T]], *, raises: bool = True) -> None:
        super().__init__(call)
        self._convert = convert
        self._raises = raises
        self._ready: deque[T] = deque()

    def take_ready(self) -> T | None:
        while self._reader and not self._ready:
            part = self._reader.take_delta()
            if part is None:
                break
            self._ready.extend(self._convert(part))
        # A partial output may be JSON's null, which `__anext__` must give.
        return self._ready.popleft() if self._ready and self._ready[0] is not None else None

    async def __anext__(self) -> T:
        reader = self._reader or await self._attach()
        while not self._ready:
            part: Part | None = reader.take_delta()
            if part is None:
                part = await reader.take()
                if part is None:
                    raise StopAsyncIteration
                if self._raises and type(part) in (ErrorPart, AbortPart) and isinstance(reader.outcome, Exception):
                    raise reader.outcome
            self._ready.extend(self._convert(part))
        return self._ready.popleft()


class Stream(Generic[OutputT]):
    """The parts of one call, from `start` to `finish`, `error` or `abort`. Made by `Session.stream`.

    Read it with `async for`, through one of its views, or with `result`. Each part is given once, whichever is used,
    and a slow reader holds the agent back. The turn begins when the stream is first read, awaited or entered.

    If you leave the loop early you may read on, or save the turn. Otherwise the turn is aborted by the next prompt,
    or after three seconds unless it waits for your answer. `aclose` and the end of `async with` abort it at once, and
    so does cancelling the task that reads.
    """

    def __init__(self, start_call: Callable[[], StartedCall], output: Output[OutputT] | None) -> None:
        self._call = _LazyCall(start_call)
        self._output = output
        self._own_iterator = _PartIterator(self._call)

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        await self._call.open()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __aiter__(self) -> AsyncIterator[Part]:
        return _PartIterator(self._call)

    def __anext__(self) -> Awaitable[Part]:
        return self._own_iterator.__anext__()

    async def aclose(self) -> None:
        """Abort the turn and wait for its host tools to stop. Does nothing if this call has ended or never began."""
        await self._call.abort()

    async def result(self) -> Result[OutputT]:
        """Read the parts that are left, and return the call's result. It may be called again.

        Raises:
            TurnError: The runtime ended the turn with an error, or the turn was aborted or timed out.
            Exception: Whatever else failed the turn, such as a `BridgeError` or an error in `prepare_call`.
        """
        outcome = await _PartIterator(self._call).read_to_end()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    @property
    def text_stream(self) -> AsyncIterator[str]:
        """The text of each `text-delta` part. Iterating raises the turn's error, if it fails."""
        return _ConvertingIterator(self._call, text_of)

    @property
    def partial_output_stream(self) -> AsyncIterator[Any]:
        """The structured output as it grows, as plain JSON values that are not validated.

        Iterating raises the turn's error, if it fails.

        Raises:
            SettingsError: The agent has no `output`.
        """
        if self._output is None:
            raise SettingsError("partial_output_stream needs an agent with output=")
        return _ConvertingIterator(self._call, PartialOutputs(self._output))

    @property
    def element_stream(self: "Stream[list[T]]") -> AsyncIterator[T]:
        """Each element of a list output, validated, once it is complete.

        Iterating raises the turn's error, if it fails, and `OutputError` for an element that does not fit.

        Raises:
            SettingsError: The agent's `output` is not a list type.
        """
        if self._output is None or not self._output.is_list:
            raise SettingsError("element_stream needs an agent with output=list[...]")
        return _ConvertingIterator(self._call, Elements(self._output))

    def to_ui_message_stream(
        self,
        *,
        message_id: str | None = None,
        send_reasoning: bool = True,
        on_error: Callable[[object], str] = harness_error_message,
    ) -> AsyncIterator[JsonObject]:
        """Read the stream as the AI SDK's UI message chunks. A failed turn gives an `error` chunk and does not raise.

        Args:
            message_id: The id of the assistant's message, which is sent in the `start` chunk.
            send_reasoning: Whether the client gets the model's reasoning.
            on_error: Words the error of a turn or a host tool for the client. By default most errors are hidden.
        """
        return _ConvertingIterator(self._call, UIChunks(message_id, send_reasoning, on_error), raises=False)

    def to_ui_message_sse(
        self,
        *,
        message_id: str | None = None,
        send_reasoning: bool = True,
        on_error: Callable[[object], str] = harness_error_message,
    ) -> AsyncIterator[bytes]:
        """Read the stream as UI message chunks in server-sent events, for a response with `UI_MESSAGE_STREAM_HEADERS`.

        Args:
            message_id: The id of the assistant's message, which is sent in the `start` chunk.
            send_reasoning: Whether the client gets the model's reasoning.
            on_error: Words the error of a turn or a host tool for the client. By default most errors are hidden.
        """
        chunks = UIChunks(message_id, send_reasoning, on_error)
        return _ConvertingIterator(self._call, to_server_sent_events(chunks), raises=False)
