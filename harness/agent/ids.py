"""A runtime's id may hold half a character, which no state can. It cannot be mended, as the runtime wants it back."""

import re

from harness._util import codec

_PREFIX = "harness-escaped-"
_ESCAPED = re.compile(f"{_PREFIX}((?:[0-9a-f]{{4}})+)")


def escape_id(id: str) -> str:
    """The id that the caller sees."""
    return id if codec.mend(id) == id else _PREFIX + id.encode("utf-16-be", "surrogatepass").hex()


def unescape_id(id: str) -> str:
    """The id that the runtime sent."""
    escaped = _ESCAPED.fullmatch(id)
    return bytes.fromhex(escaped[1]).decode("utf-16-be", "surrogatepass") if escaped else id
