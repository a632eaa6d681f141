"""A log of messages, and waiting on it with a deadline."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar

from conformance.bridge.drivers.environment import cancel_all
from conformance.bridge.transcript.format import Line
from harness._util.json_values import JsonObject
from harness.bridge.host.process import parse_object
from harness.errors import HarnessError

T = TypeVar("T")

MAX_EXTRA_LINES = 100_000


class NoProgressError(HarnessError):
    """What was awaited did not come."""


class MessageLog:
    subject: str
    """The party under test."""

    def __init__(self, deadline: float, expected_lines: int = 0) -> None:
        self.deadline = deadline
        self.lines: list[Line] = []
        self.exit_code: int | None = None
        self._listeners: list[Callable[[Line], None]] = []
        self.line_limit = expected_lines + MAX_EXTRA_LINES
        self.cleanup = AsyncExitStack()
        self._changed = asyncio.Event()
        self._tasks: list[asyncio.Task[Any]] = []

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Leaving ends the tasks, and then closes the resources."""
        async with self.cleanup:
            try:
                yield
            finally:
                await cancel_all(self._tasks)

    def spawn(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Run `work` beside the waits. If it fails, they raise its error."""
        self._tasks.append(task := asyncio.create_task(work))
        task.add_done_callback(lambda _: self.notify())
        return task

    def add_listener(self, listener: Callable[[Line], None]) -> None:
        """Have `listener` called with each line as it is logged."""
        self._listeners.append(listener)

    def log(self, direction: str, message: JsonObject) -> None:
        if len(self.lines) <= self.line_limit:
            self.lines.append(line := Line(len(self.lines) + 2, direction, message))
            for listener in self._listeners:
                listener(line)
        self.notify()

    def notify(self) -> None:
        """Have the waits look at their conditions again."""
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()

    async def until(self, condition: Callable[[], T | None], what: str, *, outlives_exit: bool = False) -> T:
        """Wait until `condition` gives a true value, or raise `NoProgressError`."""
        while not (value := condition()):
            for task in self._tasks:
                if task.done():
                    task.result()
            if self.exit_code is not None and not outlives_exit:
                raise NoProgressError(f"The {self.subject} exited with code {self.exit_code}; it owed {what}.")
            if len(self.lines) > self.line_limit:
                raise NoProgressError(
                    f"The {self.subject} sent over {MAX_EXTRA_LINES:,} messages too many; it owed {what}."
                )
            try:
                async with asyncio.timeout(self.deadline):
                    await self._changed.wait()
            except TimeoutError:
                raise NoProgressError(
                    f"The {self.subject} was silent for {self.deadline:g} s; it owed {what}."
                ) from None
        return value

    async def poll(self, seconds: float | None = None) -> AsyncIterator[None]:
        """Chances to look at something that sends no event, until the deadline."""
        end = asyncio.get_running_loop().time() + (seconds or self.deadline)
        while asyncio.get_running_loop().time() < end:
            yield
            await asyncio.sleep(0.02)


def parse_message(data: str | bytes) -> JsonObject:
    raw = data.encode() if isinstance(data, str) else data
    return parse_object(raw) or {"unreadable": raw[:1000].decode(errors="replace")}
