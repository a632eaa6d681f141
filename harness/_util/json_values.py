"""Reading and building JSON values whose shape an agent or a user decides."""

from collections.abc import Iterator, Sequence
from typing import Any

Object = dict[str, Any]


def as_object(value: Any) -> Object:
    return value if type(value) is dict else {}


def objects(value: Any) -> list[Object]:
    """The objects in an array."""
    return [item for item in value if type(item) is dict] if type(value) is list else []


def present(**fields: Any) -> Object:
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


def merged(base: Object, over: Object) -> Object:
    """`over` laid on `base`, with the objects that both have merged in turn."""
    return base | {
        key: merged(as_object(base.get(key)), new) if type(new) is dict else new for key, new in over.items()
    }


def nested(path: Sequence[str], value: Any) -> Object:
    """An object that has `value` at `path`."""
    return {path[0]: nested(path[1:], value) if path[1:] else value}
