"""Brings a sandbox's updates into the user's folder, so that nothing of the user's is lost."""

import itertools
import os
import re
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

from harness.sandbox.project.report import PREVIEW_BYTES, PathChange
from harness.sandbox.project.tree import Outcome, PathUpdate, Tree

BACKUP_NAME = re.compile(r"\d{8}-\d{6}-\w{8}")
"""What `new_backup` calls its directories."""


class Backup:
    """Copies of a folder's files in `directory`, which is made under `backups` for the first of them."""

    def __init__(self, folder: Tree, backups: Path) -> None:
        self.directory: Path | None = None
        self._folder, self._backups = folder, backups

    def save(self, name: str) -> None:
        """Copy one file or link."""
        if not self.directory:
            self.directory = new_backup(self._backups)
        copy = self.directory / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(self._folder.path(name), copy, follow_symlinks=False)


class FolderWriter:
    """One `apply`. What it replaces or deletes is first copied to its `backup`."""

    def __init__(self, folder: Tree, pack: IO[bytes], backups: Path) -> None:
        self.backup = Backup(folder, backups)
        self._folder, self._pack = folder, pack

    def apply(self, update: PathUpdate) -> PathChange | None:
        """None if the folder already was as the update would make it."""
        change, new = describe(update), update.new
        if new and new.kind == "link":
            # A later write of the user's would go wherever the agent has aimed it.
            return replace(change, note="links are not brought out") if is_needed(self._folder, update) else None
        match self._folder.update(update, self._pack, self.backup.save):
            case Outcome.NOT_NEEDED:
                return None
            case Outcome.DONE:
                return replace(change, applied=True)
            case Outcome.CONFLICT if new is None:
                return replace(change, applied=True, note="you changed it too, so yours is kept")
            case Outcome.CONFLICT if new and new.kind == "file":
                return self._write_beside(update, change)
            case Outcome.CONFLICT:
                return replace(change, note="you changed it too, so yours is kept")
            case problem:
                return replace(change, note=problem)

    def _write_beside(self, update: PathUpdate, change: PathChange) -> PathChange:
        for number in itertools.count():
            name = f"{update.name}.agent{number or ''}"
            outcome = self._folder.update(update._replace(name=name, old=None), self._pack)
            if outcome != Outcome.CONFLICT:
                break
        if outcome not in (Outcome.DONE, Outcome.NOT_NEEDED):
            return replace(change, note=f"you changed it too, and {name} cannot be written: {outcome}")
        return replace(change, applied=True, note=f"you changed it too, so yours is kept; the agent's is {name}")


def new_backup(backups: Path) -> Path:
    """A new directory under `backups`, named for the time."""
    backups.mkdir(mode=0o700, parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=backups))


def preview(folder: Tree, updates: Sequence[PathUpdate], pack: IO[bytes]) -> list[PathChange]:
    """The changes that `updates` would make, with their contents."""
    needed = (update for update in updates if is_needed(folder, update))
    return [replace(describe(update), contents=_contents(folder, update, pack)) for update in needed]


def is_needed(folder: Tree, update: PathUpdate) -> bool:
    """A path that cannot be read counts as one that differs."""
    try:
        return folder.needs(update)
    except OSError:
        return True


def describe(update: PathUpdate) -> PathChange:
    """An update as a change that has not been applied."""
    name, old, new, _ = update
    entry = new or old
    path = f"{name}/" if entry and entry.kind == "directory" else name
    if not new or not old:
        return PathChange(path, "added" if new else "deleted")
    mode_changed = old.kind == new.kind and old.mode != new.mode
    return PathChange(path, "modified", modes=(old.mode, new.mode) if mode_changed else None)


def _contents(folder: Tree, update: PathUpdate, pack: IO[bytes]) -> tuple[bytes, bytes] | None:
    name, old, new, offset = update
    if new and not update.brings_content:
        return b"", b""
    before = after = b""
    path = folder.path(name)
    # A file of the user's that never went in may be an ignored one.
    if old and os.path.isfile(path) and not os.path.islink(path) and not folder.is_blocked(name):
        try:
            with open(path, "rb") as file:
                before = file.read(PREVIEW_BYTES + 1)
        except OSError:
            return None
    if new and new.kind == "file":
        pack.seek(offset)
        after = pack.read(min(new.size or 0, PREVIEW_BYTES + 1))
    return (before, after) if max(len(before), len(after)) <= PREVIEW_BYTES else None
