"""`harness check-client`."""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from conformance.cli.options import OUTPUT_FILE, make_room_for, report_options, run_and_exit


@click.command("check-client", context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--env", multiple=True, metavar="NAME=VALUE", help="Set a variable. It takes {agent} and {prompt} too.")
@click.option("--protocol", type=click.IntRange(1, 2), metavar="1|2", help="Check only this version of ACP.")
@click.option("--timeout", type=float, metavar="SECONDS", help="How long the client has to answer. [default: 20]")
@click.option("--known-failures", metavar="FILE", help="A TOML file of requirements that are allowed to fail.")
@click.option("--save-log", type=OUTPUT_FILE, help="Save the traffic, for `harness check --log`.")
@report_options
def check_client(
    command: tuple[str, ...],
    env: tuple[str, ...],
    protocol: int | None,
    timeout: float | None,
    known_failures: str | None,
    save_log: Path | None,
    **reporting: Any,
) -> None:
    """Check an ACP client or editor against the specification.

    In COMMAND, {agent} becomes the path of an agent that needs no arguments, and {prompt} a prompt. It is run once for
    each scenario. With no command, you are told what to do in your editor, and Ctrl-C gives the report.
    """
    if any(pair.find("=") < 1 for pair in env):
        raise click.BadParameter("must be NAME=VALUE", param_hint="--env")
    if env and not command:
        raise click.UsageError("--env is for a command. An editor runs with its own variables.")
    if save_log:
        make_room_for(save_log)
    from conformance.acp.clients.check import TIMEOUT, ClientCheck, EditorCheck

    settings: dict[str, Any] = {"protocol": protocol, "known_failures": known_failures, "save_log": save_log}
    settings["timeout"] = TIMEOUT if timeout is None else timeout
    if command:
        run_and_exit(ClientCheck(command, env=dict(pair.split("=", 1) for pair in env), **settings), **reporting)
    suite = EditorCheck(lambda text: print(text, flush=True), **settings)

    def finish(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        suite.driver.finish()

    signal.signal(signal.SIGINT, finish)
    threading.Thread(target=_on_each_enter, args=(suite.driver.skip,), daemon=True).start()
    run_and_exit(suite, **reporting)


def _on_each_enter(action: Callable[[], None]) -> None:
    with suppress(OSError):
        while os.read(0, 4096):  # not `sys.stdin`, whose lock would be held at exit
            action()
