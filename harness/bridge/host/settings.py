"""The settings that every adapter with a bridge has."""

from collections.abc import Callable

from pydantic import Field

from harness._util.models import Settings


class Endpoint(Settings):
    url: str = Field(pattern=r"^(ws|http)s?://", repr=False)
    headers: dict[str, str] = Field(default_factory=dict, repr=False)


class Reconnect(Settings):
    initial_delay_ms: float = Field(default=50, gt=0)
    max_delay_ms: float = Field(default=2000, gt=0)
    max_elapsed_ms: float = Field(default=30_000, ge=0)
    heartbeat_ms: float = Field(default=5000, gt=0)
    """A link that stays silent for four of these, despite pings, counts as dropped."""


class BridgeSettings(Settings):
    port: int | None = Field(default=None, ge=0, le=65535)
    port_endpoint: Endpoint | None = None
    bind_address: str | None = None
    """Where the bridge listens in the sandbox. By default, the narrowest address that the sandbox's ports reach."""
    startup_timeout_ms: float = Field(default=120_000, gt=0)
    idle_timeout_ms: float | None = Field(default=None, gt=0)
    """A bridge that no host has been connected to for this long saves its conversation and exits."""
    reconnect: Reconnect = Reconnect()
    mint_bridge_token: Callable[[str], str] | None = None
    bridge_command: str | None = None
    """A shell command that starts another implementation of the bridge. The usual flags follow it."""
