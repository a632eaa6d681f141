"""Lists and removes what is in the state folder, whichever program made it."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from pathlib import Path

from harness.errors import SandboxError
from harness.sandbox.project.folder import BACKUP_NAME
from mock_sandbox import state
from mock_sandbox.engines import engine_problem
from mock_sandbox.local.provider import LocalSandbox
from mock_sandbox.state import SandboxRecord, Snapshot, is_running
from mock_sandbox.supervisor import client, requests

SETTLE_SECONDS = 60  # a younger directory with no record may be one that is just being made


async def prune(*, templates: bool, everything: bool) -> AsyncIterator[str]:
    """Remove stopped sandboxes, stale templates and the leftovers of crashes, with a line on each, and on the spared.

    What cannot be removed, such as a sandbox of an engine that is down, is reported after the rest has gone.
    """
    problems = []
    snapshots = sorted(Snapshot.all(), key=lambda snapshot: -snapshot.created_at)
    records: list[SandboxRecord | Snapshot] = [*SandboxRecord.all(), *snapshots]
    for record in records:
        try:
            if line := await _remove(record, templates, everything):
                yield line
        except SandboxError as error:
            path = record.path_of(record.name)
            if path.exists():
                problems.append(f"Cannot remove {record.name}: {error} If it is gone for good, delete {path}.")
    for leftover in await asyncio.to_thread(lambda: list(_remove_leftovers(caches=templates or everything))):
        yield f"Removed {leftover}"
    if everything and await asyncio.to_thread(_remove_backups):
        yield "Removed the backups of applied changes"
    async with client.connection() as link:
        await requests.LEAVE.call(link, {})
    if problems:
        raise SandboxError("\n".join(problems))


async def _remove(record: SandboxRecord | Snapshot, templates: bool, everything: bool) -> str | None:
    if isinstance(record, SandboxRecord):
        return await _remove_sandbox(record, everything)
    if record.identity:
        if not (everything or templates or record.is_stale) or record.is_needed:
            return None
    elif not everything:
        return None
    await LocalSandbox.delete_snapshot(record.name)
    return f"Removed template {record.identity}" if record.identity else f"Removed snapshot {record.name}"


async def _remove_sandbox(record: SandboxRecord, everything: bool) -> str | None:
    if not everything and is_running(record):
        return None
    if not everything and record.has_unapplied_changes:
        return f"Spared sandbox {record.name}: it has changes that are not in your folder"
    async with client.attached(record.name, record.key) as (link, _):
        answer = await requests.DESTROY.call(link, {"ifStopped": not everything, "force": everything})
    if pid := answer.get("holder"):
        return f"Spared sandbox {record.name}: process {pid} holds it"
    return f"Removed sandbox {record.name}" if answer["destroyed"] else None


def _remove_backups() -> bool:
    """Only what has the name of a backup: the folder may have been the user's before it was ours."""
    backups = [path for path in state.folder(state.BACKUPS).glob("*/*") if BACKUP_NAME.fullmatch(path.name)]
    for backup in backups:
        state.remove_tree(backup)
        with suppress(OSError):  # it has more in it
            backup.parent.rmdir()
    return bool(backups)


def _remove_leftovers(*, caches: bool) -> Iterator[str]:
    known = {record.key for record in (*SandboxRecord.all(), *Snapshot.all())}
    for directory in (*state.entries(SandboxRecord.kind), *state.entries(Snapshot.kind)):
        if directory.name not in known and directory.is_dir() and _is_abandoned(directory):
            state.remove_tree(directory)
            yield f"leftover {directory}"
    for lock in (*state.entries("supervisors"), *state.entries(Snapshot.kind)):
        is_lock = lock.suffix in (".lock", ".log")  # a supervisor's log is its lock too
        if is_lock and _is_abandoned(lock) and not lock.stat().st_size:
            lock.unlink(missing_ok=True)
    if caches:
        state.remove_tree(state.folder(state.BOOTSTRAP_CACHE))
    if not engine_problem("docker"):
        from mock_sandbox.engines.docker_leftovers import remove_leftovers

        yield from remove_leftovers(caches=caches)


def _is_abandoned(path: Path) -> bool:
    with suppress(FileNotFoundError):
        return time.time() - path.stat().st_mtime > SETTLE_SECONDS and not state.is_locked(path)
    return False
