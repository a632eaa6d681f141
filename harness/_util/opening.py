"""A resource being opened, for `await` or `async with`."""

from collections.abc import Awaitable, Callable, Generator
from typing import Any, Generic, Protocol, TypeVar


class Destroyable(Protocol):
    """What `Opening` can end by itself."""

    async def destroy(self) -> None:
        """End it for good."""


T = TypeVar("T", bound=Destroyable, covariant=True)


class Opening(Generic[T]):
    """`await` gives the resource; `async with` also ends it on exit, with `leave` or else by destroying it."""

    def __init__(
        self, open_resource: Callable[[], Awaitable[T]], leave: Callable[[T], Awaitable[None]] | None = None
    ) -> None:
        self._open = open_resource
        self._leave = leave

    def __await__(self) -> Generator[Any, None, T]:
        return self._open().__await__()

    async def __aenter__(self) -> T:
        self._resource = await self._open()
        return self._resource

    async def __aexit__(self, *exc_info: object) -> None:
        await (self._leave(self._resource) if self._leave else self._resource.destroy())
