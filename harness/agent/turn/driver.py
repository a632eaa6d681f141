"""The I/O of one turn: it carries events from the runtime to the state machine, and the machine's effects back."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.adapter import LifecycleData, Runtime, TurnOptions
from harness.agent.answers import Answer, ApprovalAnswer
from harness.agent.holding import SessionHold
from harness.agent.ids import escape_id, unescape_id
from harness.agent.parts import AbortPart, ErrorPart
from harness.agent.states import ContinueState, TurnSettings
from harness.agent.telemetry.callbacks import Observers
from harness.agent.tools.toolbox import Toolbox
from harness.agent.turn.calls import RunTool
from harness.agent.turn.machine import TurnMachine
from harness.agent.turn.tool_runner import ToolRunner
from harness.errors import ProtocolError, TurnAbortedError
from harness.protocol.events import Error, Event, ToolResult
from harness.sandbox.contract import Sandbox

FAILURE_SECONDS = 1  # how long a failed turn waits for its host tools before it cancels them
MOST_WAITING_PARTS = 10_000

logger = logging.getLogger("harness.agent")


@dataclass(frozen=True)
class Place:
    """Where a session's turns run."""

    session_id: str
    harness_id: str
    runtime: Runtime
    sandbox: Sandbox
    work_dir: str
    hold: SessionHold


@dataclass(frozen=True)
class TurnPlan:
    """What a turn is run with."""

    options: TurnOptions
    toolbox: Toolbox
    tools_context: Mapping[str, Any] = field(repr=False)
    prompt: Sequence[str] = ()


