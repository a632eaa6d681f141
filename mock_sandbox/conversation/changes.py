"""Tells the user what a transfer of the project did."""

from collections.abc import Collection, Mapping

from harness.sandbox.project import PathChange, TransferReport
from mock_sandbox.conversation.view import View, diff_lines

_NAMES_SHOWN = 10


def show_report(view: View, report: TransferReport, *, with_diffs: bool) -> None:
    """Each change, then what stays in the sandbox and where the replaced files are."""
    for change in report.changes:
        view.change(change.path, change.kind, _outcome(change), _diff(change) if with_diffs else [])
    if not report.changes:
        view.notice("No changes.")
    if report.left:
        view.notice(f"Only in the sandbox, being ignored by git or outside the folder: {_listed(report.left)}")
    if report.no_longer_ignored:
        view.notice(f"Git no longer ignores these, so a resume would copy them in: {_listed(report.no_longer_ignored)}")
    if report.backup:
        view.backup(report.backup)


def show_passed_over(view: View, reasons: Mapping[str, str]) -> None:
    """The user's files that did not go in."""
    for reason in sorted(set(reasons.values())):
        view.notice(f"Not copied in ({reason}): {_listed([name for name in reasons if reasons[name] == reason])}")


def _outcome(change: PathChange) -> str:
    if change.applied:
        return change.note or "applied"
    return f"not applied: {change.note}" if change.note else "not applied"


def _diff(change: PathChange) -> list[str]:
    lines = [f"mode {change.modes[0]:o} to {change.modes[1]:o}"] if change.modes else []
    if change.contents:
        return lines + diff_lines(*(content.decode(errors="replace") for content in change.contents))
    return lines if change.note else [*lines, "(too long to show)"]


def _listed(names: Collection[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(sorted(names)[:_NAMES_SHOWN]) + more
