"""A session's use of the sandbox's log: it finds the turn that a state has not seen, and serves the watchers."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from harness._util.asyncs import uninterrupted
from harness._util.models import validating
from harness.agent import parts
from harness.agent.states import ContinueState, Progress, TurnSettings
from harness.agent.turn.driver import SessionResources, TurnDriver
from harness.agent.turn.follower import LastPart, TurnFollower
from harness.agent.turn.planning import Planner, TurnPlan
from harness.agent.turns import SessionTurns
from harness.errors import CapabilityUnsupportedError, HarnessError, SessionStateError
from harness.turn_log import LoggedTurn, LogReader

GRACE_SECONDS = 1.0  # how long a turn's host may take to reconnect before a watcher in another process takes over
CLOSE_SECONDS = 5.0  # how long the end of a session waits to read the log for its watchers
POLL_SECONDS = 0.02


class Following:
    """The followers of one session. It is the `WatchedSession` of its watchers."""

    def __init__(
        self,
        resources: SessionResources,
        planner: Planner,
        turns: SessionTurns,
        *,
        rerun: bool,
        tools_context: Mapping[str, Any] | None,
    ) -> None:
        self._resources = resources
        self._log = resources.runtime.log
        self._planner = planner
        self._turns = turns
        self._rerun = rerun
        self._tools_context = tools_context
        self._latest: TurnFollower | None = None
        self._followers: list[TurnFollower] = []
        self._is_watched = False
        self._is_closed = False
        self._lock = asyncio.Lock()
        self._attending: asyncio.Task[None] | None = None

    # Resuming

    async def resume(self, saved: ContinueState | None, plan: TurnPlan | None, *, durable: bool) -> None:
        """Give the session the state's unfinished turn, or else the later one that the runtime has adopted.

        If that fails, the runtime is left as it is.
        """
        try:
            await self._restore(saved, plan)
            if durable:
                await self._resources.ownership.make_durable()
        except BaseException:
            await uninterrupted(self._let_go())
            raise

    async def _let_go(self) -> None:
        await self.close(parts.AbortPart())
        with suppress(HarnessError):
            await self._resources.runtime.detach()

    async def _restore(self, saved: ContinueState | None, plan: TurnPlan | None) -> None:
        if self._log and self._log.adopted:
            self._restore_adopted(self._log.adopted, await self._caught_up_follower(), saved)
        elif saved and plan:
            follower = await self._caught_up_follower() if await self._may_have_moved_on(saved) else None
            self._turns.restore(TurnDriver(self._resources, plan, saved, rerun=self._rerun), follower, set())

    async def _may_have_moved_on(self, saved: ContinueState) -> bool:
        """Whether some host may have done more in the turn than `saved` knows."""
        progress = saved.progress
        if not (self._log and self._log.turn_id and progress) or progress.ended:
            return False
        if saved.durable or progress.is_adopted:
            return True
        with suppress(HarnessError):
            status = await self._log.status()
            return bool(status and status.turn_id == self._log.turn_id and status.last_note > progress.last_note)
        return False

    async def _caught_up_follower(self) -> TurnFollower | None:
        """The follower of the runtime's own turn, unless the log has gone on."""
        assert self._log
        with suppress(CapabilityUnsupportedError):
            follower = await self._latest_follower()
            if follower and follower.turn_id == self._log.turn_id:
                await follower.catch_up()
                return follower
        return None

    def _restore_adopted(self, turn: LoggedTurn, follower: TurnFollower | None, outdated: ContinueState | None) -> None:
        state = self._state_before(turn)
        if follower and follower.last_part and not self._rerun:
            state.turn_settings = None  # a turn that is over needs none of its tools
        plan = self._planner.plan_saved_turn(state, self._tools_context)
        ids = set()
        if outdated:
            ids = {approval.approval_id for approval in outdated.pending_tool_approvals or ()}
            ids |= {call.tool_call_id for call in outdated.pending_tool_results or ()}
        self._turns.restore(TurnDriver(self._resources, plan, state, rerun=self._rerun), follower, ids)

    def _state_before(self, turn: LoggedTurn) -> ContinueState:
        """The state of a turn of which nothing has been read."""
        with validating("The log of the latest turn", SessionStateError):
            settings = None if turn.settings is None else TurnSettings.model_validate(turn.settings)
        progress = Progress(raw_events=turn.raw_events, run_id=turn.id, turn_id=turn.id, is_adopted=True)
        return ContinueState(harness_id=self._resources.harness_id, data={}, turn_settings=settings, progress=progress)

    # Watching

    async def follow(self) -> TurnFollower | None:
        """The follower of the latest turn, if there has been one."""
        if self._is_closed:
            raise SessionStateError(f"Session {self._resources.session_id!r} has ended; resume it to watch its turn")
        self._is_watched = True
        if self._turns.driver:
            await self._turns.driver.wait_connected()
        return await self._latest_follower()

    async def _latest_follower(self) -> TurnFollower | None:
        if not self._log:
            raise CapabilityUnsupportedError("This adapter keeps no log of a turn that could be watched")
        async with self._lock:
            latest = self._latest
            reader = await self._log.read()
            if self._is_closed or not reader:
                return latest
            if latest and latest.turn_id == reader.turn.id and not self._gave_up_on(latest):
                return latest
            self._latest = self._new_follower(reader)
            self._followers = [follower for follower in self._followers if not follower.is_done] + [self._latest]
            return self._latest

    def _gave_up_on(self, follower: TurnFollower) -> bool:
        """Whether it stopped for a cause that may have passed."""
        return bool(follower.last_part) and not (follower.reached_end or follower.is_lost)

    def _new_follower(self, reader: LogReader) -> TurnFollower:
        driver = self._driver_of(reader.turn.id)
        toolbox = driver.plan.toolbox if driver else self._planner.base.toolbox
        return TurnFollower(reader, toolbox, self._resources.work_dir)

    def _driver_of(self, turn_id: str) -> TurnDriver | None:
        driver = self._turns.driver
        return driver if driver and driver.turn_id == turn_id else None

    async def is_paused(self, follower: TurnFollower) -> bool:
        """Whether the turn waits for answers at this moment, and not only as far as `follower` has read."""
        assert self._log
        if self._turns.active_reader and self._driver_of(follower.turn_id):
            await asyncio.sleep(POLL_SECONDS)  # a call has brought answers, or will find that it has none
            return False
        with suppress(HarnessError):
            await self._log.status()  # sends the notes that wait
        await follower.catch_up()
        return follower.is_paused

    async def last_part(self, follower: TurnFollower) -> LastPart:
        """The last part of a turn that has ended, once the session is ready for the next."""
        assert follower.last_part
        driver = self._driver_of(follower.turn_id)
        if not driver or self._is_closed:
            return follower.last_part
        if follower.reached_end or follower.is_lost:
            await self._turns.wait_for_background()
            may_run_again = follower.is_lost and self._rerun
            if driver is self._turns.driver and not may_run_again:
                self._turns.drop_ended_turn()
        # The log has no error's type, and nothing at all of a bridge that died.
        own = driver.own_last_part
        was_displaced = isinstance(own, parts.ErrorPart) and isinstance(own.error, SessionStateError)
        if own and not was_displaced and not isinstance(follower.last_part, parts.FinishPart):
            return own
        return follower.last_part

    # Taking up a turn that no process drives

    def attend(self, follower: TurnFollower) -> None:
        """Have the turn run in this process, unless a host comes back for it."""
        if not self._is_closed and (not self._attending or self._attending.done()):
            self._attending = asyncio.create_task(self._attend(follower))

    async def _attend(self, follower: TurnFollower) -> None:
        ownership = self._resources.ownership
        host_may_return = not ownership.holds_sandbox or ownership.has_run_turn
        await asyncio.sleep(GRACE_SECONDS if host_may_return else POLL_SECONDS)
        await follower.catch_up()
        if not self._is_orphan(follower):
            return
        try:
            # All its watchers come here at once, and a second to take over would cut off the first's host tools.
            may_take = ownership.has_run_turn or await ownership.claims.take_up(follower.turn_id, follower.last_note)
            await follower.catch_up()
            if may_take and self._is_orphan(follower):
                await self._take_up(follower)
        except HarnessError as error:
            follower.end(parts.ErrorPart(error))

    def _is_orphan(self, follower: TurnFollower) -> bool:
        return not (follower.is_attended or follower.last_part or follower.is_paused or self._turns.active_reader)

    async def _take_up(self, follower: TurnFollower) -> None:
        assert self._log
        turns = self._turns
        if self._resources.ownership.has_run_turn:
            is_ours = turns.unfinished and self._driver_of(follower.turn_id)
            if follower.calls.needs_host and not is_ours:
                raise SessionStateError("The process that took this session over has gone; resume the session again")
            return
        driver = self._driver_of(follower.turn_id)
        if driver and driver.own_last_part:  # it was aborted here, or could not be taken up
            follower.end(driver.own_last_part)
        elif not driver:
            turns.drop_resumed_turn()
            await self._log.adopt(follower.log_reader)
            if turns.unfinished or self._is_closed:
                return
            self._restore_adopted(follower.log_reader.turn, follower, None)
        if turns.unfinished:
            plan = turns.background_plan(self._planner.plan_call({}))
            turns.run_in_background(turns.continue_turn([], plan, checks_answers=False))

    # Ending

    async def close(self, last_part: LastPart) -> None:
        """Let the watchers have what the log holds now, and then `last_part` if the turn has not ended."""
        self._is_closed = True
        if self._attending:
            self._attending.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_SECONDS):
                for follower in self._followers if self._is_watched else ():
                    await follower.catch_up()
        for follower in self._followers:
            follower.end(last_part)
            await follower.wait_closed()
