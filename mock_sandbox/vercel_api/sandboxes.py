"""The life of a sandbox. Each session is a new local sandbox, started from the snapshot that the last one left.

Records are on disk, so they outlive the server, and several servers may share them. A running sandbox belongs to
the server that started it.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, Literal, TypeVar

from harness.errors import HarnessError
from mock_sandbox import LocalSession, state
from mock_sandbox.gateway.rules import Rulebook
from mock_sandbox.vercel_api import snapshots
from mock_sandbox.vercel_api.errors import (
    ApiError,
    bad_request,
    held_elsewhere,
    not_found,
    not_supported,
    snapshot_gone,
    stopped,
)
from mock_sandbox.vercel_api.inputs import (
    DAY_MS,
    LONGEST_TIMEOUT_MS,
    Create,
    Fork,
    GitSource,
    SandboxChanges,
    SandboxOptions,
    SnapshotSource,
    TarballSource,
    UpdateSandboxRequest,
)
from mock_sandbox.vercel_api.locks import Claims, checked
from mock_sandbox.vercel_api.machines import DEFAULT_IMAGE, ServerSettings, SessionSandbox
from mock_sandbox.vercel_api.records import ApiSandbox, ApiSession, ApiSnapshot, new_id, now
from mock_sandbox.vercel_api.sources import fetch_source

T = TypeVar("T")

_log = logging.getLogger(__name__)


class Sandboxes:
    """With `temporary`, whatever is made is deleted at the end."""

    def __init__(self, setup: ServerSettings, *, temporary: bool) -> None:
        self._setup = setup
        self._temporary = temporary
        self._machines: dict[str, SessionSandbox] = {}  # by sandbox name
        self._claims = Claims(running=self._machines)
        self._rulebooks: dict[str, Rulebook] = {}  # by key. Header values are here and nowhere on disk.
        self._made: set[str] = set()  # keys
        self._tasks: set[asyncio.Task[Any]] = set()

    def apart(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """Run a change to its end, even if the client that asked for it hangs up."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return asyncio.shield(task)

    def find(self, name: str) -> ApiSandbox:
        if machine := self._machines.get(name):
            return machine.sandbox
        if sandbox := ApiSandbox.find(name):
            return checked(sandbox)
        raise not_found(f"The sandbox {name!r}")

    async def find_settled(self, name: str) -> ApiSandbox:
        """Waits out a start or a stop that is under way."""
        async with self._claims.turn(name):
            return self.find(name)

    def all(self) -> list[ApiSandbox]:
        return [self.find(one.name) if one.name in self._machines else checked(one) for one in ApiSandbox.all()]

    def find_session(self, session_id: str) -> tuple[ApiSandbox, ApiSession]:
        for machine in self._machines.values():
            if machine.sandbox.session.id == session_id:
                return machine.sandbox, machine.sandbox.session
        for sandbox in self.all():
            for session in sandbox.sessions:
                if session.id == session_id:
                    return sandbox, session
        raise not_found(f"The session {session_id!r}")

    def machine(self, session_id: str) -> SessionSandbox:
        """The machine of a running session. Otherwise the error that makes a client resume."""
        sandbox, session = self.find_session(session_id)
        if session.has_ended:
            raise stopped()
        if sandbox.name not in self._machines:
            raise held_elsewhere(sandbox.name)
        if session.status in ("stopping", "snapshotting"):
            raise ApiError(422, f"sandbox_{session.status}", f"The sandbox is {session.status}")
        return self._machines[sandbox.name]

    async def create(self, asked: Create) -> ApiSandbox:
        if isinstance(asked.source, SnapshotSource):
            base = snapshots.use(asked.source.snapshot_id)
            return await self._add(asked, SandboxOptions(), Rulebook(), base.runtime, base.image, base)
        if asked.runtime and asked.image:
            raise bad_request("runtime and image cannot be used together")
        image = None if asked.runtime else asked.image or DEFAULT_IMAGE
        return await self._add(asked, SandboxOptions(), Rulebook(), asked.runtime, image, None, asked.source)

    async def fork(self, name: str, asked: Fork) -> ApiSandbox:
        if _has_leftover(original := self.find(name)):
            async with self._changing(name) as original:
                await _save_leftover(original)
        base_id = original.current_snapshot_id or original.base_snapshot_id
        base = snapshots.use(base_id) if base_id and asked.image in (None, original.image) else None
        runtime, image = (None, asked.image) if asked.image else (original.runtime, original.image)
        return await self._add(asked, original.options, self._rulebook(original), runtime, image, base)

    async def resume(self, name: str) -> tuple[ApiSandbox, bool]:
        """Also says whether it had to be started."""
        async with self._changing(name) as sandbox:
            if name in self._machines:
                return sandbox, False
            await _save_leftover(sandbox)
            if not sandbox.current_snapshot_id:
                raise snapshot_gone(f"The sandbox {name!r} has no snapshot to resume from")
            sandbox.add_session(snapshots.use(sandbox.current_snapshot_id).name)
            try:
                await self._boot(sandbox)
            except BaseException:
                sandbox.sessions.pop()
                raise
            return sandbox, True

    async def update(self, name: str, asked: UpdateSandboxRequest) -> ApiSandbox:
        """Ports, policy and variables apply at once; resources and the timeout from the next session."""
        book = _rulebook_of(asked)
        async with self._changing(name) as sandbox:
            current = asked.current_snapshot_id and snapshots.use(asked.current_snapshot_id).name
            if current:  # or the next resume would save the leftover over this choice
                await _save_leftover(sandbox)
            if machine := self._machines.get(name):
                await self._keep_files(machine, asked.applied_to(sandbox.options))
                if book:
                    await machine.enforce(book)
                if "ports" in asked.model_fields_set:
                    await machine.expose(asked.ports)
            if book:
                self._set_rulebook(sandbox, book)
            sandbox.options = asked.applied_to(sandbox.options)
            sandbox.current_snapshot_id = current or sandbox.current_snapshot_id
            sandbox.updated_at = now()
            return sandbox

    def extend(self, machine: SessionSandbox, duration: int) -> None:
        session = machine.sandbox.session
        if not 0 < duration <= LONGEST_TIMEOUT_MS - session.timeout:
            message = f"A timeout can only grow, and to at most {LONGEST_TIMEOUT_MS} ms"
            raise ApiError(400, "sandbox_timeout_invalid", message)
        session.timeout += duration
        machine.sandbox.save()
        self._schedule_expiry(machine)

    async def stop(self, session_id: str) -> ApiSandbox:
        """A persistent sandbox is saved. Stopping a stopped session changes nothing."""
        async with self._changing(self.find_session(session_id)[0].name) as sandbox:
            if sandbox.name in self._machines and sandbox.session.id == session_id:
                await self._halt(sandbox, "automatic" if sandbox.options.persistent else None)
            return sandbox

    async def snapshot(self, session_id: str, expiration: int | None) -> ApiSandbox:
        async with self._changing(self.machine(session_id).sandbox.name) as sandbox:
            self.machine(session_id)  # it may have stopped while this waited its turn
            await self._halt(sandbox, "manual", expiration)
            return sandbox

    async def delete(self, name: str, *, with_orphans: bool) -> ApiSandbox:
        async with self._changing(name, save=False) as sandbox:
            if name in self._machines:
                await self._halt(sandbox, None)
            elif _has_leftover(sandbox):
                async with LocalSession.visit(sandbox.session.id) as box:
                    await box.destroy()
            sandbox.erase()
            self._rulebooks.pop(sandbox.key, None)
        if with_orphans:
            needed = {one.current_snapshot_id or one.base_snapshot_id for one in ApiSandbox.all()}
            for snapshot in snapshots.taken_of(sandbox):
                if snapshot.name not in needed:
                    await snapshots.delete(snapshot)
        return sandbox

    async def sweep(self) -> None:
        """Delete expired snapshots, and the old sandboxes that have none left to resume from."""
        await snapshots.sweep()
        for sandbox in self.all():
            is_old = sandbox.session.has_ended and sandbox.session.created_at + 2 * DAY_MS < now()
            has_files = state.Snapshot.find(sandbox.current_snapshot_id or "") or _has_leftover(sandbox)
            if is_old and not has_files:
                sandbox.erase()

    async def close(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)
        if self._temporary:
            await self._delete_what_was_made()
        await asyncio.gather(*(self._expire(machine.sandbox.session.id) for machine in self._machines.values()))

    async def _delete_what_was_made(self) -> None:
        own = [sandbox.name for sandbox in ApiSandbox.all() if sandbox.key in self._made]
        await asyncio.gather(*(self.delete(name, with_orphans=False) for name in own))
        for snapshot in sorted(ApiSnapshot.all(), key=lambda one: one.created_at, reverse=True):
            if snapshot.sandbox_key in self._made:
                await snapshots.delete(snapshot)
                snapshot.erase()

    async def _add(
        self,
        asked: Fork,
        options: SandboxOptions,
        book: Rulebook,
        runtime: str | None,
        image: str | None,
        base: ApiSnapshot | None,
        source: GitSource | TarballSource | None = None,
    ) -> ApiSandbox:
        book = _rulebook_of(asked) or book
        spec = base.spec if base else self._setup.spec_for(runtime, image)
        name, options = asked.name or new_id("sandbox").replace("_", "-"), asked.applied_to(options)
        sandbox = ApiSandbox(name=name, spec=spec, runtime=runtime, image=image, options=options)
        sandbox.base_snapshot_id = base.name if base else None
        sandbox.add_session(sandbox.base_snapshot_id)
        async with self._claims.turn(name):
            if name in self._machines:
                raise _name_taken(name)
            self._made.add(sandbox.key)
            try:
                sandbox.directory.mkdir(mode=0o700, parents=True)
                with self._claims.hold(sandbox):
                    self._set_rulebook(sandbox, book)
                    sandbox.save(new=True)
                    await self._boot(sandbox, source)
            except BaseException as error:
                sandbox.erase()
                self._rulebooks.pop(sandbox.key, None)
                raise _name_taken(name) if isinstance(error, FileExistsError) else error from None
        return sandbox

    async def _boot(self, sandbox: ApiSandbox, source: GitSource | TarballSource | None = None) -> None:
        machine = await SessionSandbox.start(self._setup, sandbox)
        try:
            if source:  # the policy binds the sandbox's commands, not its making
                await machine.enforce(Rulebook())
                await fetch_source(machine.box, source)
            await machine.enforce(self._rulebook(sandbox))
            await machine.expose(sandbox.options.ports)
            await self._keep_files(machine, sandbox.options)
            sandbox.session.become("running")
            sandbox.save()
        except BaseException:
            await machine.discard()
            raise
        self._machines[sandbox.name] = machine
        self._schedule_expiry(machine)

    async def _keep_files(self, machine: SessionSandbox, options: SandboxOptions) -> None:
        """Have a persistent sandbox's files outlast this server, should it be killed."""
        if options.persistent and not (self._temporary and machine.sandbox.key in self._made):
            await machine.box.keep()

    async def _halt(
        self, sandbox: ApiSandbox, method: Literal["manual", "automatic"] | None, expiration: int | None = None
    ) -> None:
        machine = self._machines[sandbox.name]
        sandbox.session.become("snapshotting" if method == "manual" else "stopping")
        outcome: Literal["stopped", "aborted"] = "aborted"
        try:
            if method:
                await machine.box.stop()
                await snapshots.take(sandbox, machine.box, method, expiration)
            await machine.discard()
            outcome = "stopped"
        except HarnessError as error:
            # The local sandbox is not destroyed, as it has the only copy of the session's files.
            await machine.release()
            raise ApiError(400, "snapshot_failed", f"{error} (`harness sandbox ls` shows what is left)") from None
        finally:
            del self._machines[sandbox.name]
            sandbox.session.become(outcome)

    def _schedule_expiry(self, machine: SessionSandbox) -> None:
        session = machine.sandbox.session
        if machine.expiry:
            machine.expiry.cancel()
        seconds = ((session.started_at or now()) + session.timeout - now()) / 1000
        machine.expiry = asyncio.get_running_loop().call_later(seconds, lambda: self.apart(self._expire(session.id)))

    async def _expire(self, session_id: str) -> None:
        try:
            await self.stop(session_id)
        except HarnessError as error:
            _log.warning("The session %s did not stop cleanly: %s", session_id, error)

    def _rulebook(self, sandbox: ApiSandbox) -> Rulebook:
        """With its header values, if this server was given them and no other has changed the policy since."""
        book = self._rulebooks.get(sandbox.key)
        return book if book and book.without_secrets() == sandbox.network.to_wire() else sandbox.network

    def _set_rulebook(self, sandbox: ApiSandbox, book: Rulebook) -> None:
        self._rulebooks[sandbox.key] = book
        sandbox.network = Rulebook.model_validate(book.without_secrets())

    @asynccontextmanager
    async def _changing(self, name: str, *, save: bool = True) -> AsyncIterator[ApiSandbox]:
        async with self._claims.turn(name):
            with self._claims.hold(self.find(name)):
                sandbox = self.find(name)  # again, as another server may have changed it until now
                if name not in self._machines and not sandbox.session.has_ended:
                    sandbox.session.become("aborted")
                try:
                    yield sandbox
                finally:
                    if save:
                        sandbox.save()


def _has_leftover(sandbox: ApiSandbox) -> bool:
    """Whether its last session ended unsaved, and the files are still in the local sandbox."""
    local = state.SandboxRecord.find(sandbox.session.id) if sandbox.session.status == "aborted" else None
    return bool(local and local.kept)


async def _save_leftover(sandbox: ApiSandbox) -> None:
    """Take the snapshot that a killed server, or a stop that failed, did not."""
    if _has_leftover(sandbox):
        async with LocalSession.visit(sandbox.session.id) as box:
            await snapshots.take(sandbox, box, "automatic", None)
            await box.destroy()


def _rulebook_of(asked: SandboxChanges) -> Rulebook | None:
    if asked.mounts or asked.network_id:
        raise not_supported("Drives" if asked.mounts else "Private networks (networkId)")
    return asked.network_policy.rulebook() if asked.network_policy else None


def _name_taken(name: str) -> ApiError:
    return bad_request(f"A sandbox with the name {name!r} already exists")
