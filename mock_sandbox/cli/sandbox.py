"""`harness sandbox`: looks after the local sandboxes of every program."""

import os
import sys

import click

from mock_sandbox.cli.serve import serve


@click.group()
def sandbox() -> None:
    """List, enter, stop and remove local sandboxes, and copy files."""


sandbox.add_command(serve)


@sandbox.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@click.option("--templates", is_flag=True, help="List templates and snapshots instead.")
def ls(as_json: bool, templates: bool) -> None:
    """List sandboxes, running or stopped."""
    from mock_sandbox.cli import sandbox_actions as actions

    actions.show(actions.snapshot_rows() if templates else actions.sandbox_rows(), as_json)


@sandbox.command("exec", context_settings={"allow_interspersed_args": False})
@click.option("-i", "--interactive", is_flag=True, help="Pass on standard input.")
@click.option("-t", "--tty", is_flag=True, help="Run it on a terminal that is joined to yours. Implies -i.")
@click.argument("name")
@click.argument("command", nargs=-1, required=True)
def exec_(interactive: bool, tty: bool, name: str, command: tuple[str, ...]) -> None:
    """Run COMMAND in a sandbox and exit with its code. A single argument is run by the shell.

    A stopped sandbox is started for the command, and stopped again.
    """
    import asyncio

    from mock_sandbox.cli import sandbox_actions as actions
    from mock_sandbox.cli import terminal_action

    words = command[1:] if command[0] == "--" else command
    if not words:
        raise click.UsageError("Missing argument 'COMMAND...'.")
    if tty and not os.isatty(0):
        raise click.UsageError("-t needs a terminal on standard input. To pass on a pipe or a file, use -i alone.")
    run = words[0] if len(words) == 1 else words
    sys.exit(asyncio.run(terminal_action.execute(name, run) if tty else actions.execute(name, run, interactive)))


@sandbox.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@click.argument("name")
def logs(as_json: bool, name: str) -> None:
    """Show a sandbox's egress log, and why it stopped if it has."""
    import asyncio

    from mock_sandbox.cli import sandbox_actions as actions

    actions.show(asyncio.run(actions.log_rows(name)), as_json)


@sandbox.command()
@click.option("-f", "--force", is_flag=True, help="Replace files that differ. Yours are backed up first.")
@click.option("--ignored", is_flag=True, help="Also copy in what git ignores in a folder.")
@click.argument("source")
@click.argument("target")
def cp(force: bool, ignored: bool, source: str, target: str) -> None:
    """Copy a file or folder into or out of a sandbox, whose side is written as NAME:PATH.

    A file that exists with other content stays, and the exit code is then 1.
    """
    import asyncio

    from mock_sandbox.cli import copy_action

    sys.exit(asyncio.run(copy_action.copy(source, target, force=force, ignored=ignored)))


@sandbox.command()
@click.option("-f", "--force", is_flag=True, help="Also stop one that a running program holds.")
@click.argument("names", nargs=-1, required=True)
def stop(force: bool, names: tuple[str, ...]) -> None:
    """End the processes of sandboxes, and keep their files."""
    import asyncio

    from mock_sandbox.cli import sandbox_actions as actions

    asyncio.run(actions.stop(names, force))


@sandbox.command()
@click.option("-f", "--force", is_flag=True, help="Also remove one that a running program holds.")
@click.argument("names", nargs=-1, required=True)
def rm(force: bool, names: tuple[str, ...]) -> None:
    """Stop sandboxes and delete their files."""
    import asyncio

    from mock_sandbox.cli import sandbox_actions as actions

    asyncio.run(actions.remove(names, force))


@sandbox.command()
@click.option("--templates", is_flag=True, help="Also remove download caches, and templates that no sandbox uses.")
@click.option("--all", "everything", is_flag=True, help="Remove all sandboxes, in use or not, and all that is saved.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
def prune(templates: bool, everything: bool, yes: bool) -> None:
    """Delete stopped sandboxes and whatever a crash left behind.

    One that a program holds, or that has changes not yet applied to your folder, is spared.
    """
    import asyncio

    from mock_sandbox.cli import sandbox_actions as actions

    if not yes and sys.stdin.isatty():
        click.confirm(f"Delete every {'' if everything else 'stopped '}sandbox with its files?", abort=True)
    asyncio.run(actions.prune(templates, everything))
