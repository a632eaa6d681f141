"""Sandboxes that are started before anybody asks for one."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from harness.errors import HarnessError
from mock_sandbox.local.session import LocalSession
from mock_sandbox.tasks import ignore_failure

REFILL_DELAY_SECONDS = 0.5  # leaves the cores to the session that has just started


class SandboxPool:
    """Each sandbox is handed out once. This program owns the waiting ones, so they go when it ends."""

    def __init__(self, size: int, start: Callable[[], Coroutine[Any, Any, LocalSession]]) -> None:
        self._loop = asyncio.get_running_loop()
        self._size = size
        self._start = start
        self._waiting: deque[asyncio.Task[LocalSession]] = deque()
        self._refill: asyncio.TimerHandle | None = None

    async def fill(self) -> None:
        """Wait until every sandbox of the pool has started, and raise the error of the first that could not."""
        self._top_up()
        for task in list(self._waiting):
            await asyncio.wait([task])
            if task not in self._waiting:  # it was taken meanwhile
                continue
            if error := task.exception():
                self._waiting.remove(task)
                raise error

    async def take(self, name: str | None) -> LocalSession:
        """Hand out the oldest, under `name`, once it is ready. One that has failed or died is passed over."""
        while True:
            fresh = not self._waiting
            task = self._begin() if fresh else self._waiting.popleft()
            try:
                session = await task
                await session.claim(name)
            except BaseException as error:
                await asyncio.shield(_discard(task))
                if fresh or not isinstance(error, HarnessError):
                    raise
            else:
                if not self._refill:
                    self._refill = self._loop.call_later(REFILL_DELAY_SECONDS, self._top_up)
                return session

    async def close(self) -> None:
        """Destroy the sandboxes that wait, and start no more."""
        waiting = list(self._waiting)
        self._waiting.clear()
        self._size = 0
        self._top_up()
        await asyncio.gather(*map(_discard, waiting))

    def _top_up(self) -> None:
        if self._refill:
            self._refill.cancel()
            self._refill = None
        while len(self._waiting) < self._size:
            self._waiting.append(self._begin())

    def _begin(self) -> asyncio.Task[LocalSession]:
        task = asyncio.create_task(self._start())
        task.add_done_callback(ignore_failure)  # `take` tries again and reports
        return task


async def _discard(task: asyncio.Task[LocalSession]) -> None:
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled() and not task.exception():
        await task.result().destroy()
