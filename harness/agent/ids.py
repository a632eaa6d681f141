"""Making ids, and escaping those of a runtime.

A runtime's id may hold a lone surrogate, which a saved state cannot. The surrogate cannot be replaced either, because
the runtime wants its id back, so such an id is escaped on the way in and unescaped on the way out.
"""

import re
import secrets
import string

from harness._util import codec

_ALPHABET = string.ascii_letters + string.digits
_LENGTH = 16
_PREFIX = "harness-escaped-"
_ESCAPED = re.compile(f"{_PREFIX}((?:[0-9a-f]{{4}})+)")


def random_id() -> str:
    """Return 16 random letters and digits."""
    # Every turn needs one, and `secrets.choice` would make a system call for each character.
    number = secrets.randbelow(len(_ALPHABET) ** _LENGTH)
    id = ""
    for _ in range(_LENGTH):
        number, index = divmod(number, len(_ALPHABET))
        id += _ALPHABET[index]
    return id


def escape_id(id: str) -> str:
    """Return the id that the caller sees, which is the runtime's own unless that has a surrogate."""
    if codec.mend(id) == id:
        return id
    return _PREFIX + id.encode("utf-16-be", "surrogatepass").hex()


def unescape_id(id: str) -> str:
    """Return the id that the runtime sent."""
    if escaped := _ESCAPED.fullmatch(id):
        return bytes.fromhex(escaped[1]).decode("utf-16-be", "surrogatepass")
    return id
