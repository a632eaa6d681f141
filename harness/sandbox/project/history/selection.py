"""Chooses the commits and objects that enter a sandbox."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from harness import limits
from harness.errors import GitError
from harness.sandbox.project.history import subfolder
from harness.sandbox.project.history.source import HistorySource
from harness.sandbox.project.scratch import ScratchRepository

_SUBMODULE = "160000"
_USUAL_COMPRESSION = 3
_OBJECT_FIELDS = "%(objectname) %(objecttype) %(objectsize:disk) %(deltabase)"


@dataclass(frozen=True)
class Commits:
    """Where a history starts and ends."""

    head: str | None
    merging: list[str]
    refs: dict[str, str]
    shallow: list[str]
    """The commits whose parents are left out."""

    @property
    def tips(self) -> list[str]:
        """The ids from which all of it is reached."""
        return [*filter(None, [self.head]), *self.merging, *self.refs.values()]


@dataclass
class Selection:
    """What goes into the new repository."""

    commits: Commits
    objects: dict[str, str] = field(default_factory=dict)
    """Each id with a path that it has, if any."""
    ignored: list[str] = field(default_factory=list)
    """The versions of files that were committed once and are ignored now. They are not among `objects`."""
    missing: list[str] = field(default_factory=list)
    """The versions of files that a partial clone has not fetched."""
    size: int = 0
    cut: str | None = None
    """What was left out and why, unless the history is whole."""


def select(scratch: ScratchRepository, source: HistorySource, is_ignored: Callable[[str], bool]) -> Selection:
    """The whole history, or else the latest part of HEAD's that is within the limits.

    Raises:
        GitError: Git failed, or not even one commit is within the limits.
    """
    (scratch.path / "objects/info/alternates").write_bytes(os.fsencode(source.objects) + b"\n")
    reason = f"the limit is {limits.HISTORY_COMMITS:,} commits"
    for parents, is_whole in _ever_fewer_commits(scratch, source):
        commits = (
            _of_subfolder(scratch, source, parents) if source.prefix else _of_repository(source, parents, is_whole)
        )
        _set_shallow(scratch, commits.shallow)
        selection = _objects_of(scratch, source, commits, is_ignored)
        if selection.size > limits.HISTORY_BYTES:
            reason = f"the limit is {limits.HISTORY_BYTES // limits.MIB} MiB"
        elif selection.missing and _lacks_trees(scratch, commits):
            reason = "your clone has not fetched their trees"
        elif is_whole:
            return selection
        else:
            return replace(selection, cut=f"all but the latest {len(parents):,} of the commits, as {reason}")
    raise GitError(reason)


def _ever_fewer_commits(
    scratch: ScratchRepository, source: HistorySource
) -> Iterator[tuple[dict[str, list[str]], bool]]:
    """Commits with their parents, and whether they are all."""
    current = [*filter(None, [source.head]), *source.merging]
    tips = [*current, *(ref.commit for ref in source.refs.values())]
    parents = _latest(scratch, source, tips, limits.HISTORY_COMMITS + 1)
    count = limits.HISTORY_COMMITS
    if len(parents) <= count:
        yield parents, True
        count = max(len(parents) // 4, 1)
    while count:
        yield _latest(scratch, source, current or tips, count), False
        count = 0 if count == 1 else max(count // 4, 1)


def _latest(scratch: ScratchRepository, source: HistorySource, tips: Sequence[str], count: int) -> dict[str, list[str]]:
    """About `count` commits with their parents. The oldest have none, so every parent is among them."""
    _set_shallow(scratch, source.shallow)
    lines = scratch.lines("rev-list", "--parents", f"--max-count={count - 1}", "--stdin", input=tips) if tips else []
    parents: dict[str, list[str]] = {tip: [] for tip in tips}
    for commit, *its_parents in map(str.split, lines):
        parents[commit] = its_parents
        for parent in its_parents:
            parents.setdefault(parent, [])
    return parents


def _of_repository(source: HistorySource, parents: dict[str, list[str]], is_whole: bool) -> Commits:
    refs = {name: ref.id for name, ref in source.refs.items() if ref.commit in parents}
    oldest = [commit for commit in parents if not parents[commit]]
    shallow = sorted(parents.keys() & source.shallow) if is_whole else oldest
    return Commits(source.head, source.merging, refs, shallow)


def _of_subfolder(scratch: ScratchRepository, source: HistorySource, parents: dict[str, list[str]]) -> Commits:
    """Tags are left out, since they name states of the whole repository."""
    rewritten = subfolder.rewrite(scratch, parents, source.prefix)
    branches = {}
    for name, ref in source.refs.items():
        commit = rewritten.get(ref.commit)
        if commit and name.startswith("refs/heads/"):
            branches[name] = commit
    merging = list(filter(None, map(rewritten.get, source.merging)))
    return Commits(rewritten.get(source.head or ""), merging, branches, [])


def _objects_of(
    scratch: ScratchRepository, source: HistorySource, commits: Commits, is_ignored: Callable[[str], bool]
) -> Selection:
    paths = {}
    for line in scratch.lines("rev-list", "--objects", "--missing=print", "--stdin", input=commits.tips):
        id, _, path = line.removeprefix("?").partition(" ")
        paths[id] = path
    tracked = {entry.id for entry in source.index if entry.mode != _SUBMODULE}
    paths |= dict.fromkeys(tracked - paths.keys(), "")
    selection = Selection(commits)
    delta_bases = {}
    for line in scratch.lines("cat-file", "--buffer", f"--batch-check={_OBJECT_FIELDS}", input=paths):
        id, kind, *storage = line.split(" ")
        if kind == "missing":
            selection.missing.append(id)
        elif kind == "blob" and id not in tracked and is_ignored(paths[id]):
            selection.ignored.append(id)
        else:
            size, delta_base = storage
            selection.objects[id] = paths[id]
            selection.size += int(size)
            if delta_base.strip("0"):
                delta_bases[id] = delta_base
    # A delta whose base stays behind is packed anew, at worst as a whole file, and that is what takes the time.
    expanded = [id for id, base in delta_bases.items() if base not in selection.objects]
    sizes = scratch.lines("cat-file", "--buffer", "--batch-check=%(objectsize)", input=expanded)
    selection.size += sum(map(int, sizes)) // _USUAL_COMPRESSION
    return selection


def _lacks_trees(scratch: ScratchRepository, commits: Commits) -> bool:
    command = ["rev-list", "--objects", "--filter=blob:none", "--missing=print", "--quiet", "--stdin"]
    return bool(scratch.lines(*command, input=commits.tips))


def _set_shallow(scratch: ScratchRepository, commits: Sequence[str]) -> None:
    (scratch.path / "shallow").write_text("".join(f"{commit}\n" for commit in commits))
