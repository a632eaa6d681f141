"""The options and the ending that `harness conformance` and `harness check` share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

if TYPE_CHECKING:
    from conformance.core.suite import Suite

F = TypeVar("F", bound=Callable[..., Any])

DEADLINE_SECONDS = 20.0
OUTPUT_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)

engine_option = click.option(
    "--engine", type=click.Choice(["auto", "docker", "bubblewrap", "process"]), help="The sandbox engine to run in."
)
_REPORT_OPTIONS = (
    click.option("-k", "keyword", metavar="EXPRESSION", help="Run only the cases whose id matches, as in pytest."),
    click.option("--json", "json_file", type=OUTPUT_FILE, help="Write a JSON report."),
    click.option("--junit", "junit_file", type=OUTPUT_FILE, help="Write a JUnit XML report."),
    click.option("--html", "html_file", type=OUTPUT_FILE, help="Write a self-contained HTML report."),
)


def suite_options(command: F) -> F:
    """Adds `engine` (None unless given) and the keyword arguments of `run_and_exit`."""
    for option in reversed((engine_option, *_REPORT_OPTIONS)):
        command = option(command)
    return command


def make_room_for(path: Path) -> None:
    """Find out before a long run, and not after it, that its output has nowhere to go."""
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)


def write_output(path: Path, content: bytes) -> None:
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
