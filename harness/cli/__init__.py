"""The `harness` command. Sibling packages add its subcommands through the `harness.commands` entry points."""

from importlib.metadata import entry_points
from typing import Any

import click

from harness.errors import HarnessError
from harness.terminal import printable


class CommandFailed(click.ClickException):
    exit_code = 2


class PluginGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(entry_points(group="harness.commands").names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return next((point.load() for point in entry_points(group="harness.commands", name=cmd_name)), None)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except HarnessError as error:
            raise CommandFailed(printable(str(error))) from error


@click.group(cls=PluginGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="harness-kit")
def main() -> None:
    """Run coding agents in sandboxes, offline if you like, and check that they conform."""
