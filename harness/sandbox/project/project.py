"""A user's folder and its copy in a sandbox.

Each path is compared three ways: as it is in the folder, as it is in the sandbox, and as it is in the baseline, where
both last agreed. These promises hold whatever either side does to its files:

1. Nothing of the user's is lost. A path is replaced or deleted only if it is as in the baseline, and after a backup.
2. Nothing of the agent's is lost. `send` leaves alone what the agent has changed. Unless a report is `complete`, the
   sandbox has work that the folder lacks, and must be kept.
3. What is ignored does not cross and is not read. That is decided at each transfer, by the ignore files as they are
   then. If it cannot be decided, nothing is copied.
4. A transfer can be cut short at any moment, and the next one finishes it.
5. Nothing outside the folder is read or written, whatever the sandbox answers.
6. No `.git` crosses. The sandbox gets a new one, which `history` builds.
"""

import asyncio
import codecs
import filecmp
import hashlib
import posixpath
import secrets
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO

from harness import limits
from harness._util.asyncs import uninterrupted
from harness.errors import LimitError, SettingsError
from harness.sandbox.contract import Sandbox
from harness.sandbox.project.baseline import Baseline
from harness.sandbox.project.folder import FolderWriter, new_backup, preview
from harness.sandbox.project.git import is_repository, top_of
from harness.sandbox.project.history.transfer import RemoteHistory
from harness.sandbox.project.ignore import Amend, IgnoreRules
from harness.sandbox.project.patch import FOLDER_NOTE, write_patch
from harness.sandbox.project.remote import RemoteTree, remote_tree
from harness.sandbox.project.report import PathChange, TransferReport
from harness.sandbox.project.scan import Scan, scan
from harness.sandbox.project.tree import IGNORE_FILE, Entry, Listing, Outcome, PathUpdate, Tree, parents


@dataclass
class _Work:
    """What the agent has done, as fetched from the sandbox."""

    updates: list[PathUpdate]
    pack: IO[bytes]
    unread: list[PathChange]
    left: list[str]


