"""A stream of parts, for synchronous code."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Generic, Self, TypeVar, cast

from harness._util.background import BackgroundLoop
from harness._util.blocking import Blocking, as_blocking, blocking, like
from harness._util.json_values import JsonObject
from harness.agent import stream
from harness.agent.output import OutputT
from harness.agent.parts import Part
from harness.agent.results import Result

T = TypeVar("T")


class Stream(Blocking[stream.Stream[OutputT]], Generic[OutputT]):
    """The parts of one call: `harness.Stream`, read with a plain `for`. Made by `Session.stream`.

    A slow reader holds the agent back. If you leave the loop early you may read on, or save the turn. Otherwise the
    turn is aborted by the next prompt, or after three seconds unless it waits for your answer. `close` and the end of
    `with` abort it at once, and so does Ctrl-C while the next part is being fetched.
    """

    text_stream: Iterator[str]
    partial_output_stream: Iterator[Any]

    close = blocking(stream.Stream.aclose)

    def __enter__(self) -> Self:
        self.loop.run(self.async_object.__aenter__)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._leave("aclose")

    def __iter__(self) -> Iterator[Part]:
        return cast("Iterator[Part]", as_blocking(aiter(self.async_object), self.loop))

    def __next__(self) -> Part:
        return next(self._own_iterator)

    @cached_property
    def _own_iterator(self) -> Iterator[Part]:
        return iter(self)

    @like(stream.Stream.result)
    def result(self, *args: Any, **kwargs: Any) -> Result[OutputT]:
        return cast("Result[OutputT]", self._call("result", *args, **kwargs))

    @property
    def element_stream(self: "Stream[list[T]]") -> Iterator[T]:
        """Each element of a list output, validated, once it is complete."""
        return cast("Iterator[T]", as_blocking(self.async_object.element_stream, self.loop))

    @like(stream.Stream.to_ui_message_stream)
    def to_ui_message_stream(self, *args: Any, **kwargs: Any) -> Iterator[JsonObject]:
        return cast("Iterator[JsonObject]", self._call("to_ui_message_stream", *args, **kwargs))

    @like(stream.Stream.to_ui_message_sse)
    def to_ui_message_sse(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        return cast("Iterator[bytes]", self._call("to_ui_message_sse", *args, **kwargs))


def _read(items: stream.StreamIterator[T], loop: BackgroundLoop) -> Iterator[T]:
    """Deltas that have arrived are taken in this thread, one at a time, so nothing is read ahead of the caller."""
    __tracebackhide__ = True
    take_ready = items.take_ready
    try:
        while True:
            item = None if loop.is_gone else loop.peek(take_ready)
            yield loop.run(items.__anext__) if item is None else item
    except StopAsyncIteration:
        return
    except (KeyboardInterrupt, SystemExit):
        loop.run(items.aclose)
        raise


as_blocking.register(stream.Stream, Stream)
as_blocking.register(stream.StreamIterator, _read)
