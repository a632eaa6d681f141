"""Saving and ending a session: its turn first, then its watchers, its runtime and its sandbox."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from harness._util.asyncs import uninterrupted
from harness.adapter import LifecycleData
from harness.agent.following import Following
from harness.agent.parts import AbortPart, FinishPart
from harness.agent.states import ResumeState
from harness.agent.turn.driver import SessionResources, TurnDriver
from harness.agent.turns import SessionTurns
from harness.errors import HarnessError, TurnAbortedError
from harness.sandbox.contract import NetworkSandbox, Sandbox

_DESTROYED = "its session was destroyed"
_NOT_ENDED = (
    "Session %r has left its sandbox as it is, because another session holds it or has held it since. "
    "To end it all the same, resume the session and call `sandbox.hold()` first."
)

SandboxEnding = Callable[[NetworkSandbox], Awaitable[None]]

logger = logging.getLogger("harness.agent")


class SessionSaver:
    """Makes the states of one session, and ends it. An ending runs to its end even if its caller is cancelled.

    Attributes:
        saved_state: What `save` made.
    """

    def __init__(
        self,
        resources: SessionResources,
        turns: SessionTurns,
        following: Following,
        sandbox: Sandbox,
        *,
        manages_sandbox: bool,
    ) -> None:
        self.saved_state: ResumeState | None = None
        self._id = resources.session_id
        self._harness_id = resources.harness_id
        self._runtime = resources.runtime
        self._ownership = resources.ownership
        self._turns = turns
        self._following = following
        self._network = sandbox if isinstance(sandbox, NetworkSandbox) else None
        self._managed_sandbox = self._network if manages_sandbox else None

    async def checkpoint(self) -> ResumeState:
        """Return a state, and leave the session as it is, but durable."""
        await self._ownership.make_durable()
        while (turn := self._turns.unfinished) and not turn.is_settled:
            await turn.wait_connected()
            await turn.finish_frame()
        begun = turn if turn and turn.has_begun else None
        data = self._runtime.checkpoint(begun.cursor if begun else None)
        state = self._state(data, begun).model_copy(deep=True)
        if begun and self._runtime.log:
            with suppress(HarnessError):  # the turn fails with it
                await self._runtime.log.status()  # the log must have the notes that the state counts
        return state

    async def save(self, *, stop: bool, tool_timeout: float | None) -> ResumeState:
        """Suspend the turn, and detach from the runtime and the sandbox, or stop them if they are this session's."""
        unfinished = self._turns.unfinished
        reader = self._turns.active_reader
        end_callbacks = reader.end_early() if reader else None

        async def save() -> ResumeState:
            try:
                if unfinished:
                    await unfinished.suspend(tool_timeout)
                elif self._turns.driver:
                    await self._turns.driver.wait_closed()
                if end_callbacks:
                    await end_callbacks
                await self._following.close(FinishPart("other"))
                stops = stop and not await self._ownership.is_lost()
                end_runtime = self._runtime.stop if stops else self._runtime.detach
                data = await end_runtime(unfinished.cursor if unfinished else None)
            except BaseException:
                # With no state to come back to, nothing is left running. The files stay.
                await self._end_sandbox(lambda sandbox: sandbox.stop())
                raise
            self.saved_state = self._state(data, unfinished)
            await self._end_sandbox(lambda sandbox: sandbox.stop() if stops else sandbox.detach(), warns=stop)
            return self.saved_state

        return await uninterrupted(save())

    async def discard(self, ending: SandboxEnding, *, warns: bool) -> None:
        """Abort the turn, end the runtime, and apply `ending` to the sandbox. Failures are logged."""
        turn = self._turns.driver
        if turn:
            turn.abort(TurnAbortedError(_DESTROYED), abort_runtime=False)

        async def discard() -> None:
            if turn:
                await clean_up(self._id, turn.wait_closed)
            await clean_up(self._id, partial(self._following.close, AbortPart(_DESTROYED)))
            await clean_up(self._id, self._destroy_runtime)
            await self._end_sandbox(ending, warns=warns)

        await uninterrupted(discard())

    def _state(self, data: LifecycleData, unfinished: TurnDriver | None) -> ResumeState:
        incarnation = self._network.incarnation if self._network else None
        return ResumeState(
            harness_id=self._harness_id,
            data=data,
            sandbox_incarnation=incarnation,
            durable=self._ownership.is_durable or None,
            continue_from=unfinished.to_state(data, incarnation) if unfinished else None,
        )

    async def _destroy_runtime(self) -> None:
        if await self._ownership.is_lost():
            await self._runtime.detach()
        else:
            await self._runtime.destroy()

    async def _end_sandbox(self, ending: SandboxEnding, *, warns: bool = False) -> None:
        """Apply `ending` if the sandbox is this session's to end, and with `warns` say if not. A failure is logged."""

        async def end(sandbox: NetworkSandbox) -> None:
            if await self._ownership.is_lost():
                if warns:
                    logger.warning(_NOT_ENDED, self._id)
                await self._ownership.disconnect(sandbox)
            else:
                await ending(sandbox)

        if self._managed_sandbox:
            await clean_up(self._id, partial(end, self._managed_sandbox))


async def clean_up(session_id: str, step: Callable[[], Awaitable[None]]) -> None:
    """Take one step of a clean-up, and log its failure so that the next steps still run (AX-11)."""
    try:
        await step()
    except Exception as error:
        logger.warning("Cleaning up session %r failed: %s", session_id, error)
