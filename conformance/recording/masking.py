"""Taking secrets and this machine's paths out of a recording.

An agent may stream either in pieces, so the strings at one place in records of one kind are also read as one text.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from harness.protocol import codec

_SHORTEST = 8
_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL|AUTHORIZATION|COOKIE", re.IGNORECASE)
_KNOWN_FORMS = (
    r"\b(?:aisdkhc_|sk-|xai-|vck_|gh[pousr]_|github_pat_|xox[abp]-|AIza)[\w-]{16,}",
    r"\bAKIA[0-9A-Z]{16}\b",
    r"\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,}",
    r"(?<=-----BEGIN )[A-Z ]*PRIVATE KEY-----[^-]+",
)

Records = list[tuple[str, Any]]
_Slot = tuple[Any, Any]
"""A dictionary or list, and the key or index of a string in it."""


def secrets_among(variables: Mapping[str, Any]) -> set[str]:
    """The values whose name says that they are secret. A path is only where a secret lies."""
    values = (value for name, value in variables.items() if _NAME.search(name) and isinstance(value, str))
    return {value.removeprefix("Bearer ") for value in values if not value.startswith("/")}


def secrets_in_settings(value: Any) -> Iterator[str]:
    """Secrets in settings such as those of MCP servers, which come as `{NAME: value}` or `{"name", "value"}`."""
    if isinstance(value, dict):
        yield from secrets_among({str(value["name"]): value["value"]} if {"name", "value"} <= value.keys() else value)
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from secrets_in_settings(item)


def mask(records: Records, secrets: Iterable[str]) -> None:
    """Put asterisks for each secret, in place. As many as it has characters, so that its pieces keep their sizes."""
    known = {form for one in secrets if len(one) >= _SHORTEST for form in (one, codec.dumps_text(one)[1:-1])}
    forms = "|".join(_KNOWN_FORMS)
    # In a stream, a form's open end could run on into the next message. Where it stands whole, its end is known.
    whole = (
        holder[key] for _, record in records for place, (holder, key) in _strings(record, ()) if not _is_streamed(place)
    )
    known.update(found for text in whole for found in re.findall(forms, text))
    _rewrite(records, f"{_any_of(known)}|{forms}", lambda secret: "*" * len(secret))


def relocate(records: Records, paths: Mapping[str, str]) -> None:
    _rewrite(records, rf"(?:{_any_of(paths)})(?![\w-])", paths.__getitem__)


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


def _rewrite(records: Records, pattern: str, replacement: Callable[[str], str]) -> None:
    texts: dict[object, list[_Slot]] = defaultdict(list)
    for kind, record in records:
        for place, slot in _strings(record, (kind,)):
            texts[place if _is_streamed(place) else len(texts)].append(slot)
    for slots in texts.values():
        _rewrite_pieces(slots, re.compile(pattern), replacement)


def _is_streamed(place: tuple[str, ...]) -> bool:
    return "delta" in place or (place[-2:] == ("content", "text") and ("update" in place or "rawValue" in place))


def _strings(value: Any, place: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], _Slot]]:
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        inner = (*place, key) if isinstance(key, str) else place
        yield from [(inner, (value, key))] if isinstance(item, str) else _strings(item, inner)


def _rewrite_pieces(slots: list[_Slot], pattern: re.Pattern[str], replacement: Callable[[str], str]) -> None:
    whole = "".join(holder[key] for holder, key in slots)
    cells = list(whole) if pattern.search(whole) else []  # what each character becomes
    for found in pattern.finditer(whole):
        new, size = replacement(found[0]), len(found[0])
        cells[found.start() : found.end()] = [*(new[n : n + 1] for n in range(size - 1)), new[size - 1 :]]
    start = 0
    for holder, key in slots if cells else ():
        end = start + len(holder[key])
        holder[key], start = "".join(cells[start:end]), end
