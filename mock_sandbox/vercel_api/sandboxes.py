"""The life of a sandbox. Each session is a new local sandbox, started from the snapshot that the last one left."""

import asyncio
import logging
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar

from harness.errors import HarnessError
from mock_sandbox import state
from mock_sandbox.gateway.rules import GatewaySettings
from mock_sandbox.vercel_api import snapshots, unsaved_files
from mock_sandbox.vercel_api.errors import ApiError, bad_request, snapshot_gone
from mock_sandbox.vercel_api.inputs import (
    DAY_MS,
    CreateRequest,
    FetchedSource,
    ForkRequest,
    SandboxOptions,
    SnapshotSource,
    UpdateSandboxRequest,
)
from mock_sandbox.vercel_api.network_settings import NetworkSettingsStore
from mock_sandbox.vercel_api.records import ApiSandbox, ApiSnapshot, SnapshotMethod, new_id, now
from mock_sandbox.vercel_api.registry import SandboxRegistry
from mock_sandbox.vercel_api.running_session import RunningSession
from mock_sandbox.vercel_api.settings import DEFAULT_IMAGE, ServerSettings

T = TypeVar("T")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Origin:
    """What a new sandbox starts from. The request's own options and policy go on top."""

    runtime: str | None
    image: str | None
    snapshot: ApiSnapshot | None = None
    source: FetchedSource | None = None
    options: SandboxOptions = field(default_factory=SandboxOptions)
    network: GatewaySettings = field(default_factory=GatewaySettings)


