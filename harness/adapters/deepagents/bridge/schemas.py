"""JSON schemas in the form that the Anthropic API takes as a tool's input."""

from collections.abc import Iterator
from typing import Any

from harness._util import codec
from harness.protocol.frames import Frame

_COMBINATORS = ("anyOf", "oneOf", "allOf")
_DEFINITIONS = ("$defs", "definitions")


def fits_a_tool(schema: Frame) -> bool:
    return schema.get("type") == "object" and not schema.keys() & _COMBINATORS


def tool_definition(name: str, description: str, schema: Frame) -> Frame | None:
    """None if the schema allows no object.

    A combinator at the top moves into the description, and the properties that it names move up. The model then
    writes the same input as for the original schema, against which the tool's owner checks it.
    """
    kinds = schema.get("type", "object")
    if "object" not in (kinds if isinstance(kinds, list) else [kinds]):
        return None
    offered = {"type": "object"} | {key: item for key, item in schema.items() if key not in ("type", *_COMBINATORS)}
    if combinators := {key: schema[key] for key in _COMBINATORS if key in schema}:
        offered["properties"] = _properties_of_branches(schema) | schema.get("properties", {})
        description += f"\n\nThe input must also fit this JSON Schema: {codec.dumps_text(combinators)}"
    return {"name": name, "description": description, "input_schema": offered}


def under_value(schema: Frame) -> Frame:
    """The schema of an object that holds any other under the key `value`. Definitions stay at the root."""
    moved = _with_moved_references(schema)
    rooted: Frame = {key: moved.pop(key) for key in ("$schema", *_DEFINITIONS) if key in moved}
    return {"type": "object", "properties": {"value": moved}, "required": ["value"], **rooted}


def _with_moved_references(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_with_moved_references(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    moved = {key: _with_moved_references(item) for key, item in schema.items()}
    path = _local_path(schema)
    if path is not None and not (path and path[0] in _DEFINITIONS):
        moved["$ref"] = "/".join(["#/properties/value", *path])
    return moved


def _properties_of_branches(schema: Frame) -> Frame:
    variants: dict[str, list[Any]] = {}
    for branch in _branches(schema, schema, set()):
        for name, variant in branch.get("properties", {}).items():
            if variant not in variants.setdefault(name, []):
                variants[name].append(variant)
    return {name: found[0] if len(found) == 1 else {"anyOf": found} for name, found in variants.items()}


def _branches(schema: Any, root: Frame, seen: set[int]) -> Iterator[Frame]:
    """The schema and each that it combines or refers to."""
    if not isinstance(schema, dict) or id(schema) in seen:
        return
    seen.add(id(schema))
    yield schema
    match _local_path(schema):
        case [section, name] if section in _DEFINITIONS:
            yield from _branches(root.get(section, {}).get(name), root, seen)
    for key in _COMBINATORS:
        for branch in schema.get(key, ()):
            yield from _branches(branch, root, seen)


def _local_path(schema: Frame) -> list[str] | None:
    """The steps from the root to what the schema refers to, if that is in the same document."""
    start, *path = str(schema.get("$ref")).split("/")
    return path if start == "#" else None
