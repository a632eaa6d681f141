"""A session: one sandbox, one runtime and one conversation."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Generic, Literal, Unpack

from harness.agent.answers import Answer, AnswerLike, read_answers
from harness.agent.following import Following
from harness.agent.messages import Prompt, answers_in
from harness.agent.output import OutputT
from harness.agent.parts import ApprovalRequestPart, ToolCallPart
from harness.agent.results import Result
from harness.agent.saving import SandboxEnding, SessionSaver
from harness.agent.states import ContinueState, ResumeState
from harness.agent.stream import StartedCall, Stream
from harness.agent.turn.driver import SessionResources
from harness.agent.turn.planning import CallOptions, CallPlan, Planner
from harness.agent.turns import SessionTurns
from harness.agent.turns import TurnState as TurnState
from harness.agent.watch import Watch
from harness.errors import SessionStateError, SettingsError, TurnAbortedError
from harness.sandbox.contract import Sandbox

TOOL_SECONDS = 5.0  # how long saving waits for running host tools, by default

Status = Literal["active", "detached", "stopped", "destroyed"]


class Session(Generic[OutputT]):
    """One conversation with an agent, in one sandbox. Made by `HarnessAgent.create_session`.

    One turn runs at a time, in the event loop that made the session.

    `detach`, `suspend_turn`, `stop` and `destroy` each end this object, and run to their end even if their caller is
    cancelled. If another session from the same saved state has taken over, they only disconnect from the runtime and
    the sandbox. A sandbox that was passed as `sandbox_session` is never stopped or deleted.

    Attributes:
        id: The `session_id` with which to resume it.
        work_dir: The agent's working directory in the sandbox, as an absolute path.
        sandbox: The sandbox that it runs in.
        is_resume: Whether it was made from a saved state.
        status: `active` until it is ended, and then `detached`, `stopped` or `destroyed`.
    """

    def __init__(
        self,
        resources: SessionResources,
        planner: Planner,
        sandbox: Sandbox,
        *,
        manages_sandbox: bool,
        is_resume: bool,
        turns: SessionTurns,
        following: Following,
    ) -> None:
        self.id = resources.session_id
        self.work_dir = resources.work_dir
        self.sandbox = sandbox
        self.is_resume = is_resume
        self.status: Status = "active"
        self._runtime = resources.runtime
        self._ownership = resources.ownership
        self._planner = planner
        self._saver = SessionSaver(resources, turns, following, sandbox, manages_sandbox=manages_sandbox)
        self._turns = turns
        self._following = following
        self._loop = asyncio.get_running_loop()

    def __repr__(self) -> str:
        return f"Session(id={self.id!r}, status={self.status!r}, turn_state={self.turn_state!r})"

    @property
    def saved_state(self) -> ResumeState | None:
        """What `detach`, `stop` or `suspend_turn` saved. It is here even if that call was cancelled."""
        return self._saver.saved_state

    @property
    def turn_state(self) -> TurnState:
        """`idle`, `running`, `awaiting-approval`, `awaiting-tool-result` or `suspended`.

        A new prompt needs `idle`. The last three need `continue_generate`, `continue_stream` or `abort`.
        """
        return self._turns.state

    def has_unfinished_turn(self) -> bool:
        """Return whether a turn is running, paused or suspended, so that `turn_state` is not `idle`."""
        return self._turns.unfinished is not None

    @property
    def pending_approvals(self) -> list[ApprovalRequestPart]:
        """The approval requests that the unfinished turn waits for."""
        return self._turns.pending_approvals()

    @property
    def pending_tool_calls(self) -> list[ToolCallPart]:
        """The tool calls whose results the unfinished turn wants from you."""
        return self._turns.pending_calls()

    # Turns

    def stream(
        self,
        prompt: Prompt | None = None,
        *,
        messages: Prompt | None = None,
        options: object = None,
        **call: Unpack[CallOptions],
    ) -> Stream[OutputT]:
        """Run a turn, and stream its parts. The turn begins when the stream is first read or awaited.

        Args:
            prompt: A string, or a list of the AI SDK's model messages, of which the last user message is sent.
                A list that ends in a tool message with answers continues a paused turn instead.
            messages: Another name for `prompt`.
            options: Passed to the agent's `prepare_call`, after a check against its `call_options_schema`.
            **call: `timeout` in seconds, in place of the agent's, and callbacks that run after the agent's:
                `on_start`, `on_step_start`, `on_tool_execution_start`, `on_tool_execution_end`, `on_step_end`
                and `on_end`.

        Raises:
            SettingsError: An argument cannot be used.
            CapabilityUnsupportedError: The prompt holds a URL, or a part that the adapter cannot take.
            LimitError: The prompt has too many attachments, or they are too large.
            SessionStateError: An approval in the messages matches no request in them. The stream raises this too,
                when it begins, if the session has ended or has an unfinished turn.
        """
        given = messages if prompt is None else prompt
        if given is None or (prompt is not None and messages is not None):
            raise SettingsError("Give a prompt or messages, and not both")
        if answers := answers_in(given):
            return self.continue_stream(*answers, **call)
        self._planner.check_prompt(given)
        plan = self._planner.plan_call(call)
        checked_options = self._planner.check_options(options)
        return Stream(partial(self._start_turn, given, checked_options, plan), self._planner.output)

    def continue_stream(
        self,
        *answers: AnswerLike | Iterable[AnswerLike],
        tool_approval_continuations: Iterable[AnswerLike] = (),
        tool_result_continuations: Iterable[AnswerLike] = (),
        **call: Unpack[CallOptions],
    ) -> Stream[OutputT]:
        """Take the unfinished turn further, and stream its parts.

        Args:
            *answers: One answer for everything that is pending, singly or in lists. Make them with `approve`, `deny`
                and `answer` on the pending parts, or pass the AI SDK's continuation objects as dicts.
            tool_approval_continuations: More answers, under the AI SDK's name for them.
            tool_result_continuations: The same.
            **call: `timeout` and callbacks, as for `stream`.

        Raises:
            SettingsError: An argument cannot be used.
            SessionStateError: Raised by the stream when it begins, if the session has ended, there is no turn to
                continue, or an answer is missing. The turn then goes on waiting.
        """
        if unknown := call.keys() - CallOptions.__optional_keys__:
            raise SettingsError(f"There is no argument named {min(unknown)!r}; answers are passed by position")
        all_answers = read_answers([*answers, *tool_approval_continuations, *tool_result_continuations])
        plan = self._planner.plan_call(call)
        return Stream(partial(self._continue_turn, all_answers, plan), self._planner.output)

    async def generate(
        self,
        prompt: Prompt | None = None,
        *,
        messages: Prompt | None = None,
        options: object = None,
        **call: Unpack[CallOptions],
    ) -> Result[OutputT]:
        """Run a turn until it finishes, pauses or meets a stop condition. Cancelling this aborts the turn.

        Args:
            prompt: A string or a list of messages, as for `stream`.
            messages: Another name for `prompt`.
            options: Passed to the agent's `prepare_call`, after a check against its `call_options_schema`.
            **call: `timeout` and callbacks, as for `stream`.

        Returns:
            What this call got of the turn. If `finished` is false, `continue_generate` takes the turn further.

        Raises:
            SettingsError: An argument cannot be used.
            SessionStateError: The session has ended, has an unfinished turn, or was taken over.
            TurnError: The runtime ended the turn with an error, or the turn was aborted or timed out.
            HarnessError: Another subclass, if the bridge or the sandbox failed or the adapter cannot do what was asked.
        """
        return await _read_result(self.stream(prompt, messages=messages, options=options, **call))

    async def continue_generate(
        self,
        *answers: AnswerLike | Iterable[AnswerLike],
        tool_approval_continuations: Iterable[AnswerLike] = (),
        tool_result_continuations: Iterable[AnswerLike] = (),
        **call: Unpack[CallOptions],
    ) -> Result[OutputT]:
        """Take the unfinished turn further, until it finishes or pauses again. Cancelling this aborts the turn.

        Args:
            *answers: One answer for everything that is pending, as for `continue_stream`.
            tool_approval_continuations: More answers, under the AI SDK's name for them.
            tool_result_continuations: The same.
            **call: `timeout` and callbacks, as for `stream`.

        Raises:
            SessionStateError: There is no turn to continue, an answer is missing, or another session has given it.
            TurnLostError: The turn was saved, and has died with its bridge.
            HarnessError: Any other error that `generate` raises.
        """
        stream = self.continue_stream(*answers, [*tool_approval_continuations, *tool_result_continuations], **call)
        return await _read_result(stream)

    def abort(self, reason: str | None = None) -> None:
        """Give up the unfinished turn, if there is one, and cancel its host tools. The session is idle at once.

        Args:
            reason: Shown in the stream's `abort` part, and in the `TurnAbortedError` that a waiting call raises.
        """
        if self._turns.driver and self.status == "active":
            self._turns.driver.abort(TurnAbortedError(reason))

    async def steer(self, text: str) -> None:
        """Add a user message to the running turn, and return when the runtime has accepted it.

        Args:
            text: The message.

        Raises:
            SettingsError: The text is blank.
            SessionStateError: The session has ended, or its turn is neither running nor waiting for an answer.
            CapabilityUnsupportedError: The agent cannot be steered.
            TurnError: The agent did not take the message, as when its turn ended first. Send it as the next prompt.
        """
        if not (isinstance(text, str) and text.strip()):
            raise SettingsError("The message to steer with must be a string that is not blank")
        self._require_active()
        if self._turns.driver:
            await self._turns.driver.wait_connected()
        if self.turn_state in ("idle", "suspended"):
            raise SessionStateError(f"Only a running turn can be steered, and session {self.id!r} is {self.turn_state}")
        if self._turns.driver and self._turns.driver.is_disconnected:
            raise SessionStateError(f"Session {self.id!r} has resumed a turn; continue that before you steer it")
        await self._runtime.steer(text)

    async def compact(self, custom_instructions: str | None = None) -> None:
        """Have the agent replace its conversation with a summary, between turns. A new prompt waits for this.

        Args:
            custom_instructions: Guidance for the summary, which is passed to the runtime.

        Raises:
            SettingsError: The instructions are not a string.
            SessionStateError: The session has ended, or has an unfinished turn.
            CapabilityUnsupportedError: The agent cannot compact, or takes no instructions for it.
            TurnError: The agent failed to.
        """
        if not isinstance(custom_instructions, str | None):
            raise SettingsError("The instructions for a compaction must be a string")
        self._require_active()
        if not self._turns.unfinished:
            await self._ownership.acquire()
        if self._turns.unfinished:  # which may have begun meanwhile
            raise SessionStateError(f"Session {self.id!r} is {self.turn_state}, and can be compacted only when idle")
        await self._runtime.compact(custom_instructions)

    def _require_active(self) -> None:
        if self.status != "active":
            raise SessionStateError(f"Session {self.id!r} is {self.status}; create or resume another")
        if asyncio.get_running_loop() is not self._loop:
            raise SessionStateError(
                f"Session {self.id!r} belongs to another event loop. To use it in more than one asyncio.run(), "
                "detach it in each and resume it in the next."
            )

    def _start_turn(self, prompt: Prompt, options: object, plan: CallPlan) -> StartedCall:
        self._require_active()
        return self._turns.start_turn(prompt, options, plan)

    def _continue_turn(self, answers: Sequence[Answer], plan: CallPlan) -> StartedCall:
        self._require_active()
        return self._turns.continue_turn(answers, plan)

    # Turns that outlive a request

    async def start(
        self,
        prompt: Prompt | None = None,
        *,
        messages: Prompt | None = None,
        answers: Iterable[AnswerLike] = (),
        options: object = None,
        **call: Unpack[CallOptions],
    ) -> None:
        """Run a turn with no reader, until it ends or waits for answers. Return once the runtime has it.

        Host tools run in this process, for as long as the session is open. Read the turn with `watch`, which also gives
        its error. With no prompt, this takes the unfinished turn further. Cancelling this leaves the turn running.

        Args:
            prompt: A string or a list of messages, as for `stream`.
            messages: Another name for `prompt`.
            answers: In place of a prompt, the answers for a turn that waits, as for `continue_stream`.
            options: Passed to the agent's `prepare_call`, after a check against its `call_options_schema`.
            **call: `timeout` and callbacks, as for `stream`. The agent's `stop_when` does not apply.

        Raises:
            SettingsError: An argument cannot be used.
            SessionStateError: As for `generate`, or for `continue_generate`.
            TurnLostError: The latest turn has died with its bridge. The session then takes a new prompt.
            HarnessError: Another subclass, if the turn cannot begin.
        """
        all_answers = read_answers([answers])
        given = messages if prompt is None else prompt
        if sum([prompt is not None, messages is not None, bool(all_answers)]) > 1:
            raise SettingsError("Give only one of a prompt, messages and answers")
        self._require_active()
        plan = self._turns.background_plan(self._planner.plan_call(call))
        all_answers = all_answers if given is None else answers_in(given)
        reader = self._turns.active_reader
        if given is not None and not all_answers:
            self._planner.check_prompt(given)
            started = self._turns.start_turn(given, self._planner.check_options(options), plan)
        elif reader and reader.is_in_background and not all_answers:
            return  # a watcher has taken it up
        else:
            started = self._turns.continue_turn(all_answers, plan)
        has_begun = self._turns.run_in_background(started)
        await has_begun()

    def watch(self, *, through_pauses: bool = False, after_pause: bool = False) -> Watch:
        """Read the latest turn from its start, and then live, whichever process runs it. Any number may read at once.

        If no process runs the turn, this session takes it up, as `start` would. With no turn there are no parts.

        Args:
            through_pauses: Wait for answers too. By default a turn that waits for them ends the watch with `finish`.
            after_pause: Begin where the turn last went on with answers, for a client that has all before that.

        Raises:
            SessionStateError: The session has ended.
            CapabilityUnsupportedError: Raised when it is read, if the runtime keeps no log.
        """
        self._require_active()
        return Watch(self._following, through_pauses=through_pauses, after_pause=after_pause)

    async def checkpoint(self) -> ResumeState:
        """Return a state, and go on. From now on the sandbox and its turn outlive this program, for its lifetime.

        The end of an `async with` block then detaches this session, and those that are resumed from its states.

        Returns:
            The state to pass to `create_session` as `resume_from`, at any later time. Store it as a secret.

        Raises:
            SessionStateError: The session has ended.
            CapabilityUnsupportedError: The adapter cannot save a session that goes on.
            SandboxError: The sandbox is not running.
        """
        self._require_active()
        return await self._saver.checkpoint()

    # Ending the session

    async def detach(self, *, tool_timeout: float | None = TOOL_SECONDS) -> ResumeState:
        """End this object, and leave the sandbox, the runtime and an unfinished turn running.

        Args:
            tool_timeout: Seconds to wait for running host tools, whose results then go into the state. None is no
                limit. A tool that takes longer goes on running, and a resume in this process waits for it.

        Returns:
            The state to pass to `create_session` as `resume_from`. Store it as a secret.

        Raises:
            SessionStateError: The session has ended.
            HarnessError: The runtime gave no state. The sandbox is then stopped, with its files.
        """
        return await self._save("detached", tool_timeout)

    async def stop(self, *, tool_timeout: float | None = TOOL_SECONDS) -> ResumeState:
        """Save the conversation, and stop the runtime and the sandbox. The sandbox's files stay.

        Args:
            tool_timeout: Seconds to wait for running host tools, as for `detach`.

        Returns:
            The state to pass to `create_session` as `resume_from`. Store it as a secret.

        Raises:
            SessionStateError: The session has ended.
            HarnessError: The runtime gave no state. The sandbox is stopped all the same.
        """
        return await self._save("stopped", tool_timeout)

    async def suspend_turn(self, *, tool_timeout: float | None = TOOL_SECONDS) -> ContinueState:
        """Detach a session that has an unfinished turn.

        Args:
            tool_timeout: Seconds to wait for running host tools, as for `detach`.

        Returns:
            The state to pass to `create_session` as `continue_from`. Store it as a secret.

        Raises:
            SessionStateError: The session has ended, or has no unfinished turn.
            HarnessError: The runtime gave no state. The sandbox is then stopped, with its files.
        """
        self._require_active()
        if not self._turns.unfinished:
            raise SessionStateError(f"Session {self.id!r} has no unfinished turn to suspend")
        state = await self._save("detached", tool_timeout)
        assert state.continue_from is not None
        return state.continue_from

    async def destroy(self) -> None:
        """Abort an unfinished turn, end the runtime and delete the sandbox.

        Failures are logged and not raised. It does nothing once the session has ended. If another session holds the
        sandbox, it only lets go and logs a warning.
        """
        await self._discard(lambda sandbox: sandbox.destroy(), warns=True)

    async def leave(self) -> None:
        """Do what the end of an `async with` block does: `destroy`, but keep a sandbox that was stopped or detached.

        After a `checkpoint`, it is `detach`.
        """
        if self._ownership.is_durable and self.status == "active":
            await self.detach()
        await self._discard(lambda sandbox: sandbox.leave(), warns=False)

    async def _save(self, status: Literal["detached", "stopped"], tool_timeout: float | None) -> ResumeState:
        self._require_active()
        self.status = status
        return await self._saver.save(stop=status == "stopped", tool_timeout=tool_timeout)

    async def _discard(self, ending: SandboxEnding, *, warns: bool) -> None:
        if self.status == "active":
            self.status = "destroyed"
            await self._saver.discard(ending, warns=warns)


async def _read_result(stream: Stream[OutputT]) -> Result[OutputT]:
    """As in the AI SDK, a generated result has the finish reason of its last step."""
    result = await stream.result()
    last = result.steps[-1] if result.steps else None
    if last and last.finish_reason != result.finish_reason:
        return replace(result, finish_reason=last.finish_reason, raw_finish_reason=last.raw_finish_reason)
    return result
