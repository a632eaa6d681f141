"""A view of a session's latest turn, for synchronous code."""

from collections.abc import Iterator
from typing import Any, TypeVar, cast

from harness._util.background import BackgroundLoop
from harness._util.blocking import Blocking, as_blocking, blocking, like
from harness._util.json_values import JsonObject
from harness.agent import watch
from harness.agent.parts import Part

T = TypeVar("T")


class Watch(Blocking[watch.Watch]):
    """The parts of a session's latest turn: `harness.Watch`, read with a plain `for`. Made by `Session.watch`.

    Reading slowly, leaving it or pressing Ctrl-C does nothing to the turn.
    """

    turn_id: str | None
    text_stream: Iterator[str]

    close = blocking(watch.Watch.aclose)
    wait = blocking(watch.Watch.wait)

    def __iter__(self) -> Iterator[Part]:
        return cast("Iterator[Part]", as_blocking(aiter(self.async_object), self.loop))

    def __next__(self) -> Part:
        return next(iter(self))

    @like(watch.Watch.to_ui_message_stream)
    def to_ui_message_stream(self, *args: Any, **kwargs: Any) -> Iterator[JsonObject]:
        return cast("Iterator[JsonObject]", self._call("to_ui_message_stream", *args, **kwargs))

    @like(watch.Watch.to_ui_message_sse)
    def to_ui_message_sse(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        return cast("Iterator[bytes]", self._call("to_ui_message_sse", *args, **kwargs))


def _read(items: watch.WatchIterator[T], loop: BackgroundLoop) -> Iterator[T]:
    """Items that are ready are taken in this thread."""
    __tracebackhide__ = True
    try:
        while True:
            item = None if loop.is_gone else loop.peek(items.take_ready)
            yield loop.run(items.__anext__) if item is None else item
    except StopAsyncIteration:
        return


as_blocking.register(watch.Watch, Watch)
as_blocking.register(watch.WatchIterator, _read)
