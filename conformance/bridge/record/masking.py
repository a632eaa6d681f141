"""Taking secrets and this machine's paths out of a recording.

An agent may stream a secret or a path in pieces. So the strings at the same place in all the records of one kind,
such as the `delta` of every frame, are read as one text.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from harness._util.redaction import Secrets, spans_by_look
from harness._util.secret_values import LONG

# A short password may be a word that the protocols use too, such as `user`. There it gives nothing away.
_PROTOCOL_KEYS = ("type", "role", "kind", "status", "unified")
_PROTOCOL_WORD = re.compile("[a-z_-]{1,24}")

_Records = list[tuple[str, Any]]
"""The kind of each record, such as its direction, and its JSON value."""
_FindChanges = Callable[[str], Iterable[tuple[int, int, str]]]
"""Gives the start, the end and the replacement of each part of a text that is to change."""


@dataclass(frozen=True, slots=True)
class _StringField:
    """Where a string stands in a record: it is `container[key]`."""

    container: Any
    key: str | int
    path: tuple[str, ...]
    """The record's kind, then the keys that lead to the string, without list indexes."""

    @property
    def text(self) -> str:
        text: str = self.container[self.key]
        return text

    def replace(self, text: str) -> None:
        self.container[self.key] = text

    @property
    def is_streamed(self) -> bool:
        """Whether it is a piece of a longer text: a delta, or the text of an ACP update."""
        is_in_an_update = "update" in self.path or "rawValue" in self.path
        return "delta" in self.path or (is_in_an_update and self.path[-2:] == ("content", "text"))

    @property
    def is_protocol_word(self) -> bool:
        return self.key in _PROTOCOL_KEYS and bool(_PROTOCOL_WORD.fullmatch(self.text))


def mask(records: _Records, secrets: Secrets) -> None:
    """Replace each secret with asterisks, in place: one for each character, so that its pieces keep their sizes."""
    # A secret that is known only by its look has no clear end in a stream, where it runs on into the next message.
    # So those that stand whole somewhere are learnt first.
    secrets.add(_whole_secrets_by_look(records))

    def find_changes(text: str) -> list[tuple[int, int, str]]:
        return [(start, end, "*" * (end - start)) for start, end in secrets.find(text)]

    _rewrite(records, find_changes)


def relocate(records: _Records, paths: Mapping[str, str]) -> None:
    """Replace each of the paths with its value, in place. Of two that match, the longer wins."""
    any_path = "|".join(map(re.escape, sorted(paths, key=len, reverse=True)))
    pattern = re.compile(rf"(?:{any_path})(?![\w-])")

    def find_changes(text: str) -> list[tuple[int, int, str]]:
        return [(found.start(), found.end(), paths[found[0]]) for found in pattern.finditer(text)]

    _rewrite(records, find_changes)


def _whole_secrets_by_look(records: _Records) -> Iterator[str]:
    for field in _string_fields(records):
        if field.is_streamed:
            continue
        for start, end in spans_by_look(field.text):
            if end - start >= 2 * LONG:
                yield field.text[start:end]


def _string_fields(records: _Records) -> Iterator[_StringField]:
    for kind, record in records:
        yield from _string_fields_in(record, (kind,))


def _string_fields_in(container: Any, path: tuple[str, ...]) -> Iterator[_StringField]:
    if isinstance(container, dict):
        children = [(key, (*path, key)) for key in container]
    elif isinstance(container, list):
        children = [(index, path) for index in range(len(container))]
    else:
        return
    for key, child_path in children:
        if isinstance(container[key], str):
            yield _StringField(container, key, child_path)
        else:
            yield from _string_fields_in(container[key], child_path)


def _rewrite(records: _Records, find_changes: _FindChanges) -> None:
    streams: dict[tuple[str, ...], list[_StringField]] = defaultdict(list)
    for field in _string_fields(records):
        if field.is_protocol_word:
            continue
        if field.is_streamed:
            streams[field.path].append(field)
        else:
            _rewrite_as_one_text([field], find_changes)
    for pieces in streams.values():
        _rewrite_as_one_text(pieces, find_changes)


def _rewrite_as_one_text(pieces: list[_StringField], find_changes: _FindChanges) -> None:
    """Join the pieces, change the text, and give each piece back what has become of its own characters."""
    text = "".join(piece.text for piece in pieces)
    changes = list(find_changes(text))
    if not changes:
        return
    outcomes = list(text)  # what each character becomes
    for start, end, replacement in changes:
        outcomes[start:end] = _split_into(end - start, replacement)
    start = 0
    for piece in pieces:
        end = start + len(piece.text)
        piece.replace("".join(outcomes[start:end]))
        start = end


def _split_into(count: int, text: str) -> list[str]:
    """`count` parts of one character each. The last takes what is left over, and a short text leaves some empty."""
    parts = [text[index : index + 1] for index in range(count - 1)]
    return [*parts, text[count - 1 :]]
