"""Small operations on JSON values."""

import secrets
import string
from typing import Any

from harness import limits
from harness._util import codec
from harness.errors import LimitError


def mend_strings(value: Any) -> Any:
    """A copy with each string mended."""
    if isinstance(value, str):
        return codec.mend(value)
    if isinstance(value, list):
        return [mend_strings(item) for item in value]
    if isinstance(value, dict):
        return {codec.mend(key): mend_strings(item) for key, item in value.items()}
    return value


def to_json_value(value: Any) -> Any:
    """What JSON makes of a Python value. Raises `ValueError` or `LimitError` if it cannot be sent."""
    data = codec.dumps(value)
    # The value is sent inside a frame, and comes back inside another.
    if len(data) > limits.FRAME_BYTES - limits.MIB:
        raise LimitError(f"{len(data)} bytes of JSON do not fit the frame limit of {limits.FRAME_BYTES} bytes")
    plain = codec.loads_value(data)
    return mend_strings(plain) if b"\\ud" in data else plain


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else codec.dumps_text(value)


def random_id() -> str:
    alphabet = string.ascii_letters + string.digits
    return "".join(secrets.choice(alphabet) for _ in range(16))
