"""The share of a turn that one call returns. It moves only when it is read, which is what backpressure is made of."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from harness._util.asyncs import resolved
from harness.agent import parts
from harness.agent.output import Output
from harness.agent.results import Result, Step
from harness.agent.telemetry.callbacks import CallInfo, Observers, StepInfo
from harness.agent.turn.driver import TurnDriver
from harness.agent.turn.steps import StepCollector
from harness.errors import TurnAbortedError, TurnTimeoutError
from harness.protocol.events import ContextUsage, Delta, Finish, FinishStep, Raw

UNREAD_SECONDS = 3.0  # how long a reader who has left may take to read on or to save the turn

StopCondition = Callable[[Sequence[Step]], bool | Awaitable[bool]]


@dataclass(frozen=True)
class ReaderOptions:
    agent_id: str | None
    audience: Observers
    stop_when: Sequence[StopCondition]
    output: Output[Any] | None
    timeout: float | None


class TurnReader:
    def __init__(self, turn: TurnDriver, options: ReaderOptions) -> None:
        self.outcome: Result | Exception | None = None
        self.left = False
        """Whether its reader has gone away."""
        self._turn, self._machine, self._options = turn, turn.machine, options
        self._audience = turn.audience = options.audience
        self._collector = StepCollector(turn.machine, f"harness:{turn.place.harness_id}", options.output)
        self._own_parts: deque[parts.Part] = deque([parts.StartPart()])
        self._flowing: str | None = None
        self._stop_is_due = False
        self._loop = asyncio.get_running_loop()
        self._unread: asyncio.TimerHandle | None = None
        self._deadline: asyncio.TimerHandle | None = None
        if options.timeout is not None:
            late = TurnTimeoutError(f"it took longer than the timeout of {options.timeout:g} s")
            self._deadline = self._loop.call_later(options.timeout, turn.abort, late)

    async def open(self, begin: Awaitable[None], *, continuing: bool) -> None:
        turn = self._turn
        try:
            await begin
            call = CallInfo(
                session_id=turn.place.session_id,
                harness_id=turn.place.harness_id,
                agent_id=self._options.agent_id,
                model=turn.plan.options.model,
                instructions=turn.plan.options.instructions,
                prompt=() if continuing else turn.plan.prompt,
            )
            if self.outcome is None:
                await self._audience.start(call)
        except asyncio.CancelledError:
            await self.abandon("the call was cancelled")
            raise

    def take_delta(self) -> parts.DeltaPart | None:
        """The hot path: the next part, if it is a delta like the last part and is here already."""
        events = self._turn.events
        if events and events[0].type == self._flowing and not self._machine.parts:
            event: Delta = events.popleft()  # type: ignore[assignment]
            if part := self._machine.delta(event):
                self._collector.text += part.text.encode()
            return part
        return None

    async def take(self) -> parts.Part | None:
        """The next part, or None after the last. Cancelling it aborts the turn."""
        self._flowing = None
        try:
            while not self._own_parts:
                if self.outcome is not None:
                    return None
                if self._machine.parts:
                    return await self._deliver(self._machine.parts.popleft())
                await self._advance()
        except asyncio.CancelledError:
            await self.abandon("the call was cancelled")
            raise
        return self._own_parts.popleft()

    def cut(self) -> Awaitable[None]:
        """End this slice now and leave the turn unfinished. Await the answer to let the callbacks know."""
        finish = self._collector.early_finish()
        self._own_parts.append(finish)
        self._conclude(self._collector.result(finish, finished=False))
        self._turn.wake()
        return self._audience.tell("on_end", self.outcome)

    async def abandon(self, reason: str) -> None:
        if self.outcome is None:
            self._turn.abort(TurnAbortedError(reason))
            self._stop_timers()
            await self._turn.close()

    def reader_came(self) -> None:
        self.left = False
        if self._unread:
            self._unread.cancel()

    def reader_left(self) -> None:
        """Called by a finalizer, so perhaps in another thread."""
        if self.outcome is None and not self._loop.is_closed():
            self.left = True
            self._loop.call_soon_threadsafe(self._start_unread_timer)

    def _start_unread_timer(self) -> None:
        # A turn that waits for the caller does no harm, and its answer may take a person a while.
        if self.left and self.outcome is None and not (self._turn.over or self._machine.calls.waiting):
            unread = TurnAbortedError("its stream was left unread")
            self._unread = self._loop.call_later(UNREAD_SECONDS, self._turn.abort, unread)

    async def _advance(self) -> None:
        turn, machine = self._turn, self._machine
        if machine.should_pause:
            if turn.tools.running:
                await turn.wait_for_tools()
            elif machine.progress.step_open:
                machine.pause()
            else:
                machine.progress.caller_knows = True
                await self.cut()
        elif not turn.events:
            await turn.receive()
        elif self._stop_is_due and type(turn.events[0]) not in (Finish, Raw, ContextUsage):
            self._stop_is_due = False
            await self._check_stop_conditions()
        elif turn.tools.running and type(turn.events[0]) in (FinishStep, Finish):
            await turn.wait_for_tools()
        else:
            await turn.feed()

    async def _check_stop_conditions(self) -> None:
        try:
            verdicts = [await resolved(condition(self._collector.steps)) for condition in self._options.stop_when]
        except Exception as error:
            await self._turn.fail(error)
        else:
            if any(verdicts) and self.outcome is None and not self._turn.over:
                await self.cut()

    async def _deliver(self, part: parts.Part) -> parts.Part:
        turn = self._turn
        model_id = self._machine.progress.model_id or turn.plan.options.model
        self._collector.add(part, model_id)
        match part:
            case parts.DeltaPart():
                # Only where nothing is left to decide between two deltas.
                if self._machine.progress.needs_finish_step and not (self._stop_is_due or self._machine.calls.waiting):
                    self._flowing = part.type
                return part
            case parts.FinishStepPart():
                self._stop_is_due = bool(self._options.stop_when)
            case parts.FinishPart():
                turn.over = True
                self._conclude(self._collector.result(part, finished=True))
            case parts.ErrorPart() | parts.AbortPart():
                turn.over = True
                self._conclude(part.error if isinstance(part, parts.ErrorPart) else turn.aborted or TurnAbortedError())
                self._audience.tell_listeners("on_error", self.outcome)
                await turn.close()
        if self._audience:
            await self._announce(part, model_id)
        return part

    async def _announce(self, part: parts.Part, model_id: str | None) -> None:
        tell, steps = self._audience.tell, self._collector.steps
        match part:
            case parts.StartStepPart():
                await tell("on_step_start", StepInfo(len(steps), model_id))
                await tell("on_language_model_call_start", StepInfo(len(steps), model_id))
            # The runner announces the tools that the host runs, when it really runs them.
            case parts.ToolCallPart(provider_executed=True):
                await tell("on_tool_execution_start", part)
            case (
                parts.ToolResultPart(provider_executed=True, preliminary=None)
                | parts.ToolErrorPart(provider_executed=True)
            ):
                await tell("on_tool_execution_end", part)
            case parts.FinishStepPart():
                await tell("on_language_model_call_end", steps[-1])
                await tell("on_step_end", steps[-1])
            case parts.FinishPart():
                await tell("on_end", self.outcome)

    def _conclude(self, outcome: Result | Exception) -> None:
        self.outcome, self._flowing = outcome, None
        self._stop_timers()

    def _stop_timers(self) -> None:
        for timer in (self._deadline, self._unread):
            if timer:
                timer.cancel()
