"""`harness sandbox serve`: the Vercel Sandbox API on this machine."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from harness.errors import SettingsError
from harness.terminal import printable


def _pairs(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    pairs = [value.partition("=") for value in values]
    if not all(name and target for name, _, target in pairs):
        raise click.BadParameter(f"expected {option.metavar}")
    return {name: target for name, _, target in pairs}


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@click.option("--engine", type=click.Choice(["auto", "docker", "bubblewrap", "process"]), default="auto")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="A port on 127.0.0.1. By default, a free one.")
@click.option(
    "--route", "routes", metavar="HOST=URL", multiple=True, callback=_pairs, help="Send a host to a local URL."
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
    callback=_pairs,
    help="Use a Docker image for one of Vercel's images or runtimes.",
)
@click.option("--temporary", is_flag=True, help="On exit, delete the sandboxes and snapshots that this run made.")
def serve(command: tuple[str, ...], script: Path | None, network: str | None, **options: Any) -> None:
    """Serve the Vercel Sandbox API, and run COMMAND aimed at it.

    COMMAND is an unmodified Node, Bun or Python app, and its exit code is this command's. Without one, the server runs
    until interrupted: stdout gets its URL, and stderr the variables that aim an app at it.
    """
    import asyncio

    options["network"] = network or ("routes-only" if script else "allow-all")
    sys.exit(asyncio.run(_serve(command, script, options)))


async def _serve(command: tuple[str, ...], script: Path | None, options: dict[str, Any]) -> int:
    from contextlib import AsyncExitStack

    from mock_sandbox.vercel_api import apps
    from mock_sandbox.vercel_api.interceptor import Interceptor
    from mock_sandbox.vercel_api.outside import Outside
    from mock_sandbox.vercel_api.server import VercelApi

    apps.undo_redirect(os.environ)
    env = dict(os.environ)
    outside = Outside(env)
    async with AsyncExitStack() as resources:
        if script:
            from mock_sandbox import ScriptedModel, load_script

            model = await resources.enter_async_context(ScriptedModel(load_script(script)))
            resources.callback(lambda: _report(model.errors))
            options["routes"] = dict.fromkeys(apps.MODEL_HOSTS, model.url) | options["routes"]
            env = apps.with_dummy_model_keys(env)
        api = await resources.enter_async_context(VercelApi(**options))
        variables = apps.app_variables(await resources.enter_async_context(Interceptor(api, outside)), env)
        if command:
            return await _run(command, apps.with_launchers(env | variables))
        await _announce_and_wait(api.url, variables)
        return 0


def _report(errors: list[Exception]) -> None:
    for error in errors:
        click.echo(printable(f"The scripted model: {error}"), err=True)


async def _announce_and_wait(url: str, variables: dict[str, str]) -> None:
    import asyncio
    import shlex
    import signal

    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    for name, value in variables.items():
        click.echo(printable(f"export {name}={shlex.quote(value)}"), err=True)
    click.echo(url)
    await stopped.wait()


async def _run(command: tuple[str, ...], env: dict[str, str]) -> int:
    """The server outlasts the app, so that an app that is told to end can still stop its sandboxes."""
    import asyncio
    import signal

    try:
        app = await asyncio.create_subprocess_exec(*command, env=env)
    except OSError as error:
        raise SettingsError(f"Cannot run {command[0]!r}: {error.strerror}") from None

    def pass_on(number: int) -> None:
        if app.returncode is None and not (number == signal.SIGINT and _is_in_the_foreground()):
            app.send_signal(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, pass_on, number)
    code = await app.wait()
    return code if code >= 0 else 128 - code


def _is_in_the_foreground() -> bool:
    """Then the terminal has sent Ctrl-C to the app as well."""
    try:
        return os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp()
    except OSError:
        return False
