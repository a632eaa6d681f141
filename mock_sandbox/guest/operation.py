"""Gives a type to each kind of request on a link, so that its sender and its handler are checked against each other."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import Generic, TypedDict, TypeVar, cast

from .link import Handler, Link, LinkChannel

RequestT = TypeVar("RequestT", bound=Mapping[str, object])
AnswerT = TypeVar("AnswerT")


class NoFields(TypedDict):
    """A request or an answer that carries nothing."""


class Operation(Generic[RequestT, AnswerT]):
    """One kind of request. On the wire it is the request's fields and `"op": name`.

    The answer is `None` for an operation whose channel carries a stream instead. The types are not checked at run
    time, so whoever reads from an untrusted peer must check what it uses.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def open(self, link: Link, request: RequestT) -> LinkChannel:
        """Send the request, and return its channel without waiting for an answer."""
        return link.open({"op": self.name, **request})

    async def call(self, link: Link, request: RequestT) -> AnswerT:
        """Send the request and wait for its answer. Raises `ChannelError` if the peer fails it or has gone."""
        return cast("AnswerT", await link.call({"op": self.name, **request}))

    def served_by(self, handler: Callable[[LinkChannel, RequestT], Awaitable[AnswerT]]) -> tuple[str, Handler]:
        """An entry for a table of handlers, which is keyed by the operations' names."""
        return self.name, cast("Handler", handler)
