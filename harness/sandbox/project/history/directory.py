"""Builds the git directory that a sandbox gets."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from harness.sandbox.project.history.selection import Selection, select
from harness.sandbox.project.history.source import HistorySource
from harness.sandbox.project.scratch import ScratchRepository, format_config

_IGNORED = b"This version was not copied into the sandbox, because git ignores its path now.\n"
_MISSING = b"This version was not copied into the sandbox, because the partial clone had not fetched it.\n"
_CONFIG = """\
[gc]
\tauto = 0
[maintenance]
\tauto = false
[submodule]
\tactive = .
[user]
\tname = Agent
\temail = agent@sandbox.invalid
"""


@dataclass(frozen=True)
class GitDirectory:
    """A repository's files, by their names in `.git`. The large ones last as long as the scratch repository."""

    files: dict[str, bytes | Path]
    left_out: list[str]
    """What it lacks of the user's history, in words."""


def build(scratch: ScratchRepository, source: HistorySource, is_ignored: Callable[[str], bool]) -> GitDirectory | None:
    """None for a subfolder of which git knows nothing. Raises `GitError` if git fails."""
    selection = select(scratch, source, is_ignored)
    commits = selection.commits
    if source.prefix and not (commits.head or source.index or source.intended):
        return None
    # Git reads a replacement in place of the object, so the commits keep their ids and `git log -p` still works.
    replacements: dict[str, str] = {}
    for ids, text in ((selection.ignored, _IGNORED), (selection.missing, _MISSING)):
        if ids:
            replacements |= dict.fromkeys((f"refs/replace/{id}" for id in ids), scratch.write_object("blob", text))
    empty_file = [scratch.write_object("blob", b"")] if source.intended else []
    objects = dict.fromkeys([*replacements.values(), *empty_file], "") | selection.objects
    is_detached = commits.head and not source.branch
    settings = [f"\t{name} = {value}" for name, value in source.checkout_settings.items()]
    optional = {
        "packed-refs": _text(f"{id} {name}" for name, id in (commits.refs | replacements).items()),
        "shallow": _text(commits.shallow),
        "MERGE_HEAD": _text(commits.merging),
    }
    files: dict[str, bytes | Path] = {
        "HEAD": _text([f"{commits.head}" if is_detached else f"ref: {source.branch or 'refs/heads/main'}"]),
        "config": format_config(source.object_format).encode() + _text(settings) + _CONFIG.encode(),
        "harness/source": _text([source.digest]),
        "harness/given": _text(f"^{tip}" for tip in commits.tips),
        **{name: content for name, content in optional.items() if content},
        **_pack(scratch, objects),
        "index": _index(scratch, source, is_partial=bool(selection.missing)),
    }
    return GitDirectory(files, _left_out(selection))


def _pack(scratch: ScratchRepository, objects: dict[str, str]) -> dict[str, Path]:
    """Git copies the deltas that it has. For the rest, a short search by path costs no more than it saves."""
    search = ["-c", "core.bigFileThreshold=8m", "pack-objects", "--window=4", "--compression=1"]
    lines = (f"{id} {path}" for id, path in objects.items())
    names = scratch.lines(*search, "--quiet", "--delta-base-offset", "--non-empty", "new", input=lines)
    return {
        f"objects/pack/pack-{name}.{ending}": scratch.path / f"new-{name}.{ending}"
        for name in names
        for ending in ("pack", "idx")
    }


def _index(scratch: ScratchRepository, source: HistorySource, *, is_partial: bool) -> Path:
    """Made anew, because the user's own also holds the names of ignored files and of those outside the folder."""
    in_folder = ["-C", str(source.folder), "--work-tree=.", "--literal-pathspecs"]
    entries = [f"{entry.mode} {entry.id} {entry.side}\t{entry.name}" for entry in source.index]
    scratch.run("read-tree", "--empty")
    scratch.run("update-index", "-z", "--index-info", input=_text(entries, "\0"))
    merged = [entry for entry in source.index if entry.side == "0"]
    flagged = {
        "--skip-worktree": [entry.name for entry in merged if entry.tag in "Ss"],
        "--assume-unchanged": [entry.name for entry in merged if entry.tag.islower()],
    }
    for flag, names in flagged.items():
        if names:
            scratch.run(*in_folder, "update-index", flag, "-z", "--stdin", input=_text(names, "\0"))
    if intended := [name for name in source.intended if os.path.lexists(source.folder / name)]:
        add = ["add", "--intent-to-add", "--force", "--pathspec-from-file=-", "--pathspec-file-nul"]
        scratch.run(*in_folder, *add, input=_text(intended, "\0"))
    if is_partial and len(merged) == len(source.index):
        # The index then knows its trees, so that a commit does not look for the files that were never fetched.
        scratch.run("write-tree", "--missing-ok")
    return scratch.path / "index"


def _left_out(selection: Selection) -> list[str]:
    left_out = [selection.cut] if selection.cut else []
    if selection.ignored:
        left_out.append("old versions of files that git ignores now")
    if selection.missing:
        left_out.append("versions that your clone has not fetched")
    return left_out


def _text(lines: Iterable[str], end: str = "\n") -> bytes:
    return os.fsencode("".join(line + end for line in lines))
