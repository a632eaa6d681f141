"""The options that `run`, `chat` and `record` share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from mock_sandbox.cli.parameters import (
    cassette_option,
    check_model_options,
    read_mounts,
    read_output_file,
    read_pairs,
    read_seconds,
    read_variables,
    record_from_option,
    refuse_blank,
)
from mock_sandbox.conversation.options import Options
from mock_sandbox.engine_names import ENGINE_NAMES

_OPTIONS = [
    click.option(
        "--agent", metavar="deepagents|PROFILE", help="Deep Agents (the default), or a profile's name or file."
    ),
    click.option("--model", help="The model, as the agent names it."),
    click.option(
        "--model-url",
        metavar="URL",
        callback=refuse_blank,
        help="The base URL of the model's server, such as http://localhost:11434/v1.",
    ),
    click.option("--instructions", help="Standing instructions for the agent."),
    click.option(
        "--permission-mode",
        type=click.Choice(["allow-reads", "allow-edits", "allow-all"]),
        help="What needs no approval. By default allow-all for `run` and allow-edits for `chat`.",
    ),
    click.option("--script", type=click.Path(path_type=Path), help="Run offline against this scripted model."),
    cassette_option,
    record_from_option,
    click.option("--engine", type=click.Choice(ENGINE_NAMES), help="By default auto."),
    click.option(
        "--allow-host",
        "allowed_hosts",
        metavar="HOST",
        multiple=True,
        help="Limit the network to these hosts, which must include the model's.",
    ),
    click.option("--forward-credentials", is_flag=True, help="Let real keys in where they cannot be swapped."),
    click.option("--image", callback=refuse_blank, help="The Docker image to run in, in place of ours."),
    click.option(
        "--setup",
        metavar="COMMAND",
        callback=refuse_blank,
        help="Install things first. It runs once, without your project, and its result is cached.",
    ),
    click.option(
        "--env",
        metavar="NAME[=VALUE]",
        multiple=True,
        callback=read_variables,
        help="Set a variable in the sandbox. A NAME alone passes on your own value.",
    ),
    click.option(
        "--mount",
        "mounts",
        metavar="PATH[:TARGET][:rw]",
        multiple=True,
        callback=read_mounts,
        help="Show the agent this path too, read-only unless it ends in :rw.",
    ),
    click.option(
        "--port",
        "ports",
        metavar="PORT",
        type=click.IntRange(1, 65535),
        multiple=True,
        help="Reach this port of the sandbox, at a URL on 127.0.0.1 that is printed.",
    ),
    click.option(
        "--route", "routes", metavar="HOST=URL", multiple=True, callback=read_pairs, help="Send a host to a local URL."
    ),
    click.option(
        "--timeout", metavar="SECONDS", type=float, callback=read_seconds, help="Abort a turn that takes longer."
    ),
    click.option(
        "--dir",
        "directory",
        type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
        help="Give the agent a copy of this folder.",
    ),
    click.option("--apply", is_flag=True, help="At the end, bring the agent's changes into that folder."),
    click.option("--no-history", is_flag=True, help="Copy the folder without its git history."),
    click.option(
        "--patch", metavar="FILE", callback=read_output_file, help="At the end, write the changes for `git apply`."
    ),
    click.option("--full-diff", is_flag=True, help="Show all the changes, where a long diff would be a summary."),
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


def read_options(given: dict[str, Any]) -> Options:
    """What click has parsed. Raises `click.UsageError` if the options that choose the model do not fit together."""
    options = Options(**given)
    check_model_options(options.script, options.cassette, options.record_from)
    return options
