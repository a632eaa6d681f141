"""The base of the plain dataclasses that have a JSON form. They are much cheaper to make than pydantic models."""

from functools import cache
from typing import Any

from pydantic import ConfigDict, TypeAdapter
from pydantic.alias_generators import to_camel


class WireRecord:
    __slots__ = ()
    __pydantic_config__ = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True)

    def to_wire(self) -> dict[str, Any]:
        """The JSON shape: camelCase, without the fields that are None."""
        kind: type = type(self)
        wire: dict[str, Any] = _adapter(kind).dump_python(self, exclude_none=True)
        return wire


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
