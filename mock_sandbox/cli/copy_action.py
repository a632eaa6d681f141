"""The work behind `harness sandbox cp`."""

import click

from harness.sandbox.project.copying import EXISTS, CopyReport, copy_in, copy_out
from harness.terminal import printable
from mock_sandbox import state
from mock_sandbox.local.provider import LocalSandbox

SHOWN_NAMES = 10


async def copy(source: str, target: str, *, force: bool, ignored: bool) -> int:
    """Copy between this machine and the sandbox that one side names, and return the exit code."""
    from_box, to_box = _in_sandbox(source), _in_sandbox(target)
    if from_box and not to_box:
        name, path = from_box
        async with LocalSandbox().borrow(name) as box:
            report = await copy_out(box, path, target, replace=force, backups=state.folder(state.BACKUPS) / "cp")
    elif to_box and not from_box:
        name, path = to_box
        async with LocalSandbox().borrow(name) as box:
            report = await copy_in(box, source, path, replace=force, ignored=ignored)
    else:
        raise click.UsageError("Exactly one side must be NAME:PATH. Put ./ before a path of yours with a colon.")
    _tell(report, force)
    return 1 if report.failed else 0


def _in_sandbox(argument: str) -> tuple[str, str] | None:
    name, colon, path = argument.partition(":")
    return (name, path or ".") if name and colon and "/" not in name else None


def _tell(report: CopyReport, force: bool) -> None:
    lines = [f"Not copied: {name}: {reason}" for name, reason in sorted(report.failed.items())]
    if report.left_out:
        more = len(report.left_out) - SHOWN_NAMES
        names = ", ".join(report.left_out[:SHOWN_NAMES]) + (f" and {more} more" if more > 0 else "")
        lines.append(f"Left out: {names}. `.git` never crosses, and what git ignores goes in only with --ignored.")
    if EXISTS in report.failed.values() and not force:
        lines.append("--force replaces such files.")
    if report.backup:
        lines.append(f"What was replaced is saved in {report.backup}")
    for line in lines:
        click.echo(printable(line).replace("\n", "\\n"), err=True)
