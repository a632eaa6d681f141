"""Keeps secrets out of what is quoted in errors, logs, reports and recordings."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

from harness._util.secret_values import LONG, SHORTEST, parts_of, secrets_in

CUT = "…"
"""Whoever shortens a text before it is hidden puts this at the cut, so that a secret's remains are found."""

# What is a secret by its look. The group is what gets hidden.
_TOKEN_FORMS = (
    r"\b((?:aisdkhc_|sk-|xai-|vck_|gh[pousr]_|github_pat_|xox[abp]-|AIza)[\w-]{16,})",
    r"\b(AKIA[0-9A-Z]{16})\b",
    r"(?<![\w-])(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})",
    r"-----BEGIN ([A-Z ]*PRIVATE KEY-----[^-]+)",
)
_LOGIN_FORMS = (
    r"\b[Bb]earer (?=[A-Za-z._~+/-]*[0-9]|[\w.~+/-]{16})([\w.~+/-]{8,}=*)",
    r"""://[^\s/:@"]*:(?![0-9]+[,;'])([^\s/"{$][^\s/"]*)@""",
)
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"

Span = tuple[int, int]


class Secrets:
    """The secrets in some variables or JSON settings, in each way that they may be written."""

    def __init__(self, settings: Any = None) -> None:
        self._spellings: set[str] = set()
        self.add_settings(settings)

    def add_settings(self, settings: Any) -> None:
        """Add the values in these variables or JSON settings that are secret by their name or look."""
        self.add(secrets_in(settings))

    def add(self, values: Iterable[str]) -> None:
        """Values that are known to be secret, whatever their names."""
        parts = {part for value in values for part in parts_of(value) if len(part) >= SHORTEST}
        # A new set, as another thread may be reading the old one.
        self._spellings = self._spellings | {spelling for part in parts for spelling in _spellings(part)}

    def hide(self, value: Any) -> Any:
        """A text or other JSON value without them."""
        if type(value) is dict:
            return {self.hide(key): self.hide(item) for key, item in value.items()}
        if type(value) is list:
            return [self.hide(item) for item in value]
        if type(value) is not str:
            return value
        pieces, done = [], 0
        for start, end in self.find(value):
            pieces += [value[done:start], "<hidden>"]
            done = end
        return "".join([*pieces, value[done:]])

    def find(self, text: str) -> list[Span]:
        """Where they are, in order. Those that overlap make one span."""
        known = [span for secret in self._spellings for span in _occurrences(secret, text)]
        # A form has an open end, which in streamed text may run on into the next message.
        settled = {start for start, end in known if end - start >= 2 * LONG}
        by_look = [span for span in spans_by_look(text) if span[0] not in settled]
        spans: list[Span] = []
        for start, end in sorted([*known, *by_look, *self._remains(text)]):
            if spans and start < spans[-1][1]:
                start, earlier_end = spans.pop()
                end = max(end, earlier_end)
            spans.append((start, end))
        return spans

    def _remains(self, text: str) -> Iterator[Span]:
        """The start of a secret before a cut, or its end after one."""
        for cut in re.finditer(CUT, text):
            for secret in (secret for secret in self._spellings if len(secret) >= LONG):
                start = text.find(secret[:SHORTEST], max(cut.start() - len(secret), 0), cut.start())
                while start >= 0 and not secret.startswith(text[start : cut.start()]):
                    start = text.find(secret[:SHORTEST], start + 1, cut.start())
                if start >= 0:
                    yield start, cut.start()
                last = text.rfind(secret[-SHORTEST:], cut.end(), cut.end() + len(secret))
                while last >= 0 and not secret.endswith(text[cut.end() : last + SHORTEST]):
                    last = text.rfind(secret[-SHORTEST:], cut.end(), last + SHORTEST - 1)
                if last >= 0:
                    yield cut.end(), last + SHORTEST


def spans_by_look(text: str) -> Iterator[Span]:
    """Where the text has what looks like a key, token or password, known or not."""
    return _spans_of((*_TOKEN_FORMS, *_LOGIN_FORMS), text)


def spans_of_logins(text: str) -> Iterator[Span]:
    """Those of `spans_by_look` that count only by where they stand: after `Bearer`, or as a URL's password."""
    return _spans_of(_LOGIN_FORMS, text)


def keep_start(text: str, size: int) -> str:
    """The first `size` characters, with a mark if more was cut."""
    return text if len(text) <= size else text[:size] + CUT


def keep_end(text: str, size: int) -> str:
    """The last `size` characters, with a mark if more was cut."""
    return text if len(text) <= size else CUT + text[-size:]


def _spans_of(forms: Iterable[str], text: str) -> Iterator[Span]:
    return (found.span(1) for form in forms for found in re.finditer(form, text))


def _spellings(secret: str) -> set[str]:
    in_json = _in_json(secret)
    in_json_twice = {twice for once in in_json for twice in _in_json(once)}
    raw = secret.encode(errors="replace")
    in_url = {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    in_shell = secret.replace("'", "'\"'\"'")
    return {secret, repr(secret)[1:-1], in_shell, *in_json, *in_json_twice, *in_url}


def _in_json(text: str) -> set[str]:
    escaped = {json.dumps(text, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
    return escaped | {each.replace("/", "\\/") for each in escaped}


def _occurrences(secret: str, text: str) -> Iterator[Span]:
    if secret not in text:
        return
    pattern = re.escape(secret)
    if len(secret) < LONG and (secret.isalpha() or secret.isdigit()):  # it may be part of an ordinary word
        pattern = f"{_WORD_START}{pattern}(?![A-Za-z0-9])"
    yield from (found.span() for found in re.finditer(pattern, text))
