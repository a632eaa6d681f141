"""The work behind `harness sandbox serve`, kept apart so that `--help` imports none of it."""

import asyncio
import os
import signal
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import click

from harness.errors import SettingsError
from harness.terminal import printable
from mock_sandbox.vercel_api import apps
from mock_sandbox.vercel_api.interceptor import Interceptor
from mock_sandbox.vercel_api.outside import Outside
from mock_sandbox.vercel_api.server import VercelApi


async def serve_api(command: tuple[str, ...], script: Path | None, options: dict[str, Any]) -> int:
    """Serve until `command` exits, and return its code. With no command, serve until a signal comes."""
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
        interceptor = await resources.enter_async_context(Interceptor(api, outside))
        variables = apps.app_variables(interceptor, env)
        if command:
            return await _run(command, apps.with_launchers(env | variables))
        await _announce_and_wait(api.url, variables)
        return 0


def _report(errors: list[Exception]) -> None:
    for error in errors:
        click.echo(printable(f"The scripted model: {error}"), err=True)


async def _announce_and_wait(url: str, variables: dict[str, str]) -> None:
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    for line in apps.export_lines(variables):
        click.echo(printable(line), err=True)
    click.echo(url)
    await stopped.wait()


async def _run(command: tuple[str, ...], env: dict[str, str]) -> int:
    """The server outlasts the app, so that an app that is told to end can still stop its sandboxes."""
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
