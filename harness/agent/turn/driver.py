"""The I/O of one turn: it carries events from the runtime to the machine, and the machine's effects back.

The driver has no task of its own and knows no reader. It moves when someone calls `advance`, and keeps its parts until
someone takes them, which is how a slow reader holds the runtime back. `lifecycle.py` has its phases.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from harness._util.json_values import JsonObject
from harness.adapter import LifecycleData, Runtime
from harness.agent import parts
from harness.agent.answers import Answer, ApprovalAnswer, answered_id
from harness.agent.ids import escape_id, unescape_id
from harness.agent.ownership import SessionOwnership
from harness.agent.states import ContinueState, TurnSettings
from harness.agent.telemetry.callbacks import Observers
from harness.agent.turn import notes
from harness.agent.turn.calls import Effect, RunTool, SubmitResult
from harness.agent.turn.deciding import Decider
from harness.agent.turn.lifecycle import TRANSITIONS, TurnPhase, TurnTrigger
from harness.agent.turn.machine import TurnMachine
from harness.agent.turn.note_writer import NoteWriter
from harness.agent.turn.planning import TurnPlan
from harness.agent.turn.tool_runner import ToolRunner
from harness.errors import HarnessError, ProtocolError, SessionStateError, TurnAbortedError, TurnLostError
from harness.protocol.events import ContextUsage, Delta, Error, Event, Finish, FinishStep, HostNote, Raw, ToolResult
from harness.sandbox.contract import Sandbox

FAILURE_SECONDS = 1  # how long a failed turn waits for its host tools before it cancels them

_CONNECTED = (TurnPhase.RUNNING, TurnPhase.CLAIMING, TurnPhase.SUSPENDING)
_UNINTERRUPTIBLE = (TurnPhase.CONNECTING, TurnPhase.CLAIMING)
_LAST_PARTS = (parts.FinishPart, parts.ErrorPart, parts.AbortPart)

_Action = Callable[[], Awaitable[None]]

logger = logging.getLogger("harness.agent")


class SessionResources(NamedTuple):
    """What all the turns of a session share. `sandbox` is the view that host tools get."""

    session_id: str
    harness_id: str
    runtime: Runtime
    sandbox: Sandbox
    work_dir: str
    ownership: SessionOwnership


class LogEnd(NamedTuple):
    """The requests that were waiting after the log's latest note."""

    pending_ids: set[str]
    last_note: int


class _Failure(NamedTuple):
    error: Exception
    abort_runtime: bool


