"""An event between a model's server and a test, which may be in different threads."""

import asyncio
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress


class SharedEvent:
    """Like `asyncio.Event`, but any thread may set it and any event loop may wait for it. It stays set."""

    def __init__(self) -> None:
        self._future: Future[bool] = Future()
        self._future.set_running_or_notify_cancel()  # so that a waiter who is cancelled does not cancel it for all

    def is_set(self) -> bool:
        """Return whether it has been set."""
        return self._future.done()

    def set(self) -> None:
        """Wake all who wait, now or later."""
        with suppress(InvalidStateError):
            self._future.set_result(True)

    async def wait(self) -> bool:
        """Wait until it is set, and return True."""
        return self.is_set() or await asyncio.wrap_future(self._future)
