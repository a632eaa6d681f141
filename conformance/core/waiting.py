"""Waiting for a condition with a deadline. A busy machine stretches the deadline, so that load causes no failure."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_POLL_SECONDS = 0.1
_MAX_LOAD_FACTOR = 8


class Waiter:
    """Lets any number of tasks wait for conditions on some state. Whoever changes that state calls `notify`."""

    def __init__(self) -> None:
        self._changed = asyncio.Event()

    def notify(self) -> None:
        """Have every wait look at its condition now."""
        self._changed.set()
        self._changed = asyncio.Event()

    async def until(self, condition: Callable[[], object], seconds: float) -> bool:
        """Wait until `condition` is true, and return False if `seconds` pass first.

        The condition is tried at every `notify`, and ten times a second in between. What it raises is passed on.
        """
        while not condition():
            if seconds <= 0:
                return False
            started = time.monotonic()
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._changed.wait()
            # Time in which this process did not run at all is not counted.
            elapsed = min(time.monotonic() - started, _POLL_SECONDS)
            seconds -= elapsed / load_factor()
        return True

    async def until_notified(self, seconds: float) -> bool:
        """Wait for the next `notify`, and return False if `seconds` pass first. This puts a deadline on silence."""
        return await self.until(self._changed.is_set, seconds)


def load_factor() -> float:
    """Return how many processes compete for each core, from 1 to 8."""
    try:  # Linux says how many run at this instant, this one included. The average lags by a minute.
        running = float(Path("/proc/loadavg").read_text().split()[3].partition("/")[0]) - 1
    except OSError:
        running = os.getloadavg()[0]
    per_core = running / (os.cpu_count() or 1)
    return min(max(per_core, 1), _MAX_LOAD_FACTOR)
