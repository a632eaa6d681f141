"""Token counts. None means that the runtime did not say."""

from dataclasses import dataclass, field
from typing import Any

from harness.agent.serialization import WireDataclass
from harness.protocol.events import WireUsage


@dataclass(slots=True)
class InputTokenDetails(WireDataclass):
    no_cache_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None


@dataclass(slots=True)
class OutputTokenDetails(WireDataclass):
    text_tokens: int | None = None
    reasoning_tokens: int | None = None


@dataclass(slots=True)
class Usage(WireDataclass):
    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    input_token_details: InputTokenDetails = field(default_factory=InputTokenDetails)
    output_token_details: OutputTokenDetails = field(default_factory=OutputTokenDetails)
    raw: dict[str, Any] | None = None

    @classmethod
    def from_wire(cls, usage: WireUsage) -> "Usage":
        given, made = usage.input_tokens, usage.output_tokens
        return cls(
            given.total,
            made.total,
            _add(given.total, made.total) if usage.total_tokens is None else usage.total_tokens,
            InputTokenDetails(given.no_cache, given.cache_read, given.cache_write),
            OutputTokenDetails(made.text, made.reasoning),
            usage.raw,
        )

    def __add__(self, other: "Usage") -> "Usage":
        a, b = self.input_token_details, other.input_token_details
        c, d = self.output_token_details, other.output_token_details
        return Usage(
            _add(self.input_tokens, other.input_tokens),
            _add(self.output_tokens, other.output_tokens),
            _add(self.total_tokens, other.total_tokens),
            InputTokenDetails(
                _add(a.no_cache_tokens, b.no_cache_tokens),
                _add(a.cache_read_tokens, b.cache_read_tokens),
                _add(a.cache_write_tokens, b.cache_write_tokens),
            ),
            OutputTokenDetails(_add(c.text_tokens, d.text_tokens), _add(c.reasoning_tokens, d.reasoning_tokens)),
        )


def _add(a: int | None, b: int | None) -> int | None:
    return None if a is None and b is None else (a or 0) + (b or 0)
