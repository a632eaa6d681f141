"""How a synchronous class is declared over an async one. The signatures and docstrings are the async class's."""

import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import partial, singledispatch, wraps
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, cast

from harness._util.background import BackgroundLoop, background_loop

P = ParamSpec("P")
T = TypeVar("T")
SelfT = TypeVar("SelfT")
AsyncT = TypeVar("AsyncT", covariant=True)


class Blocking(Generic[AsyncT]):
    """An object whose methods wait for those of an async one, which lives on the background loop.

    An attribute that the class only annotates is read from the async object. So is whatever a subclass of the async
    class adds, such as the methods of one provider's sandboxes.

    Attributes:
        async_object: The object behind this one.
    """

    def __init__(self, async_object: AsyncT, loop: BackgroundLoop | None = None) -> None:
        self.async_object = async_object
        self._opened_on = loop

    def __repr__(self) -> str:
        return str(self._peek(partial(repr, self.async_object)))

    @property
    def loop(self) -> BackgroundLoop:
        """The loop that the async object was opened on. One that holds only settings works on any."""
        return self._opened_on or background_loop()

    def _call(self, name: str, /, *args: object, **kwargs: object) -> Any:
        """Call a method of the async object, wait if it is async, and make what it returns synchronous."""
        __tracebackhide__ = True
        method = getattr(self.async_object, name)
        call = partial(method, *map(as_async, args), **{key: as_async(value) for key, value in kwargs.items()})
        loop = self.loop
        returned = loop.run(call) if inspect.iscoroutinefunction(method) else loop.call(call)
        if inspect.iscoroutine(returned):  # an async method behind a plain decorator
            returned = loop.run(lambda: returned)
        return as_blocking(returned, loop)

    def _peek(self, read: Callable[[], object]) -> Any:
        loop = self._opened_on
        return as_blocking(loop.peek(read), loop) if loop else read()

    def _leave(self, name: str) -> None:
        """End a `with` block. A forked child that unwinds its parent's block must end nothing."""
        if not self.loop.is_gone:
            self._call(name)

    if not TYPE_CHECKING:  # a type checker must still refuse unknown names

        def __getattr__(self, name):
            if name.startswith("_") or name == "async_object":
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            value = self._peek(partial(getattr, self.async_object, name))
            return wraps(value)(partial(self._call, name)) if inspect.ismethod(value) else value


def as_async(value: object) -> Any:
    """Return the async object behind a synchronous one, and anything else as it is."""
    return value.async_object if isinstance(value, Blocking) else value


@singledispatch
def as_blocking(value: object, loop: BackgroundLoop) -> Any:
    """Return what synchronous code gets in place of `value`. Each synchronous class registers itself here."""
    return value


class _Items(Blocking[AsyncIterator[T]], Iterator[T]):
    def __next__(self) -> T:
        try:
            return self.loop.run(self.async_object.__anext__)
        except StopAsyncIteration:
            raise StopIteration from None


as_blocking.register(AsyncIterator, _Items)


def blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    """Declare the synchronous form of an async method."""
    return forwarded(cast("Callable[Concatenate[Any, P], T]", method))


def forwarded(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], T]:
    """Declare a method that is not async, and is called on the background loop."""

    @like(method)
    def forward(self: Blocking[object], /, *args: object, **kwargs: object) -> Any:
        __tracebackhide__ = True
        return self._call(method.__name__, *args, **kwargs)

    return forward


def like(
    method: Callable[Concatenate[Any, P], object],
) -> Callable[[Callable[Concatenate[SelfT, ...], T]], Callable[Concatenate[SelfT, P], T]]:
    """Give a method the parameters and docstring of `method`. Its return type stays its own."""

    def decorate(own: Callable[Concatenate[SelfT, ...], T]) -> Callable[Concatenate[SelfT, P], T]:
        return wraps(method, assigned=("__name__", "__qualname__", "__doc__"), updated=())(own)

    return decorate
