"""`harness sandbox serve`: the Vercel Sandbox API on this machine."""

import sys
from pathlib import Path
from typing import Any

import click

from mock_sandbox.cli.parameters import read_pairs
from mock_sandbox.engine_names import ENGINE_NAMES


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@click.option("--engine", type=click.Choice(ENGINE_NAMES), default="auto")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="A port on 127.0.0.1. By default, a free one.")
@click.option(
    "--route", "routes", metavar="HOST=URL", multiple=True, callback=read_pairs, help="Send a host to a local URL."
)
@click.option("--script", type=click.Path(path_type=Path), help="Answer the sandboxes' model calls from this script.")
@click.option(
    "--network",
    type=click.Choice(["allow-all", "routes-only"]),
    help="The most that any sandbox may reach. routes-only, the default with --script, leaves package registries open.",
)
@click.option(
    "--image",
    "images",
    metavar="NAME=IMAGE",
    multiple=True,
    callback=read_pairs,
    help="Use a Docker image for one of Vercel's images or runtimes.",
)
@click.option("--temporary", is_flag=True, help="On exit, delete the sandboxes and snapshots that this run made.")
def serve(command: tuple[str, ...], script: Path | None, network: str | None, **options: Any) -> None:
    """Serve the Vercel Sandbox API, and run COMMAND aimed at it.

    COMMAND is an unmodified Node, Bun or Python app, and its exit code is this command's. Without one, the server runs
    until interrupted: stdout gets its URL, and stderr the variables that aim an app at it.
    """
    import asyncio

    from mock_sandbox.cli.serve_actions import serve_api

    options["network"] = network or ("routes-only" if script else "allow-all")
    sys.exit(asyncio.run(serve_api(command, script, options)))