class Project:
    """Moves changes between `folder` on this machine and `work_dir` in a sandbox, which needs `python3`.

    `baseline_file` lasts as long as the sandbox does, and need not exist yet. `backups` gets a directory for each
    `apply` that replaces or deletes something. `private` names directories that never go in, wherever they lie.
    With `history`, the copy gets the commits and index of each repository that the folder has or is in.
    """

    def __init__(
        self,
        folder: Path,
        sandbox: Sandbox,
        work_dir: str,
        *,
        baseline_file: Path,
        backups: Path,
        private: Iterable[Path] = (),
        history: bool = True,
    ) -> None:
        self._root = folder.resolve()
        self._folder = Tree(str(self._root), writer=str(baseline_file))
        self._sandbox, self._work_dir = sandbox, work_dir
        self._baseline_file, self._backups = baseline_file, backups
        self._history = history
        self._baseline = Baseline.read(baseline_file)
        inside = (path for path in map(Path.resolve, private) if path.is_relative_to(self._root))
        self._private = {str(path.relative_to(self._root)) for path in inside}

    @property
    def baseline(self) -> Baseline:
        """Where the folder and the sandbox last agreed."""
        return self._baseline

    async def send(self) -> dict[str, str]:
        """Copy the user's changes in. Returns each path that was passed over, with the reason.

        What is ignored now leaves the sandbox, unless the agent has changed it. Raises `SettingsError` if the folder or
        its ignore rules cannot be read, and `LimitError` if it is too large; nothing has been copied then.
        """
        found = await self._scan_folder()
        if sum(found.sizes.values()) > limits.FILE_BYTES:
            largest = max(found.sizes, key=found.sizes.__getitem__)
            raise LimitError(
                f"{self._root} holds more than the limit of {limits.FILE_BYTES // limits.MIB} MiB that git does not "
                f"ignore. Its largest file is {largest}."
            )
        with tempfile.TemporaryFile() as pack:
            packing = asyncio.to_thread(self._folder.pack, self._known(found), pack, limits.FILE_BYTES)
            updates, unread = await uninterrupted(packing)
            refused = await uninterrupted(self._send(_in_order([*updates, *self._deletions(found)]), pack))
        left_out = await self._send_histories(found) if self._history else {}
        if not found.sizes and set(found.ignored) - {".git"}:
            return {".": "git ignores all that is in it"}
        return found.problems | unread | refused | left_out

    async def diff(self) -> TransferReport:
        """The agent's changes, none of them applied."""
        async with self._fetch() as work:
            changes = await uninterrupted(asyncio.to_thread(preview, self._folder, work.updates, work.pack))
        return TransferReport(_worth_telling([*changes, *work.unread]), work.left)

    async def apply(self) -> TransferReport:
        """Bring the agent's changes into the folder. Once writing has begun, cancelling waits for its end."""
        async with self._fetch() as work:
            changes_rules = any(posixpath.basename(update.name) == IGNORE_FILE for update in work.updates)
            ignored = (await self._scan_folder()).ignored if changes_rules else []
            return await uninterrupted(asyncio.to_thread(self._apply, work, ignored))

    async def patch(self, file: Path) -> TransferReport:
        """Write the agent's changes to `file` for `git apply`, and leave the folder alone.

        The file is replaced whole or not at all, and what it held is backed up. Raises `GitError` if git fails.
        """
        async with self._fetch() as work:
            return await uninterrupted(asyncio.to_thread(self._patch, work, file))

    async def _scan_folder(self) -> Scan:
        async def list_directories(directories: Sequence[str]) -> dict[str, Listing]:
            return await asyncio.to_thread(self._folder.list, directories)

        return await scan(list_directories, self._rules(), self._baseline.entries, self._private)

    def _rules(self, amend: Amend | None = None) -> IgnoreRules:
        if problem := self._folder.list([""])[""].problem:
            raise SettingsError(f"Cannot read {self._root}: {problem}")
        return IgnoreRules(self._root, amend)

    async def _send(self, updates: Sequence[PathUpdate], pack: IO[bytes]) -> dict[str, str]:
        async with remote_tree(self._sandbox, self._work_dir, str(self._baseline_file)) as remote:
            if not self._baseline_file.exists():
                provided = await self._beside_work_dir(remote)
                self._baseline = Baseline(provided=provided)
            outcomes = await remote.update(updates, pack)
        refused = {}
        for update, outcome in zip(updates, outcomes, strict=True):
            if outcome in (Outcome.DONE, Outcome.NOT_NEEDED):
                self._baseline.agree(update)
            else:
                refused[update.name] = outcome
        self._baseline.save(self._baseline_file)
        return refused

    async def _send_histories(self, found: Scan) -> dict[str, str]:
        """That of the folder, and those of the repositories in it, such as submodules."""
        tops = {name: self._root / name for name in _git_parents(found) if is_repository(self._root / name)}
        if top := top_of(self._root):
            tops[""] = top
        if not tops:
            return {}
        rules, left_out = self._rules(), {}
        async with remote_tree(self._sandbox, self._work_dir, str(self._baseline_file)) as remote:
            for name, top in sorted(tops.items()):
                history = RemoteHistory(self._sandbox, posixpath.join(self._work_dir, name))
                draft = f"{remote.scratch}/git-{secrets.token_hex(4)}"
                if reason := await history.send(top, self._root / name, self._ignored_below(name, rules), draft):
                    left_out[posixpath.join(name, ".git")] = reason
        return left_out

    def _ignored_below(self, directory: str, rules: IgnoreRules) -> Callable[[str], bool]:
        @cache
        def is_ignored(path: str) -> bool:
            name = posixpath.join(directory, path)
            return _is_within(name, self._private) or rules.ignores(name, is_directory=False)

        return is_ignored

    async def _ignored_work(self, found: Scan) -> list[str]:
        """The ignored paths, less each repository that has nothing of the agent's but what is checked out."""
        ignored = set(found.ignored)
        for name in _git_parents(found):
            if not await RemoteHistory(self._sandbox, posixpath.join(self._work_dir, name)).holds_work():
                ignored.remove(posixpath.join(name, ".git"))
        return list(ignored)

    @asynccontextmanager
    async def _fetch(self) -> AsyncIterator[_Work]:
        with tempfile.TemporaryFile() as pack:
            async with remote_tree(self._sandbox, self._work_dir, str(self._baseline_file)) as remote:
                found, deletions = await self._scan_sandbox(remote)
                updates, unread = await remote.pack(self._known(found), pack, limits.FILE_BYTES)
                moved = await _moved_into(remote, found.caches, deletions)
                left = sorted([*await self._ignored_work(found), *moved]) + await self._beside_work_dir(remote)
            unread_changes = [
                PathChange(
                    name or "./", "added" if name and name not in self._baseline.entries else "modified", note=problem
                )
                for name, problem in (found.problems | unread).items()
            ]
            yield _Work(_in_order([*updates, *deletions]), pack, unread_changes, left)

    async def _scan_sandbox(self, remote: RemoteTree) -> tuple[Scan, list[PathUpdate]]:
        ignore_files: dict[str, str | None] = {}

        async def list_directories(directories: Sequence[str]) -> dict[str, Listing]:
            listings = await remote.list(directories)
            ignore_files.update((directory, listing.ignore_file) for directory, listing in listings.items())
            return listings

        def amend(directory: str, users: bytes | None) -> bytes | None:
            text = ignore_files.get(directory)
            agreed = self._baseline.entries.get(posixpath.join(directory, IGNORE_FILE))
            return _ignore_file_once_applied(agreed, users, None if text is None else text.encode("latin-1"))

        rules = self._rules(amend)
        found = await scan(list_directories, rules, self._baseline.entries, self._private)

        def not_ignored(update: PathUpdate) -> bool:
            return not rules.ignores(update.name, is_directory=bool(update.old and update.old.kind == "directory"))

        return found, await asyncio.to_thread(lambda: list(filter(not_ignored, self._deletions(found))))

    async def _beside_work_dir(self, remote: RemoteTree) -> list[str]:
        """What an agent has put in the two other places that last, apart from its own state and ours."""
        home = await self._sandbox.home_directory()
        places = {await self._sandbox.default_directory(), home} - {self._work_dir}
        found = []
        for place, listing in (await remote.list(sorted(places))).items():
            state = "." if place == home else (".harness-", ".agent-runs")
            found += [f"{place}/{name}" for name in listing.entries if not name.startswith(state)]
        added = set(found).difference(self._baseline.provided)
        return sorted(path for path in added if not f"{self._work_dir}/".startswith(f"{path}/"))

    def _apply(self, work: _Work, ignored_before: Sequence[str]) -> TransferReport:
        writer = FolderWriter(self._folder, work.pack, self._backups)
        changes = []
        try:
            for update in work.updates:
                change = writer.apply(update)
                if change is None or change.applied:
                    self._baseline.agree(update)
                if change:
                    changes.append(change)
        finally:
            self._baseline.save(self._baseline_file)
        told = _worth_telling([*changes, *work.unread])
        return TransferReport(told, work.left, writer.backup.directory, self._not_ignored_now(ignored_before))

    def _patch(self, work: _Work, file: Path) -> TransferReport:
        backup = None
        draft = file.with_name(f".harness-draft-{secrets.token_hex(8)}")
        try:
            with draft.open("xb") as patch:
                changes = write_patch(self._folder, work.updates, work.pack, patch)
            if file.is_file() and file.stat().st_size and not filecmp.cmp(file, draft, shallow=False):
                backup = new_backup(self._backups)
                shutil.copy2(file, backup)
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)
        return TransferReport(_worth_telling([*changes, *work.unread]), work.left, backup)

    def _not_ignored_now(self, names: Sequence[str]) -> list[str]:
        rules = IgnoreRules(self._root)
        by_rule = (name for name in names if posixpath.basename(name).lower() != ".git")
        return sorted(name for name in by_rule if not rules.ignores(name, is_directory=(self._root / name).is_dir()))

    def _known(self, found: Scan) -> Mapping[str, Entry | None]:
        """Smallest first, so that one huge file keeps no other from crossing."""
        return {name: self._baseline.entries.get(name) for name in sorted(found.sizes, key=found.sizes.__getitem__)}

    def _deletions(self, found: Scan) -> list[PathUpdate]:
        missing = self._baseline.entries.keys() - found.sizes.keys()
        known_to_be_gone = (name for name in missing if not _is_within(name, found.problems))
        return [PathUpdate(name, self._baseline.entries[name], None) for name in known_to_be_gone]


