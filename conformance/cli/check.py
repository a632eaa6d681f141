"""`harness check`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from conformance.cli.options import OUTPUT_FILE, make_room_for, run_and_exit, suite_options

if TYPE_CHECKING:
    from mock_sandbox.settings import EngineName


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--profile", metavar="NAME|FILE", help="The agent's profile. With a command, only its settings are used.")
@click.option("--protocol", type=click.IntRange(1, 2), metavar="1|2", help="Check only this version of ACP.")
@click.option("--env", multiple=True, metavar="NAME=VALUE", help="Set a variable. {url} is the scripted model's URL.")
@click.option("--mount", "mounts", multiple=True, metavar="PATH", help="Show the agent this path too, read-only.")
@click.option("--model-host", "model_hosts", multiple=True, metavar="HOST", help="Route it to the scripted model.")
@click.option("--timeout", type=float, metavar="SECONDS", help="How long the agent has to answer. [default: 20]")
@click.option("--log", metavar="FILE", help="Check saved traffic instead of a running agent.")
@click.option("--save-log", type=OUTPUT_FILE, help="Save the traffic, for --log.")
@click.option("--known-failures", metavar="FILE", help="A TOML file of requirements that are allowed to fail.")
@click.option("--emit-profile", type=OUTPUT_FILE, help="Write a starting profile for the agent.")
@suite_options
def check(
    command: tuple[str, ...],
    profile: str | None,
    protocol: int | None,
    env: tuple[str, ...],
    mounts: tuple[str, ...],
    model_hosts: tuple[str, ...],
    timeout: float | None,
    log: str | None,
    save_log: Path | None,
    known_failures: str | None,
    emit_profile: Path | None,
    engine: "EngineName | None",
    **reporting: Any,
) -> None:
    """Check an ACP agent against the specification, offline.

    The agent's model is scripted, so tool calls, errors and cancels are provoked and not waited for.
    """
    if log is not None:
        if (
            command
            or profile
            or protocol
            or env
            or mounts
            or model_hosts
            or timeout
            or save_log
            or emit_profile
            or engine
        ):
            raise click.UsageError("--log checks a file, so it takes neither a command nor the options for one.")
        from conformance.acp.log_check import LogCheck

        run_and_exit(LogCheck(log, known_failures=known_failures), **reporting)
    if any(pair.find("=") < 1 for pair in env):
        raise click.BadParameter("must be NAME=VALUE", param_hint="--env")
    for path in filter(None, (emit_profile, save_log)):
        make_room_for(path)
    from conformance.acp.agent_check import TIMEOUT, AgentCheck

    logging.getLogger("harness").addHandler(logging.NullHandler())  # the report says what matters of it
    suite = AgentCheck(
        command,
        profile=profile,
        protocol=protocol,
        env=dict(pair.split("=", 1) for pair in env),
        mounts=mounts,
        model_hosts=model_hosts,
        engine=engine or "auto",
        timeout=TIMEOUT if timeout is None else timeout,
        known_failures=known_failures,
        emit_profile=emit_profile,
        save_log=save_log,
    )
    run_and_exit(suite, **reporting)
