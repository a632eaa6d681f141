"""The settings that every adapter with a bridge has."""

from collections.abc import Callable
from typing import NotRequired, TypedDict

from pydantic import Field

from harness._util.models import Settings


class Endpoint(Settings):
    """Where the host reaches a bridge's port.

    Attributes:
        url: A `ws://`, `wss://`, `http://` or `https://` URL. The bridge's token is added to its query.
        headers: Sent with each WebSocket upgrade.
    """

    url: str = Field(pattern=r"^(ws|http)s?://", repr=False)
    headers: dict[str, str] = Field(default_factory=dict, repr=False)


class EndpointDict(TypedDict):
    """An `Endpoint` written as a dictionary."""

    url: str
    headers: NotRequired[dict[str, str]]


class Reconnect(Settings):
    """How the host notices that its link to a bridge has dropped, and connects again.

    Attributes:
        initial_delay_ms: The pause after the first try fails. Each later pause is half as long again.
        max_delay_ms: The longest pause between two tries.
        max_elapsed_ms: How long to go on trying, after which the turn fails with `BridgeError`.
        heartbeat_ms: A link that stays silent for four of these, despite pings, counts as dropped.
    """

    initial_delay_ms: float = Field(default=50, gt=0)
    max_delay_ms: float = Field(default=2000, gt=0)
    max_elapsed_ms: float = Field(default=30_000, ge=0)
    heartbeat_ms: float = Field(default=5000, gt=0)


class ReconnectDict(TypedDict, total=False):
    """A `Reconnect` written as a dictionary."""

    initial_delay_ms: float
    max_delay_ms: float
    max_elapsed_ms: float
    heartbeat_ms: float


class BridgeSettings(Settings):
    """How a bridge is launched and reached. The settings of each adapter that has a bridge include these.

    Attributes:
        port: The port that the bridge listens on in the sandbox, where 0 lets it pick one. By default, the sandbox's
            port for bridges. A sandbox that exposes no ports needs both this and `port_endpoint`.
        port_endpoint: Where the host reaches that port. By default, the sandbox is asked.
        bind_address: Where the bridge listens in the sandbox. By default, the narrowest address that the sandbox's
            ports reach.
        startup_timeout_ms: The deadline for a new bridge to be ready, and again for the first connection to it.
        idle_timeout_ms: A bridge that no host has been connected to for this long saves its conversation and exits.
            By default it waits for ever.
        reconnect: What the host does when the link drops.
        mint_bridge_token: Makes the bridge's token from the sandbox's id. By default, the token is 32 random bytes.
        bridge_command: A shell command that starts another implementation of the bridge. The usual flags follow it.
    """

    port: int | None = Field(default=None, ge=0, le=65535)
    port_endpoint: Endpoint | None = None
    bind_address: str | None = None
    startup_timeout_ms: float = Field(default=120_000, gt=0)
    idle_timeout_ms: float | None = Field(default=None, gt=0)
    reconnect: Reconnect = Reconnect()
    mint_bridge_token: Callable[[str], str] | None = None
    bridge_command: str | None = None


class BridgeKeywords(TypedDict, total=False):
    """`BridgeSettings` as keywords, for type checkers. The keywords of an adapter that has a bridge extend these."""

    port: int | None
    port_endpoint: Endpoint | EndpointDict | None
    bind_address: str | None
    startup_timeout_ms: float
    idle_timeout_ms: float | None
    reconnect: Reconnect | ReconnectDict
    mint_bridge_token: Callable[[str], str] | None
    bridge_command: str | None
