"""The variables of a sandbox or a session. While it runs they cannot change, as its processes keep the old ones."""

from collections.abc import Container, Mapping

from harness.errors import SettingsError
from harness.sandbox.contract import Sandbox


def checked_variables(env: Mapping[str, str] | None) -> dict[str, str]:
    """A copy of a session's `env`. Raises `SettingsError`, which shows no value, if a process cannot have it."""
    if env is None:
        return {}
    if not isinstance(env, Mapping):
        raise SettingsError("env must be a mapping of names to strings")
    for name, value in env.items():
        if not isinstance(name, str) or not name or "=" in name or "\0" in name:
            raise SettingsError("env has a name that is empty, is no string, or holds `=` or a null character")
        if not isinstance(value, str) or "\0" in value:
            raise SettingsError(f"env: the value of {name!r} must be a string with no null character")
    return dict(env)


def refuse_reserved(env: Mapping[str, str], reserved: Container[str]) -> None:
    """Raise `SettingsError` if a session's `env` has a name that its adapter needs for itself."""
    if taken := [name for name in env if name in reserved]:
        raise SettingsError(f"The session's env cannot have {', '.join(taken)}, which the adapter sets or reads itself")


async def has_variables(sandbox: Sandbox, env: Mapping[str, str]) -> bool:
    """Whether commands in the sandbox see each of these variables with this value."""
    found = set((await sandbox.run("env -0")).stdout.split("\0"))
    return all(f"{name}={value}" in found for name, value in env.items())


def runs_with_other_env(name: str) -> SettingsError:
    """The error for a resume that gives a running sandbox other variables."""
    return SettingsError(
        f"The sandbox {name!r} is running with another env, which its processes would keep. "
        "Resume it without env and stop it; the next resume can then give a new one."
    )