class TurnDriver:
    """Runs one turn: a new one, or the one in `saved`.

    Attributes:
        turn_id: The turn's id in the runtime's log, if it has one.
        is_rerun: Whether it may run a lost turn again, and repeat an answer.
        own_last_part: The last part, if this driver failed or aborted the turn.
    """

    def __init__(
        self, resources: SessionResources, plan: TurnPlan, saved: ContinueState | None = None, *, rerun: bool = False
    ) -> None:
        self.session_id = resources.session_id
        self.harness_id = resources.harness_id
        self.plan = plan
        self.abort_error: TurnAbortedError | None = None
        self.own_last_part: parts.ErrorPart | parts.AbortPart | None = None
        self._runtime = resources.runtime
        self._log = resources.runtime.log
        self.turn_id = self._log.turn_id if self._log and saved else None
        self._ownership = resources.ownership
        self._machine = TurnMachine(plan.toolbox, resources.work_dir, saved)
        self._calls = self._machine.calls
        self._notes = NoteWriter(self._log, self._machine)
        self._tools = ToolRunner(self._calls, resources.sandbox, resources.work_dir, self._on_tool_progress)
        self._decider = Decider(self._calls)
        self._phase = TurnPhase.ENDED if self._machine.has_ended else TurnPhase.DISCONNECTED
        self._observers = Observers()
        # Received, and not yet fed to the machine. What is here at a pause is kept for the next call (AX-03).
        self._events: deque[Event] = deque()
        # One task at a time waits for the runtime or the tools, in a scope that `interrupt` can end.
        self._wait_lock = asyncio.Lock()
        self._connecting = asyncio.Lock()
        self._wait_scope: asyncio.Timeout | None = None
        self._failure: _Failure | None = None
        self._is_restored = saved is not None
        self.is_rerun = rerun
        self._is_in_charge = asyncio.Event()  # clear while the machine replays
        # An event that a replay left undecided, and that is first in `_events` again.
        self._undecided_event: Event | None = None
        # Calls whose results are in the replay of a restored turn. Their tools are not run again.
        self._replayed_results: set[str] = set()
        # Requests from the saved state, which another session from that state may answer too.
        self._unclaimed_ids = set() if rerun else self._calls.claimable_ids()
        if saved:
            self._tools.adopt(self.session_id)

    # What the turn is doing

    @property
    def is_closed(self) -> bool:
        """Whether the session is free for another prompt."""
        return self._phase is TurnPhase.CLOSED

    @property
    def is_disconnected(self) -> bool:
        """Whether the turn was restored, and has not been continued."""
        return self._is_restored and self._phase in (TurnPhase.DISCONNECTED, TurnPhase.CONNECTING)

    @property
    def is_replaying(self) -> bool:
        """Whether it has yet to read what other hosts did in the turn."""
        return self._calls.is_replaying

    @property
    def has_begun(self) -> bool:
        """Whether the runtime has been given the turn, by this driver or an earlier one."""
        return self._is_restored or self._phase not in (TurnPhase.DISCONNECTED, TurnPhase.CONNECTING)

    @property
    def is_settled(self) -> bool:
        """Whether it can be saved as it is: it is not connecting, and has fed no frame in part."""
        return not (self._connecting.locked() or self._is_in_frame)

    @property
    def _is_in_frame(self) -> bool:
        if not self._events or self._events[0] is self._undecided_event:
            return False
        return self._events[0].seq <= self.cursor and not self._machine.has_ended

    @property
    def has_ended_here(self) -> bool:
        """Whether there is an `own_last_part`."""
        return self.own_last_part is not None

    @property
    def needs_answers(self) -> bool:
        """Whether an approval or a tool call waits for the caller."""
        return self._calls.needs_answers

    @property
    def is_paused(self) -> bool:
        """Whether nothing more can happen until the caller answers."""
        return self._machine.should_pause and not self._tools.is_busy and not self._machine.has_open_step

    @property
    def has_more_work(self) -> bool:
        """Whether the next event has arrived, and shows that the step which just ended was not the last."""
        if self._machine.should_pause or not self._events:
            return False
        return type(self._events[0]) not in (Finish, Raw, ContextUsage, HostNote)

    @property
    def can_take_deltas(self) -> bool:
        """Whether nothing has to be decided between two deltas, so that `take_delta` may be used."""
        return self._machine.needs_finish_step and not self._calls.needs_answers

    @property
    def cursor(self) -> int:
        """The `seq` of the last event that was consumed."""
        return self._machine.cursor

    @property
    def model_id(self) -> str | None:
        """The model that the runtime reported, or else the one that was asked for."""
        return self._machine.model_id or self.plan.options.model

    @property
    def output_text(self) -> str:
        """The text of the last step, if the turn has structured output."""
        return self._machine.output_text

    @property
    def unreported_warnings(self) -> list[JsonObject]:
        """The runtime's warnings that no step has carried."""
        return self._machine.unreported_warnings

    def pending_approvals(self) -> list[parts.ApprovalRequestPart]:
        """Return copies of the approval requests that wait for the caller."""
        return self._calls.pending_approvals()

    def pending_calls(self) -> list[parts.ToolCallPart]:
        """Return copies of the tool calls that wait for the caller."""
        return self._calls.pending_calls()

    # Starting and continuing

    async def start(self, make_plan: Callable[[], Awaitable[TurnPlan]], observers: Observers) -> None:
        """Plan a new turn and send its prompt. A failure becomes the turn's last part."""

        async def send_prompt() -> None:
            plan = await make_plan()
            self.plan = plan
            self._machine.configure(plan.toolbox, raw_events=plan.options.raw_events)
            await self._ownership.claim_prompt()
            await self._ownership.acquire()
            await self._runtime.start_turn(plan.prompt, plan.options)
            self.turn_id = self._log.turn_id if self._log else None

        self._observers = observers
        await self._connect(send_prompt)

    def check_answers(self, answers: Sequence[Answer]) -> list[Answer]:
        """Return the answers as `resume` takes them. Raises, with nothing changed, if they will not do."""
        return self._calls.check_answers(answers)

    async def resume(self, answers: Sequence[Answer], observers: Observers, ahead: LogEnd | None) -> None:
        """Reconnect if need be, and send the answers. They are dropped if the turn has ended or been suspended.

        `ahead` is the log's end, which a driver that has read less does not know.
        """
        if self._ownership.is_durable and not self.is_rerun:  # another session may have found them in the log
            self._unclaimed_ids |= self._calls.claimable_ids()
        if ahead and not self.is_rerun:
            self._unclaimed_ids |= ahead.pending_ids
        claims = self._unclaimed_ids & {answered_id(answer) for answer in answers}
        self._unclaimed_ids -= claims
        last_note = ahead.last_note if ahead else self._machine.last_note

        async def claim_and_continue() -> None:
            await self._ownership.claim_answers(sorted(claims), self._machine.run_id, last_note)
            await self._ownership.acquire()
            if self._phase is TurnPhase.CONNECTING:
                await self._runtime.continue_turn(self.plan.options)
                self.turn_id = self._log.turn_id if self._log else None
                await self._notes.find_others()

        self._observers = observers
        if claims or self._phase is not TurnPhase.RUNNING:
            await self._connect(claim_and_continue)
        if self._phase is not TurnPhase.RUNNING:
            return
        if self.is_replaying:
            self._is_in_charge.clear()
            self._notes.add_answers(answers)
        else:
            self._machine.answer(answers)
            self._run_effects()

    async def wait_connected(self) -> None:
        """Wait until the prompt or the continuation that is under way has been sent, or has failed."""
        async with self._connecting:
            pass

    async def wait_logged(self) -> None:
        """Wait until the runtime has the prompt or the answers. A reader must be at work."""
        await self._is_in_charge.wait()
        with suppress(HarnessError):  # the reader gets it too
            if self._log:
                await self._log.status()

    async def _connect(self, action: _Action) -> None:
        async with self._connecting, self._wait_lock:
            if not TRANSITIONS.allows(self._phase, TurnTrigger.CONNECT):
                return
            self._transition(TurnTrigger.CONNECT)
            trigger = TurnTrigger.CONNECT_CANCELLED
            try:
                await self._run_interruptibly(action)
                trigger = TurnTrigger.CONNECT_DONE
            finally:
                if TRANSITIONS.allows(self._phase, trigger):  # not if it failed or was aborted
                    self._transition(trigger)

    # Making and taking parts

    async def advance(self) -> None:
        """Do the next piece of work, which may or may not make a part. `interrupt` makes it return early."""
        if self._machine.should_pause:
            if self._tools.is_busy:
                await self._wait_for(self._tools.wait)
            else:
                self._machine.pause()
                self._run_effects()
        elif self._calls.has_undecided and not (self.is_replaying or self._undecided_event):
            self._undecided_event = self._calls.next_undecided()
            self._events.appendleft(self._undecided_event)
        elif not self._events:
            await self._wait_for(self._receive)
        elif type(self._events[0]) in (FinishStep, Finish) and self._tools.is_busy:
            await self._wait_for(self._tools.wait)
        elif not self.is_replaying and self._decider.holds_back(self._events[0], self.plan.toolbox):
            await self._wait_for(self._decider.wait)
        else:
            await self._feed_next_event()

    def take_part(self) -> parts.Part | None:
        """Take the next part, if one is ready. Taking the last one closes the turn."""
        part = self._machine.take_part()
        if type(part) in _LAST_PARTS:
            self._transition(TurnTrigger.LAST_PART_TAKEN)
        return part

    def take_delta(self, delta_type: str | None) -> parts.DeltaPart | None:
        """The hot path: take the next part if it has arrived and has `delta_type`, that of the part before it."""
        events = self._events
        if events and events[0].type == delta_type and not self._machine.ready_parts:
            event: Delta = events.popleft()  # type: ignore[assignment]
            return self._machine.take_delta(event)
        return None

    def take_step_content(self) -> list[parts.Content]:
        """Take the content of the step whose `finish-step` part was just taken."""
        return self._machine.take_step_content(keep_text=self.plan.options.response_format is not None)

    def mark_pause_reported(self) -> None:
        """Note that the caller has been told what is pending. From then on a continuation must answer all of it."""
        self._calls.mark_reported()
        self._calls.add_note(notes.Paused(kind="waiting"))
        self._run_effects()

    def forget_long_step(self) -> None:
        """Bound what is kept of the open step, as no result will be made of it."""
        self._machine.forget_long_step()

    def interrupt(self) -> None:
        """Make a waiting `advance` return."""
        scope = self._wait_scope
        if scope and not scope.expired() and self._phase not in _UNINTERRUPTIBLE:
            # A deadline that is moved to now ends a wait with no extra task, and it is told apart from a cancel.
            scope.reschedule(0)

    async def _wait_for(self, action: _Action) -> None:
        async with self._wait_lock:
            await self._run_interruptibly(action)

    async def _run_interruptibly(self, action: _Action) -> None:
        """Run `action` under the wait lock. If it raises, the turn fails."""
        scope = asyncio.timeout(None)
        self._wait_scope = scope
        try:
            async with scope:
                await action()
        except Exception as error:
            self._wait_scope = None
            was_interrupted = scope.expired() and isinstance(error, TimeoutError)
            if not was_interrupted:
                # If connecting failed, the runtime has no turn of ours to abort, and it may have another session's.
                is_connecting = self._phase in _UNINTERRUPTIBLE
                goes_on = (is_connecting or isinstance(error, SessionStateError)) and type(error) is not TurnLostError
                if goes_on and self.turn_id and self._log:
                    self._log.leave_turn()
                await self.fail(error, abort_runtime=not is_connecting)
        finally:
            self._wait_scope = None

    async def _receive(self) -> None:
        if self._events or self._machine.has_ended:
            return  # another task got the lock first
        self._events.extend(await self._runtime.receive())
        if not self._events:
            raise ProtocolError("The runtime ended its events without a finish (AX-05)")
        if self._is_restored:
            # A replay can show that a call was settled long ago, by another host or by the runtime giving up.
            results = (event for event in self._events if type(event) is ToolResult and not event.preliminary)
            self._replayed_results = {escape_id(result.tool_call_id) for result in results}

    async def _feed_next_event(self) -> None:
        event = self._events.popleft()
        self._undecided_event = None
        try:
            self._machine.feed(event)
        except Exception as error:
            await self.fail(error, abort_runtime=not isinstance(event, Error))
        else:
            if self._machine.has_ended:
                self._transition(TurnTrigger.LAST_PART_MADE)
        self._run_effects()

    # Effects

    def _on_tool_progress(self) -> None:
        """A host tool has yielded or returned."""
        self._run_effects()
        self._machine.drop_excess_preliminary_result()
        if self._machine.ready_parts:
            self.interrupt()

    def _run_effects(self) -> None:
        if self.is_replaying or self._phase not in _CONNECTED:
            return
        self._is_in_charge.set()
        if not (self._calls.effects or self._calls.new_notes):
            return
        try:
            for note in self._calls.take_notes():
                self._notes.add(note)
            for effect in self._calls.take_effects():
                self._run_effect(effect)
        except Exception as error:
            self._end_with(_Failure(error, abort_runtime=True))

    def _run_effect(self, effect: Effect) -> None:
        if isinstance(effect, RunTool):
            if effect.call.tool_call_id not in self._replayed_results:
                self._start_tool(effect)
        elif isinstance(effect, ApprovalAnswer):
            self._runtime.submit_approval(unescape_id(effect.approval_id), effect.approved, effect.reason)
            self._notes.add(notes.Decided(approval_id=effect.approval_id))
        elif self._phase is TurnPhase.SUSPENDING:  # the result is saved, and submitted on resume
            self._notes.add_result(effect.tool_call_id, effect.result, whole=True)
        else:
            self._submit(effect)

    def _start_tool(self, run: RunTool) -> None:
        number = self._notes.add(notes.Handled(kind="running", tool_call_id=run.call.tool_call_id))
        # Where a state exists, another host may take the turn up, and must find in the log that the tool has run.
        may_run = partial(self._notes.confirm, number) if self._log and self._ownership.has_state else None
        self._tools.start(run, self.plan.tools_context, self._observers, may_run)

    def _submit(self, effect: SubmitResult) -> None:
        call_id, result = effect.tool_call_id, effect.result
        is_noted = self._notes.add_result(call_id, result)
        self._runtime.submit_tool_result(
            unescape_id(call_id), result.output, is_error=bool(result.is_error), part=result.tool_result
        )
        if not is_noted:
            self._notes.add_sent_result(call_id, result)

    # Ending

    def abort(self, error: TurnAbortedError, *, abort_runtime: bool = True) -> None:
        """Close the turn now. Does nothing if it is closed or being saved. A last part that is already made stays."""
        if not TRANSITIONS.allows(self._phase, TurnTrigger.ABORT):
            return
        self._transition(TurnTrigger.ABORT)
        self._observers.notify_listeners("on_error", error)
        if not self._machine.has_ended:
            self.abort_error = error
            self._stop_work(parts.AbortPart(error.reason), abort_runtime)

    def drop(self) -> None:
        """Close a turn that is over, and tell nobody."""
        if TRANSITIONS.allows(self._phase, TurnTrigger.ABORT):
            self._transition(TurnTrigger.ABORT)
            self._tools.cancel()

    async def fail(self, error: Exception, *, abort_runtime: bool = True) -> None:
        """End the turn with an error, after a moment in which its host tools may finish."""
        failure = _Failure(error, abort_runtime)
        self._failure = failure
        try:
            await self._tools.wait(FAILURE_SECONDS)
        finally:
            self._end_with(failure)

    async def wait_closed(self) -> None:
        """Wait until nothing of a closed turn still runs."""
        async with self._wait_lock:
            await self._tools.close()

    def _end_with(self, failure: _Failure) -> None:
        if TRANSITIONS.allows(self._phase, TurnTrigger.LAST_PART_MADE):
            self._transition(TurnTrigger.LAST_PART_MADE)
            self._stop_work(parts.ErrorPart(failure.error), failure.abort_runtime)

    def _stop_work(self, last_part: parts.ErrorPart | parts.AbortPart, abort_runtime: bool) -> None:
        self.own_last_part = last_part
        self._machine.end(last_part)
        self._events.clear()
        self._decider.cancel()
        self._tools.cancel()
        self.interrupt()
        if abort_runtime:
            try:
                if self.turn_id:
                    self._notes.add_end(last_part)
                self._runtime.abort()
            except Exception:
                logger.warning("Could not tell the runtime to abort its turn", exc_info=True)

    # Saving

    async def suspend(self, tool_timeout: float | None) -> None:
        """Stop between two frames, so that the turn can be saved. Tools that outlast `tool_timeout` go on running."""
        self.interrupt()
        async with self._wait_lock:
            self._transition(TurnTrigger.SUSPEND)
            self._decider.cancel()
            await self.finish_frame()
            await self._tools.wait(tool_timeout)
            if self._failure:
                # `fail` is still waiting for the tools. The cursor is past its cause, so the error must be saved.
                self._end_with(self._failure)
            self._transition(TurnTrigger.SUSPEND_DONE)
        self._tools.leave_running(self.session_id)

    async def finish_frame(self) -> None:
        """Feed the rest of a frame. An adapter may make several events of one, and a cursor cannot point between."""
        while self._is_in_frame:
            await self._feed_next_event()

    def to_state(self, data: LifecycleData, sandbox_incarnation: str | None) -> ContinueState:
        """Describe the turn, with the runtime's `data`, so that another driver can continue it."""
        options = self.plan.options
        return ContinueState(
            harness_id=self.harness_id,
            data=data,
            sandbox_incarnation=sandbox_incarnation,
            durable=self._ownership.is_durable or None,
            pending_tool_approvals=self._calls.approvals_to_save(),
            pending_tool_results=self._calls.results_to_save(),
            turn_settings=TurnSettings(
                model=options.model,
                instructions=options.instructions,
                skills=list(options.skills),
                tools=list(options.tools),
            ),
            progress=self._machine.snapshot(),
        )

    def _transition(self, trigger: TurnTrigger) -> None:
        self._phase = TRANSITIONS.next_state(self._phase, trigger)
        if self._phase not in (TurnPhase.RUNNING, TurnPhase.CLAIMING):
            self._is_in_charge.set()
