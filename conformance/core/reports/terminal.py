"""Live progress and the closing summary."""

import sys
import time
from io import TextIOWrapper
from typing import Self

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from conformance.core.reports.text import STYLES, clip, explain, stderr_rows
from conformance.core.results import CaseResult, MessageCounts, ProgressStep, Report
from harness.terminal import printable

_VERDICT_STYLES = {"pass": "bold green", "fail": "bold red", "incomplete": "bold magenta"}
_LISTED_CASES = 20
_SECONDS_BETWEEN_STEP_LINES = 30


class LiveProgress:
    """A bar on a terminal. Anywhere else, a line for each activity and each case, and now and then for a step."""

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
        self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._bar.stop()

    def begin(self, total: int) -> None:
        """Set how many cases there are."""
        self._bar.update(self._task, total=total)

    def announce(self, activity: str, step: ProgressStep | None = None) -> None:
        """Say what the suite is busy with."""
        self._bar.update(self._task, description=printable(activity))
        if step:
            self._bar.update(self._task, completed=step.done, total=step.total)
            activity = f"[{step.done}/{step.total}] {activity}"
        is_due = not step or time.monotonic() - self._last_line > _SECONDS_BETWEEN_STEP_LINES
        if self._bar.disable and is_due:
            self._console.print(Text(printable(activity)))
            self._last_line = time.monotonic()

    def advance(self, result: CaseResult) -> None:
        """Count a case that has ended."""
        self._bar.update(self._task, advance=1, description=printable(result.id))
        if self._bar.disable:
            [task] = self._bar.tasks
            count = f"[{task.completed:.0f}/{task.total}]"
            compared = f" ({result.compared})" if result.compared else ""
            self._console.print(Text(f"{count:>9} {result.outcome:<14} {printable(result.id)}{compared}"))


def print_summary(report: Report) -> None:
    """Print the counts, what was not exercised, the failures and the verdict. What matters most is printed last."""
    console = _console()
    console.print(Text(f"\n{printable(report.title)}", "bold"))
    for name, value in report.facts.items():
        console.print(Text(printable(f"  {name}: {value}"), "dim"))
    if report.compared:
        console.print(_messages_table(report, report.compared))
    console.print(_table(report))
    for alike in _unexercised(report):
        console.print(_explain_unexercised(alike), end="\n\n")
    for first, *others in reversed(_equal_failures(report)):
        console.print(explain(first))
        if others:
            ids = ", ".join(result.id for result in others)
            console.print(Text(clip(printable(f"  The same in {len(others)} more: {ids}"), 300)))
        console.print()
    if not report.has_evidence:
        reasons = dict.fromkeys(result.detail for result in report.results if result.status == "not-applicable")
        console.print(Text(clip(printable(" ".join(["Nothing was exercised.", *reasons])), 600)))
    counts = ", ".join(f"{count} {outcome}" for outcome, count in report.totals.items())
    verdict = (report.verdict.upper(), _VERDICT_STYLES[report.verdict])
    console.print(Text.assemble(verdict, f": {counts} in {report.seconds:.1f} s"))


def _console() -> Console:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a character that a report quotes
    return Console(highlight=False, soft_wrap=True)


def _equal_failures(report: Report) -> list[list[CaseResult]]:
    alike: dict[object, list[CaseResult]] = {}
    for result in report.failures:
        alike.setdefault((result.outcome, result.detail, result.diff, result.link), []).append(result)
    return list(alike.values())


def _unexercised(report: Report) -> list[list[CaseResult]]:
    """Grouped by reason. Those that leave the verdict incomplete come last."""
    alike: dict[object, list[CaseResult]] = {}
    for result in report.results:
        if result.status == "not-exercised":
            alike.setdefault((result.detail, result.remedy), []).append(result)
    return sorted(alike.values(), key=lambda results: (results[0].essential, -len(results)))


def _explain_unexercised(alike: list[CaseResult]) -> Text:
    first = alike[0]
    ids = ", ".join(result.id for result in alike[:_LISTED_CASES])
    if len(alike) > _LISTED_CASES:
        ids += f" and {len(alike) - _LISTED_CASES} more"
    rows = [ids, f"{first.detail} {first.remedy}".strip()]
    rows += stderr_rows(first.stderr)
    return Text.assemble(("NOT EXERCISED ", f"bold {STYLES['not exercised']}"), printable("\n  ".join(rows)))


def _table(report: Report) -> Table:
    table = Table(Column("", no_wrap=True), box=box.SIMPLE_HEAD)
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
