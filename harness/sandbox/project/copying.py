"""Copies one file or folder into or out of a sandbox, as `harness sandbox cp` does.

It uses the checked transfers of a project, with no baseline: whatever differs at the target is a conflict.
"""

import asyncio
import os
import posixpath
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Protocol

from harness import limits
from harness.errors import SettingsError
from harness.sandbox.contract import Sandbox
from harness.sandbox.project.folder import Backup
from harness.sandbox.project.ignore import IgnoreRules
from harness.sandbox.project.remote import remote_tree
from harness.sandbox.project.scan import Rules, scan
from harness.sandbox.project.tree import Entry, Listing, Outcome, PathUpdate, Tree

EXISTS = "it exists with other content"


@dataclass
class CopyReport:
    """What a copy did. Its names are relative to the source, or are the source's own for a single file."""

    left_out: list[str] = field(default_factory=list)
    """What is not meant to cross: `.git`, and on the way in what git ignores."""
    failed: dict[str, str] = field(default_factory=dict)
    """What could not be copied, with the reason."""
    backup: Path | None = None
    """The directory that has the user's files that were replaced."""


class _Side(Protocol):
    """A directory on this machine or in a sandbox, with the calls of `RemoteTree`."""

    async def list(self, directories: Sequence[str]) -> dict[str, Listing]: ...

    async def pack(
        self, known: Mapping[str, Entry | None], pack: IO[bytes], budget: int
    ) -> tuple[Sequence[PathUpdate], dict[str, str]]: ...

    async def update(self, updates: Sequence[PathUpdate], pack: IO[bytes]) -> Sequence[str]: ...


class _LocalTree:
    """A directory of the user's. A file is replaced only after a backup, and no link is made."""

    def __init__(self, root: str, backups: Path) -> None:
        self._tree = Tree(root)
        self.backup = Backup(self._tree, backups)

    async def list(self, directories: Sequence[str]) -> dict[str, Listing]:
        return await asyncio.to_thread(self._tree.list, directories)

    async def pack(
        self, known: Mapping[str, Entry | None], pack: IO[bytes], budget: int
    ) -> tuple[Sequence[PathUpdate], dict[str, str]]:
        return await asyncio.to_thread(self._tree.pack, known, pack, budget)

    async def update(self, updates: Sequence[PathUpdate], pack: IO[bytes]) -> Sequence[str]:
        try:
            os.makedirs(self._tree.root, exist_ok=True)
        except OSError as error:
            raise SettingsError(f"Cannot make the folder {self._tree.root}: {error.strerror}") from None
        return await asyncio.to_thread(lambda: [self._update(update, pack) for update in updates])

    def _update(self, update: PathUpdate, pack: IO[bytes]) -> str:
        if update.new is None or update.new.kind not in ("file", "directory"):
            return "links are not brought out"  # a later write of the user's would go wherever it is aimed
        return self._tree.update(update, pack, self.backup.save)


class _NothingIgnored:
    def ignores(self, name: str, *, is_directory: bool) -> bool:
        return False

    def tracks(self, name: str) -> bool:
        return True


async def copy_in(sandbox: Sandbox, source: str, target: str, *, replace: bool, ignored: bool) -> CopyReport:
    """Copy from this machine. Of a folder, what git ignores goes only with `ignored`.

    Raises `SettingsError` if there is no such source, and `SandboxError` if the sandbox fails.
    """
    is_folder = os.path.isdir(source)
    if not is_folder and not os.path.isfile(source):
        raise SettingsError(f"There is no file or folder {source}")
    target = posixpath.join(await sandbox.default_directory(), target)
    target = _final_target(source, target, await _succeeds(sandbox, "test", "-d", target))
    source = os.path.realpath(source)
    rules = IgnoreRules(Path(source)) if is_folder and not ignored else _NothingIgnored()
    transfer = _Transfer(source, target, is_folder, replace)
    async with remote_tree(sandbox, transfer.target_root, _writer()) as remote:
        await transfer.run(_LocalTree(transfer.source_root, Path()), remote, rules)
    return transfer.report