class Sandboxes:
    """The changes that the API can make to a sandbox. Each raises `ApiError` for a request that cannot be met.

    With `temporary`, whatever is made is deleted by `close`.
    """

    def __init__(self, settings: ServerSettings, registry: SandboxRegistry, *, temporary: bool) -> None:
        self._settings = settings
        self._registry = registry
        self._temporary = temporary
        self._network_settings = NetworkSettingsStore()
        self._made_keys: set[str] = set()
        self._tasks: set[asyncio.Task[Any]] = set()

    def shielded(self, change: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """Run a change to its end, even if the client that asked for it hangs up. `close` waits for it."""
        task = asyncio.create_task(change)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return asyncio.shield(task)

    async def create(self, request: CreateRequest) -> ApiSandbox:
        """Make and start a sandbox from a snapshot, a runtime or an image, which is by default the managed one."""
        if isinstance(request.source, SnapshotSource):
            snapshot = snapshots.use(request.source.snapshot_id)
            return await self._add(request, _Origin(snapshot.runtime, snapshot.image, snapshot))
        if request.runtime and request.image:
            raise bad_request("runtime and image cannot be used together")
        if request.runtime:
            return await self._add(request, _Origin(request.runtime, None, source=request.source))
        return await self._add(request, _Origin(None, request.image or DEFAULT_IMAGE, source=request.source))

    async def fork(self, name: str, request: ForkRequest) -> ApiSandbox:
        """Make and start a sandbox with another's settings and, unless the image differs, its last snapshot."""
        original = self._registry.find(name)
        if unsaved_files.exist(original):
            async with self._registry.changing(name) as original:
                await unsaved_files.save(original)
        snapshot = None
        if original.latest_snapshot_id and request.image in (None, original.image):
            snapshot = snapshots.use(original.latest_snapshot_id)
        origin = _Origin(
            runtime=None if request.image else original.runtime,
            image=request.image or original.image,
            snapshot=snapshot,
            options=original.options,
            network=self._network_settings.get(original),
        )
        return await self._add(request, origin)

    async def resume(self, name: str) -> tuple[ApiSandbox, bool]:
        """Start a session from the current snapshot, unless one is running. Also says whether it started one."""
        async with self._registry.changing(name) as sandbox:
            if self._registry.running_in(sandbox):
                return sandbox, False
            await unsaved_files.save(sandbox)
            if not sandbox.current_snapshot_id:
                raise snapshot_gone(f"The sandbox {name!r} has no snapshot to resume from")
            sandbox.add_session(snapshots.use(sandbox.current_snapshot_id).name)
            try:
                await self._start_session(sandbox)
            except BaseException:
                sandbox.remove_last_session()
                raise
            return sandbox, True

    async def update(self, name: str, request: UpdateSandboxRequest) -> ApiSandbox:
        """Change its settings. Ports, policy and variables apply at once, the rest from the next session."""
        network = request.gateway_settings()
        async with self._registry.changing(name) as sandbox:
            options = request.applied_to(sandbox.options)
            if request.current_snapshot_id:
                snapshots.use(request.current_snapshot_id)
                await unsaved_files.save(sandbox)  # or the next resume would save them over this choice
            if running := self._registry.running_in(sandbox):
                if self._must_keep_files(sandbox, options):
                    await running.keep_files()
                if network:
                    await running.enforce(network)
                if "ports" in request.model_fields_set:
                    await running.expose(request.ports)
            if network:
                self._network_settings.set(sandbox, network)
            if request.current_snapshot_id:
                sandbox.set_current_snapshot(request.current_snapshot_id)
            sandbox.set_options(options)
            return sandbox

    async def stop(self, session_id: str) -> ApiSandbox:
        """Stop a session, and save its files if the sandbox is persistent. A stopped session stays as it is."""
        found, _ = self._registry.find_session(session_id)
        async with self._registry.changing(found.name) as sandbox:
            running = self._registry.running_in(sandbox)
            if running and running.id == session_id:
                await self._end_session(running, "automatic" if sandbox.options.persistent else None)
            return sandbox

    async def snapshot(self, session_id: str, expiration: int | None) -> ApiSandbox:
        """Stop a running session, and make its files the sandbox's current snapshot."""
        name = self._registry.find_running(session_id).sandbox.name
        async with self._registry.changing(name) as sandbox:
            running = self._registry.find_running(session_id)  # again, as it may have stopped during the wait
            await self._end_session(running, "manual", expiration)
            return sandbox

    async def delete(self, name: str, *, with_orphans: bool) -> ApiSandbox:
        """Stop and erase a sandbox. `with_orphans` also deletes those of its snapshots that no other starts from."""
        async with self._registry.changing(name, save=False) as sandbox:
            if running := self._registry.running_in(sandbox):
                await self._end_session(running, None)
            else:
                await unsaved_files.discard(sandbox)
            sandbox.erase()
            self._network_settings.forget(sandbox)
        if with_orphans:
            await snapshots.delete_orphans_of(sandbox)
        return sandbox

    async def sweep(self) -> None:
        """Delete expired snapshots, and the old sandboxes that have none left to resume from."""
        await snapshots.sweep()
        for sandbox in self._registry.all():
            is_old = sandbox.session.has_ended and sandbox.session.created_at + 2 * DAY_MS < now()
            has_files = state.Snapshot.find(sandbox.current_snapshot_id or "") or unsaved_files.exist(sandbox)
            if is_old and not has_files:
                sandbox.erase()

    async def close(self) -> None:
        """Wait for the changes that are under way, then stop every session that runs under this server."""
        while self._tasks:
            await asyncio.wait(self._tasks)
        if self._temporary:
            await self._delete_what_was_made()
        await asyncio.gather(*(self._stop_or_warn(running.id) for running in self._registry.all_running()))

    async def _delete_what_was_made(self) -> None:
        names = [sandbox.name for sandbox in ApiSandbox.all() if sandbox.key in self._made_keys]
        await asyncio.gather(*(self.delete(name, with_orphans=False) for name in names))
        for snapshot in sorted(ApiSnapshot.all(), key=lambda one: one.created_at, reverse=True):
            if snapshot.sandbox_key in self._made_keys:
                await snapshots.delete(snapshot)
                snapshot.erase()

    async def _add(self, request: ForkRequest, origin: _Origin) -> ApiSandbox:
        network = request.gateway_settings()
        base = origin.snapshot
        sandbox = ApiSandbox(
            name=request.name or new_id("sandbox").replace("_", "-"),
            spec=base.spec if base else self._settings.spec_for(origin.runtime, origin.image),
            runtime=origin.runtime,
            image=origin.image,
            options=request.applied_to(origin.options),
            base_snapshot_id=base.name if base else None,
        )
        sandbox.add_session(sandbox.base_snapshot_id)
        self._made_keys.add(sandbox.key)
        self._network_settings.set(sandbox, network if network else origin.network)
        try:
            async with self._registry.adding(sandbox):
                await self._start_session(sandbox, origin.source)
        except BaseException:
            self._network_settings.forget(sandbox)
            raise
        return sandbox

    async def _start_session(self, sandbox: ApiSandbox, source: FetchedSource | None = None) -> None:
        running = await RunningSession.start(self._settings, sandbox)
        try:
            if source:
                await running.fetch(source)
            await running.enforce(self._network_settings.get(sandbox))
            await running.expose(sandbox.options.ports)
            if self._must_keep_files(sandbox, sandbox.options):
                await running.keep_files()
            sandbox.session.set_status("running")
            sandbox.save()
        except BaseException:
            await running.discard()
            raise
        self._registry.add_running(running)
        running.call_at_timeout(lambda: self.shielded(self._stop_or_warn(running.id)))

    async def _end_session(
        self, running: RunningSession, method: SnapshotMethod | None, expiration: int | None = None
    ) -> None:
        try:
            await running.end(method, expiration)
        except HarnessError as error:
            raise ApiError(400, "snapshot_failed", f"{error} (`harness sandbox ls` shows what is left)") from None
        finally:
            self._registry.remove_running(running)

    async def _stop_or_warn(self, session_id: str) -> None:
        try:
            await self.stop(session_id)
        except HarnessError as error:
            _log.warning("The session %s did not stop cleanly: %s", session_id, error)

    def _must_keep_files(self, sandbox: ApiSandbox, options: SandboxOptions) -> bool:
        will_be_deleted = self._temporary and sandbox.key in self._made_keys
        return options.persistent and not will_be_deleted
