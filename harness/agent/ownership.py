"""Which of several sessions that were resumed from one state owns the runtime and the sandbox.

The last one to prompt or continue does. Only the owner may stop or delete anything; the others only disconnect.
"""

from collections.abc import Iterable
from contextlib import suppress

from harness.adapter import Runtime
from harness.agent.claims import Claims
from harness.errors import SandboxError, SessionStateError
from harness.sandbox.contract import NetworkSandbox, Sandbox


class SessionOwnership:
    """One session's ownership. The provider knows who holds the sandbox, and the runtime knows whom it serves.

    Attributes:
        claims: Decide between sessions that act at once.
        has_run_turn: Whether the session has prompted or continued.
        has_state: Whether a state of it exists, from which another session may come.
        is_durable: Whether it has had a checkpoint, so that its sandbox is to outlive the program.
    """

    def __init__(
        self, session_id: str, sandbox: Sandbox, runtime: Runtime, *, manages_sandbox: bool, is_resume: bool
    ) -> None:
        self._session_id = session_id
        self._sandbox = sandbox
        self._runtime = runtime
        self._manages_sandbox = manages_sandbox
        # A new session has no rival to take over from.
        self._has_acquired = not is_resume
        self._was_refused = False
        self._keeps_running = False
        self.claims = Claims(session_id, sandbox, runtime.log)
        self.has_run_turn = False
        self.has_state = is_resume
        self.is_durable = False

    @property
    def holds_sandbox(self) -> bool:
        """Whether the provider had no other live holder when it was last heard from."""
        return isinstance(self._sandbox, NetworkSandbox) and self._sandbox.is_holder

    async def make_durable(self) -> None:
        """Let the sandbox outlive this program: now if this session holds it, and else when it comes to."""
        self.has_state = True
        if self._runtime.log:
            self._runtime.log.expect_resumes()
        await self._keep_running()
        self.is_durable = True

    def refuse_answer(self, id: str) -> SessionStateError:
        """Return the error for an answer that comes too late. A session that has run no turn then ends nothing."""
        self._was_refused = not self.has_run_turn
        return _answered_before(id)

    async def _keep_running(self) -> None:
        sandbox = self._sandbox
        if not self._keeps_running and isinstance(sandbox, NetworkSandbox) and not await sandbox.was_taken_over():
            await sandbox.keep_running()
            self._keeps_running = True

    async def claim_answers(self, ids: Iterable[str], run_id: str | None, last_note: int) -> None:
        """Raises `SessionStateError` if another session has answered one of `ids`, however often a state is resumed."""
        for id in ids:
            if not await self.claims.answer(id, run_id, last_note):
                self._was_refused = True
                raise _answered_before(id)

    async def claim_prompt(self) -> None:
        """Raises `SessionStateError` if taking a durable session over would cut off a turn that another has begun."""
        if self.is_durable and not self._has_acquired and not await self.claims.prompt():
            self._was_refused = True
            raise SessionStateError(
                f"Session {self._session_id!r} has a turn that is running, which began after this resume. "
                "Resume it again to watch or abort that."
            )

    async def acquire(self) -> None:
        """Become the owner, before a prompt or a continuation. A session does so once, and never takes over again."""
        if not self._has_acquired and isinstance(self._sandbox, NetworkSandbox):
            await self._sandbox.hold()
        if self.is_durable:
            await self._keep_running()
        self._has_acquired = self.has_run_turn = True
        self._was_refused = False

    async def is_lost(self) -> bool:
        """Whether another session is the owner, so that this one must end nothing."""
        if self._was_refused or self._runtime.taken_over:
            return True
        # The caller's own sandbox may have been taken over for another conversation, so there the runtime decides.
        if self._manages_sandbox and isinstance(self._sandbox, NetworkSandbox):
            with suppress(SandboxError):  # the provider will check again before it ends the sandbox
                return await self._sandbox.was_taken_over()
        return False

    async def disconnect(self, sandbox: NetworkSandbox) -> None:
        """Drop the handle of a sandbox that is not ours. If this session never acquired it, its resume is undone."""
        if self._has_acquired:
            await sandbox.detach()
        else:
            await sandbox.release()


def _answered_before(id: str) -> SessionStateError:
    return SessionStateError(
        f"The request {id!r} was answered before, or is no longer open, and that stands. "
        "Resume from a later state, or with rerun=True to answer it again."
    )
