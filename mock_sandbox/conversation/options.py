"""The options of both commands. This module is light, because `--help` imports it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from mock_sandbox.engine_names import ENGINE_NAMES


@dataclass(frozen=True)
class Options:
    """The options as they were given. One that was left out is None or empty."""

    agent: str | None
    model: str | None
    instructions: str | None
    permission_mode: str | None
    script: Path | None
    engine: str | None
    allowed_hosts: tuple[str, ...]
    forward_credentials: bool
    directory: Path | None
    apply: bool
    resume: str | None
    keep: bool | None
    json: bool


_OPTIONS = [
    click.option(
        "--agent", metavar="deepagents|PROFILE", help="Deep Agents (the default), or a profile's name or file."
    ),
    click.option("--model", help="The model, as the agent names it."),
    click.option("--instructions", help="Standing instructions for the agent."),
    click.option(
        "--permission-mode",
        type=click.Choice(["allow-reads", "allow-edits", "allow-all"]),
        help="What needs no approval. By default allow-all for `run` and allow-edits for `chat`.",
    ),
    click.option("--script", type=click.Path(path_type=Path), help="Run offline against this scripted model."),
    click.option("--engine", type=click.Choice(ENGINE_NAMES), help="By default auto."),
    click.option(
        "--allow-host",
        "allowed_hosts",
        metavar="HOST",
        multiple=True,
        help="Limit the network to these hosts, which must include the model's.",
    ),
    click.option("--forward-credentials", is_flag=True, help="Let real keys in where they cannot be swapped."),
    click.option(
        "--dir",
        "directory",
        type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
        help="Give the agent a copy of this folder.",
    ),
    click.option("--apply", is_flag=True, help="At the end, bring the agent's changes into that folder."),
    click.option("--resume", metavar="ID|last", help="Go on with a session that was kept."),
    click.option(
        "--keep/--no-keep",
        default=None,
        help="Keep the session for --resume. By default a chat is kept, and so is a run with unapplied work.",
    ),
    click.option("--json", is_flag=True, help="Write one JSON event per line."),
]


def conversation_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator that adds these options to a click command."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
