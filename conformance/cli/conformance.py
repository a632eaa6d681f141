"""`harness conformance`."""

from pathlib import Path
from typing import Any

import click

from conformance.cli.options import DEADLINE_SECONDS, run_and_exit, suite_options
from mock_sandbox.engine_names import EngineName


@click.command()
@click.option(
    "--transcript",
    "transcripts",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    metavar="FILE",
    help="Replay only this transcript, or those in this folder. May be repeated.",
)
@click.option("--bridge", metavar="COMMAND", help="Test the bridge that this shell command starts, and not ours.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=DEADLINE_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help="How long a bridge may stay silent before its case fails.",
)
@suite_options
def conformance(
    transcripts: tuple[Path, ...], bridge: str | None, timeout: float, engine: EngineName | None, **reporting: Any
) -> None:
    """Replay golden transcripts and check the bridge rules.

    Exits with 0 if the verdict is pass, 1 if it is fail, and 2 if it is incomplete or the input cannot be used.
    """
    from conformance.bridge.suite import ConformanceSuite

    if bridge is not None and not bridge.strip():
        raise click.BadParameter("the command is empty", param_hint="--bridge")
    suite = ConformanceSuite(transcripts=transcripts, bridge=bridge, engine=engine, deadline=timeout)
    run_and_exit(suite, **reporting)
