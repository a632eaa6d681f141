"""The patterns of one ignore file, as gitignore(5) defines them.

They become RE2 expressions, which match in linear time: an ignore file may come from a sandbox.
"""

import codecs
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Self

import re2

_CLASSES = {"alnum", "alpha", "blank", "cntrl", "digit", "graph", "lower", "print", "punct", "space", "upper", "xdigit"}
_TOKEN = re.compile(
    r"""(?P<folders> (?<![^/]) \*{2,} / )
      | (?P<rest> (?<![^/]) \*{2,} \Z )
      | (?P<star> \*+ )
      | (?P<any> \? )
      | \[ (?P<negated> [!^] )?+ (?P<members> \]?+ (?: \[:\w*:\] | \\. | [^]\\] )*+ ) \]
      | (?P<broken> \[ | \\\Z )
      | \\? (?P<literal> . )""",
    re.VERBOSE | re.DOTALL,
)
_MEMBER = re.compile(r"\[:(?P<name>\w*):\] | \\?(?P<first>.) (?: -\\?(?P<last>.) )?", re.VERBOSE | re.DOTALL)
# A directory is matched with a NUL after its name, which no name can hold and no wildcard takes.
_WILDCARDS = {"folders": "(?:.*/)?", "rest": r"[^\x00]+", "star": r"[^/\x00]*", "any": r"[^/\x00]"}


@dataclass(frozen=True)
class Pattern:
    """One line of an ignore file."""

    expression: str
    negated: bool


class Patterns:
    """Decides on paths that are relative to the ignore file's directory. The last pattern that matches wins."""

    def __init__(self, patterns: Iterable[Pattern], *, ignore_case: bool) -> None:
        self._ignore_case = ignore_case
        runs = groupby(reversed(list(patterns)), key=lambda pattern: pattern.negated)
        self._runs = [(negated, self._compile(run)) for negated, run in runs]

    @classmethod
    def parse(cls, content: bytes, *, ignore_case: bool = False) -> Self:
        """Raises `ValueError` for a file whose meaning cannot be told."""
        if b"\0" in content:
            raise ValueError("it is not UTF-8 text (PowerShell writes UTF-16), so git does not obey it either")
        # Git matches bytes, and in Latin-1 each byte is one character.
        lines = content.removeprefix(codecs.BOM_UTF8).decode("latin-1").split("\n")
        return cls(filter(None, map(_parse_line, lines)), ignore_case=ignore_case)

    def ignores(self, path: bytes, is_directory: bool) -> bool | None:
        """None if no pattern speaks of the path. Its parents are not looked at."""
        subject = path + b"\0" if is_directory else path
        return next((not negated for negated, matches in self._runs if matches(subject)), None)

    def _compile(self, patterns: Iterable[Pattern]) -> Callable[[bytes], object]:
        options = re2.Options()
        options.encoding = re2.Options.Encoding.LATIN1  # type: ignore[attr-defined]  # the stubs lack it
        options.dot_nl = True
        options.log_errors = False
        options.case_sensitive = not self._ignore_case
        try:
            return re2.compile("|".join(pattern.expression for pattern in patterns).encode(), options).fullmatch
        except re2.error:
            raise ValueError("it has too many patterns") from None


def _parse_line(line: str) -> Pattern | None:
    line = _without_trailing_spaces(line.removesuffix("\r"))
    if not line or line.startswith("#"):
        return None
    negated = line.startswith("!")
    glob = line.removeprefix("!")
    ending = r"\x00" if glob.endswith("/") else r"\x00?"
    glob = glob.removesuffix("/")
    start = "" if "/" in glob else _WILDCARDS["folders"]
    pieces = [_translate(token) for token in _TOKEN.finditer(glob.removeprefix("/"))]
    if not pieces or None in pieces:
        return None
    return Pattern(start + "".join(filter(None, pieces)) + ending, negated)


def _without_trailing_spaces(line: str) -> str:
    stripped = line.rstrip(" ")
    backslashes = len(stripped) - len(stripped.rstrip("\\"))
    return line[: len(stripped) + 1] if backslashes % 2 else stripped


def _translate(token: re.Match[str]) -> str | None:
    """None for what git takes to match nothing, such as a bracket that is never closed."""
    match token.lastgroup:
        case "literal":
            return _byte(ord(token["literal"]))
        case "members":
            return _bracket(token["members"], negated=bool(token["negated"]))
        case kind:
            return _WILDCARDS.get(kind or "")


def _bracket(members: str, *, negated: bool) -> str | None:
    codes: set[int] = set()
    for member in _MEMBER.finditer(members):
        if member["name"] is None:
            first, last = ord(member["first"]), ord(member["last"] or member["first"])
            codes |= {first, *range(first, last + 1)}
        elif member["name"] in _CLASSES:
            in_class = re2.compile(f"[{member[0]}]").fullmatch
            codes |= {code for code in range(128) if in_class(chr(code))}
        else:
            return None
    chosen = [code for code in range(1, 256) if (code in codes) != negated and code != ord("/")]
    return f"[{''.join(map(_byte, chosen))}]" if chosen else None


def _byte(code: int) -> str:
    return rf"\x{code:02x}"
