"""Reads those of ACP's shapes that have more than one form."""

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


def option_id(option: JsonObject) -> str:
    """The id of a config option, which v2 calls `configId`."""
    return as_string(option, "configId") or as_string(option, "id")


def background_work(update: JsonObject) -> set[tuple[str, str]]:
    """The kind and the id of each terminal and tool call that a state update lists as running in the background."""
    keys = {"terminal": "terminalId", "tool_call": "toolCallId"}
    items = [item for item in objects(update, "background") if as_string(item, "type") in keys]
    return {(item["type"], as_string(item, keys[item["type"]])) for item in items}
