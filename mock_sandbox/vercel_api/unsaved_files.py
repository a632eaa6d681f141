"""The files of a session that ended with no snapshot, because its server was killed or its stop failed."""

from mock_sandbox import state
from mock_sandbox.local.session import LocalSession
from mock_sandbox.vercel_api import snapshots
from mock_sandbox.vercel_api.records import ApiSandbox


def exist(sandbox: ApiSandbox) -> bool:
    """Whether the last session was aborted, and its local sandbox still has the files."""
    if sandbox.session.status != "aborted":
        return False
    local = state.SandboxRecord.find(sandbox.session.id)
    return local is not None and local.kept


async def save(sandbox: ApiSandbox) -> None:
    """Make them, if there are any, the sandbox's current snapshot."""
    if exist(sandbox):
        async with LocalSession.visit(sandbox.session.id) as box:
            await snapshots.take(sandbox, box, "automatic", None)
            await box.destroy()


async def discard(sandbox: ApiSandbox) -> None:
    """Delete them, if there are any."""
    if exist(sandbox):
        async with LocalSession.visit(sandbox.session.id) as box:
            await box.destroy()
