"""What a resume checks before it changes anything, and how it finds the supervisor to ask."""

import asyncio
from contextlib import suppress

from harness.errors import CapabilityUnsupportedError, SettingsError
from mock_sandbox import state
from mock_sandbox.settings import Spec
from mock_sandbox.state import SandboxRecord
from mock_sandbox.supervisor import client, requests

HAND_OVER_SECONDS = 1

# Each setting that is fixed when a sandbox is made, and the attribute of `Spec` that has its value or its default.
_FIXED = {name: name for name in ("engine", "mounts", "memory_mb", "cpus", "processes", "sudo")}
_FIXED |= {"user": "account", "home": "home_path", "working_directory": "work_path"}


def refuse_other_spec(given: Spec, record: SandboxRecord) -> None:
    """Raise `SettingsError` if a setting that is fixed at creation was given with another value."""
    for name, attribute in _FIXED.items():
        if name in given.model_fields_set and getattr(given, attribute) != getattr(record.spec, attribute):
            raise cannot_change(record, name, getattr(record.spec, attribute))


def cannot_change(record: SandboxRecord, setting: str, value: object) -> SettingsError:
    """The error for a resume that asks for something else than the `value` that the sandbox was made with."""
    return SettingsError(
        f"The sandbox {record.name!r} was made with {setting}={value!r}, which a resume cannot change. "
        f"Leave out {setting}, or make a new sandbox."
    )


def no_gateway() -> CapabilityUnsupportedError:
    """The error for a policy or routes on the process engine."""
    return CapabilityUnsupportedError(
        "The process engine shares this machine's network, so it cannot enforce a policy or routes. "
        'Use engine="docker" or "bubblewrap".'
    )


async def supervisor_for(record: SandboxRecord | None) -> str:
    """The address of the supervisor to start a sandbox with, or "" for our own.

    A running sandbox stays where it is. A stopped one moves to our own, as its last may have older code.
    """
    if not record or not state.is_locked(record.directory):
        return ""
    if record.expires_at or record.supervisor == client.own_address():
        return record.supervisor
    async with client.connection(record.supervisor) as link:
        await requests.LEAVE.call(link, {"key": record.key})
    with suppress(TimeoutError, FileNotFoundError):
        async with asyncio.timeout(HAND_OVER_SECONDS), state.locked(record.directory):
            return ""
    return record.supervisor  # it is still in use there
