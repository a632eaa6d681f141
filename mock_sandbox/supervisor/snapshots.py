"""Saves, finds and deletes snapshots."""

import asyncio
import os
from contextlib import suppress

from harness.errors import SandboxError
from mock_sandbox import state
from mock_sandbox.engines import engine_named
from mock_sandbox.state import SandboxRecord, Snapshot


async def save_snapshot(record: SandboxRecord, name: str, identity: str | None) -> Snapshot:
    """Save a sandbox's files, and the record last, so that a snapshot that failed half way is never found."""
    snapshot = Snapshot(name=name, identity=identity, spec=record.spec, docker_host=record.docker_host)
    snapshot.directory.mkdir(mode=0o700, parents=True)
    lock = state.try_lock(snapshot.directory)  # keeps `prune` away
    try:
        saved = await engine_named(record.spec.engine).snapshot(record, snapshot)
        snapshot = snapshot.model_copy(update={"layers": saved.layers, "size": saved.size})
        snapshot.save(new=True)
    except Exception as error:
        await remove_snapshot(snapshot)
        if isinstance(error, FileExistsError):
            raise SandboxError(f"There is already a snapshot named {name!r}") from None
        raise
    finally:
        if lock is not None:
            os.close(lock)
    if identity:
        with suppress(SandboxError):  # the new template is whole; `prune` says what is wrong with the others
            await _reclaim_templates(snapshot)
    return snapshot


async def _reclaim_templates(new: Snapshot) -> None:
    """Each upgrade leaves templates behind. Only the new one's engine is known to answer, so only its own go."""
    for old in sorted(Snapshot.all(), key=lambda snapshot: -snapshot.created_at):
        is_on_same_engine = (old.spec.engine, old.docker_host) == (new.spec.engine, new.docker_host)
        if is_on_same_engine and old.is_stale and not old.is_needed:
            await remove_snapshot(old)


async def find_snapshot(name: str) -> Snapshot | None:
    """The snapshot to start from, or None. One whose image or files somebody has deleted is removed."""
    snapshot = Snapshot.find(name)
    if snapshot and not await engine_named(snapshot.spec.engine).holds(snapshot):
        await remove_snapshot(snapshot)
        return None
    if snapshot:
        snapshot.note_use()
    return snapshot


async def remove_snapshot(snapshot: Snapshot) -> None:
    """Delete a snapshot's record, then its image and its files."""
    snapshot.forget()
    await engine_named(snapshot.spec.engine).remove(snapshot)
    await asyncio.to_thread(state.remove_tree, snapshot.directory)