async def copy_out(sandbox: Sandbox, source: str, target: str, *, replace: bool, backups: Path) -> CopyReport:
    """Copy to this machine. Nothing is written outside `target`, whatever the sandbox answers.

    Raises `SettingsError` if there is no such source, and `SandboxError` if the sandbox fails.
    """
    target = _final_target(source, target, os.path.isdir(target))  # from the user's words alone
    source = posixpath.join(await sandbox.default_directory(), source)
    is_folder = await _succeeds(sandbox, "test", "-d", source)
    if not is_folder and not await _succeeds(sandbox, "test", "-f", source):
        raise SettingsError(f"The sandbox has no file or folder {source}")
    transfer = _Transfer(source, os.path.abspath(target), is_folder, replace)
    folder = _LocalTree(transfer.target_root, backups)
    async with remote_tree(sandbox, transfer.source_root, _writer()) as remote:
        await transfer.run(remote, folder, _NothingIgnored())
    transfer.report.backup = folder.backup.directory
    return transfer.report


class _Transfer:
    """One copy between two roots: the folders themselves, or those that hold a single file."""

    def __init__(self, source: str, target: str, is_folder: bool, replace: bool) -> None:
        self.report = CopyReport()
        self._replace = replace
        self.source_root, self._source_name = (source, "") if is_folder else posixpath.split(source)
        self.target_root, self._target_name = (target, "") if is_folder else posixpath.split(target)

    async def run(self, source: _Side, target: _Side, rules: Rules) -> None:
        names = [self._source_name] if self._source_name else await self._names_in(source, rules)
        with tempfile.TemporaryFile() as pack:
            updates, unread = await source.pack(dict.fromkeys(names), pack, limits.FILE_BYTES)
            self.report.failed |= unread
            updates = [update._replace(name=self._target_name or update.name) for update in updates]
            updates.sort(key=lambda update: update.name)
            outcomes = await _update(target, updates, pack)
            in_the_way = [update for update in updates if outcomes[update.name] == Outcome.CONFLICT]
            if in_the_way and self._replace:
                behind = [update for update in updates if outcomes[update.name] == Outcome.BLOCKED]
                outcomes |= await _update(target, await _over_what_is_there(target, in_the_way) + behind, pack)
        for name, outcome in outcomes.items():
            if outcome not in (Outcome.DONE, Outcome.NOT_NEEDED):
                self.report.failed[name] = EXISTS if outcome == Outcome.CONFLICT else outcome

    async def _names_in(self, source: _Side, rules: Rules) -> list[str]:
        found = await scan(source.list, rules, ())
        self.report.left_out = sorted([*found.ignored, *found.caches])
        self.report.failed |= {name or ".": problem for name, problem in found.problems.items()}
        return sorted(found.sizes, key=found.sizes.__getitem__)  # one huge file keeps no other from crossing


async def _update(target: _Side, updates: Sequence[PathUpdate], pack: IO[bytes]) -> dict[str, str]:
    outcomes = await target.update(updates, pack)
    return {update.name: outcome for update, outcome in zip(updates, outcomes, strict=True)}


async def _over_what_is_there(target: _Side, updates: Sequence[PathUpdate]) -> list[PathUpdate]:
    """The same updates, as changes from what the target has now."""
    with tempfile.TemporaryFile() as unused:
        found, _ = await target.pack(dict.fromkeys(update.name for update in updates), unused, limits.FILE_BYTES)
    entries = {update.name: update.new for update in found}
    return [update._replace(old=entries.get(update.name)) for update in updates]


def _final_target(source: str, target: str, target_is_folder: bool) -> str:
    """As with `cp`: a source goes into a folder under its own name, and `folder/.` stands for what is in it."""
    name = posixpath.basename(source.rstrip("/"))
    goes_inside = (target_is_folder or target.endswith("/")) and name not in ("", ".", "..")
    return posixpath.join(target, name) if goes_inside else target


async def _succeeds(sandbox: Sandbox, *command: str) -> bool:
    return (await sandbox.run(shlex.join(command))).exit_code == 0


def _writer() -> str:
    """Copies may run side by side."""
    return os.urandom(8).hex()
