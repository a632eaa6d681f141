"""A measure: our figure and its baseline, taken in turn."""

import statistics
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

Probe = Callable[[], Awaitable[float]]


@dataclass(frozen=True)
class Measure:
    name: str
    unit: str
    ours: Probe
    baseline: Probe
    target: float
    """The least ratio that passes. A ratio above 1 is in our favour."""
    rounds: int = 3

    async def take(self) -> dict[str, float]:
        pairs = [(await self.baseline(), await self.ours()) for _ in range(self.rounds)]
        baseline, ours = map(statistics.median, zip(*pairs, strict=True))
        ratio = ours / baseline if self.unit.endswith("/s") else baseline / ours
        return {"ours": ours, "baseline": baseline, "ratio": ratio, "target": self.target}
