"""The JSON codec of every stream.

JavaScript peers send lone surrogates, which `pydantic_core` rejects. Only then is the standard library used.
"""

import json
import re
from typing import Any, NoReturn

from pydantic_core import PydanticSerializationError, from_json, to_json, to_jsonable_python

from harness import limits
from harness.errors import LimitError

_SURROGATE = re.compile("[\ud800-\udfff]")


def loads(data: bytes | bytearray | str) -> Any:
    """Parse JSON. Raises `ValueError` for bad JSON and `LimitError` for nesting past the limit."""
    try:
        return from_json(data, allow_inf_nan=False, cache_strings="keys")
    except (ValueError, TypeError) as error:
        if "recursion limit" in str(error):
            raise _too_deep() from None
        return _loads_with_surrogates(data if isinstance(data, str) else data.decode())


def loads_value(data: bytes) -> Any:
    """Parse valid JSON that will be sent on inside other JSON. Raises `LimitError` if it leaves no room for that."""
    room = limits.NESTING - limits.VALUE_NESTING
    try:
        value = loads(b"[" * room + data + b"]" * room)
    except LimitError as error:
        raise LimitError(f"{error}, of which {room} are kept for the message around it") from None
    for _ in range(room):
        [value] = value
    return value


def dumps(value: Any) -> bytes:
    """Compact UTF-8 JSON. NaN and Infinity become null, as in JavaScript."""
    try:
        return to_json(value, inf_nan_mode="null")
    except PydanticSerializationError as error:
        if "depth exceeded" in str(error):
            raise _too_deep() from None
        if "surrogates not allowed" not in str(error):
            raise
    finite = json.loads(json.dumps(value, default=to_jsonable_python), parse_constant=lambda _: None)
    return json.dumps(finite, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def dumps_text(value: Any) -> str:
    """As `dumps`, but text."""
    return dumps(value).decode()


def mend(text: str) -> str:
    """Join surrogate pairs and replace the halves that have no partner."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def split_open_pair(text: str) -> tuple[str, str]:
    """Split off a final high surrogate, whose partner should start the next piece, and mend the rest."""
    if text and "\ud800" <= text[-1] <= "\udbff":
        return mend(text[:-1]), text[-1]
    return mend(text), ""


def _loads_with_surrogates(text: str) -> Any:
    try:
        value = json.loads(text, parse_constant=_refuse_constant)
    except RecursionError:
        raise _too_deep() from None
    level = [value]
    for _ in range(limits.NESTING + 1):
        containers = (item.values() if isinstance(item, dict) else item for item in level if type(item) in (dict, list))
        level = [child for container in containers for child in container]
        if not level:
            return value
    raise _too_deep()


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _too_deep() -> LimitError:
    return LimitError(f"JSON is nested deeper than the limit of {limits.NESTING} levels")
