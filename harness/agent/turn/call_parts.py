"""Reads a tool call's input, and makes and copies the parts about it."""

import json
from typing import Any

from harness._util import codec
from harness.agent.parts import ToolCallPart, ToolErrorPart, ToolOutcome, ToolResultPart
from harness.agent.serialization import mend_strings
from harness.errors import LimitError
from harness.protocol import events


def parse_input(text: str, *, by_runtime: bool) -> tuple[Any, str | None]:
    """Return a call's input and None, or else its text and why that cannot be read."""
    try:
        value = mend_strings(codec.loads(text.strip() or "{}"))
        if by_runtime and text.strip():
            # Which of two values for a key the runtime takes is not known, so both must be seen.
            json.loads(text.strip(), object_pairs_hook=_refuse_repeated_keys)
    except (ValueError, LimitError) as error:
        return codec.mend(text), f"The tool's input is not JSON: {error}"
    return value, None


def outcome_part(
    call: ToolCallPart,
    value: Any,
    failed: bool,
    metadata: events.Metadata | None = None,
    preliminary: bool | None = None,
) -> ToolOutcome:
    """Make a call's `tool-error` or `tool-result` part, with copies of the input and of `value`."""
    fields = (call.tool_call_id, call.tool_name, mend_strings(call.input), call.provider_executed, call.dynamic)
    if failed:
        return ToolErrorPart(*fields, provider_metadata=metadata, error=mend_strings(value))
    return ToolResultPart(*fields, provider_metadata=metadata, output=mend_strings(value), preliminary=preliminary)


def copy_call(call: ToolCallPart) -> ToolCallPart:
    """Copy a call deeply. Each host call needs this twice before it runs, and `replace` is several times slower."""
    return ToolCallPart(
        call.tool_call_id,
        call.tool_name,
        mend_strings(call.input),
        call.provider_executed,
        call.dynamic,
        mend_strings(call.provider_metadata),
        call.invalid,
        call.error,
    )


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")


def merge_metadata(old: events.Metadata, new: events.Metadata) -> events.Metadata:
    """Return `old` with each provider's fields of `new` added."""
    return old | {provider: old.get(provider, {}) | fields for provider, fields in new.items()}
