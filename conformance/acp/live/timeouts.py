"""How long to wait for an agent. One that is slow to start gets longer for everything."""

from conformance.core.waiting import load_factor


class Timeouts:
    """The lengths of the three kinds of wait, in seconds."""

    quiet = 0.1
    """For what must not come."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._start_seconds = 0.0

    def record_start(self, seconds: float) -> None:
        """Take note of how long a start took. Only the first counts, since later ones compete with each other."""
        if not self._start_seconds:
            self._start_seconds = seconds / load_factor()

    @property
    def deadline(self) -> float:
        """For what must happen."""
        return max(self._timeout, 3 * self._start_seconds)

    @property
    def grace(self) -> float:
        """For what should happen soon, or may not happen at all."""
        return max(self._timeout / 5, self._start_seconds)
