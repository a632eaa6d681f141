"""Taking, keeping and relating snapshots."""

from collections import defaultdict

from harness._util.json_values import JsonObject
from mock_sandbox import state
from mock_sandbox.local.provider import LocalSandbox
from mock_sandbox.local.session import LocalSession
from mock_sandbox.vercel_api.errors import not_found, snapshot_gone
from mock_sandbox.vercel_api.inputs import DAY_MS, ListQuery
from mock_sandbox.vercel_api.records import ApiSandbox, ApiSnapshot, SnapshotMethod, new_id, now

_USUAL_EXPIRATION_MS = 30 * DAY_MS


def find(snapshot_id: str) -> ApiSnapshot:
    """A snapshot's record, even if it says `deleted`. Raises `ApiError` if there is none."""
    if snapshot := ApiSnapshot.find(snapshot_id):
        return snapshot
    raise not_found(f"The snapshot {snapshot_id!r}")


def use(snapshot_id: str) -> ApiSnapshot:
    """A snapshot to start from, which is marked as used. Raises `ApiError` if its files are gone or have expired."""
    snapshot = ApiSnapshot.find(snapshot_id)
    if not snapshot or snapshot.status != "created" or _is_expired_or_pruned(snapshot):
        raise snapshot_gone(f"The snapshot {snapshot_id!r} has expired, was deleted or never existed")
    snapshot.mark_used()
    return snapshot


async def take(sandbox: ApiSandbox, box: LocalSession, method: SnapshotMethod, expiration: int | None) -> ApiSnapshot:
    """Save the sandbox's files as its current snapshot, and evict those past its retention."""
    retention = sandbox.options.keep_last_snapshots
    choices = (expiration, retention.expiration if retention else None, sandbox.options.snapshot_expiration)
    lifetime = next((choice for choice in choices if choice is not None), _USUAL_EXPIRATION_MS)
    local = await box.snapshot(new_id("snap"))
    snapshot = ApiSnapshot(
        name=local.name,
        spec=sandbox.spec,
        runtime=sandbox.runtime,
        image=sandbox.image,
        sandbox_name=sandbox.name,
        sandbox_key=sandbox.key,
        source_session_id=sandbox.session.id,
        parent_id=sandbox.session.source_snapshot_id,
        region=sandbox.options.region,
        size_bytes=local.size,
        creation_method=method,
        expires_at=now() + lifetime if lifetime else None,
    )
    snapshot.save()
    sandbox.set_current_snapshot(snapshot.name)
    sandbox.save()
    if retention and retention.delete_evicted:
        for evicted in taken_of(sandbox)[: -retention.count]:
            await delete(evicted)
    return snapshot


def taken_of(sandbox: ApiSandbox) -> list[ApiSnapshot]:
    """The sandbox's snapshots that have not been deleted, oldest first."""
    found = (one for one in ApiSnapshot.all() if one.sandbox_key == sandbox.key and one.status == "created")
    return sorted(found, key=lambda snapshot: snapshot.created_at)


async def delete(snapshot: ApiSnapshot) -> None:
    """Delete its files. The record stays for a day, to say that it was deleted."""
    await LocalSandbox.delete_snapshot(snapshot.name)
    snapshot.mark_deleted()


async def delete_orphans_of(sandbox: ApiSandbox) -> None:
    """Delete those snapshots of an erased sandbox that no other sandbox would start from."""
    needed = {other.latest_snapshot_id for other in ApiSandbox.all()}
    for snapshot in taken_of(sandbox):
        if snapshot.name not in needed:
            await delete(snapshot)


async def sweep() -> None:
    """Delete the snapshots that have expired, and erase the records of those deleted over a day ago."""
    for snapshot in ApiSnapshot.all():
        if snapshot.status == "created" and _is_expired_or_pruned(snapshot):
            await delete(snapshot)
        elif snapshot.status == "deleted" and snapshot.updated_at + DAY_MS < now():
            snapshot.erase()


def tree(listing: ListQuery) -> JsonObject:
    """A line of ancestors (`desc`) or of newest descendants (`asc`), each with the others that share its parent."""
    anchor = find(listing.snapshot_id)
    known = {one.name: one for one in sorted(ApiSnapshot.all(), key=lambda snapshot: snapshot.created_at)}
    children: defaultdict[str | None, list[ApiSnapshot]] = defaultdict(list)
    for one in known.values():
        children[one.parent_id].append(one)

    def following(snapshot: ApiSnapshot) -> ApiSnapshot | None:
        if listing.sort_order == "desc":
            return known.get(snapshot.parent_id or "")
        return next(reversed(children[snapshot.name]), None)

    def node(snapshot: ApiSnapshot) -> JsonObject:
        family = children[snapshot.parent_id] if snapshot.parent_id else [snapshot]
        siblings = [one.view() for one in family if one.name != snapshot.name]
        return {"snapshot": snapshot.view(), "siblings": siblings, "count": str(len(family))}

    line = [anchor]
    upcoming = following(anchor)
    while upcoming and len(line) <= listing.limit:
        line.append(upcoming)
        upcoming = following(upcoming)
    pagination = {"count": len(line) - 1, "next": line[-1].name if upcoming else None}
    return {"anchor": node(anchor), "snapshots": [node(one) for one in line[1:]], "pagination": pagination}


def _is_expired_or_pruned(snapshot: ApiSnapshot) -> bool:
    is_expired = snapshot.expires_at is not None and snapshot.expires_at <= now()
    return is_expired or not state.Snapshot.find(snapshot.name)
