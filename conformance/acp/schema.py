"""Checks a value against one definition of the ACP schema."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from jsonschema import Draft202012Validator, ValidationError

from conformance.core.json_text import quote
from conformance.fixtures import FIXTURES
from harness._util.codec import dumps, loads
from harness._util.json_values import JsonObject

_DOCUMENT = loads((FIXTURES / "acp" / "schema.json").read_bytes())
_ROOT = Draft202012Validator(_DOCUMENT)

SENT_BY_AGENT: dict[str, dict[str, str]] = _DOCUMENT["sentByAgent"]
"""For `request`, `notification` and `response`: the definition that goes with each method."""


@dataclass(frozen=True)
class SchemaFaults:
    """What is wrong with a value: why it is invalid, or else the paths of the fields that the schema lacks."""

    invalid: str = ""
    custom_fields: Sequence[str] = ()


class SchemaChecker:
    """Validation is slow and a stream repeats a few shapes, so each shape is validated once."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, bytes], SchemaFaults] = {}

    def faults(self, definition: str, value: Any) -> SchemaFaults:
        """Check `value` against the definition of that name."""
        key = definition, dumps(_shape(value))
        if key not in self._seen:
            schema = _DOCUMENT["$defs"][definition]
            if error := next(_ROOT.evolve(schema=schema).iter_errors(value), None):
                self._seen[key] = SchemaFaults(_explain(error))
            else:
                self._seen[key] = SchemaFaults("", list(dict.fromkeys(_custom_fields(schema, value, ""))))
        return self._seen[key]


def constants(definition: str) -> set[str]:
    """The strings that a definition names."""
    return set(_constants(_DOCUMENT["$defs"][definition]))


def _shape(value: Any) -> Any:
    """`value` without the detail that the schema cannot tell apart."""
    if isinstance(value, dict):
        return {
            key: type(item).__name__ if key in ("_meta", "rawInput", "rawOutput") else _shape(item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_shape(item) for item in value]
    if isinstance(value, str) and value not in _all_constants():
        return "?" if value else ""
    if type(value) in (int, float) and value > 0:  # the schema's only bounds are 0 and 65535
        whole = 1 if value < 2**16 else 2**16
        return whole + 0.5 if value % 1 else whole
    return value


@cache
def _all_constants() -> set[str]:
    return set(_constants(_DOCUMENT["$defs"]))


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
    return (cause.validator == "const" and depth <= 1) or (cause.validator == "type" and depth == 0)


def _custom_fields(schema: JsonObject, value: Any, path: str) -> Iterator[str]:
    """Yield the paths of the fields that the schema does not name. It closes no object, so it allows them."""
    if not isinstance(value, dict | list):
        return
    parts = list(_parts(schema, value))
    if isinstance(value, list):
        for item_schema in (part["items"] for part in parts if "items" in part):
            for item in value:
                yield from _custom_fields(item_schema, item, f"{path}[]")
        return
    fields: JsonObject = {}
    for part in parts:
        fields |= part.get("properties", {})
    if not fields or any(part.get("additionalProperties") or part.get("unevaluatedProperties") for part in parts):
        return
    for name, item in value.items():
        place = f"{path}.{name}".removeprefix(".")
        if name in fields:
            yield from _custom_fields(fields[name], item, place)
        elif name != "_meta" and (name, item) not in _IMPLIED_TAGS:
            yield place


_IMPLIED_TAGS = [("type", "agent")]  # the default kind of authentication method, which the prose lets an agent spell


def _parts(schema: JsonObject, value: Any) -> Iterator[JsonObject]:
    """The schema itself and all that it takes in for this value."""
    yield schema
    inner = [*schema.get("allOf", ())]
    if "$ref" in schema:
        inner.append(_DOCUMENT["$defs"][schema["$ref"].rpartition("/")[2]])
    variants = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    inner += [variant for variant in variants if _ROOT.evolve(schema=variant).is_valid(value)]
    for part in inner:
        yield from _parts(part, value)
