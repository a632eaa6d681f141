"""Reads two of ACP's shapes that have more than one form."""

from typing import Any

from harness._util.json_values import JsonObject, as_string, dig, objects


def advertised(capabilities: Any, name: str) -> bool:
    """Whether a capability such as `fs.readTextFile` is on. ACP says so with `true` or with an object."""
    found = dig(capabilities, *name.split("."))
    return found is True or isinstance(found, dict)


def choices(option: JsonObject) -> list[str]:
    """The values of a `select` config option, grouped or not."""
    listed = objects(option, "options")
    return [as_string(choice, "value") for item in listed for choice in objects(item, "options") or [item]]
