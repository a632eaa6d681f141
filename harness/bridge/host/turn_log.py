"""The log of a bridge's latest turn, as one handle uses it (BX-12, BX-13)."""

import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from typing_extensions import override

from harness._util.json_values import JsonObject, present
from harness.adapter import StartOptions, TurnOptions
from harness.bridge.host.channel import Channel
from harness.bridge.host.event_filter import EventFilter
from harness.bridge.host.log_reader import BridgeLogReader, Translator
from harness.bridge.host.log_start import LogStart
from harness.bridge.host.manager import BridgeManager
from harness.bridge.host.recovery import TurnRecovery
from harness.bridge.host.saved_state import SavedBridgeState
from harness.bridge.host.state_directory import StateDirectory
from harness.errors import BridgeError, CapabilityUnsupportedError, SessionStateError
from harness.protocol.events import BridgeStatus, Event
from harness.turn_log import LoggedTurn, LogReader, TurnLog


class LogHooks(Protocol):
    """The adapter's part in logging and adopting a turn. `BridgeRuntime` says more of each."""

    def turn_data(self) -> JsonObject:
        """What to log with a new turn."""

    def adopt_turn_data(self, data: JsonObject) -> None:
        """Take that up."""

    def log_translator(self, turn: LoggedTurn) -> Translator:
        """A `translate` for one reader."""


class BridgeTurnLog(TurnLog):
    """Knows which turn its handle is at, and finds a later one.

    Attributes:
        replay: Gives the rest of the handle's turn in place of the bridge, which has gone on from it.
    """

    def __init__(
        self,
        hooks: LogHooks,
        options: StartOptions,
        manager: BridgeManager,
        recovery: TurnRecovery,
        files: StateDirectory,
        event_filter: EventFilter,
        on_thread: Callable[[str], None],
    ) -> None:
        self.turn_id = None
        self.adopted = None
        self.cursor = 0
        self.replay: LogReader | None = None
        self._hooks = hooks
        self._options = options
        self._manager = manager
        self._recovery = recovery
        self._files = files
        self._event_filter = event_filter
        self._on_thread = on_thread
        self._expects_resumes = options.saved is not None
        self._earlier_turn_id: str | None = None
        self._left_turn_id: str | None = None
        self._started_on: Channel | None = None

    def ids_to_save(self) -> JsonObject:
        """The fields of `SavedBridgeState` that say which turns are no news to this handle."""
        ids = present(turnId=self.turn_id, loggedTurnId=self._logged_turn_id())
        return {field: id for field, id in ids.items() if id != self._left_turn_id}

    def _logged_turn_id(self) -> str | None:
        """The turn that the log may still hold, if it has not been seen to have this handle's own."""
        start = self._started_on.log_start if self._started_on else None
        return None if start and start.turn.id == self.turn_id else self._earlier_turn_id

    async def open(self, saved: SavedBridgeState) -> None:
        """Take the place that a state has, or else adopt a later turn, if the session may."""
        self.turn_id = saved.turn_id
        self._earlier_turn_id = saved.logged_turn_id
        self.cursor = saved.cursor
        if not self._options.adopts_later_turn:
            return
        status = await self._status_if_any()
        if status and status.turn_id and status.turn_id == saved.turn_id:
            return
        start = await self._files.log_start()
        if not start or start.turn.id in (saved.turn_id, saved.logged_turn_id):
            return
        # The AI SDK saves no turn's id, so for its unfinished turn the cursor decides.
        is_saved_turn = self._options.continuing and not saved.turn_id and start.seq <= saved.cursor + 1
        if not is_saved_turn:
            self._adopt(start)

    async def open_replay(self) -> bool:
        """Set `replay` if the turn has finished, and a compaction or a new bridge has come since."""
        status = await self._status_if_any() if self.turn_id else None
        if not self.turn_id or (status and status.turn_id):
            return False
        start = await self._files.finished_turn_set_aside()
        if not start or start.turn.id != self.turn_id:
            return False
        rest = LogStart(start.turn, self.cursor + 1)
        self.replay = BridgeLogReader(rest, None, self._files, lambda events: events, self._on_thread)
        return True

    def begin(self, options: TurnOptions) -> JsonObject | None:
        """Note that a turn is about to be sent. Return its first note, if the bridge takes notes."""
        bridge = self._manager.bridge
        assert bridge
        self.cursor = bridge.channel.cursor
        self.adopted = self.replay = None
        self._earlier_turn_id = self._logged_turn_id() or self.turn_id
        self._started_on = bridge.channel
        self.turn_id = secrets.token_hex(8) if self._options.keeps_notes and bridge.takes_notes else None
        if not self.turn_id:
            return None
        names = [tool.name for tool in options.tools]
        note: JsonObject = {"id": self.turn_id, "rawEvents": options.raw_events, "toolNames": names}
        if self._expects_resumes:
            note["data"] = self._hooks.turn_data()
            note["settings"] = present(
                model=options.model,
                instructions=options.instructions,
                skills=[skill.to_wire() for skill in options.skills],
                tools=[tool.to_wire() for tool in options.tools],
            )
        return note

    @override
    def expect_resumes(self) -> None:
        self._expects_resumes = True

    @override
    def leave_turn(self) -> None:
        self._left_turn_id = self.turn_id

    @override
    def add_note(self, number: int, note: JsonObject) -> None:
        bridge = self._manager.bridge
        if bridge and bridge.takes_notes and not bridge.channel.failure:
            bridge.channel.send({"type": "host-note", "number": number, "note": note})

    @override
    async def status(self) -> BridgeStatus | None:
        if self.replay:  # all that is left to read was decided by earlier hosts
            end = {"last_seq": sys.maxsize, "last_note": sys.maxsize, "last_note_seq": sys.maxsize}
            return BridgeStatus(request=0, state="waiting", attended=False, turn_id=self.turn_id, **end)
        bridge = self._manager.bridge
        return await bridge.status() if bridge and bridge.takes_notes else None

    @override
    async def read(self) -> LogReader | None:
        bridge = self._manager.bridge
        if bridge and not bridge.takes_notes:
            raise CapabilityUnsupportedError("This session's bridge keeps no log that can be watched")
        status = await self._status_if_any()
        start = bridge.channel.log_start if bridge else None
        if not (start and status and status.turn_id == start.turn.id):
            start = await self._files.log_start()
        if not start:
            return None
        translate = self._hooks.log_translator(start.turn)

        def for_consumer(events: list[Event]) -> list[Event]:
            return self._event_filter.for_consumer(translate(events))

        def on_thread(thread_id: str) -> None:
            if self.adopted or start.turn.id == self.turn_id:
                self._on_thread(thread_id)

        return BridgeLogReader(start, bridge.channel.dialler if bridge else None, self._files, for_consumer, on_thread)

    @override
    async def adopt(self, reader: LogReader) -> None:
        assert isinstance(reader, BridgeLogReader)
        self._adopt(reader.start)
        await self._status_if_any()
        await self._recovery.refuse_looser_turn()

    def _adopt(self, start: LogStart) -> None:
        if start.turn.data is not None:
            self._hooks.adopt_turn_data(start.turn.data)
        self.adopted = start.turn
        self._earlier_turn_id = None
        self.turn_id = start.turn.id
        self.cursor = start.seq - 1
        if self._manager.bridge:
            self._manager.bridge.forget_restrictions()

    async def _status_if_any(self) -> BridgeStatus | None:
        with suppress(BridgeError, SessionStateError):
            return await self.status()
        return None
