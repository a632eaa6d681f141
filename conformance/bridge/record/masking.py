"""Taking secrets and this machine's paths out of a recording.

An agent may stream either in pieces, so the strings at one place in records of one kind are also read as one text.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from harness._util.redaction import Secrets, spans_by_look
from harness._util.secret_values import LONG

# A short password may be a word that the protocols use too, such as `user`. There it gives nothing away.
_PROTOCOL_KEYS = ("type", "role", "kind", "status", "unified")

Records = list[tuple[str, Any]]
_Slot = tuple[Any, Any]
"""A dictionary or list, and the key or index of a string in it."""
_Changes = Callable[[str], Iterable[tuple[int, int, str]]]
"""Gives the start, the end and the replacement of each part of a text that is to change."""


def mask(records: Records, secrets: Secrets) -> None:
    """Put asterisks for each secret, in place. As many as it has characters, so that its pieces keep their sizes."""
    # In a stream, a form's open end could run on into the next message. Where it stands whole, its end is known.
    whole = (
        holder[key] for _, record in records for place, (holder, key) in _proxy(record, ()) if not _is_streamed(place)
    )
    secrets.add(text[start:end] for text in whole for start, end in spans_by_look(text) if end - start >= 2 * LONG)
    _rewrite(records, lambda text: [(start, end, "*" * (end - start)) for start, end in secrets.find(text)])


def relocate(records: Records, paths: Mapping[str, str]) -> None:
    any_path = "|".join(map(re.escape, sorted(paths, key=len, reverse=True)))
    pattern = re.compile(rf"(?:{any_path})(?![\w-])")
    _rewrite(records, lambda text: [(*found.span(), paths[found[0]]) for found in pattern.finditer(text)])


def _rewrite(records: Records, changes: _Changes) -> None:
    texts: dict[object, list[_Slot]] = defaultdict(list)
    for kind, record in records:
        for place, (holder, key) in _proxy(record, (kind,)):
            if not (key in _PROTOCOL_KEYS and re.fullmatch("[a-z_-]{1,24}", holder[key])):
                texts[place if _is_streamed(place) else len(texts)].append((holder, key))
    for slots in texts.values():
        _rewrite_pieces(slots, changes)


def _is_streamed(place: tuple[str, ...]) -> bool:
    return "delta" in place or (place[-2:] == ("content", "text") and ("update" in place or "rawValue" in place))


def _proxy(value: Any, place: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], _Slot]]:
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        inner = (*place, key) if isinstance(key, str) else place
        yield from [(inner, (value, key))] if isinstance(item, str) else _proxy(item, inner)


def _rewrite_pieces(slots: list[_Slot], changes: _Changes) -> None:
    whole = "".join(holder[key] for holder, key in slots)
    found = list(changes(whole))
    cells = list(whole) if found else []  # what each character becomes
    for start, end, new in found:
        size = end - start
        cells[start:end] = [*(new[n : n + 1] for n in range(size - 1)), new[size - 1 :]]
    start = 0
    for holder, key in slots if cells else ():
        end = start + len(holder[key])
        holder[key], start = "".join(cells[start:end]), end
