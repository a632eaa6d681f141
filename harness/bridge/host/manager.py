"""Keeping one session supplied with a bridge: the saved one if it answers, or else a new one with the conversation."""

import logging
from collections.abc import Mapping
from typing import Protocol

from harness.adapter import StartOptions
from harness.bridge.host.channel import Shutdown
from harness.bridge.host.connection import TAKEN_OVER
from harness.bridge.host.launcher import BridgeLauncher
from harness.bridge.host.live_bridge import LiveBridge
from harness.bridge.host.ownership import Ownership
from harness.bridge.host.saved_state import Coordinates, SavedBridgeState
from harness.bridge.host.state_directory import StateDirectory
from harness.errors import BridgeError, HarnessError, SandboxError, SessionStateError

logger = logging.getLogger("harness.bridge")


class LaunchHooks(Protocol):
    """The adapter's part in finding and launching a bridge. `BridgeRuntime` says more of each."""

    async def has_other_conversation(self) -> bool:
        """Whether the sandbox shows that the saved state is not from it."""

    async def admit_credentials(self) -> None:
        """Set the sandbox's header rules."""

    async def launch_settings(self, resuming: bool) -> tuple[Mapping[str, str], Mapping[str, str]]:
        """The adapter's flags and variables."""

    async def restore(self) -> None:
        """Bring the conversation into the new bridge."""


class BridgeManager:
    """Attaches to, launches, replaces and ends the bridges of one handle, and harms none that serves another.

    Attributes:
        bridge: The bridge that the handle is connected to, if there is one.
        conversation: The name that the sandbox has for the session's conversation.
    """

    def __init__(
        self,
        hooks: LaunchHooks,
        options: StartOptions,
        launcher: BridgeLauncher,
        files: StateDirectory,
        ownership: Ownership,
    ) -> None:
        self.bridge: LiveBridge | None = None
        self.conversation: str | None = None
        self._hooks = hooks
        self._options = options
        self._launcher = launcher
        self._files = files
        self._ownership = ownership
        self._has_history = options.saved is not None
        self._saved_coordinates: Coordinates | None = None

    # Opening.

    async def attach(self, saved: SavedBridgeState) -> None:
        """Connect to the saved bridge, if it answers. Raises `SessionStateError` for a state from elsewhere."""
        await self._refuse_foreign_state(saved)
        self.conversation = saved.conversation
        self._saved_coordinates = saved.bridge
        await self._attach_to_saved()

    async def set_up(self, *, in_turn: bool) -> None:
        """Admit the credentials and have a bridge ready, unless the session is another handle's or is in a turn."""
        if self._has_history and not self._ownership.is_holder:
            return
        try:
            await self._hooks.admit_credentials()
            if self._has_history and not self.bridge and await self._launcher.running_bridges():
                self._ownership.note_other_bridge()
            elif not in_turn:
                await self.ready_bridge()
        except (BridgeError, SandboxError, SessionStateError):
            # A handle that loses the sandbox while it opens is like one that never had it.
            if not await self._ownership.was_taken_over():
                raise

    async def undo_opening(self) -> None:
        """After a failure to open, kill a new session's bridge, and leave a resumed session's running."""
        if not self.bridge:
            return
        if self._options.saved is None:
            await self.bridge.kill()
        else:
            await self.bridge.release()

    # Before a turn.

    async def claim(self) -> None:
        """Make the session this handle's. If it got the sandbox only after opening, look for the bridge again."""
        if self._ownership.has_new_term:
            await self._hang_up()
            await self._hooks.admit_credentials()
            await self._attach_to_saved()
            self._ownership.note_term()
        self._ownership.note_turn()

    async def leave_turn(self) -> None:
        """Be done with the turn before, and with a bridge that has failed. Raises `SessionStateError` if taken over."""
        bridge = self.bridge
        if not bridge:
            return
        await bridge.abandon_turn()
        if bridge.taken_over:
            raise SessionStateError(TAKEN_OVER)  # the bridge is well, and serves another handle
        if bridge.channel.failure:
            await self._ownership.require()
            self.bridge = None
            await bridge.kill()

    async def ready_bridge(self) -> LiveBridge:
        """A bridge that holds the conversation. One that cannot be given it is killed."""
        bridge = self.bridge or await self.launch()
        if bridge.needs_restoring:
            try:
                await self._hooks.restore()
            except BaseException:
                if not bridge.taken_over:
                    self.bridge = None
                    await bridge.kill()
                raise
            bridge.note_restored()
        return bridge

    async def launch(self, *, replay: bool = False) -> LiveBridge:
        """Start a bridge, with the event log that is on disk if `replay`. Raises as `BridgeLauncher.launch` does."""
        has_history = self._has_history
        flags, env = await self._hooks.launch_settings(has_history)
        may_replace = has_history and self._ownership.has_run_turn
        if may_replace:
            await self._end_other_bridges()
        try:
            self.bridge = await self._launcher.launch(flags, env, replay=replay, needs_restoring=has_history)
        except BridgeError:
            # The handle that this one took over from may have been launching too.
            if not (may_replace and await self._end_other_bridges()):
                raise
            self.bridge = await self._launcher.launch(flags, env, replay=replay, needs_restoring=has_history)
        if not has_history:
            self.conversation = await self._files.name_conversation()
        self._has_history = True
        return self.bridge

    # Ending.

    async def end(self, command: Shutdown) -> None:
        """Stop or destroy the bridge, if there is one. A failure to stop it is only logged."""
        if self.bridge and self._ownership.has_new_term:  # the bridge learns of a term only from a new socket
            await self._hang_up()
            await self._attach_to_saved()
        bridge = self._take_bridge()
        if not bridge:
            return
        try:
            await bridge.end(command)
        except SessionStateError:
            self._ownership.note_displaced()
        except HarnessError as error:
            # Runtimes save as they go, so the state is still worth having.
            if command == "stop":
                logger.warning("%s", error)

    def _take_bridge(self) -> LiveBridge | None:
        bridge = self.bridge
        self.bridge = None
        return bridge

    async def _hang_up(self) -> None:
        if bridge := self._take_bridge():
            self._saved_coordinates = bridge.coordinates(bridge.channel.cursor)
            await bridge.release()

    async def _attach_to_saved(self) -> None:
        if self._saved_coordinates:
            self.bridge = await self._launcher.attach(self._saved_coordinates)

    async def _refuse_foreign_state(self, saved: SavedBridgeState) -> None:
        saved_id = saved.bridge.sandbox_id if saved.bridge else None
        sandbox_id = self._launcher.sandbox_id
        if saved_id and sandbox_id and saved_id != sandbox_id:
            raise SessionStateError(f"The state belongs to sandbox {saved_id!r}, not to sandbox {sandbox_id!r}")
        if saved.conversation:
            is_foreign = await self._files.conversation() not in (None, saved.conversation)
        else:
            is_foreign = self._options.origin_unknown and await self._hooks.has_other_conversation()
        if is_foreign:
            raise SessionStateError(
                f"The conversation of session {self._options.session_id!r} is not in this sandbox. "
                "The session that the state came from was deleted, or ran in another."
            )

    async def _end_other_bridges(self) -> bool:
        """Make way for our own, and say if there were any: one that the state does not lead to, or that hangs."""
        others = await self._launcher.running_bridges()
        await self._ownership.require()
        for other in others:
            await other.end()
        return bool(others)
