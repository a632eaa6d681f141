"""Reading and building JSON values of any shape. What is missing or of the wrong type reads as empty."""

from collections.abc import Iterator, Sequence
from typing import Any

JsonObject = dict[str, Any]


def dig(value: Any, *keys: str) -> Any:
    """What is under `keys` in nested objects, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def as_object(value: Any, *keys: str) -> JsonObject:
    """The object under `keys`, or an empty one."""
    found = dig(value, *keys) if keys else value
    return found if isinstance(found, dict) else {}


def as_string(value: Any, *keys: str) -> str:
    """The string under `keys`, or an empty one."""
    found = dig(value, *keys)
    return found if isinstance(found, str) else ""


def objects(value: Any, *keys: str) -> list[JsonObject]:
    """The objects in the array under `keys`."""
    found = dig(value, *keys)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def present(**fields: Any) -> JsonObject:
    """An object without the fields that are None."""
    return {name: value for name, value in fields.items() if value is not None}


def is_part_of(value: Any, whole: Any) -> bool:
    """Whether `value` is an object that says nothing which `whole` does not."""
    return type(value) is dict and value.items() <= as_object(whole).items()


def walk(*values: Any) -> Iterator[Any]:
    """The values and all that they hold, at any depth, outermost first."""
    level = list(values)
    for value in level:
        yield value
        if type(value) is dict:
            level.extend(value.values())
        elif type(value) is list:
            level.extend(value)


def merged(base: JsonObject, over: JsonObject) -> JsonObject:
    """`over` laid on `base`, with the objects that both have merged in turn."""
    result = dict(base)
    for key, new in over.items():
        result[key] = merged(as_object(base, key), new) if type(new) is dict else new
    return result


def nested(path: Sequence[str], value: Any) -> JsonObject:
    """An object that has `value` at `path`."""
    key, *rest = path
    return {key: nested(rest, value) if rest else value}
