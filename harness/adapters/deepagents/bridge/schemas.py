"""JSON schemas in the form that a model's API takes as a tool's input."""

from collections.abc import Iterator
from typing import Any

from harness._util import codec
from harness._util.json_values import JsonObject

_COMBINATORS = ("anyOf", "oneOf", "allOf")
_DEFINITIONS = ("$defs", "definitions")


def fits_a_tool(schema: JsonObject) -> bool:
    """Whether the schema can be a tool's input as it is: an object with no combinator at the top."""
    return schema.get("type") == "object" and not schema.keys() & _COMBINATORS


def tool_definition(name: str, description: str, schema: JsonObject) -> JsonObject | None:
    """The tool as the model is offered it, or None if its schema allows no object.

    A combinator at the top moves into the description, and the properties that it names move up. The model then
    writes the same input as for the original schema, against which the tool's owner checks it.
    """
    kinds = schema.get("type", "object")
    if not isinstance(kinds, list):
        kinds = [kinds]
    if "object" not in kinds:
        return None
    offered = {"type": "object"} | {key: item for key, item in schema.items() if key not in ("type", *_COMBINATORS)}
    combinators = {key: schema[key] for key in _COMBINATORS if key in schema}
    if combinators:
        offered["properties"] = _properties_of_branches(schema) | schema.get("properties", {})
        description += f"\n\nThe input must also fit this JSON Schema: {codec.dumps_text(combinators)}"
    return {"name": name, "description": description, "input_schema": offered}


def under_value(schema: JsonObject) -> JsonObject:
    """The schema of an object that holds any other under the key `value`. Definitions stay at the root."""
    moved = _with_moved_references(schema)
    rooted: JsonObject = {key: moved.pop(key) for key in ("$schema", *_DEFINITIONS) if key in moved}
    return {"type": "object", "properties": {"value": moved}, "required": ["value"], **rooted}


def _with_moved_references(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_with_moved_references(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    moved = {key: _with_moved_references(item) for key, item in schema.items()}
    path = _local_path(schema)
    if path is None:
        return moved
    is_to_a_definition = bool(path) and path[0] in _DEFINITIONS
    if not is_to_a_definition:
        moved["$ref"] = "/".join(["#/properties/value", *path])
    return moved


def _properties_of_branches(schema: JsonObject) -> JsonObject:
    variants: dict[str, list[Any]] = {}
    for branch in _branches(schema, schema, set()):
        for name, variant in branch.get("properties", {}).items():
            known = variants.setdefault(name, [])
            if variant not in known:
                known.append(variant)
    return {name: found[0] if len(found) == 1 else {"anyOf": found} for name, found in variants.items()}


def _branches(schema: Any, root: JsonObject, seen: set[int]) -> Iterator[JsonObject]:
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


def _local_path(schema: JsonObject) -> list[str] | None:
    """The steps from the root to what the schema refers to, if that is in the same document."""
    start, *path = str(schema.get("$ref")).split("/")
    return path if start == "#" else None
