"""Runs a bootstrap hook with the package registries open and configured, whatever the policy."""

import asyncio
import shutil
from collections.abc import Mapping

from harness.errors import BootstrapError
from harness.sandbox.contract import SandboxHook
from harness.sandbox.network.remedies import with_remedies
from mock_sandbox.gateway.outbound.relay import ProxyRelay
from mock_sandbox.gateway.registries import find_registries
from mock_sandbox.guest.link import Link
from mock_sandbox.local.session import LocalSession
from mock_sandbox.supervisor import requests


async def run_hook(link: Link, session: LocalSession, hook: SandboxHook, host: Mapping[str, str]) -> None:
    """`host` has the host's variables. A `BootstrapError` gains what went wrong on the way out, and the remedy."""
    if session.transforms_requests:
        await _run_behind_gateway(link, session, hook, host)
    else:
        await _run_on_the_host(session, hook, host)


async def _run_behind_gateway(link: Link, session: LocalSession, hook: SandboxHook, host: Mapping[str, str]) -> None:
    also = []
    if not shutil.which("npm"):  # the host has no npm to ask, so the sandbox's names its own default
        also = (await session.run("npm config get registry")).stdout.split()[:1]
    env = (await requests.OPEN_REGISTRIES.call(link, {"also": also}))["env"]
    try:
        with session.extra_env(env):
            await hook(session.restricted())
    except BootstrapError as error:
        failed = [record for record in await session.egress_log() if record.verdict != "denied" and record.reason]
        problems = [f"{record.host}:{record.port}: {record.reason}" for record in failed]
        error.args = (with_remedies(str(error), host, problems),)
        raise
    await requests.CLOSE_REGISTRIES.call(link, {})


async def _run_on_the_host(session: LocalSession, hook: SandboxHook, host: Mapping[str, str]) -> None:
    mirrors = (await asyncio.to_thread(find_registries, host)).variables
    # No gateway adds a mirror's password on the way out, so the host's own variables go on top.
    indexes = {name: value for name, value in host.items() if "INDEX" in name}
    async with ProxyRelay(host) as relay:  # the sandbox has one already, but its problems stay with the supervisor
        try:
            with session.extra_env({**mirrors, **indexes, **relay.variables()}):
                await hook(session.restricted())
        except BootstrapError as error:
            error.args = (with_remedies(str(error), host, relay.problems),)
            raise
