"""Follows a turn in the sandbox's log, whichever process drives it, and keeps its parts for the watchers.

It reads as fast as the log grows and waits for no watcher. Its machine only replays, so it runs and decides nothing,
and every process that follows a turn gets the same parts.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from harness.agent import parts
from harness.agent.tools.toolbox import Toolbox
from harness.agent.turn.machine import TurnMachine
from harness.agent.turn.spool import PartSpool
from harness.errors import HarnessError, TurnLostError
from harness.protocol.events import BridgeStatus, Error, Event, HostNote
from harness.turn_log import LogReader

LastPart = parts.FinishPart | parts.ErrorPart | parts.AbortPart


class TurnFollower:
    """One turn, from its start.

    Attributes:
        turn_id: The turn's id.
        log_reader: Where its events come from.
        spool: Its parts, but for `start` and the last.
        last_part: The part that ended it, or that says why it can be followed no further.
        continued_at: The offset in the spool at which it last went on with the caller's answers.
        is_attended: Whether some process was subscribed to the turn when the bridge last said.
        calls: Its tool calls. If the turn was lost, they stay as they were then.
    """

    def __init__(self, reader: LogReader, toolbox: Toolbox, work_dir: str) -> None:
        self.turn_id = reader.turn.id
        self.log_reader = reader
        self.spool = PartSpool()
        self.last_part: LastPart | None = None
        self.continued_at = 0
        self.is_attended = True
        self._machine = TurnMachine(toolbox, work_dir)
        self._machine.configure(toolbox, raw_events=reader.turn.raw_events)
        self._machine.calls.begin_replay()
        self.calls = self._machine.calls
        self._answered_request = -1
        self._is_waiting = False
        self._changed = asyncio.Event()
        self._task = asyncio.create_task(self._follow(), name=f"harness follower {self.turn_id}")

    @property
    def is_paused(self) -> bool:
        """Whether the turn's host has found that nothing more can happen until the caller answers."""
        return self._is_waiting and self.calls.needs_answers and not self.last_part

    @property
    def lost_error(self) -> TurnLostError | None:
        """The error, if the log ends before the turn does."""
        error = self.last_part.error if isinstance(self.last_part, parts.ErrorPart) else None
        return error if isinstance(error, TurnLostError) else None

    @property
    def is_lost(self) -> bool:
        """Whether there is a `lost_error`."""
        return self.lost_error is not None

    @property
    def reached_end(self) -> bool:
        """Whether `last_part` is from the log."""
        return self._machine.has_ended

    @property
    def last_note(self) -> int:
        """The number of the latest note that it has read."""
        return self._machine.last_note

    @property
    def is_done(self) -> bool:
        """Whether it has let go of the log."""
        return self._task.done()

    async def changed(self) -> None:
        """Wait until anything may have changed."""
        await self._changed.wait()

    async def catch_up(self) -> None:
        """Wait until it has read all that the log holds now."""
        request = self.log_reader.ask_status()
        while not self.last_part and self._answered_request < request:
            await self.changed()

    def end(self, last_part: LastPart) -> None:
        """Follow no further, and give the watchers `last_part`, unless the turn has ended."""
        if not self.last_part:
            self._end(last_part)
            self._task.cancel()

    async def wait_closed(self) -> None:
        """Wait until it has let go of the log, which it does once the turn has ended."""
        await asyncio.wait([self._task])
        await self.log_reader.close()  # a task that is cancelled before its first step has not

    async def _follow(self) -> None:
        try:
            while not self.last_part:
                self._take(await self.log_reader.receive())
                self._wake()
        except OSError as error:
            self._end(parts.ErrorPart(HarnessError(f"Cannot keep the turn's parts in a temporary file: {error}")))
        except Exception as error:
            self._end(parts.ErrorPart(error))
        finally:
            await self.log_reader.close()

    def _take(self, events: Sequence[Event]) -> None:
        machine = self._machine
        ready = machine.ready_parts
        batch: list[parts.Part] = []
        try:
            for event in events:
                if type(event) is BridgeStatus:
                    self.is_attended = event.attended
                    self._answered_request = max(event.request, self._answered_request)
                    continue
                if type(event) is Error:
                    machine.end(parts.ErrorPart(event.to_exception()))
                else:
                    machine.feed(event)
                # Taken at once, as a later event may change a part that is still in the machine.
                batch += ready
                ready.clear()
                if machine.has_ended:
                    self.last_part = batch.pop()  # type: ignore[assignment]
                    break
                if type(event) is HostNote:
                    self._mark_pause(event.note.get("kind"), batch)
        finally:
            self.spool.add(batch)
            self.calls.take_effects()

    def _mark_pause(self, kind: object, batch: list[parts.Part]) -> None:
        if kind == "waiting":
            self._is_waiting = True
        elif kind == "continued":
            self._is_waiting = False
            self.spool.add(batch)
            batch.clear()
            self.continued_at = self.spool.size

    def _end(self, last_part: LastPart) -> None:
        self.last_part = last_part
        self._machine.end_blocks()
        with suppress(OSError):  # the last part still says that the turn is over
            self.spool.add(list(self._machine.ready_parts))
        self._wake()

    def _wake(self) -> None:
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()
