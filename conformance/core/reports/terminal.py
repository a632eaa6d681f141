"""Live progress and the closing summary."""

import sys
from io import TextIOWrapper
from typing import Self

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from conformance.core.reports.text import STYLES, clip, explain
from conformance.core.results import CaseResult, MessageCounts, Report
from harness.terminal import printable

_VERDICT_STYLES = {"pass": "bold green", "fail": "bold red", "incomplete": "bold magenta"}
_LISTED_CASES = 20


class LiveProgress:
    """A bar on a terminal, and a line for each case anywhere else."""

    def __init__(self) -> None:
        self._console = _console()
        self._bar = Progress(
            *(SpinnerColumn(), BarColumn(24), MofNCompleteColumn(), TimeElapsedColumn()),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("", total=None)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._bar.stop()

    def begin(self, total: int) -> None:
        """Set how many cases there are."""
        self._bar.update(self._task, total=total)

    def announce(self, activity: str) -> None:
        """Say what the suite is busy with."""
        self._bar.update(self._task, description=printable(activity))
        if self._bar.disable:
            self._console.print(Text(printable(activity)))

    def advance(self, result: CaseResult) -> None:
        """Count a case that has ended."""
        self._bar.update(self._task, advance=1, description=printable(result.id))
        if self._bar.disable:
            [task] = self._bar.tasks
            count = f"[{task.completed:.0f}/{task.total}]"
            compared = f" ({result.compared})" if result.compared else ""
            self._console.print(Text(f"{count:>9} {result.outcome:<14} {printable(result.id)}{compared}"))


def print_summary(report: Report) -> None:
    """Print each failure, what was not exercised, the counts and the verdict. Equal failures are shown once."""
    console = _console()
    alike: dict[object, list[CaseResult]] = {}
    for result in report.failures:
        alike.setdefault((result.outcome, result.detail, result.diff, result.link), []).append(result)
    for first, *others in alike.values():
        console.print(Text("\n") + explain(first))
        if others:
            console.print(
                Text(clip(printable(f"  The same in {len(others)} more: {', '.join(r.id for r in others)}"), 300))
            )
    for reason, ids in _unexercised(report).items():
        label = ("\nNOT EXERCISED ", f"bold {STYLES['not exercised']}")
        console.print(Text.assemble(label, printable(f"{', '.join(ids)}\n  {reason}")))
    console.print(Text(f"\n{printable(report.title)}", "bold"))
    for name, value in report.facts.items():
        console.print(Text(printable(f"  {name}: {value}"), "dim"))
    if report.compared:
        console.print(_messages_table(report, report.compared))
    console.print(_table(report))
    counts = ", ".join(f"{count} {outcome}" for outcome, count in report.totals.items())
    verdict = (report.verdict.upper(), _VERDICT_STYLES[report.verdict])
    console.print(Text.assemble(verdict, f": {counts} in {report.seconds:.1f} s"))


def _console() -> Console:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a character that a report quotes
    return Console(highlight=False, soft_wrap=True)


def _unexercised(report: Report) -> dict[str, list[str]]:
    reasons: dict[str, list[str]] = {}
    for result in report.results:
        if result.status == "not-exercised":
            reasons.setdefault(f"{result.detail} {result.remedy}".strip(), []).append(result.id)
    return reasons


def _table(report: Report) -> Table:
    table = Table("", box=box.SIMPLE_HEAD)
    outcomes = list(report.totals)
    for outcome in outcomes:
        table.add_column(outcome, justify="right")
    for group, counts in report.groups.items():
        cells = (Text(str(counts[o]), STYLES[o] if counts[o] else "dim") for o in outcomes)
        table.add_row(Text(printable(group)), *cells)
    return table


def _messages_table(report: Report, total: MessageCounts) -> Table:
    """A row for each case, or for each group if the cases would push the failures off the screen."""
    by_case = {result.id: result.compared for result in report.results if result.compared}
    rows = by_case if len(by_case) <= _LISTED_CASES else report.compared_by_group
    table = Table(Column("messages", overflow="fold"), box=box.SIMPLE_HEAD)
    for label in total.labelled():
        table.add_column(label, justify="right")
    for name, counts in (*rows.items(), ("total", total)):
        table.add_row(Text(printable(name)), *(f"{count:,}" for count in counts.labelled().values()))
    return table
