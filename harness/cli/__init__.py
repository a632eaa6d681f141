"""The `harness` command. Sibling packages add its subcommands through the `harness.commands` entry points."""

from importlib.metadata import entry_points

import click

from harness.errors import HarnessError
from harness.terminal import printable


class CommandFailed(click.ClickException):
    """A command could not do its job. Click prints the message, and exits with 2."""

    exit_code = 2


class PluginGroup(click.Group):
    """A group whose subcommands are entry points, each imported only when it is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return the names of the installed subcommands."""
        return sorted(entry_points(group="harness.commands").names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import the subcommand of this name, or return None if there is none."""
        for entry_point in entry_points(group="harness.commands", name=cmd_name):
            command: click.Command = entry_point.load()
            return command
        return None

    def invoke(self, ctx: click.Context) -> object:
        """Run a subcommand. A `HarnessError` becomes a message, with no traceback."""
        try:
            return super().invoke(ctx)
        except HarnessError as error:
            raise CommandFailed(printable(str(error))) from error


@click.group(cls=PluginGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="harness-kit")
def main() -> None:
    """Run coding agents in sandboxes, offline if you like, and check that they conform."""
