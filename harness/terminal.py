"""Text from agents and sandboxes, made safe to print."""

import re

_CONTROLS = r"\x00-\x08\x0b-\x1f\x7f-\x9f"
_DIRECTIONS = r"\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069"
_ZERO_WIDTH = r"\xad\u180e\u200b\u2028\u2029\u2060-\u2065\u206a-\u206f\ufeff\ufff9-\ufffb\U000e0000-\U000e007f"
_SURROGATES = r"\ud800-\udfff"
# Emoji and several scripts are spelled with joiners, which after an ASCII character only hide.
_UNSAFE = re.compile(rf"[{_CONTROLS}{_DIRECTIONS}{_ZERO_WIDTH}{_SURROGATES}]|(?<=[\x00-\x7f])[\u200c\u200d]")
_NOT_PLAIN = re.compile(r"[^\t -~]")
# Python calls these printable, but they leave no mark: fillers, the blank of Braille, and variation selectors.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def printable(text: str) -> str:
    """Spell out the characters of `text` that steer a terminal, turn text around or take no room."""
    return _UNSAFE.sub(lambda found: _spelled(found[0]), text.replace("\r\n", "\n"))


def exact_line(text: str) -> str:
    """Make `text` one line in which every character can be seen, line ends too, for a person to judge."""
    return _NOT_PLAIN.sub(lambda found: found[0] if _leaves_a_mark(found[0]) else _spelled(found[0]), text)


def _leaves_a_mark(character: str) -> bool:
    return character.isprintable() and not _BLANK.match(character)


def _spelled(character: str) -> str:
    code = ord(character)
    if 0xD800 <= code <= 0xDFFF:
        return "\ufffd"
    if code <= 0xFF:
        return f"\\x{code:02x}"
    if code <= 0xFFFF:
        return f"\\u{code:04x}"
    return f"\\U{code:08x}"
