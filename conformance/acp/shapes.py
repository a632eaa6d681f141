"""Reads JSON from an agent that may have any shape. What is missing or of the wrong type reads as empty."""

from typing import Any

from harness.protocol.codec import dumps_text

Json = dict[str, Any]


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def mapping(value: Any, *keys: str) -> Json:
    found = dig(value, *keys)
    return found if isinstance(found, dict) else {}


def string(value: Any, *keys: str) -> str:
    found = dig(value, *keys)
    return found if isinstance(found, str) else ""


def objects(value: Any, *keys: str) -> list[Json]:
    found = dig(value, *keys)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def advertised(capabilities: Any, name: str) -> bool:
    """Whether a capability such as `fs.readTextFile` is on. ACP says so with `true` or with an object."""
    found = dig(capabilities, *name.split("."))
    return found is True or isinstance(found, dict)


def choices(option: Json) -> list[str]:
    """The values of a `select` config option, grouped or not."""
    listed = objects(option, "options")
    return [string(choice, "value") for item in listed for choice in objects(item, "options") or [item]]


def quote(value: Any, limit: int = 160) -> str:
    text = dumps_text(value)
    return text if len(text) <= limit else f"{text[:limit]}…"
