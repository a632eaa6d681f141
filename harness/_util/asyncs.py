"""Helpers for awaiting other people's code, and for cleaning up under cancellation."""

import asyncio
import inspect
from collections.abc import Awaitable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


async def resolved(value: T | Awaitable[T]) -> T:
    """The value of a callback that may be sync or async."""
    return await value if inspect.isawaitable(value) else value


async def uninterrupted(work: Coroutine[Any, Any, T]) -> T:
    """Let `work` finish even if the caller is cancelled, and only then pass the cancellation on."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.shield(asyncio.gather(task, return_exceptions=True))
        raise
