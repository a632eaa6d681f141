"""Sandboxes that are started before anybody asks for one."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from harness.errors import HarnessError
from mock_sandbox.local.session import LocalSession

REFILL_DELAY_SECONDS = 0.5  # leaves the cores to the session that has just started


class Pool:
    """Each sandbox is handed out once. This program owns the waiting ones, so they go when it ends."""

    def __init__(self, size: int, start: Callable[[], Coroutine[Any, Any, LocalSession]]) -> None:
        self.loop = asyncio.get_running_loop()
        self._size = size
        self._start = start
        self._waiting: deque[asyncio.Task[LocalSession]] = deque()
        self._refill: asyncio.TimerHandle | None = None

    async def fill(self) -> None:
        self._top_up()
        for task in list(self._waiting):
            await asyncio.wait([task])
            if task in self._waiting and (error := task.exception()):
                self._waiting.remove(task)
                raise error

    async def take(self, name: str | None) -> LocalSession:
        """The oldest, whether or not it is ready yet. One that failed or died while it waited is passed over."""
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
                self._refill = self._refill or self.loop.call_later(REFILL_DELAY_SECONDS, self._top_up)
                return session

    async def close(self) -> None:
        waiting, self._waiting, self._size = self._waiting, deque(), 0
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
        task.add_done_callback(lambda done: done.cancelled() or done.exception())  # `take` tries again and reports
        return task


async def _discard(task: asyncio.Task[LocalSession]) -> None:
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled() and not task.exception():
        await task.result().destroy()
