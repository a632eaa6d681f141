"""A log of messages, and waiting on it with a deadline."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar

from conformance.bridge.drivers.environment import cancel_all
from conformance.bridge.transcript.format import Line
from conformance.core.waiting import Waiter, load_factor
from harness._util.json_values import JsonObject
from harness.bridge.host.process import parse_object
from harness.errors import HarnessError

T = TypeVar("T")

_MAX_EXTRA_LINES = 100_000
_POLL_SECONDS = 0.02
_FIRST_LINE_NUMBER = 2  # in a transcript, line 1 is the header


class NoProgressError(HarnessError):
    """What was awaited did not come."""


class MessageLog:
    """The base of every driver: it logs the messages around the party under test, and waits for that party.

    `deadline` is the seconds of silence after which a wait fails. A busy machine stretches it.
    """

    subject: str
    """The party under test, as messages name it: `bridge` or `host`."""

    def __init__(self, deadline: float, expected_lines: int = 0) -> None:
        self.deadline = deadline
        self.lines: list[Line] = []
        self.exit_code: int | None = None
        """The subject's, once it has exited."""
        self.cleanup = AsyncExitStack()
        """Closed at the end of `running`."""
        self._line_limit = expected_lines + _MAX_EXTRA_LINES
        self._listeners: list[Callable[[Line], None]] = []
        self._waiter = Waiter()
        self._tasks: list[asyncio.Task[Any]] = []

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """At the end of the block, cancel the spawned tasks and then close `cleanup`."""
        async with self.cleanup:
            try:
                yield
            finally:
                await cancel_all(self._tasks)

    def spawn(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Run `work` in the background. If it fails, `until` raises its error."""
        task = asyncio.create_task(work)
        task.add_done_callback(lambda _: self.notify())
        self._tasks.append(task)
        return task

    def add_listener(self, listener: Callable[[Line], None]) -> None:
        """Have `listener` called with each line as it is logged."""
        self._listeners.append(listener)

    def log(self, direction: str, message: JsonObject) -> None:
        """Add a line and wake the waits. Once the subject has flooded the log, the line is dropped."""
        if not self._is_flooded:
            line = Line(len(self.lines) + _FIRST_LINE_NUMBER, direction, message)
            self.lines.append(line)
            for listener in self._listeners:
                listener(line)
        self.notify()

    def notify(self) -> None:
        """Have the waits look at their conditions again. This also counts as a sign of life."""
        self._waiter.notify()

    async def until(self, condition: Callable[[], T | None], what: str, *, outlives_exit: bool = False) -> T:
        """Wait until `condition` gives a true value, and return that value.

        Raises `NoProgressError`, which names `what` was awaited, if the subject floods the log, stays silent or
        exits. With `outlives_exit`, its exit does not end the wait.
        """
        while not (value := condition()):
            for task in self._tasks:
                if task.done():
                    task.result()
            if self.exit_code is not None and not outlives_exit:
                raise self._no_progress(f"exited with code {self.exit_code}", what)
            if self._is_flooded:
                raise self._no_progress(f"sent over {_MAX_EXTRA_LINES:,} messages too many", what)
            if not await self._waiter.until_notified(self.deadline):
                raise self._no_progress(f"was silent for {self.deadline:g} s", what)
        return value

    async def poll(self, seconds: float | None = None) -> AsyncIterator[None]:
        """Yield at short intervals for `seconds`, or until the deadline, to watch something that sends no message."""
        loop = asyncio.get_running_loop()
        remaining = self.deadline if seconds is None else seconds
        while remaining > 0:
            started = loop.time()
            yield
            await asyncio.sleep(_POLL_SECONDS)
            remaining -= (loop.time() - started) / load_factor()

    @property
    def _is_flooded(self) -> bool:
        return len(self.lines) > self._line_limit

    def _no_progress(self, problem: str, awaited: str) -> NoProgressError:
        return NoProgressError(f"The {self.subject} {problem}; it owed {awaited}.")


def parse_message(data: str | bytes) -> JsonObject:
    """The JSON object in `data`. Anything else becomes `{"unreadable": ...}`, so that a report can show it."""
    raw = data.encode() if isinstance(data, str) else data
    if message := parse_object(raw):
        return message
    return {"unreadable": raw[:1000].decode(errors="replace")}