async def _moved_into(remote: RemoteTree, caches: Sequence[str], deletions: Sequence[PathUpdate]) -> Sequence[str]:
    """A file of the user's is no cache, wherever the agent has put it."""
    files = [update.old for update in deletions if update.old and update.old.size]
    return await remote.find(caches, files) if caches and files else []


def _ignore_file_once_applied(agreed: Entry | None, users: bytes | None, agents: bytes | None) -> bytes | None:
    """The version of whichever side has changed it, or else the rules of both."""

    def is_unchanged(content: bytes | None) -> bool:
        if content is None or agreed is None:
            return content is None and agreed is None
        return hashlib.sha256(content).hexdigest() == agreed.content

    if is_unchanged(agents):
        return users
    if is_unchanged(users):
        return agents
    return b"\n".join(content.removeprefix(codecs.BOM_UTF8) for content in (agents, users) if content)


def _git_parents(found: Scan) -> list[str]:
    """The directories that have a `.git`."""
    return [posixpath.dirname(name) for name in found.ignored if posixpath.basename(name) == ".git"]


def _in_order(updates: Sequence[PathUpdate]) -> list[PathUpdate]:
    """Deletions come first, innermost first, so that a file and a directory can take each other's place."""
    by_name = sorted(updates, key=lambda update: update.name)
    return [update for update in reversed(by_name) if not update.new] + [update for update in by_name if update.new]


def _worth_telling(changes: Sequence[PathChange]) -> list[PathChange]:
    """By path, and without the directories that only came or went with their files."""
    implied = {f"{parent}/" for change in changes for parent in parents(change.path.removesuffix("/"))}

    def is_told(change: PathChange) -> bool:
        return change.path not in implied or change.kind == "modified" or change.note not in (None, FOLDER_NOTE)

    return sorted(filter(is_told, changes), key=lambda change: change.path)


def _is_within(name: str, directories: Collection[str]) -> bool:
    return any(path in directories for path in ("", *parents(name), name))
