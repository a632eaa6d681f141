"""Tells the user what a transfer of the project did."""

import posixpath
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from harness.sandbox.project import PathChange, TransferReport
from harness.sandbox.project.tree import parents
from mock_sandbox.conversation.view import View, diff_lines

_NAMES_SHOWN = 10
_PATHS_SHOWN = 40
_DIFF_LINES_SHOWN = 300
_DIFF_CHARACTERS_SHOWN = 30_000


def show_diff(view: View, report: TransferReport, *, in_full: str | None, how_to_see_all: str) -> None:
    """Each change with its diff, or a summary if that is long. `in_full` is a path to show whole, or "." for all."""
    if in_full is None and view.shortens:
        if not _show_summary(view, report.changes, with_diffs=True):
            view.notice(f"This is a summary of {_counted(len(report.changes), 'change')}. {how_to_see_all}")
    else:
        wanted = posixpath.normpath(in_full or ".")
        chosen = [change for change in report.changes if wanted in (".", change.path, *parents(change.path))]
        for change in chosen:
            view.change(change.path, change.kind, _outcome(change), _diff(change))
        if report.changes and not chosen:
            view.notice(f"No changes in {in_full}.")
    _show_remarks(view, report)


def show_outcomes(view: View, report: TransferReport, *, in_full: bool) -> None:
    """What became of each change, without its diff."""
    if view.shortens and not in_full:
        _show_summary(view, report.changes, with_diffs=False)
    else:
        for change in report.changes:
            view.change(change.path, change.kind, _outcome(change), [])
    _show_remarks(view, report)


def show_passed_over(view: View, reasons: Mapping[str, str]) -> None:
    """The user's files, and the parts of a history, that did not go in."""
    for reason in sorted(set(reasons.values())):
        names = [name for name in reasons if reasons[name] == reason]
        if all(posixpath.basename(name) == ".git" for name in names):
            view.notice(f"Not copied in from {_listed(names)}: {reason}")
        else:
            view.notice(f"Not copied in ({reason}): {_listed(names)}")


def _show_remarks(view: View, report: TransferReport) -> None:
    """What stays in the sandbox, and where the replaced files are."""
    if not report.changes:
        view.notice("No changes.")
    if report.left:
        view.notice(f"Only in the sandbox, being ignored by git or outside the folder: {_listed(report.left)}")
    if report.no_longer_ignored:
        view.notice(f"Git no longer ignores these, so a resume would copy them in: {_listed(report.no_longer_ignored)}")
    if report.backup:
        view.backup(report.backup)


def _show_summary(view: View, changes: Sequence[PathChange], *, with_diffs: bool) -> bool:
    """A folder with many changes gets a line for each outcome. Returns whether all could be shown."""
    folders, single = _grouped(changes)
    for (folder, kind, outcome), count in sorted(folders.items()):
        view.change(f"{_counted(count, 'path')} in {folder}/", kind, outcome, [])
    diffs = [_diff(change) if with_diffs else [] for change in single]
    lines = [line for diff in diffs for line in diff]
    fits = len(lines) <= _DIFF_LINES_SHOWN and sum(map(len, lines)) <= _DIFF_CHARACTERS_SHOWN
    for change, diff in zip(single, diffs, strict=True):
        if fits:
            view.change(change.path, change.kind, _outcome(change), diff)
        else:
            view.change(f"{change.path}{_tally(diff)}", change.kind, _outcome(change), [])
    return fits and not folders


def _grouped(changes: Sequence[PathChange]) -> tuple[Counter[tuple[str, str, str]], list[PathChange]]:
    """Takes the fullest top-level folders out until few paths remain. A change like no other always remains."""

    def group_of(change: PathChange) -> tuple[str, str, str]:
        folder, has_folder, _ = change.path.partition("/")
        return folder if has_folder else ".", change.kind, _outcome(change)

    folders: Counter[tuple[str, str, str]] = Counter()
    remaining = len(changes)
    for group, count in Counter(map(group_of, changes)).most_common():
        if remaining <= _PATHS_SHOWN or count == 1:
            break
        folders[group] = count
        remaining -= count
    return folders, [change for change in changes if group_of(change) not in folders]


def _tally(diff: Sequence[str]) -> str:
    signs = Counter(line[:1] for line in diff)
    return f" +{signs['+']} -{signs['-']}" if signs["@"] else ""


def _outcome(change: PathChange) -> str:
    if change.applied:
        return change.note or "applied"
    return f"not applied: {change.note}" if change.note else "not applied"


def _diff(change: PathChange) -> list[str]:
    lines = [f"mode {change.modes[0]:o} to {change.modes[1]:o}"] if change.modes else []
    if change.contents:
        return lines + diff_lines(*(content.decode(errors="replace") for content in change.contents))
    return lines if change.note else [*lines, "(too long to show)"]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _listed(names: Collection[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(sorted(names)[:_NAMES_SHOWN]) + more
