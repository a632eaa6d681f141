"""Reads the JSON schemas of tools and outputs, and makes up values that fit them."""

import math
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from harness._util.json_values import JsonObject, as_object, as_string, objects

Schema = Mapping[str, Any]

# A few references can describe a tree of any size. Past these bounds, a schema reads as one that allows anything.
_DEPTH = 32
_NODES = 10_000


def inlined(schema: Schema) -> JsonObject:
    """Return `schema` with each local `$ref` and each `allOf` merged in, and with `oneOf` spelled `anyOf`."""
    return _Inliner(schema).inline(schema, ("#",), 0)


def alternatives(schema: Schema) -> list[Schema]:
    """List the forms that an inlined schema allows, none of which has `anyOf`. A form for null comes last."""
    if not schema.get("anyOf"):
        return [schema]
    shared = {key: value for key, value in schema.items() if key != "anyOf"}
    forms = []
    for choice in schema["anyOf"]:
        forms += [_both(shared, form) for form in alternatives(choice)]
    return sorted(forms, key=lambda form: type_of(form) == "null")


def type_of(schema: Schema) -> str:
    """The first type other than null that a schema names, in lower case, as Gemini spells types in capitals."""
    named = schema.get("type", "")
    kinds = [str(kind).lower() for kind in (named if isinstance(named, list) else [named])]
    return next((kind for kind in kinds if kind != "null"), "null")


def example(schema: Schema) -> Any:
    """Make a small value that fits a JSON schema. Patterns and formats are not followed."""
    return _example(inlined(schema), _NODES)


class _Inliner:
    def __init__(self, root: Schema) -> None:
        self._root = dict(root)
        self._nodes = 0

    def inline(self, schema: object, open_references: tuple[str, ...], depth: int) -> JsonObject:
        if not isinstance(schema, Mapping) or depth > _DEPTH:
            return {}
        self._nodes += 1 + len(schema)
        given = dict(schema)

        def inner(part: object) -> JsonObject:
            return self.inline(part, open_references, depth + 1)

        result = {key: value for key, value in given.items() if key not in ("$ref", "allOf", "anyOf", "oneOf")}
        if "properties" in given:
            result["properties"] = {name: inner(part) for name, part in as_object(given, "properties").items()}
        if "items" in given:
            result["items"] = inner(given["items"])
        if choices := objects(given, "anyOf") or objects(given, "oneOf"):
            result["anyOf"] = [inner(choice) for choice in choices]
        parts = [inner(part) for part in objects(given, "allOf")]
        reference = as_string(given, "$ref")
        if reference.startswith("#") and reference not in open_references and self._nodes < _NODES:
            parts.append(self.inline(self._target(reference), (*open_references, reference), depth + 1))
        return _both(*parts, result) if parts else result

    def _target(self, reference: str) -> object:
        target: Any = self._root
        for token in unquote(reference).split("/")[1:]:
            key = token.replace("~1", "/").replace("~0", "~")
            try:
                target = target[int(key) if isinstance(target, list) else key]
            except (LookupError, TypeError, ValueError):
                return None
        return target


def _both(*schemas: Schema) -> JsonObject:
    """Merge schemas that all apply. They add up their properties, and otherwise the last one wins."""
    merged: JsonObject = {}
    properties: JsonObject = {}
    required: list[str] = []
    for schema in schemas:
        merged.update(schema)
        properties.update(schema.get("properties", {}))
        required += _required(schema)
    return merged | {"properties": properties, "required": required}


def _required(schema: Schema) -> list[str]:
    names = schema.get("required")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def _example(schema: Schema, room: int) -> Any:
    """`room` is how many items or characters the value may have. Arrays share it among their items."""
    if "const" in schema or schema.get("default") is not None:
        return schema.get("const", schema.get("default"))
    if schema.get("enum"):
        return schema["enum"][0]
    if schema.get("anyOf"):
        forms = alternatives(schema)
        return None if type_of(forms[-1]) == "null" else _example(forms[0], room)
    if isinstance(schema.get("type"), list) and "null" in schema["type"]:
        return None
    match type_of(schema):
        case "null":
            return None
        case "string":
            text = "scripted".ljust(min(int(schema.get("minLength", 0)), room), ".")
            return text[: int(schema.get("maxLength", len(text)))]
        case "integer" | "number":
            return _number(schema)
        case "boolean":
            return False
        case "array":
            count = min(int(schema.get("minItems", 0)), room)
            return [_example(schema.get("items", {}), room // count)] * count if count > 0 else []
        case _:
            properties = schema.get("properties", {})
            return {name: _example(properties.get(name, {}), room) for name in dict.fromkeys(_required(schema))}


def _number(schema: Schema) -> Any:
    low = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf))
    high = schema.get("maximum", schema.get("exclusiveMaximum", math.inf))
    if "minimum" in schema and "exclusiveMinimum" not in schema:
        return low
    if low < 1 < high:
        return 1
    if "maximum" in schema:
        return high
    if low == -math.inf:
        return high - 1
    return low + 1 if low + 1 < high else (low + high) / 2
