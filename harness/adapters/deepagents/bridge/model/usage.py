"""Token counts, in terms that fit any model's API."""

from collections import Counter
from typing import Literal

from harness.protocol.frames import InputTokensDict, OutputTokensDict, UsageDict

TokenKind = Literal["uncached", "cache_read", "cache_write", "output", "reasoning"]
Tokens = Counter[TokenKind]
"""A kind that the API did not report is absent. `output` includes `reasoning`."""


def total_input(tokens: Tokens) -> int:
    """All that the model read, from a cache or not."""
    return tokens["uncached"] + tokens["cache_read"] + tokens["cache_write"]


def wire_usage(tokens: Tokens) -> UsageDict:
    """The counts in the shape of BR-24. What the API did not report is left out."""
    inputs: InputTokensDict = {"total": total_input(tokens)}
    if "uncached" in tokens:
        inputs["noCache"] = tokens["uncached"]
    if "cache_read" in tokens:
        inputs["cacheRead"] = tokens["cache_read"]
    if "cache_write" in tokens:
        inputs["cacheWrite"] = tokens["cache_write"]
    outputs: OutputTokensDict = {"total": tokens["output"]}
    if "reasoning" in tokens:
        outputs["text"] = tokens["output"] - tokens["reasoning"]
        outputs["reasoning"] = tokens["reasoning"]
    return {"inputTokens": inputs, "outputTokens": outputs}
