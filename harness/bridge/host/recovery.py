"""Finding the rest of a turn that was unfinished when its session was saved (BX-08).

A dropped socket is another matter: channel.py decides whether to reconnect, and dialler.py how long to try.
"""

from typing import Literal

from harness._util.models import validating
from harness.bridge.host.manager import BridgeManager
from harness.bridge.host.ownership import Ownership
from harness.bridge.host.restrictions import ToolRestrictions
from harness.bridge.host.state_directory import StateDirectory
from harness.errors import SessionStateError, TurnLostError

RecoveryMethod = Literal["attach", "disk-replay", "lossy-rerun"]


class _TurnReplacedError(TurnLostError, SessionStateError):
    """The turn that was asked for is lost, and the cause is that its state is out of date."""


class TurnRecovery:
    """Looks for a saved turn in the running bridge, or else in the event log that a dead one left."""

    def __init__(
        self, manager: BridgeManager, files: StateDirectory, ownership: Ownership, wanted: ToolRestrictions
    ) -> None:
        self._wanted = wanted
        self._manager = manager
        self._files = files
        self._ownership = ownership

    async def refuse_looser_turn(self) -> None:
        """Raises `SessionStateError` if the bridge is running a turn that may do what this handle rules out."""
        bridge = self._manager.bridge
        if not bridge or bridge.hello.state != "running":
            return
        running = bridge.restrictions
        if not running:
            with validating("The unfinished turn's settings", SessionStateError):
                running = ToolRestrictions.model_validate(await self._files.latest_start())
        running.refuse_stricter(self._wanted)

    async def find(self, cursor: int, turn_id: str | None) -> RecoveryMethod | None:
        """Have the manager hold a bridge with the turn's events after `cursor`, launching one if need be.

        Returns:
            How they were found, or None if the turn is lost.

        Raises:
            SessionStateError: The session has gone on to a later turn.
        """
        bridge = self._manager.bridge
        if not bridge:
            start = await self._files.log_start() if turn_id else None
            is_same_turn = not start or start.turn.id == turn_id
            return "disk-replay" if is_same_turn and await self._replay_from_disk(cursor) else None
        has_newer_events = (bridge.hello.last_seq or 0) > cursor
        if has_newer_events and await self._files.first_logged_seq() > cursor + 1:
            start = await self._files.log_start()
            if start and start.turn.id == turn_id:  # only a turn that no consumer sees has come since
                raise TurnLostError("The turn failed or was aborted, and a compaction has followed. `watch` shows it.")
            raise self._replaced()
        if has_newer_events or bridge.hello.state == "running":
            return "attach"
        return None

    def _replaced(self) -> _TurnReplacedError:
        self._ownership.note_displaced()
        return _TurnReplacedError("The state is out of date: its session has gone on to a later turn")

    async def _replay_from_disk(self, cursor: int) -> bool:
        """Launch a bridge on the log if that holds the turn's end, and say whether the bridge could read so far."""
        finish_seq = await self._files.logged_finish_seq()
        if finish_seq <= cursor:
            return False
        bridge = await self._manager.launch(replay=True)
        return (bridge.hello.last_seq or 0) >= finish_seq
