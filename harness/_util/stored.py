"""Versioned JSON files that we write and read back."""

from codecs import BOM_UTF8
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from harness._util import codec
from harness._util.models import WireModel, validating
from harness.errors import HarnessError

Stored = TypeVar("Stored", bound=WireModel)
Upgrade = Callable[[dict[str, Any]], dict[str, Any]]


def read_stored(
    model: type[Stored],
    path: Path,
    failure: type[HarnessError],
    remedy: str,
    upgrades: Mapping[int, Upgrade] | None = None,
) -> Stored:
    """`upgrades` turn each older version into the next. Any other version than the model's is refused by name."""
    try:
        data = codec.loads(path.read_bytes().removeprefix(BOM_UTF8))
    except ValueError as error:
        raise failure(f"{path} is damaged ({error}). {remedy}") from None
    version = model.model_fields["version"].default
    for older, upgrade in sorted((upgrades or {}).items()):
        if isinstance(data, dict) and data.get("version") == older:
            data = upgrade(data) | {"version": older + 1}
    if isinstance(data, dict) and data.get("version") != version:
        raise failure(f"{path} has version {data.get('version')!r}, and this harness-kit reads {version}")
    with validating(str(path), failure):
        return model.model_validate(data)


def write_stored(path: Path, data: Mapping[str, Any], *, draft: Path | None = None, new: bool = False) -> None:
    """Write the file whole or not at all, by way of `draft` or a draft beside it. Only its owner can read it.

    With `new`, a file that exists is left alone and raises `FileExistsError`.
    """
    if draft is None:
        draft = path.with_suffix(".partial")
    try:
        draft.touch(0o600)
        draft.write_bytes(codec.dumps(data))
        if new:
            path.hardlink_to(draft)
        else:
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
