"""The cassette file. Each request is stored as what it adds to an earlier one, so a conversation is there once."""

import json
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from pydantic import Field

from harness._util.json_values import JsonObject
from harness._util.models import Settings, WireModel
from harness._util.stored import read_stored
from harness.errors import LimitError
from mock_sandbox.model.recorded.content import Piece, RequestContent
from mock_sandbox.model.recorded.errors import CassetteError
from mock_sandbox.model.recorded.response import RecordedResponse
from mock_sandbox.model.request import ApiName

VERSION = 1
_REMEDY = "Restore it, or record it again."


@dataclass(frozen=True, eq=False)
class Exchange:
    """A request and its response.

    Attributes:
        number: Its place in the cassette, from 1.
        request: What was asked.
        response: What came back.
        side_call: If the request was the agent's own housekeeping, its purpose.
        work_dir: The model's `work_dir` at the time, if it had one.
    """

    number: int
    request: RequestContent
    response: RecordedResponse
    side_call: str | None = None
    work_dir: str | None = None


@dataclass(frozen=True)
class Cassette:
    """A recording.

    Attributes:
        days: The dates that a clock may have shown while it was made.
        exchanges: Its exchanges, in the order in which the requests came.
    """

    days: frozenset[date]
    exchanges: Sequence[Exchange]


class _StoredExchange(Settings):
    """It has the settings of the exchange that it `extends`, less those `unset`, and its first `kept_messages`."""

    number: int
    api: ApiName
    side_call: str | None = None
    work_dir: str | None = None
    extends: int | None = None
    unset: list[str] = Field(default=[])
    settings: JsonObject = Field(default={})
    kept_messages: int = Field(default=0, ge=0)
    messages: list[JsonObject]
    response: RecordedResponse


class _StoredCassette(WireModel):
    version: int = VERSION
    days: list[date]
    exchanges: list[_StoredExchange]


def read_cassette(path: Path) -> Cassette:
    """Read a cassette. Raises `CassetteError`, with the file and the place, if it is missing, damaged or newer."""
    if not path.exists():
        raise CassetteError(
            f"There is no cassette {path}. Record it with `record_from=`, --record-from or pytest's --harness-record."
        )
    with _naming(path, "read"):
        stored = read_stored(_StoredCassette, path, CassetteError, _REMEDY)
    exchanges: dict[int, Exchange] = {}
    for index, entry in enumerate(stored.exchanges):
        try:
            exchanges[entry.number] = _restored(entry, exchanges)
        except ValueError as error:
            raise CassetteError(f"{path}: exchanges.{index}.{error}. {_REMEDY}") from None
    return Cassette(frozenset(stored.days), list(exchanges.values()))


def check_writable(path: Path) -> None:
    """Raise `CassetteError` now if a recording could not be saved, or would replace a file of another kind."""
    with _naming(path, "write"):
        old = path.read_bytes() if path.exists() else b""
        if old.strip() and b'"exchanges"' not in old:
            raise CassetteError(f"{path} is not a cassette, so it is not recorded over. Delete it, or name another.")
        with _draft_of(path) as draft:
            draft.touch()


def write_cassette(path: Path, cassette: Cassette) -> None:
    """Replace the file whole or not at all."""
    stored = {
        "version": VERSION,
        "days": sorted(day.isoformat() for day in cassette.days),
        "exchanges": list(_stored(cassette.exchanges)),
    }
    with _naming(path, "write"), _draft_of(path) as draft:
        # A lone surrogate comes out as its escape in JSON.
        draft.write_text(_laid_out(stored) + "\n", encoding="utf-8", errors="backslashreplace")
        draft.replace(path.resolve())


def _restored(entry: _StoredExchange, earlier: dict[int, Exchange]) -> Exchange:
    if entry.number in earlier:
        raise ValueError(f"number: {entry.number} is used twice")
    if entry.extends is not None and entry.extends not in earlier:
        raise ValueError(f"extends: no earlier exchange has the number {entry.extends}")
    base = RequestContent(entry.api, {}, []) if entry.extends is None else earlier[entry.extends].request
    if entry.kept_messages > len(base.messages):
        raise ValueError(f"keptMessages: the exchange that it extends has only {len(base.messages)}")
    if entry.response.status is None and entry.response.ending == "whole":
        raise ValueError("response.status: it is missing")
    settings = {name: piece for name, piece in base.settings.items() if name not in entry.unset}
    settings |= {name: Piece(value) for name, value in entry.settings.items()}
    messages = [*base.messages[: entry.kept_messages], *map(Piece.of_message, entry.messages)]
    request = RequestContent(entry.api, settings, messages)
    return Exchange(entry.number, request, entry.response, entry.side_call, entry.work_dir)


def _stored(exchanges: Sequence[Exchange]) -> Iterator[JsonObject]:
    # A tree of conversations. A step is a node and a message, and leads to a node and the latest exchange through it.
    steps: dict[tuple[int, Piece], tuple[int, Exchange]] = {}
    latest_by_tools: dict[Piece | None, Exchange] = {}
    for exchange in exchanges:
        tools = exchange.request.settings.get("tools")
        base, kept, node = latest_by_tools.get(tools), 0, 0
        for message in exchange.request.messages:
            step = (node, message)
            if step in steps:
                node, base = steps[step]
                kept += 1
            else:
                node = len(steps) + 1
            steps[step] = (node, exchange)
        latest_by_tools[tools] = exchange
        yield _addition(exchange, base, kept)


def _addition(exchange: Exchange, base: Exchange | None, kept: int) -> JsonObject:
    request = exchange.request
    before = base.request.settings if base else {}
    entry = _StoredExchange(
        number=exchange.number,
        api=request.api,
        side_call=exchange.side_call,
        work_dir=exchange.work_dir,
        extends=base.number if base else None,
        unset=sorted(before.keys() - request.settings.keys()),
        settings={name: piece.value for name, piece in request.settings.items() if piece is not before.get(name)},
        kept_messages=kept,
        messages=[message.value for message in request.messages[kept:]],
        response=exchange.response,
    )
    return entry.model_dump(exclude_defaults=True)


def _laid_out(value: Any, indent: str = "", name: str = "") -> str:
    """Indented JSON, except that an event, or anything short, takes one line."""
    if not isinstance(value, dict | list) or name == "event" or _is_flat_and_short(value):
        return json.dumps(value, ensure_ascii=False)
    inner = indent + "  "
    if isinstance(value, dict):
        lines = [f"{_laid_out(key)}: {_laid_out(item, inner, key)}" for key, item in value.items()]
    else:
        lines = [_laid_out(item, inner, "event" if name == "events" else "") for item in value]
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    return f"{opening}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{closing}"


def _is_flat_and_short(value: JsonObject | list[Any]) -> bool:
    items = value.values() if isinstance(value, dict) else value
    return not any(isinstance(item, dict | list) for item in items) and len(str(value)) <= 100


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    folder = path.resolve().parent
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f".{secrets.token_hex(8)}.partial"
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _naming(path: Path, verb: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CassetteError(f"Cannot {verb} the cassette {path}: {os.strerror(error.errno or 0)}") from None
    except LimitError as error:
        raise CassetteError(f"Cannot {verb} the cassette {path}: {error}") from None
