"""A session: one sandbox, one runtime and one conversation."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Generic, Literal, Unpack

from harness._util.asyncs import uninterrupted
from harness.agent.answers import Answer, AnswerLike, read_answers
from harness.agent.messages import Prompt, answers_in, prompt_texts
from harness.agent.output import OutputT
from harness.agent.parts import ApprovalRequestPart, ToolCallPart
from harness.agent.results import Result
from harness.agent.states import ContinueState, ResumeState
from harness.agent.stream import Stream
from harness.agent.turn.driver import Place, TurnDriver, TurnPlan
from harness.agent.turn.planning import CallOptions, Planner
from harness.agent.turn.reader import ReaderOptions, TurnReader
from harness.errors import SessionStateError, SettingsError, TurnAbortedError
from harness.sandbox.contract import NetworkSandbox, Sandbox

TOOL_SECONDS = 5.0

Status = Literal["active", "detached", "stopped", "destroyed"]
TurnState = Literal["idle", "running", "awaiting-approval", "awaiting-tool-result", "suspended"]
_Ending = Callable[[NetworkSandbox], Awaitable[None]]

logger = logging.getLogger("harness.agent")


class Session(Generic[OutputT]):
    """Made by `HarnessAgent.create_session`. One turn runs at a time."""

    def __init__(
        self, place: Place, planner: Planner, sandbox: Sandbox, *, owned: bool, is_resume: bool, turn: TurnDriver | None
    ) -> None:
        self.id = place.session_id
        self.work_dir = place.work_dir
        self.sandbox = sandbox
        self.is_resume = is_resume
        self.status: Status = "active"
        self.saved_state: ResumeState | None = None
        """What `detach`, `stop` or `suspend_turn` saved. It is here even if that call was cancelled."""
        self._place, self._planner, self._turn = place, planner, turn
        self._owned = sandbox if owned and isinstance(sandbox, NetworkSandbox) else None
        self._slice: TurnReader | None = None
        self._loop = asyncio.get_running_loop()

    def __repr__(self) -> str:
        return f"Session(id={self.id!r}, status={self.status!r}, turn_state={self.turn_state!r})"

    @property
    def turn_state(self) -> TurnState:
        if not (turn := self._unfinished):
            return "idle"
        if (running := self._running) and not (running.left and turn.machine.calls.waiting):
            return "running"
        if turn.machine.calls.approvals:
            return "awaiting-approval"
        return "awaiting-tool-result" if turn.machine.calls.asked else "suspended"

    def has_unfinished_turn(self) -> bool:
        return self._unfinished is not None

    @property
    def pending_approvals(self) -> list[ApprovalRequestPart]:
        return turn.machine.calls.pending_approvals() if (turn := self._unfinished) else []

    @property
    def pending_tool_calls(self) -> list[ToolCallPart]:
        return turn.machine.calls.pending_calls() if (turn := self._unfinished) else []

    # Turns

    def stream(
        self,
        prompt: Prompt | None = None,
        *,
        messages: Prompt | None = None,
        options: Any = None,
        **call: Unpack[CallOptions],
    ) -> Stream[OutputT]:
        """Run a turn. A list of messages that ends in a tool message with answers continues a paused one."""
        given = messages if prompt is None else prompt
        if given is None or (prompt is not None and messages is not None):
            raise SettingsError("Give a prompt or messages, and not both")
        if answers := answers_in(given):
            return self.continue_stream(*answers, **call)
        if not self._planner.prepare_call:
            prompt_texts(given)  # a prompt that cannot be sent is refused before the session is touched
        settings, options = self._planner.slice_options(call), self._planner.check_options(options)
        return Stream(lambda: self._begin(given, options, settings), self._planner.output)

    def continue_stream(
        self,
        *answers: AnswerLike | Iterable[AnswerLike],
        tool_approval_continuations: Iterable[AnswerLike] = (),
        tool_result_continuations: Iterable[AnswerLike] = (),
        **call: Unpack[CallOptions],
    ) -> Stream[OutputT]:
        """Take an unfinished turn further. Everything that is pending needs an answer."""
        if unknown := call.keys() - CallOptions.__optional_keys__:
            raise SettingsError(f"There is no argument named {min(unknown)!r}; answers are passed by position")
        read = read_answers([*answers, *tool_approval_continuations, *tool_result_continuations])
        settings = self._planner.slice_options(call)
        return Stream(lambda: self._continue(read, settings), self._planner.output)

    async def generate(
        self,
        prompt: Prompt | None = None,
        *,
        messages: Prompt | None = None,
        options: Any = None,
        **call: Unpack[CallOptions],
    ) -> Result[OutputT]:
        """`stream`, read to its end. Cancelling it aborts the turn."""
        return await _drain(self.stream(prompt, messages=messages, options=options, **call))

    async def continue_generate(
        self,
        *answers: AnswerLike | Iterable[AnswerLike],
        tool_approval_continuations: Iterable[AnswerLike] = (),
        tool_result_continuations: Iterable[AnswerLike] = (),
        **call: Unpack[CallOptions],
    ) -> Result[OutputT]:
        stream = self.continue_stream(*answers, [*tool_approval_continuations, *tool_result_continuations], **call)
        return await _drain(stream)

    def abort(self, reason: str | None = None) -> None:
        """Give up the unfinished turn, if there is one. The session is idle at once."""
        if self._turn and self.status == "active":
            self._turn.abort(TurnAbortedError(reason))

    async def steer(self, text: str) -> None:
        """Add a user message to the running turn. Returns when the runtime has accepted it."""
        self._require_active()
        if self.turn_state != "running":
            raise SessionStateError(f"Only a running turn can be steered, and session {self.id!r} is {self.turn_state}")
        await self._place.runtime.steer(text)

    async def compact(self, custom_instructions: str | None = None) -> None:
        """Ask the runtime to shorten its conversation. A `compaction` call shows in this turn or the next."""
        self._require_active()
        await self._place.runtime.compact(custom_instructions)

    # Endings. Each goes on to its end if its caller is cancelled. In a session that has lost, each only lets go.

    async def detach(self, *, tool_timeout: float | None = TOOL_SECONDS) -> ResumeState:
        """Leave the sandbox and the runtime running. Running host tools get `tool_timeout` seconds to finish."""
        return await self._leave("detached", tool_timeout)

    async def stop(self, *, tool_timeout: float | None = TOOL_SECONDS) -> ResumeState:
        """Save the conversation, and stop the runtime and the sandbox."""
        return await self._leave("stopped", tool_timeout)

    async def suspend_turn(self, *, tool_timeout: float | None = TOOL_SECONDS) -> ContinueState:
        """`detach`, for a session with an unfinished turn."""
        self._require_active()
        if not self._unfinished:
            raise SessionStateError(f"Session {self.id!r} has no unfinished turn to suspend")
        state = (await self._leave("detached", tool_timeout)).continue_from
        assert state is not None
        return state

    async def destroy(self) -> None:
        """End the runtime and delete the sandbox. Failures are logged. Does nothing once the session has ended."""
        await self._discard(lambda sandbox: sandbox.destroy())

    async def leave(self) -> None:
        """What the end of an `async with` block does: `destroy`, but a sandbox that was stopped or kept stays."""
        await self._discard(lambda sandbox: sandbox.leave())

    async def _discard(self, end_sandbox: _Ending) -> None:
        if self.status != "active":
            return
        self.status = "destroyed"
        hold, runtime = self._place.hold, self._place.runtime

        async def end_runtime() -> None:
            await (runtime.detach() if await hold.is_lost() else runtime.destroy())

        steps = [end_runtime, lambda: self._end_sandbox(end_sandbox)]
        if self._turn:
            self._turn.abort(TurnAbortedError("its session was destroyed"), tell_runtime=False)
            steps.insert(0, self._turn.close)
        await uninterrupted(clean_up(self.id, *steps))

    async def _end_sandbox(self, end: _Ending) -> None:
        if owned := self._owned:
            hold = self._place.hold
            await (hold.let_go(owned) if await hold.is_lost() else end(owned))

    @property
    def _unfinished(self) -> TurnDriver | None:
        return self._turn if self._turn and not self._turn.over else None

    @property
    def _running(self) -> TurnReader | None:
        return self._slice if self._unfinished and self._slice and self._slice.outcome is None else None

    def _require_active(self) -> None:
        if self.status != "active":
            raise SessionStateError(f"Session {self.id!r} is {self.status}; create or resume another")
        if asyncio.get_running_loop() is not self._loop:
            raise SessionStateError(
                f"Session {self.id!r} belongs to another event loop. To use it in more than one asyncio.run(), "
                "detach it in each and resume it in the next."
            )

    def _begin(self, prompt: Prompt, options: Any, settings: ReaderOptions) -> tuple[TurnReader, Awaitable[None]]:
        self._require_active()
        if (running := self._running) and running.left:
            self.abort("its stream was left for a new prompt")
        if self._unfinished:
            remedy = "wait for it" if self._running else "continue it"
            raise SessionStateError(f"Session {self.id!r} has a turn that is {self.turn_state}; {remedy} or abort it")
        previous = self._turn

        async def prepare() -> TurnPlan:
            if previous:
                await previous.close()
            return await self._planner.new_turn(prompt, options)

        turn = self._turn = TurnDriver(self._place, self._planner.base)
        self._slice = TurnReader(turn, settings)
        return self._slice, self._slice.open(turn.start(prepare), continuing=False)

    def _continue(self, answers: Sequence[Answer], settings: ReaderOptions) -> tuple[TurnReader, Awaitable[None]]:
        self._require_active()
        if not (turn := self._unfinished):
            raise SessionStateError(f"Session {self.id!r} has no unfinished turn to continue")
        if (running := self._running) and not running.left:
            raise SessionStateError(f"Session {self.id!r} has a turn that is running; wait for it or abort it")
        checked = turn.machine.calls.check(answers)
        farewell = running and running.cut()

        async def resume() -> None:
            if farewell:
                await farewell
            await turn.resume(checked)

        self._slice = TurnReader(turn, settings)
        return self._slice, self._slice.open(resume(), continuing=True)

    async def _leave(self, status: Literal["detached", "stopped"], tool_timeout: float | None) -> ResumeState:
        self._require_active()
        self.status = status
        turn, unfinished, runtime = self._turn, self._unfinished, self._place.runtime
        farewell = running.cut() if (running := self._running) else None

        async def end_sandbox(end: _Ending) -> None:
            await clean_up(self.id, lambda: self._end_sandbox(end))

        async def save() -> ResumeState:
            try:
                if turn:
                    await (turn.freeze(tool_timeout) if unfinished else turn.close())
                if farewell:
                    await farewell
                stops = status == "stopped" and not await self._place.hold.is_lost()
                data = await (runtime.stop if stops else runtime.detach)(
                    unfinished.machine.cursor if unfinished else None
                )
            except BaseException:
                # With no state to come back to, nothing is left running. The files stay.
                await end_sandbox(lambda sandbox: sandbox.stop())
                raise
            incarnation = self.sandbox.incarnation if isinstance(self.sandbox, NetworkSandbox) else None
            self.saved_state = ResumeState(
                harness_id=self._place.harness_id,
                data=data,
                sandbox_incarnation=incarnation,
                continue_from=unfinished
                and unfinished.save(data).model_copy(update={"sandbox_incarnation": incarnation}),
            )
            await end_sandbox(lambda sandbox: sandbox.stop() if stops else sandbox.detach())
            return self.saved_state

        return await uninterrupted(save())


async def _drain(stream: Stream[OutputT]) -> Result[OutputT]:
    """As in the AI SDK, a generated result has the finish reason of its last step."""
    result = await stream.result()
    if result.steps and (last := result.steps[-1]).finish_reason != result.finish_reason:
        return replace(result, finish_reason=last.finish_reason, raw_finish_reason=last.raw_finish_reason)
    return result


async def clean_up(session_id: str, *steps: Callable[[], Awaitable[None]]) -> None:
    """Take every step, and log the ones that fail (AX-11)."""
    for step in steps:
        try:
            await step()
        except Exception as error:
            logger.warning("Cleaning up session %r failed: %s", session_id, error)
