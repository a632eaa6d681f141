"""Makes an approval in a saved state good for one answer, however often the state is resumed."""

import shlex
from collections.abc import Iterable

from harness.errors import SessionStateError
from harness.sandbox.bootstrap import identity_of
from harness.sandbox.contract import Sandbox


async def claim_approvals(sandbox: Sandbox, session_id: str, approval_ids: Iterable[str]) -> None:
    """The sandbox is all that two hosts share, and only one `mkdir` there can win. A full disk refuses nobody."""
    directory = f".agent-runs/{session_id}/answered"
    for approval_id in approval_ids:
        claim = shlex.quote(f"{directory}/{identity_of([approval_id])}")
        if (await sandbox.run(f"mkdir -p {shlex.quote(directory)}; mkdir {claim} || ! test -d {claim}")).exit_code:
            raise SessionStateError(
                f"Approval {approval_id!r} was answered before, from this same state, so its tool may have run. "
                "Resume from a later state, or with rerun=True to answer it again."
            )
