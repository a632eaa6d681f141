"""Looks names up on the host."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable, Sequence

Resolver = Callable[[str], Awaitable[Sequence[str]]]

_WAIT_SECONDS = 2
_KEEP_SECONDS = 60


async def resolve_name(name: str) -> list[str]:
    """A name's addresses, from the host's resolver. Raises `OSError`."""
    found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    # IPv4 goes first, because a host with IPv6 but no route for it would stall on every connection.
    return [str(entry[4][0]) for entry in sorted(found, key=lambda entry: entry[0] != socket.AF_INET)]


class BriefLookups:
    """For a host behind a proxy, whose resolver may never answer for outside names.

    A lookup holds a thread until the resolver gives up, so connections to one name share it, and wait for it briefly.
    """

    def __init__(self, resolve: Resolver) -> None:
        self._resolve = resolve
        self._recent: dict[str, tuple[float, asyncio.Task[Sequence[str]]]] = {}

    async def addresses(self, name: str) -> Sequence[str]:
        """A name's addresses, or none if the host does not know them in time."""
        now = time.monotonic()
        while self._recent and now - next(iter(self._recent.values()))[0] > _KEEP_SECONDS:
            del self._recent[next(iter(self._recent))]
        if name not in self._recent:
            self._recent[name] = now, asyncio.create_task(self._look_up(name))
        started, lookup = self._recent[name]
        await asyncio.wait([lookup], timeout=max(0, started + _WAIT_SECONDS - now))
        return lookup.result() if lookup.done() else []

    async def _look_up(self, name: str) -> Sequence[str]:
        try:
            return await self._resolve(name)
        except OSError:
            return []
