"""A running sandbox's variables cannot be changed, because its processes would keep the old ones."""

from collections.abc import Mapping

from harness.errors import SettingsError
from harness.sandbox.contract import Sandbox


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
