"""Reads a turn for one call: it frames the parts with `start` and `finish`, calls the callbacks, and makes the result.

A call can end before its turn does: at a pause, at a stop condition, or because the turn is being saved.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable

from harness._util.user_functions import call_back
from harness.agent import parts
from harness.agent.results import Result
from harness.agent.telemetry.callbacks import CallInfo, StepInfo
from harness.agent.turn.driver import TurnDriver
from harness.agent.turn.planning import CallPlan
from harness.agent.turn.steps import StepCollector
from harness.errors import TurnAbortedError, TurnTimeoutError

UNREAD_SECONDS = 3.0  # how long a caller who stopped iterating may take to read on or to save the turn


class TurnReader:
    """One call's view of a turn.

    Attributes:
        outcome: The call's result or error, or None while it goes on.
        is_unattended: Whether every iterator over the call's stream has been dropped.
        is_in_background: Whether the call has no stream. Cancelling its task then leaves the turn running.
    """

    def __init__(self, turn: TurnDriver, plan: CallPlan) -> None:
        self.outcome: Result | Exception | None = None
        self.is_unattended = False
        self._turn = turn
        self._plan = plan
        self._observers = plan.observers
        self.is_in_background = plan.in_background
        self._keeps_steps = not plan.in_background or plan.observers.wants_steps
        self._collector = StepCollector(turn, plan.output, keeps_all=self._keeps_steps)
        # The parts that belong to this call and not to the turn: its `start`, and an early `finish`.
        self._framing_parts: deque[parts.Part] = deque([parts.StartPart()])
        # The type of the last part, if that was a delta which more of its type may follow with no checks in between.
        self._delta_type: str | None = None
        self._stop_check_is_due = False
        self._loop = asyncio.get_running_loop()
        self._unread_timer: asyncio.TimerHandle | None = None
        self._timeout_timer: asyncio.TimerHandle | None = None
        if plan.timeout is not None:
            error = TurnTimeoutError(f"it took longer than the timeout of {plan.timeout:g} s")
            self._timeout_timer = self._loop.call_later(plan.timeout, turn.abort, error)

    async def open(self, starting: Awaitable[None], *, continuing: bool) -> None:
        """Wait for `starting`, which starts or resumes the turn, and call `on_start`. Cancelling aborts the turn."""
        try:
            await starting
            if self.outcome is None:
                await self._observers.start(self._call_info(continuing))
        except asyncio.CancelledError:
            await self._on_cancel()
            raise

    def take_delta(self) -> parts.DeltaPart | None:
        """The hot path: return the next part if it is a delta like the last part and has arrived."""
        return self._turn.take_delta(self._delta_type)

    async def take(self) -> parts.Part | None:
        """Wait for the next part, or return None after the last. Cancelling aborts the turn."""
        turn = self._turn
        self._delta_type = None
        try:
            while not self._framing_parts:
                if self.outcome is not None:
                    return None
                if part := turn.take_part():
                    return await self._deliver(part)
                if turn.is_paused:
                    turn.mark_pause_reported()
                    await self.end_early()
                elif self._stop_check_is_due and turn.has_more_work:
                    await self._check_stop_conditions()
                else:
                    await turn.advance()
        except asyncio.CancelledError:
            await self._on_cancel()
            raise
        return self._framing_parts.popleft()

    async def read_in_background(self) -> None:
        """Take all the parts, and keep no more of them than the callbacks need."""
        while self.outcome is None:
            if self.take_delta() is None:
                if not self._keeps_steps:
                    self._turn.forget_long_step()
                await self.take()

    def end_early(self) -> Awaitable[None]:
        """End this call now, and leave the turn unfinished. Awaiting what is returned calls `on_end`."""
        finish = self._collector.early_finish()
        self._framing_parts.append(finish)
        self._set_outcome(self._collector.result(finish, finished=False))
        self._turn.interrupt()
        return self._observers.notify("on_end", self.outcome)

    async def abort(self, reason: str) -> None:
        """Abort the turn and wait for its tools to stop, unless this call has ended."""
        if self.outcome is None:
            self._turn.abort(TurnAbortedError(reason))
            self._cancel_timers()
            await self._turn.wait_closed()

    def mark_attended(self) -> None:
        """Note that someone iterates over the stream."""
        self.is_unattended = False
        if self._unread_timer:
            self._unread_timer.cancel()

    def mark_unattended(self) -> None:
        """Note that nobody iterates, and abort the turn if that lasts. A finalizer calls this, in any thread."""
        if self.outcome is None and not self._loop.is_closed():
            self.is_unattended = True
            self._loop.call_soon_threadsafe(self._start_unread_timer)

    async def _on_cancel(self) -> None:
        if not self.is_in_background:  # there it means that the program is ending
            await self.abort("the call was cancelled")

    def _start_unread_timer(self) -> None:
        if not self.is_unattended or self.outcome is not None or self._turn.is_closed:
            return
        if self._turn.needs_answers:
            return  # such a turn does no harm, and its answer may take a person a while
        error = TurnAbortedError("its stream was left unread")
        self._unread_timer = self._loop.call_later(UNREAD_SECONDS, self._turn.abort, error)

    def _call_info(self, continuing: bool) -> CallInfo:
        turn_plan = self._turn.plan
        return CallInfo(
            session_id=self._turn.session_id,
            harness_id=self._turn.harness_id,
            agent_id=self._plan.agent_id,
            model=turn_plan.options.model,
            instructions=turn_plan.options.instructions,
            prompt=() if continuing else turn_plan.prompt,
        )

    async def _check_stop_conditions(self) -> None:
        self._stop_check_is_due = False
        try:
            verdicts = [await call_back(condition, self._collector.steps) for condition in self._plan.stop_when]
        except Exception as error:
            await self._turn.fail(error)
            return
        if any(verdicts) and self.outcome is None and not self._turn.is_closed:
            await self.end_early()

    async def _deliver(self, part: parts.Part) -> parts.Part:
        """Do what must be done before the caller gets this part."""
        match part:
            case parts.DeltaPart():
                if not self._stop_check_is_due and self._turn.can_take_deltas:
                    self._delta_type = part.type
                return part
            case parts.StartStepPart():
                self._collector.start_step(part)
            case parts.FinishStepPart():
                self._collector.end_step(part)
                self._stop_check_is_due = bool(self._plan.stop_when)
            case parts.FinishPart():
                self._set_outcome(self._collector.result(part, finished=True))
            case parts.ErrorPart():
                await self._end_with_error(part.error)
            case parts.AbortPart():
                await self._end_with_error(self._turn.abort_error or TurnAbortedError())
        if self._observers:
            await self._notify_observers(part)
        return part

    async def _notify_observers(self, part: parts.Part) -> None:
        notify = self._observers.notify
        steps = self._collector.steps
        match part:
            case parts.StartStepPart():
                info = StepInfo(len(steps), self._turn.model_id)
                await notify("on_step_start", info)
                await notify("on_language_model_call_start", info)
            # For host tools, `ToolRunner` does this when it really runs them.
            case parts.ToolCallPart(provider_executed=True):
                await notify("on_tool_execution_start", part)
            case (
                parts.ToolResultPart(provider_executed=True, preliminary=None)
                | parts.ToolErrorPart(provider_executed=True)
            ):
                await notify("on_tool_execution_end", part)
            case parts.FinishStepPart():
                await notify("on_language_model_call_end", steps[-1])
                await notify("on_step_end", steps[-1])
            case parts.FinishPart():
                await notify("on_end", self.outcome)

    async def _end_with_error(self, error: Exception) -> None:
        self._set_outcome(error)
        self._observers.notify_listeners("on_error", error)
        await self._turn.wait_closed()

    def _set_outcome(self, outcome: Result | Exception) -> None:
        self.outcome = outcome
        self._delta_type = None
        self._cancel_timers()

    def _cancel_timers(self) -> None:
        for timer in (self._timeout_timer, self._unread_timer):
            if timer:
                timer.cancel()
