"""Of the sessions that were made from one state, the last to prompt or continue holds, and only it ends anything."""

import shlex
from collections.abc import Iterable
from contextlib import suppress

from harness.adapter import Runtime
from harness.errors import SandboxError, SessionStateError
from harness.sandbox.bootstrap import identity_of
from harness.sandbox.contract import NetworkSandbox, Sandbox


class SessionHold:
    """A session's standing. The sandbox's provider knows who holds it, and the runtime whom it serves."""

    def __init__(self, session_id: str, sandbox: Sandbox, runtime: Runtime, *, owned: bool, is_resume: bool) -> None:
        self._session_id, self._sandbox, self._runtime = session_id, sandbox, runtime
        # A new session in the caller's sandbox has no rival, and no business with who holds that sandbox.
        self._contested = sandbox if (owned or is_resume) and isinstance(sandbox, NetworkSandbox) else None
        self._owned = owned
        self._taken = not is_resume
        self._answered_late = False

    async def take(self, answered_ids: Iterable[str] = (), run_id: str | None = None) -> None:
        """Before a prompt, or a continuation with these answers. A session that has lost does not take over again."""
        try:
            await _claim_answers(self._sandbox, self._session_id, run_id, answered_ids)
        except SessionStateError:
            self._answered_late = True
            raise
        if self._contested and not self._taken:
            await self._contested.hold()
        self._taken, self._answered_late = True, False

    async def is_lost(self) -> bool:
        if self._answered_late or self._runtime.taken_over:
            return True
        # The caller's sandbox may have been taken over for another conversation, so there the runtime decides.
        if self._owned and self._contested:
            with suppress(SandboxError):  # the provider will ask itself again before it ends the sandbox
                return await self._contested.was_taken_over()
        return False

    async def let_go(self, sandbox: NetworkSandbox) -> None:
        """A session that has done nothing leaves no trace, not even the start of a stopped sandbox."""
        await (sandbox.detach() if self._taken else sandbox.release())


async def _claim_answers(sandbox: Sandbox, session_id: str, run_id: str | None, ids: Iterable[str]) -> None:
    """Make an approval or a call good for one answer, however often its state is resumed.

    The sandbox is all that two hosts share, and only one `mkdir` there can win. A full disk refuses nobody.
    """
    directory = f".agent-runs/{session_id}/answered"
    for id in ids:
        claim = shlex.quote(f"{directory}/{identity_of([run_id, id] if run_id else [id])}")
        if (await sandbox.run(f"mkdir -p {shlex.quote(directory)}; mkdir {claim} || ! test -d {claim}")).exit_code:
            raise SessionStateError(
                f"The request {id!r} was answered before, from this same state, and that answer stands. "
                "Resume from a later state, or with rerun=True to answer it again."
            )
