"""An agent's token counts, in the shape of BR-24.

There, the input total has the cached tokens in it and the output total the thought tokens. Agents differ on both,
so their `totalTokens` decides which counts stand apart and must be added.
"""

from __future__ import annotations

from itertools import combinations
from typing import TYPE_CHECKING, Any

from harness._util.json_values import as_object

if TYPE_CHECKING:
    from harness.protocol.frames import InputTokensDict, OutputTokensDict, UsageDict

_INPUT, _OUTPUT = "inputTokens", "outputTokens"
_READ, _WRITTEN, _THOUGHT = "cachedReadTokens", "cachedWriteTokens", "thoughtTokens"
_PART_OF = {_READ: _INPUT, _WRITTEN: _INPUT, _THOUGHT: _OUTPUT}
_COUNTS = ("totalTokens", _INPUT, _OUTPUT, _THOUGHT, _READ, _WRITTEN)


def counts_in(usage: Any) -> dict[str, int]:
    """The counts that ACP defines, out of the `usage` of a prompt's reply. One that is no number is left out."""
    given = as_object(usage)
    return {name: int(given[name]) for name in _COUNTS if type(given.get(name)) in (int, float)}


def wire_usage(counts: dict[str, int]) -> UsageDict:
    """The counts as a frame has them. `totalTokens` is there only if it is not the sum of input and output."""
    if not counts:
        return {"inputTokens": {}, "outputTokens": {}}
    totals = _totals(counts)
    usage: UsageDict = {"inputTokens": _input_tokens(counts, totals), "outputTokens": _output_tokens(counts, totals)}
    if "totalTokens" in counts and counts["totalTokens"] != sum(totals.values()):
        usage["totalTokens"] = counts["totalTokens"]
    usage["raw"] = counts
    return usage


def _input_tokens(counts: dict[str, int], totals: dict[str, int]) -> InputTokensDict:
    tokens: InputTokensDict = {}
    if _INPUT in totals:
        tokens["total"] = totals[_INPUT]
        tokens["noCache"] = totals[_INPUT] - counts.get(_READ, 0) - counts.get(_WRITTEN, 0)
    if _READ in counts:
        tokens["cacheRead"] = counts[_READ]
    if _WRITTEN in counts:
        tokens["cacheWrite"] = counts[_WRITTEN]
    return tokens


def _output_tokens(counts: dict[str, int], totals: dict[str, int]) -> OutputTokensDict:
    tokens: OutputTokensDict = {}
    if _OUTPUT in totals:
        tokens["total"] = totals[_OUTPUT]
        if _THOUGHT in counts:
            tokens["text"] = totals[_OUTPUT] - counts[_THOUGHT]
    if _THOUGHT in counts:
        tokens["reasoning"] = counts[_THOUGHT]
    return tokens


def _totals(counts: dict[str, int]) -> dict[str, int]:
    """The input and output totals whose sum comes nearest to the agent's total.

    With no such total, all the parts stand apart, as ACP has it.
    """
    parts = tuple(name for name, whole in _PART_OF.items() if name in counts and whole in counts)
    if "totalTokens" not in counts:
        return _adding(counts, parts)
    least = dict.fromkeys((_INPUT, _OUTPUT), 0)
    for name in parts:
        least[_PART_OF[name]] += counts[name]
    possible = []
    for size in range(len(parts), -1, -1):
        for apart in combinations(parts, size):
            totals = _adding(counts, apart)
            if all(total >= least[whole] for whole, total in totals.items()):
                possible.append(totals)
    if not possible:
        return _adding(counts, parts)
    return min(possible, key=lambda totals: abs(sum(totals.values()) - counts["totalTokens"]))


def _adding(counts: dict[str, int], apart: tuple[str, ...]) -> dict[str, int]:
    """The input and output totals, if the agent has left the parts `apart` out of them."""
    totals: dict[str, int] = {name: counts[name] for name in (_INPUT, _OUTPUT) if name in counts}
    for name in apart:
        totals[_PART_OF[name]] += counts[name]
    return totals
