"""Reads two of ACP's shapes that have more than one form."""

from typing import Any

from harness._util.json_values import JsonObject, as_string, dig, objects


def advertised(capabilities: Any, name: str) -> bool:
    """Whether a capability such as `fs.readTextFile` is on. ACP says so with `true` or with an object."""
    found = dig(capabilities, *name.split("."))
    return found is True or isinstance(found, dict)


def choices(option: JsonObject) -> list[str]:
    """The values of a `select` config option, grouped or not."""
    values = []
    for item in objects(option, "options"):
        if group := objects(item, "options"):
            values += [as_string(choice, "value") for choice in group]
        else:
            values.append(as_string(item, "value"))
    return values


def other_choices(option: JsonObject) -> list[str]:
    """The values of a `select` config option besides the current one."""
    return [value for value in choices(option) if value != option.get("currentValue")]
