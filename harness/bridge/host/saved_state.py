"""What every adapter with a bridge saves of a session. Users have stored these fields, so their names are fixed."""

from pydantic import Field

from harness._util.models import WireModel
from harness.bridge.host.restrictions import ToolRestrictions
from harness.sandbox.mcp_credentials import Placeholders


class Coordinates(WireModel):
    """Where a running bridge is."""

    port: int
    token: str = Field(repr=False)
    last_seen_event_id: int = 0
    sandbox_id: str | None = None
    state_dir: str | None = None
    unrestored: bool | None = None
    """Whether the process has yet to be given the conversation, as after a replay from disk."""
    guards: ToolRestrictions | None = None
    """Those of the unfinished turn."""


class SavedBridgeState(WireModel):
    """The shared part of the lifecycle data. It has a `bridge` if the session was detached from a running one."""

    bridge: Coordinates | None = None
    stopped_at_event_id: int = 0
    turn_id: str | None = None
    """The latest turn that the session knew of."""
    logged_turn_id: str | None = None
    """The turn before that one, if the later may never have reached the log."""
    conversation: str | None = None
    """Tells this session from a later one that takes its id in the same sandbox."""
    mcp_placeholders: Placeholders | None = Field(default=None, repr=False)

    @property
    def cursor(self) -> int:
        """The number of the last event that the session's consumer had read."""
        return self.bridge.last_seen_event_id if self.bridge else self.stopped_at_event_id
