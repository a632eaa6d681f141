"""Calls the user's functions. For synchronous code, plain ones run in a thread and get synchronous objects."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from harness._util.asyncs import resolved
from harness._util.background import THREADS, background_loop, running_background_loop
from harness._util.blocking import as_blocking

T = TypeVar("T")

# asyncio's own pool has a handful of threads, and blocked tools would leave none for name lookups.
_threads = ThreadPoolExecutor(THREADS, "harness-tool")


async def call_back(function: Callable[..., T | Awaitable[T]], /, *args: object, **kwargs: object) -> T:
    """Return the value of a callback that may be sync or async."""
    if not _serves_plain_code(function):
        return await resolved(function(*args, **kwargs))
    arguments = [argument_for(function, argument) for argument in args]
    return await resolved(await in_thread(partial(function, *arguments, **kwargs)))


def call_back_now(function: Callable[[T], object], argument: T) -> None:
    """Call a callback from code that cannot await."""
    if loop := running_background_loop():
        loop.wait_for_thread(partial(function, argument))
    else:
        function(argument)


def argument_for(function: Callable[..., object], value: object) -> Any:
    """Return `value` in the form that `function` can use."""
    return as_blocking(value, background_loop()) if _serves_plain_code(function) else value


async def in_thread(function: Callable[[], T], subject: str = "the function") -> T:
    """Run a function that may block in another thread, with the caller's context variables."""
    context = copy_context()

    def call() -> T:
        try:
            return context.run(function)
        except StopIteration as error:  # no future can carry this one, so its waiter would hang
            raise RuntimeError(f"{subject} raised StopIteration") from error

    if loop := running_background_loop():
        return await loop.in_thread(call)
    return await asyncio.get_running_loop().run_in_executor(_threads, call)


def _serves_plain_code(function: Callable[..., object]) -> bool:
    if not running_background_loop():
        return False
    inner = function.func if isinstance(function, partial) else function
    # An async function may be behind a plain decorator, or be an object's `__call__`.
    forms = (inner, inspect.unwrap(inner), type(inner).__call__)
    return not any(inspect.iscoroutinefunction(form) or inspect.isasyncgenfunction(form) for form in forms)
