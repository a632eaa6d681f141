"""Turning Python values and dataclasses into JSON values that can be sent and saved."""

from functools import cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter
from pydantic.alias_generators import to_camel

from harness import limits
from harness._util import codec
from harness._util.json_values import JsonObject
from harness.errors import LimitError


class WireDataclass:
    """The base of the dataclasses that have a JSON form. They are much cheaper to make than pydantic models."""

    __slots__ = ()
    __pydantic_config__ = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True)

    def to_wire(self) -> JsonObject:
        """Return the JSON form: camelCase keys, without the fields that are None."""
        kind: type = type(self)
        wire: JsonObject = _type_adapter(kind).dump_python(self, exclude_none=True)
        return wire


@cache
def _type_adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def mend_strings(value: Any) -> Any:
    """Deep-copy a JSON value, replacing each lone surrogate in its strings with U+FFFD."""
    if isinstance(value, str):
        return codec.mend(value)
    if isinstance(value, list):
        return [mend_strings(item) for item in value]
    if isinstance(value, dict):
        return {codec.mend(key): mend_strings(item) for key, item in value.items()}
    return value


def to_json_value(value: object) -> Any:
    """Return what a Python value is after a trip through JSON. Raises `ValueError` or `LimitError` if it cannot go."""
    data = codec.dumps(value)
    # The value is sent inside a frame, and comes back inside another.
    if len(data) > limits.FRAME_BYTES - limits.MIB:
        raise LimitError(f"{len(data)} bytes of JSON do not fit the frame limit of {limits.FRAME_BYTES} bytes")
    plain = codec.loads_value(data)
    may_have_surrogates = b"\\ud" in data
    return mend_strings(plain) if may_have_surrogates else plain


def as_text(value: object) -> str:
    """Return a string as it is, and any other value as JSON text."""
    return value if isinstance(value, str) else codec.dumps_text(value)
