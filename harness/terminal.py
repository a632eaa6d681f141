"""Text from agents and sandboxes, made safe to print."""

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) not in "\n\t"}
_SURROGATES = dict.fromkeys(range(0xD800, 0xE000), "\ufffd")
_ESCAPES = _CONTROLS | _SURROGATES


def printable(text: str) -> str:
    """Spell out control characters, so that no escape sequence reaches a terminal."""
    return text.replace("\r\n", "\n").translate(_ESCAPES)
