"""A session's latest turn: who drives it, who reads it, and what it waits for.

The turn has a driver if this session began it, or resumed a state that had not seen its end. A driver moves only while
a call reads it. Until a resumed driver has caught up with the log, a follower says what the turn waits for.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Literal

from harness.agent.answers import Answer, answered_id
from harness.agent.messages import Prompt
from harness.agent.parts import ApprovalRequestPart, ToolCallPart
from harness.agent.stream import StartedCall
from harness.agent.turn.driver import LogEnd, SessionResources, TurnDriver
from harness.agent.turn.follower import TurnFollower
from harness.agent.turn.planning import CallPlan, Planner, TurnPlan
from harness.agent.turn.reader import TurnReader
from harness.errors import SessionStateError, TurnAbortedError

TurnState = Literal["idle", "running", "awaiting-approval", "awaiting-tool-result", "suspended"]

logger = logging.getLogger("harness.agent")


class SessionTurns:
    """Begins and continues the turns of one session, one at a time.

    Attributes:
        driver: The driver of the latest turn, which may be over.
    """

    def __init__(self, resources: SessionResources, planner: Planner) -> None:
        self.driver: TurnDriver | None = None
        self._id = resources.session_id
        self._resources = resources
        self._planner = planner
        self._reader: TurnReader | None = None  # of the latest call, which may be over
        self._background: asyncio.Task[None] | None = None
        self._follower: TurnFollower | None = None
        self._outdated_ids: set[str] = set()

    # What the turn is doing

    @property
    def unfinished(self) -> TurnDriver | None:
        """The driver, unless its turn is over."""
        return self.driver if self.driver and not self.driver.is_closed else None

    @property
    def active_reader(self) -> TurnReader | None:
        """The reader of a call that has not ended."""
        if self.unfinished and self._reader and self._reader.outcome is None:
            return self._reader
        return None

    @property
    def state(self) -> TurnState:
        """What `Session.turn_state` gives."""
        turn = self.unfinished
        if turn is None:
            return "idle"
        if reader := self.active_reader:
            stopped_at_a_request = reader.is_unattended and turn.needs_answers
            if not stopped_at_a_request:
                return "running"
        if self.pending_approvals():
            return "awaiting-approval"
        if self.pending_calls():
            return "awaiting-tool-result"
        ahead = self._ahead
        return "running" if ahead and ahead.is_attended and not ahead.last_part else "suspended"

    def pending_approvals(self) -> list[ApprovalRequestPart]:
        """Return the approval requests that the unfinished turn waits for."""
        if ahead := self._ahead:
            return ahead.calls.pending_approvals()
        return self.unfinished.pending_approvals() if self.unfinished else []

    def pending_calls(self) -> list[ToolCallPart]:
        """Return the calls that it wants results for. A tool that another live process runs is not among them."""
        if ahead := self._ahead:
            others_run = ahead.is_attended and not (ahead.last_part or self._resources.ownership.has_run_turn)
            return ahead.calls.calls_left_to_caller() if others_run else ahead.calls.pending_calls()
        return self.unfinished.pending_calls() if self.unfinished else []

    @property
    def _ahead(self) -> TurnFollower | None:
        """The follower, while it knows more of the unfinished turn than the driver does."""
        turn = self.unfinished
        return self._follower if turn and (turn.is_disconnected or turn.is_replaying) else None

    # Taking a turn up

    def restore(self, driver: TurnDriver, follower: TurnFollower | None, outdated_ids: set[str]) -> None:
        """Take a turn from a state or from the log. `outdated_ids` were pending in a turn that it has followed."""
        self.driver = driver
        self._follower = follower
        self._outdated_ids = outdated_ids

    def drop_resumed_turn(self) -> None:
        """Forget a turn that is over, and that this session has not continued."""
        if self.driver and self.driver.is_disconnected:
            self.driver.drop()

    def drop_ended_turn(self) -> None:
        """Forget a turn that the log shows to be over, unless a call has yet to read the rest of it."""
        turn = self.driver
        if turn and not self.active_reader and (turn.is_disconnected or turn.needs_answers):
            turn.drop()

    # Calls. They are not async, so that no other call can come between the checks and the change.

    def start_turn(self, prompt: Prompt, options: object, plan: CallPlan) -> StartedCall:
        """Begin a turn. Raises if there is an unfinished one, and once if the last one was lost."""
        reader = self.active_reader
        ahead = self._ahead
        if reader and reader.is_unattended and self.driver:
            self.driver.abort(TurnAbortedError("its stream was left for a new prompt"))
        elif ahead and ahead.last_part and not reader:
            self.drop_resumed_turn()
            if ahead.lost_error:
                raise ahead.lost_error
        if self.unfinished:
            remedy = "wait for it" if self.state == "running" else "continue it"
            raise SessionStateError(f"Session {self._id!r} has a turn that is {self.state}; {remedy} or abort it")
        previous = self.driver

        async def make_plan() -> TurnPlan:
            if previous:
                await previous.wait_closed()
            return await self._planner.plan_new_turn(prompt, options)

        turn = TurnDriver(self._resources, self._planner.base)
        self.restore(turn, None, set())
        self._reader = TurnReader(turn, plan)
        return self._reader, self._reader.open(turn.start(make_plan, plan.observers), continuing=False)

    def continue_turn(self, answers: Sequence[Answer], plan: CallPlan, *, checks_answers: bool = True) -> StartedCall:
        """Take the unfinished turn further. Raises, with nothing changed, if it cannot go on with `answers`."""
        turn = self.unfinished
        if turn is None:
            raise SessionStateError(f"Session {self._id!r} has no unfinished turn to continue")
        reader = self.active_reader
        may_replace = reader and (reader.is_unattended or (reader.is_in_background and answers))
        if reader and not may_replace:
            raise SessionStateError(f"Session {self._id!r} has a turn that is running; wait for it or abort it")
        ahead = self._ahead
        log_end = LogEnd(ahead.calls.pending_ids(), ahead.last_note) if ahead else None
        if ahead:
            if not turn.is_rerun:
                self._refuse_outdated(answers, ahead)
            checked = ahead.calls.check_answers(answers)
        else:
            checked = turn.check_answers(answers) if checks_answers else []
        end_callbacks = reader.end_early() if reader else None

        async def resume() -> None:
            if end_callbacks:
                await end_callbacks
            await turn.resume(checked, plan.observers, log_end)

        self._reader = TurnReader(turn, plan)
        return self._reader, self._reader.open(resume(), continuing=True)

    def _refuse_outdated(self, answers: Sequence[Answer], ahead: TurnFollower) -> None:
        """An answer to a request that is over must not take the turn over, or pass for one to a later request."""
        ids = {answered_id(answer) for answer in answers}
        refused = ids & self._outdated_ids
        if not (refused or ids & ahead.calls.pending_ids() or ahead.is_lost):
            refused = ids
        if refused:
            raise self._resources.ownership.refuse_answer(min(refused))

    # Calls with no reader

    def background_plan(self, plan: CallPlan) -> CallPlan:
        """The plan for a call that nobody reads. A stop condition only ends a call, so it has none."""
        return replace(plan, stop_when=(), output=None, in_background=True)

    def run_in_background(self, call: StartedCall) -> Callable[[], Awaitable[None]]:
        """Read a call in a task of its own. What is returned waits until it has begun, or raises why it cannot."""
        reader, opening = call
        turn = self.driver
        assert turn
        opened: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

        async def run() -> None:
            try:
                await opening
            finally:
                opened.set_result(not turn.has_ended_here)
            await reader.read_in_background()
            error = reader.outcome
            if opened.result() and isinstance(error, Exception) and not isinstance(error, TurnAbortedError):
                logger.warning("A turn of session %r failed: %s", self._id, error)

        async def begun() -> None:
            if await asyncio.shield(opened):
                await turn.wait_logged()
                return
            await asyncio.wait([task])
            if isinstance(reader.outcome, Exception):
                raise reader.outcome

        task = self._background = asyncio.create_task(run(), name=f"harness turn of {self._id}")
        return begun

    async def wait_for_background(self) -> None:
        """Wait for the end of the call that runs with no reader, if there is one."""
        if self._background and self._background is not asyncio.current_task():
            await asyncio.wait([self._background])
