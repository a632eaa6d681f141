"""Token counts. None means that the runtime did not say."""

from dataclasses import dataclass, field

from harness._util.json_values import JsonObject
from harness.agent.serialization import WireDataclass
from harness.protocol.events import WireUsage


@dataclass(slots=True)
class InputTokenDetails(WireDataclass):
    """What the input tokens were.

    Attributes:
        no_cache_tokens: Those that had nothing to do with the prompt cache.
        cache_read_tokens: Those that were read from it.
        cache_write_tokens: Those that were written to it.
    """

    no_cache_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None

    def __add__(self, other: "InputTokenDetails") -> "InputTokenDetails":
        return InputTokenDetails(
            _add(self.no_cache_tokens, other.no_cache_tokens),
            _add(self.cache_read_tokens, other.cache_read_tokens),
            _add(self.cache_write_tokens, other.cache_write_tokens),
        )


@dataclass(slots=True)
class OutputTokenDetails(WireDataclass):
    """What the output tokens were.

    Attributes:
        text_tokens: Those of the reply.
        reasoning_tokens: Those of the model's reasoning.
    """

    text_tokens: int | None = None
    reasoning_tokens: int | None = None

    def __add__(self, other: "OutputTokenDetails") -> "OutputTokenDetails":
        return OutputTokenDetails(
            _add(self.text_tokens, other.text_tokens), _add(self.reasoning_tokens, other.reasoning_tokens)
        )


@dataclass(slots=True)
class Usage(WireDataclass):
    """The tokens of a step or a turn. A count is None if the runtime did not give it. `+` adds two of these.

    Attributes:
        input_tokens: What the model read.
        output_tokens: What it wrote.
        total_tokens: The runtime's total, or else the sum of those two.
        input_token_details: The input, by its use of the prompt cache.
        output_token_details: The output, as text and reasoning.
        raw: The runtime's own figures. A sum has none.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    input_token_details: InputTokenDetails = field(default_factory=InputTokenDetails)
    output_token_details: OutputTokenDetails = field(default_factory=OutputTokenDetails)
    raw: JsonObject | None = None

    @classmethod
    def from_wire(cls, usage: WireUsage) -> "Usage":
        """Make one from the `usage` in a `finish-step` or `finish` event."""
        inputs = usage.input_tokens
        outputs = usage.output_tokens
        total = _add(inputs.total, outputs.total) if usage.total_tokens is None else usage.total_tokens
        return cls(
            inputs.total,
            outputs.total,
            total,
            InputTokenDetails(inputs.no_cache, inputs.cache_read, inputs.cache_write),
            OutputTokenDetails(outputs.text, outputs.reasoning),
            usage.raw,
        )

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            _add(self.input_tokens, other.input_tokens),
            _add(self.output_tokens, other.output_tokens),
            _add(self.total_tokens, other.total_tokens),
            self.input_token_details + other.input_token_details,
            self.output_token_details + other.output_token_details,
        )


def _add(a: int | None, b: int | None) -> int | None:
    return None if a is None and b is None else (a or 0) + (b or 0)
