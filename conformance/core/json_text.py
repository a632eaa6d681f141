"""JSON values as text: quoting, parsing and rewriting their strings."""

import json
from collections.abc import Callable
from typing import Any

from harness._util import codec
from harness.errors import LimitError


def quote(value: Any, limit: int = 160) -> str:
    """A value as JSON for a message, cut off after `limit` characters."""
    text = codec.dumps_text(value)
    return text if len(text) <= limit else f"{text[:limit]}…"


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a JSON value with each string changed, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    if isinstance(value, dict):
        return {change(key): map_strings(item, change) for key, item in value.items()}
    return value


def parsed(text: Any) -> Any:
    """The value that a string of JSON holds, such as a tool's input. Anything else comes back as it is."""
    if not isinstance(text, str):
        return text
    try:
        return codec.loads(text)
    except (ValueError, LimitError):
        return text


def canonical(value: Any) -> str:
    """A value as JSON with sorted keys, so that equal values give the same text."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False, default=repr)
