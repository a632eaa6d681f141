"""Reading JSON values whose shape nobody has promised."""

import json
from collections.abc import Callable
from typing import Any

from harness.errors import LimitError
from harness.protocol import codec
from harness.protocol.codec import Frame


def object_at(value: Any, *path: str) -> Frame:
    """The object at `path`, or an empty one."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def objects_at(value: Any, *path: str) -> list[Frame]:
    """The objects in the list at `path`."""
    items = object_at(value, *path[:-1]).get(path[-1])
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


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
    try:
        return codec.loads(text) if isinstance(text, str) else text
    except (ValueError, LimitError):
        return text


def canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False, default=repr)