class TurnDriver:
    def __init__(
        self, place: Place, plan: TurnPlan, saved: ContinueState | None = None, *, rerun: bool = False
    ) -> None:
        self.place, self.plan = place, plan
        self.machine = TurnMachine(plan.toolbox, place.work_dir, saved)
        self.events: deque[Event] = deque()
        """Received, and not yet fed. There is one such queue for all slices (AX-03)."""
        self.tools = ToolRunner(self.machine.calls, place.sandbox, place.work_dir, plan.tools_context, self._changed)
        self.audience = Observers()
        self.over = False
        """Whether the session is free for another prompt."""
        self.aborted: TurnAbortedError | None = None
        self._connected = False
        self._busy = asyncio.Lock()
        self._waiting: asyncio.Timeout | None = None
        self._starting = False
        self._saving = False
        self._restored = saved is not None
        self._answered: set[str] = set()
        self._unclaimed = set() if rerun else self._pending_ids()
        if saved:
            self.tools.take_over(place.session_id)

    async def start(self, prepare: Callable[[], Awaitable[TurnPlan]]) -> None:
        async def send() -> None:
            self.plan = plan = await prepare()
            self.machine.calls.toolbox, self.tools.contexts = plan.toolbox, plan.tools_context
            self.machine.progress.raw_events = plan.options.raw_events
            await self.place.hold.take()
            await self.place.runtime.start_turn(plan.prompt, plan.options)

        await self._connect(send)

    async def resume(self, answers: Sequence[Answer]) -> None:
        answered = {each.approval_id if isinstance(each, ApprovalAnswer) else each.tool_call_id for each in answers}
        claims = self._unclaimed & answered
        self._unclaimed -= claims

        async def take_up() -> None:
            await self.place.hold.take(sorted(claims), self.machine.progress.run_id)
            if not self._connected:
                await self.place.runtime.continue_turn(self.plan.options)

        if (claims or not self._connected) and not self.machine.progress.ended:
            await self._connect(take_up)
        if not self.machine.progress.ended:
            self.machine.answer(answers)
            self._carry_out()

    async def receive(self) -> None:
        """Wait for events. Like the other waits, it returns early if something else needs the reader."""

        async def read() -> None:
            if self.events or self.machine.progress.ended:
                return  # another reader got here first
            self.events.extend(await self.place.runtime.receive())
            if not self.events:
                raise ProtocolError("The runtime ended its events without a finish (AX-05)")
            if self._restored:
                # A replay can show that a call was settled long ago, by another host or by the runtime giving up.
                results = (event for event in self.events if type(event) is ToolResult and not event.preliminary)
                self._answered = {escape_id(result.tool_call_id) for result in results}

        await self._wait(read)

    async def wait_for_tools(self) -> None:
        await self._wait(self.tools.wait)

    async def feed(self) -> None:
        event = self.events.popleft()
        try:
            self.machine.feed(event)
        except Exception as error:
            await self.fail(error, tell_runtime=not isinstance(event, Error))
        self._carry_out()

    def wake(self) -> None:
        # A deadline that is moved to now interrupts a wait with no extra task, and it is told apart from a cancel.
        if self._waiting and not self._waiting.expired() and (self.over or not self._starting):
            self._waiting.reschedule(0)

    def abort(self, error: TurnAbortedError, *, tell_runtime: bool = True) -> None:
        if self.over:
            return
        self.over = True
        self.audience.tell_listeners("on_error", error)
        if not self.machine.progress.ended:
            self.aborted = error
            self._end(AbortPart(error.reason), tell_runtime)

    async def fail(self, error: Exception, *, tell_runtime: bool = True) -> None:
        try:
            await self.tools.wait(FAILURE_SECONDS)
        finally:
            if not self.machine.progress.ended:
                self._end(ErrorPart(error), tell_runtime)

    async def close(self) -> None:
        """Wait until nothing of a turn that is over still runs."""
        async with self._busy:
            await self.tools.close()

    async def freeze(self, tool_seconds: float | None) -> None:
        """Come to rest between two frames, so that the turn can be saved."""
        self._saving = True
        self.wake()
        async with self._busy:
            # An adapter may make several events of one frame, and a cursor cannot point between them.
            while self.events and self.events[0].seq <= self.machine.cursor and not self.machine.progress.ended:
                await self.feed()
            await self.tools.wait(tool_seconds)
        self.tools.hand_over(self.place.session_id)

    def save(self, data: LifecycleData) -> ContinueState:
        options, calls = self.plan.options, self.machine.calls
        return ContinueState(
            harness_id=self.place.harness_id,
            data=data,
            pending_tool_approvals=list(calls.approvals.values()) or None,
            pending_tool_results=list(calls.results.values()) or None,
            turn_settings=TurnSettings(
                model=options.model,
                instructions=options.instructions,
                skills=list(options.skills),
                tools=list(options.tools),
            ),
            progress=self.machine.snapshot(),
        )

    def _pending_ids(self) -> set[str]:
        """The ids that wait for the caller's answer, as far as no other turn can be taken for theirs."""
        calls = self.machine.calls
        if self.machine.progress.run_id:
            return {*calls.approvals, *calls.asked}
        return {id for id, approval in calls.approvals.items() if approval.kind == "custom"}  # these are random

    async def _connect(self, action: Callable[[], Awaitable[None]]) -> None:
        self._starting = True
        try:
            await self._wait(action)
        finally:
            self._starting = False
        self._connected = True

    async def _wait(self, action: Callable[[], Awaitable[None]]) -> None:
        async with self._busy:
            scope = self._waiting = asyncio.timeout(None)
            try:
                async with scope:
                    await action()
            except Exception as error:
                self._waiting = None
                if not (scope.expired() and isinstance(error, TimeoutError)):
                    await self.fail(error, tell_runtime=not self._starting)
            finally:
                self._waiting = None

    def _changed(self) -> None:
        """A host tool has yielded or returned."""
        self._carry_out()
        if len(self.machine.parts) > MOST_WAITING_PARTS and getattr(self.machine.parts[-1], "preliminary", None):
            self.machine.parts.pop()  # nobody is reading, and a later value takes its place
        if self.machine.parts:
            self.wake()

    def _carry_out(self) -> None:
        effects, runtime = self.machine.calls.effects, self.place.runtime
        if not (effects and self._connected):
            return
        todo, effects[:] = effects[:], ()
        try:
            for effect in todo:
                if isinstance(effect, RunTool):
                    if effect.call.tool_call_id not in self._answered:
                        self.tools.start(effect.call, self.audience)
                elif isinstance(effect, ApprovalAnswer):
                    runtime.submit_approval(unescape_id(effect.approval_id), effect.approved, effect.reason)
                elif not self._saving:  # if so, the state has the result, and it is submitted on resume
                    call_id, done = unescape_id(effect.tool_call_id), effect.result
                    runtime.submit_tool_result(
                        call_id, done.output, is_error=bool(done.is_error), part=done.tool_result
                    )
        except Exception as error:
            self._end(ErrorPart(error), tell_runtime=True)

    def _end(self, last: ErrorPart | AbortPart, tell_runtime: bool) -> None:
        self.machine.end(last)
        self.events.clear()
        self.tools.cancel()
        self.wake()
        if tell_runtime:
            try:
                self.place.runtime.abort()
            except Exception:
                logger.warning("Could not tell the runtime to abort its turn", exc_info=True)
