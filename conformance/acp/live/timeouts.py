"""How long to wait. A busy machine or a slow agent stretches every wait, so that neither becomes a failure."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_SLICE = 0.1
_MOST_STRETCH = 8


class Timeouts:
    moment = 0.1
    """How long to listen for what must not come."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._start = 0.0

    def note_start(self, seconds: float) -> None:
        """The first start shows how slow the agent is. Later ones compete with each other."""
        self._start = self._start or seconds / _load()

    @property
    def deadline(self) -> float:
        """For what must happen."""
        return max(self._timeout, 3 * self._start)

    @property
    def grace(self) -> float:
        """For what should happen soon, or may not happen at all."""
        return max(self._timeout / 5, self._start)

    async def until(self, condition: Callable[[], object], seconds: float, changed: asyncio.Event) -> bool:
        """Time counts in slices, so a stretch in which this process did not run at all counts as one."""
        while not condition():
            if seconds <= 0:
                return False
            changed.clear()
            started = time.monotonic()
            with suppress(TimeoutError):
                async with asyncio.timeout(_SLICE):
                    await changed.wait()
            seconds -= min(time.monotonic() - started, _SLICE) / _load()
        return True


def _load() -> float:
    """How many processes compete for each core."""
    try:  # Linux says how many run at this instant, this one included. The average lags by a minute.
        running = float(Path("/proc/loadavg").read_text().split()[3].partition("/")[0]) - 1
    except OSError:
        running = os.getloadavg()[0]
    return min(max(running / (os.cpu_count() or 1), 1), _MOST_STRETCH)
