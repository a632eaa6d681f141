"""Replaces a string in a file's bytes and leaves every other byte as it is. No I/O."""

import re
from difflib import SequenceMatcher
from itertools import chain

from deepagents.backends.utils import perform_string_replacement

from harness.adapters.deepagents.bridge.tools.reading import encoding_of


class NoReplacementError(Exception):
    """The old string is not in the file exactly once. The message is for the model."""


def replace(data: bytes, old: str, new: str, *, everywhere: bool) -> tuple[bytes, int]:
    """The new content and the number of replacements. Raises `NoReplacementError` or `UnicodeError`.

    An LF in `old` matches either line end, and one in `new` becomes the line end of its place. A string that spells
    out CRLF is taken literally.
    """
    encoding = encoding_of(data)
    # Half a surrogate pair fails here. Below, it could pass for one of the bytes that cannot be decoded.
    new.encode(encoding)
    errors = "surrogateescape" if encoding == "utf-8" else "surrogatepass"
    text = data.decode(encoding, errors)
    line_end = _line_end_pattern(text, old)
    plain = line_end.sub("\n", text) if line_end else text
    outcome = perform_string_replacement(plain, old, new, everywhere)
    if isinstance(outcome, str):
        if "\ufffd" in old:
            outcome += " U+FFFD stands for bytes that are not UTF-8: leave it out of old_string."
        raise NoReplacementError(outcome)
    edited, count = outcome
    if line_end:
        edited = _replace_keeping_ends(plain, line_end.findall(text), old, new)
    return edited.encode(encoding, errors), count


def _line_end_pattern(text: str, old: str) -> re.Pattern[str] | None:
    """The line ends of `text` that an LF in `old` matches, or None if it matches only LF."""
    if "\r\n" in old or old.endswith("\r"):
        return None
    if "\r\n" in text:
        return re.compile("\r\n|\n")
    only_cr = "\r" in text and "\n" not in text
    return re.compile("\r") if only_cr and "\n" in old else None


def _replace_keeping_ends(plain: str, ends: list[str], old: str, new: str) -> str:
    """Replace `old` in `plain`, which has LF in place of each of the file's line `ends`, and put those back."""
    origins = _origins(old.split("\n"), new.split("\n"))
    first, *others = plain.split(old)
    line = first.count("\n")
    parts = [_with_ends(first, ends[:line])]
    for kept in others:
        new_ends = [ends[min(line + origin, len(ends) - 1)] for origin in origins[:-1]]
        parts.append(new if "\r\n" in new else _with_ends(new, new_ends))
        start = line + old.count("\n")
        line = start + kept.count("\n")
        parts.append(_with_ends(kept, ends[start:line]))
    return "".join(parts)


def _origins(old: list[str], new: list[str]) -> list[int]:
    """For each new line, the old line whose end it takes: itself if it is unchanged, or else the nearest."""
    origins: list[int] = []
    last_ended = max(len(old) - 2, 0)
    for _, old_start, old_stop, new_start, new_stop in SequenceMatcher(None, old, new).get_opcodes():
        last = min(max(old_start, old_stop - 1), last_ended)
        origins += (min(old_start + step, last) for step in range(new_stop - new_start))
    return origins


def _with_ends(plain: str, ends: list[str]) -> str:
    return "".join(chain.from_iterable(zip(plain.split("\n"), [*ends, ""], strict=True)))
