"""A running bridge that this handle is connected to."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from harness.bridge.host.attached import AttachedProcess
from harness.bridge.host.channel import Channel, Shutdown
from harness.bridge.host.channel_state import ChannelState
from harness.bridge.host.process import BridgeProcess
from harness.bridge.host.restrictions import ToolRestrictions
from harness.bridge.host.saved_state import Coordinates
from harness.errors import BridgeError, HarnessError, SessionStateError
from harness.protocol.events import BridgeStatus, Hello

ABORT_SECONDS = 15
EXIT_SECONDS = 5
SHUTDOWN_SECONDS: dict[Shutdown, float] = {"stop": 12, "destroy": 5}


class LiveBridge:
    """A bridge's process, the channel to it, and what must be saved to find it again.

    Attributes:
        channel: Takes its commands and gives its events.
        hello: What the bridge said on the first connection, or in its latest status.
        takes_notes: Whether it logs the host's notes, and can be followed.
        restrictions: Those that its latest turn was started with, if they are known.
        needs_restoring: Whether it has yet to be given the session's conversation.
    """

    def __init__(
        self, channel: Channel, hello: Hello, coordinates: Coordinates, process: BridgeProcess | AttachedProcess
    ) -> None:
        self.channel = channel
        self.hello = hello
        extensions = (hello.capabilities or {}).get("extensions")
        self.takes_notes = isinstance(extensions, list) and "notes" in extensions
        self.restrictions = coordinates.guards
        self.needs_restoring = bool(coordinates.unrestored)
        self._coordinates = coordinates
        self._process = process

    @property
    def taken_over(self) -> bool:
        """Whether the bridge has hung up because it serves another handle."""
        return isinstance(self.channel.failure, SessionStateError)

    def coordinates(self, cursor: int | None) -> Coordinates:
        """Where the bridge is. `cursor` is the last event read of an unfinished turn, or None between turns."""
        current = {
            "last_seen_event_id": self.channel.cursor if cursor is None else cursor,
            "guards": None if cursor is None else self.restrictions,
            "unrestored": self.needs_restoring or None,
        }
        return self._coordinates.model_copy(update=current)

    async def status(self) -> BridgeStatus:
        """Ask a bridge that takes notes how far its log goes. Raises the channel's failure."""
        status = await self.channel.status()
        self.hello = self.hello.model_copy(update={"state": status.state, "last_seq": status.last_seq})
        return status

    def forget_restrictions(self) -> None:
        """Remember that its latest turn is not the one whose restrictions were saved."""
        self.restrictions = None

    def note_restored(self) -> None:
        """Remember that the bridge holds the conversation."""
        self.needs_restoring = False

    def start_turn(self, frame: Mapping[str, Any], restrictions: ToolRestrictions) -> None:
        """Send the `start` command `frame`, which sets these `restrictions`."""
        self.channel.start(frame)
        self.restrictions = restrictions

    def join_running_turn(self) -> None:
        """Subscribe to a turn that an earlier handle left running. Only the subscriber can end it and see its end."""
        if self.hello.state == "running" and self.channel.state is ChannelState.UNSUBSCRIBED:
            self.channel.resume(self.channel.cursor)

    async def abandon_turn(self) -> None:
        """Abort the running turn, if there is one, and wait for its end. A failure is left on the channel."""
        self.join_running_turn()
        if self.channel.state is ChannelState.RUNNING:
            with suppress(HarnessError):
                await self.channel.abandon_turn(ABORT_SECONDS)

    async def detach(self) -> None:
        """Leave the bridge running, once it has been sent the commands given so far."""
        try:
            with suppress(BridgeError, SessionStateError):
                await self.channel.wait_until_sent()
        finally:
            await self.release()

    async def release(self) -> None:
        """Hang up at once, and leave the bridge running."""
        await self.channel.close()
        await self._process.release()

    async def end(self, command: Shutdown) -> None:
        """Send `stop` or `destroy`, and leave no process behind (BR-44), unless it serves another handle.

        Raises as `Channel.end` does.
        """
        grace_seconds = 0
        try:
            if await self.channel.end(command, SHUTDOWN_SECONDS[command]):
                grace_seconds = EXIT_SECONDS
        finally:
            if self.taken_over:
                await self._process.release()
            else:
                await self._process.end(grace_seconds)

    async def kill(self) -> None:
        """End the bridge without letting it save."""
        await self._process.end()
        await self.channel.close()
