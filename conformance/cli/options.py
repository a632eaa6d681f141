"""The options and the ending that `harness conformance` and `harness check` share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

from mock_sandbox.engine_names import ENGINE_NAMES

if TYPE_CHECKING:
    from conformance.core.suite import Suite

F = TypeVar("F", bound=Callable[..., Any])

DEADLINE_SECONDS = 20.0
OUTPUT_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)

_ENGINE_OPTION = click.option("--engine", type=click.Choice(ENGINE_NAMES), help="The sandbox engine to run in.")
_REPORT_OPTIONS = (
    click.option("-k", "keyword", metavar="EXPRESSION", help="Run only the cases whose id matches, as in pytest."),
    click.option("--json", "json_file", type=OUTPUT_FILE, help="Write a JSON report."),
    click.option("--junit", "junit_file", type=OUTPUT_FILE, help="Write a JUnit XML report."),
    click.option("--html", "html_file", type=OUTPUT_FILE, help="Write a self-contained HTML report."),
)


def suite_options(command: F) -> F:
    """Add `engine` (None unless given) and the keyword arguments of `run_and_exit` to a command."""
    return _ENGINE_OPTION(report_options(command))


def report_options(command: F) -> F:
    """Add the keyword arguments of `run_and_exit` to a command."""
    for option in reversed(_REPORT_OPTIONS):
        command = option(command)
    return command


def make_room_for(path: Path) -> None:
    """Make the folder of an output file, so that a bad path raises `click.UsageError` before a long run."""
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)


def write_output(path: Path, content: bytes) -> None:
    """Write a file that the user asked for. Raises `click.UsageError` if that fails."""
    with _writing(path):
        path.write_bytes(content)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise click.UsageError(f"Cannot write {path}: {error.strerror}") from None


def run_and_exit(
    suite: "Suite", *, keyword: str | None, json_file: Path | None, junit_file: Path | None, html_file: Path | None
) -> NoReturn:
    """Run a suite with a progress display, print its summary, write its reports, and exit by its verdict."""
    from conformance.core.reports import files, terminal
    from conformance.core.results import EXIT_CODES
    from conformance.core.runner import run_suite

    formats = ((json_file, files.as_json), (junit_file, files.as_junit), (html_file, files.as_html))
    outputs = [(path, render) for path, render in formats if path]
    for path, _ in outputs:
        make_room_for(path)
    with terminal.LiveProgress() as progress:
        report = run_suite(suite, progress, keyword)
    terminal.print_summary(report)
    for path, render in outputs:
        write_output(path, render(report))
    raise SystemExit(EXIT_CODES[report.verdict])
