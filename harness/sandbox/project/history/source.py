"""Reads what the agent is to see of one of the user's repositories. Nothing is written there, and nothing fetched."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from harness.sandbox.project.git import ask, object_format_of, prefix_of

# These say how the files were checked out. Without them, git would take every file for changed.
_CHECKOUT_SETTINGS = ("autocrlf", "eol", "filemode", "symlinks")
_REF_FIELDS = "%(refname) %(objectname) %(objecttype) %(*objectname) %(*objecttype)"


class Ref(NamedTuple):
    """A branch or tag. Its `id` is that of its commit, or of an annotated tag."""

    id: str
    commit: str


class IndexEntry(NamedTuple):
    """A staged path. `tag` is the letter that `git ls-files -v` gives it, and `side` is 0 unless it has a conflict."""

    tag: str
    mode: str
    id: str
    side: str
    name: str


@dataclass(frozen=True)
class HistorySource:
    """A repository as it is now, seen from a folder in it."""

    folder: Path
    prefix: str
    """The folder's path in the repository with a final slash, or empty for the top."""
    object_format: str
    objects: Path
    shallow: list[str]
    branch: str | None
    """None if HEAD is detached."""
    head: str | None
    """None before the first commit."""
    merging: list[str]
    refs: dict[str, Ref]
    index: list[IndexEntry]
    """Only what is in the folder, with names relative to it."""
    intended: list[str]
    """What `git add --intent-to-add` has named, which is not in `index`."""
    checkout_settings: dict[str, str]

    @property
    def digest(self) -> str:
        """Changes when the user commits, adds, or switches the branch."""
        return hashlib.sha256(ascii(self).encode()).hexdigest()


def read_source(top: Path, folder: Path) -> HistorySource:
    """`top` is where the work tree starts. Raises `GitError` if git fails."""
    prefix = prefix_of(top, folder)
    head = ask(top, "rev-parse", "--quiet", "--verify", "HEAD^{commit}").strip() or None
    objects, shallow, merging = (_git_path(top, name) for name in ("objects", "shallow", "MERGE_HEAD"))
    intended = _intended(top, prefix)
    return HistorySource(
        folder=folder,
        prefix=prefix,
        object_format=object_format_of(top),
        objects=objects,
        shallow=_ids_in(shallow),
        branch=ask(top, "symbolic-ref", "--quiet", "HEAD").removesuffix("\n") or None,
        head=head,
        merging=_ids_in(merging),
        refs=_refs(top),
        index=[entry for entry in _index(top, prefix) if entry.name not in intended],
        intended=sorted(intended),
        checkout_settings=_checkout_settings(top),
    )


def _git_path(top: Path, name: str) -> Path:
    return top / ask(top, "rev-parse", "--git-path", name).removesuffix("\n")


def _ids_in(file: Path) -> list[str]:
    return os.fsdecode(file.read_bytes()).split() if file.is_file() else []


def _refs(top: Path) -> dict[str, Ref]:
    """A tag of anything but a commit is left out: it has no path by which to tell whether it may enter."""
    refs = {}
    for line in ask(top, "for-each-ref", f"--format={_REF_FIELDS}", "refs/heads", "refs/tags").split("\n")[:-1]:
        name, id, kind, tagged, tagged_kind = line.split(" ")
        if "commit" in (kind, tagged_kind):
            refs[name] = Ref(id, tagged or id)
    return refs


def _index(top: Path, prefix: str) -> list[IndexEntry]:
    entries = []
    for line in ask(top, "ls-files", "-z", "-v", "-s").split("\0")[:-1]:
        fields, _, path = line.partition("\t")
        tag, mode, id, side = fields.split(" ")
        if path.startswith(prefix):
            entries.append(IndexEntry(tag, mode, id, side, path.removeprefix(prefix)))
    return entries


def _intended(top: Path, prefix: str) -> set[str]:
    """No command lists them, but only they depend on this flag. The empty tree serves with or without a HEAD."""
    empty_tree = hashlib.new(object_format_of(top), b"tree 0\0").hexdigest()
    command = ["diff-index", "--cached", "--name-only", "-z", "--ignore-submodules=none", empty_tree]
    visible = ask(top, *command, "--ita-visible-in-index").split("\0")
    invisible = ask(top, *command, "--ita-invisible-in-index").split("\0")
    return {path.removeprefix(prefix) for path in set(visible) - set(invisible) if path.startswith(prefix)}


def _checkout_settings(top: Path) -> dict[str, str]:
    settings = {}
    for line in ask(top, "config", "-z", "--get-regexp", rf"^core\.({'|'.join(_CHECKOUT_SETTINGS)})$").split("\0")[:-1]:
        name, has_value, value = line.removeprefix("core.").partition("\n")
        if value.isalnum() or not has_value:
            settings[name] = value or "true"
    return settings
