"""Lists and removes what is in the state folder, whichever program made it."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from pathlib import Path

from harness.errors import SandboxError
from mock_sandbox import state
from mock_sandbox.engines import engine_problem
from mock_sandbox.local.provider import LocalSandbox
from mock_sandbox.state import SandboxRecord, Snapshot, is_running
from mock_sandbox.supervisor import client, requests

SETTLE_SECONDS = 60  # a younger directory with no record may be one that is just being made


async def prune(*, templates: bool, everything: bool) -> AsyncIterator[str]:
    """Remove stopped sandboxes and the leftovers of crashes, with a line on each thing that goes or is spared.

    What cannot be removed, such as a sandbox of an engine that is down, is reported after the rest has gone.
    """
    problems = []
    snapshots = sorted(Snapshot.all(), key=lambda snapshot: -snapshot.created_at)
    for record in (*SandboxRecord.all(), *snapshots):
        try:
            if line := await _remove(record, templates, everything):
                yield line
        except SandboxError as error:
            path = record.path_of(record.name)
            if path.exists():
                problems.append(f"Cannot remove {record.name}: {error} If it is gone for good, delete {path}.")
    for leftover in await asyncio.to_thread(lambda: list(_remove_leftovers(caches=templates or everything))):
        yield f"Removed {leftover}"
    if everything and any(state.folder(state.BACKUPS).iterdir()):
        await asyncio.to_thread(state.remove_tree, state.folder(state.BACKUPS))
        yield "Removed the backups of applied changes"
    async with client.connection() as link:
        await requests.LEAVE.call(link, {})
    if problems:
        raise SandboxError("\n".join(problems))


async def _remove(record: state.StoredRecord, templates: bool, everything: bool) -> str | None:
    if isinstance(record, SandboxRecord):
        return await _remove_sandbox(record, everything)
    if isinstance(record, Snapshot) and (everything or (templates and record.identity)):
        needed = any(record.key in other.layers for other in _records() if other.key != record.key)
        if not (record.identity and needed):
            await LocalSandbox.delete_snapshot(record.name)
            return f"Removed template {record.identity}" if record.identity else f"Removed snapshot {record.name}"
    return None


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


def _records() -> list[state.StoredRecord]:
    return [*SandboxRecord.all(), *Snapshot.all()]


def _remove_leftovers(*, caches: bool) -> Iterator[str]:
    known = {record.key for record in _records()}
    for directory in (*state.folder(SandboxRecord.kind).iterdir(), *state.folder(Snapshot.kind).iterdir()):
        if directory.name not in known and directory.is_dir() and _is_abandoned(directory):
            state.remove_tree(directory)
            yield f"leftover {directory}"
    for lock in (*state.folder("supervisors").iterdir(), *state.folder(Snapshot.kind).glob("*.lock")):
        if _is_abandoned(lock) and not lock.stat().st_size:  # a supervisor's log is its lock too
            lock.unlink(missing_ok=True)
    if caches:
        state.remove_tree(state.folder("uv-cache"))
    if not engine_problem("docker"):
        from mock_sandbox.engines.docker_leftovers import remove_leftovers

        yield from remove_leftovers(caches=caches)


def _is_abandoned(path: Path) -> bool:
    with suppress(FileNotFoundError):
        return time.time() - path.stat().st_mtime > SETTLE_SECONDS and not state.is_locked(path)
    return False
