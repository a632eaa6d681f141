"""An agent's token counts, in the shape of BR-24.

There, the input total has the cached tokens in it and the output total the thought tokens. Agents differ on both,
so their `totalTokens` decides which counts stand apart and must be added.
"""

from itertools import combinations
from typing import Any

from harness._util.json_values import JsonObject, as_object, present

_READ, _WRITTEN, _THOUGHT = "cachedReadTokens", "cachedWriteTokens", "thoughtTokens"
_HOLDERS = {_READ: "inputTokens", _WRITTEN: "inputTokens", _THOUGHT: "outputTokens"}
_COUNTS = ("totalTokens", "inputTokens", "outputTokens", _THOUGHT, _READ, _WRITTEN)


def counts_in(usage: Any) -> dict[str, int]:
    given = as_object(usage)
    return {name: int(given[name]) for name in _COUNTS if type(given.get(name)) in (int, float)}


def wire_usage(counts: dict[str, int]) -> JsonObject:
    """`totalTokens` is there only if the agent's total is not the sum of input and output."""
    totals = _totals(counts)
    given, made = totals.get("inputTokens"), totals.get("outputTokens")
    read, written, thought = counts.get(_READ), counts.get(_WRITTEN), counts.get(_THOUGHT)
    uncached = None if given is None else given - (read or 0) - (written or 0)
    text = None if made is None or thought is None else made - thought
    stated = counts.get("totalTokens")
    return present(
        inputTokens=present(total=given, noCache=uncached, cacheRead=read, cacheWrite=written),
        outputTokens=present(total=made, text=text, reasoning=thought),
        totalTokens=None if stated == sum(totals.values()) else stated,
        raw=counts or None,
    )


def _totals(counts: dict[str, int]) -> dict[str, int]:
    """The reading that comes nearest to the agent's total. With no total, all counts stand apart, as ACP has it."""
    details = [name for name, holder in _HOLDERS.items() if name in counts and holder in counts]
    choices = [apart for size in range(len(details), -1, -1) for apart in combinations(details, size)]
    readings = [_reading(counts, apart) for apart in choices]
    least = {holder: sum(counts[name] for name in details if _HOLDERS[name] == holder) for holder in readings[0]}
    possible = [totals for totals in readings if all(totals[holder] >= least[holder] for holder in totals)]
    if "totalTokens" not in counts or not possible:
        return readings[0]
    return min(possible, key=lambda totals: abs(sum(totals.values()) - counts["totalTokens"]))


def _reading(counts: dict[str, int], apart: tuple[str, ...]) -> dict[str, int]:
    totals: dict[str, int] = {name: counts[name] for name in ("inputTokens", "outputTokens") if name in counts}
    for name in apart:
        totals[_HOLDERS[name]] += counts[name]
    return totals
