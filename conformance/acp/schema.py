"""Checks a value against one definition of an ACP schema."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from jsonschema import Draft202012Validator, ValidationError

from conformance.core.json_text import quote
from conformance.fixtures import FIXTURES
from harness._util.codec import dumps, loads
from harness._util.json_values import JsonObject

_FILES = {1: "schema.json", 2: "schema-v2.json"}
_IMPLIED_TAGS = [("type", "agent")]  # the default kind of authentication method, which the prose lets an agent spell
# Categories have a requirement of their own, and formats are JSON Schema's.
_FREE_VALUES = ("SessionConfigOptionCategory", "StringFormat")
_LONGEST_KEY = 255


@dataclass(frozen=True)
class SchemaFaults:
    """What is wrong with a value: why it is invalid, or else what it has that the schema lacks."""

    invalid: str = ""
    custom_fields: Sequence[str] = ()
    """The paths of the fields that the schema does not name."""
    reserved_values: Sequence[str] = ()
    """Each place, with its value, where an open enum or union has an unknown value without an underscore in front."""


class SchemaChecker:
    """Checks what one side sends in one protocol version.

    Validation is slow and a stream repeats a few shapes, so each shape is validated once.
    """

    def __init__(self, version: int = 1, sender: Literal["agent", "client"] = "agent") -> None:
        document = _document(version)
        self.methods: dict[str, dict[str, str]] = document[f"sentBy{sender.title()}"]
        """For `request`, `notification` and `response`: the definition that goes with each method."""
        self._definitions = document["$defs"]
        self._root = Draft202012Validator(document)
        self._version = version
        self._seen: dict[tuple[str, bytes], SchemaFaults] = {}

    def faults(self, definition: str, value: Any) -> SchemaFaults:
        """Check `value` against the definition of that name."""
        key = definition, dumps(_shape(value, _all_constants(self._version)))
        if key not in self._seen:
            self._seen[key] = self._check(self._definitions[definition], value)
        return self._seen[key]

    def _check(self, schema: JsonObject, value: Any) -> SchemaFaults:
        if error := next(self._root.evolve(schema=schema).iter_errors(value), None):
            return SchemaFaults(_explain(error))
        found: dict[str, list[str]] = {"field": [], "value": []}
        for kind, place in dict.fromkeys(self._unknown(schema, value, "")):
            found[kind].append(place)
        return SchemaFaults("", found["field"], found["value"])

    def _unknown(self, schema: JsonObject, value: Any, path: str) -> Iterator[tuple[str, str]]:
        """Yield each `field` and `value` that the schema does not name. It closes no object, so it allows them."""
        parts = list(self._parts(schema, value))
        if isinstance(value, str):
            if self._is_reserved(parts, value):
                yield "value", f"{path} is {quote(value, 60)}"
        elif isinstance(value, list):
            for item_schema in (part["items"] for part in parts if "items" in part):
                for item in value:
                    yield from self._unknown(item_schema, item, f"{path}[]")
        elif isinstance(value, dict):
            yield from self._unknown_in_object(parts, value, path)

    def _unknown_in_object(self, parts: list[JsonObject], value: JsonObject, path: str) -> Iterator[tuple[str, str]]:
        fields: JsonObject = {}
        for part in parts:
            fields |= part.get("properties", {})
            for tag in _open_tags(part):
                if not value[tag].startswith("_"):
                    yield "value", f"{path}.{tag} is {quote(value[tag], 60)}".removeprefix(".")
        is_open = any(part.get("additionalProperties") or part.get("unevaluatedProperties") for part in parts)
        if not fields or is_open or {} in parts:
            return
        for name, item in value.items():
            place = f"{path}.{name}".removeprefix(".")
            if name in fields:
                yield from self._unknown(fields[name], item, place)
            elif name != "_meta" and (name, item) not in _IMPLIED_TAGS:
                yield "field", place

    def _is_reserved(self, parts: list[JsonObject], value: str) -> bool:
        """Whether `value` is a member of an open enum only because that takes any string."""
        if value.startswith("_") or any(part is self._definitions.get(name) for part in parts for name in _FREE_VALUES):
            return False
        named = [variant["const"] for part in parts for variant in _variants(part) if "const" in variant]
        return bool(named) and value not in named

    def _parts(self, schema: JsonObject, value: Any) -> Iterator[JsonObject]:
        """The schema itself and all that it takes in for this value."""
        yield schema
        inner = [*schema.get("allOf", ())]
        if "$ref" in schema:
            inner.append(self._definitions[schema["$ref"].rpartition("/")[2]])
        inner += [variant for variant in _variants(schema) if self._root.evolve(schema=variant).is_valid(value)]
        for part in inner:
            yield from self._parts(part, value)


def constants(definition: str, version: int = 1) -> set[str]:
    """The strings that a definition names."""
    return set(_constants(_document(version)["$defs"][definition]))


@cache
def _document(version: int) -> JsonObject:
    document: JsonObject = loads((FIXTURES / "acp" / _FILES[version]).read_bytes())
    return document


def _variants(schema: JsonObject) -> list[JsonObject]:
    return [*schema.get("anyOf", ()), *schema.get("oneOf", ())]


def _open_tags(schema: JsonObject) -> list[str]:
    """If this is the variant of a union that takes all unknown kinds, the field that names the kind."""
    excluded = schema.get("not", {})
    known = _variants(excluded) or [excluded]
    return [name for name in known[0].get("properties", ()) if name in schema.get("required", ())]


def _shape(value: Any, named: set[str]) -> Any:
    """`value` without the detail that the schema cannot tell apart."""
    if isinstance(value, dict):
        return {
            key: type(item).__name__ if key in ("_meta", "rawInput", "rawOutput") else _shape(item, named)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_shape(item, named) for item in value]
    if isinstance(value, str) and value and value not in named:
        return ("_" if value.startswith("_") else "?") * (2 if len(value) > _LONGEST_KEY else 1)
    if type(value) in (int, float) and value > 1:  # the schemas' only bounds are 0, 1 and 65535
        whole = 2 if value < 2**16 else 2**16
        return whole + 0.5 if value % 1 else whole
    return value


@cache
def _all_constants(version: int) -> set[str]:
    return set(_constants(_document(version)["$defs"]))


def _constants(schema: Any) -> Iterator[str]:
    if isinstance(schema, list):
        for item in schema:
            yield from _constants(item)
    elif isinstance(schema, dict):
        yield from (name for name in (schema.get("const"), *schema.get("enum", ())) if isinstance(name, str))
        yield from _constants([value for key, value in schema.items() if key != "enum"])


def _explain(error: ValidationError) -> str:
    """Follow a union into the variant that the value claims to be, so that the message names the real fault."""
    variants: dict[object, list[ValidationError]] = defaultdict(list)
    all_causes = error.context or []
    for cause in all_causes:
        variants[cause.relative_schema_path[0]].append(cause)
    claimed = [causes for causes in variants.values() if not any(map(_is_other_variant, causes))]
    if claimed:
        return _explain(min(claimed, key=len)[0])
    tags = [cause for cause in all_causes if cause.validator == "const" and len(cause.relative_path) <= 1]
    if tags:
        error = tags[0]
    if error.validator == "required":
        problem = error.message
    elif error.validator == "type":
        problem = f"{quote(error.instance, 60)} is not of type {error.validator_value}"
    else:
        problem = f"{quote(error.instance, 60)} is not an allowed value"
    return f"{error.json_path.removeprefix('$').removeprefix('.')}: {problem}".removeprefix(": ")


def _is_other_variant(cause: ValidationError) -> bool:
    depth = len(cause.relative_path)
    return (cause.validator == "const" and depth <= 1) or (cause.validator in ("type", "not") and depth == 0)
