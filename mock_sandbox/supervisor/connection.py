"""The supervisor's end of one program's connection, with a handler for each operation in `requests.py`."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress

from harness._util.json_values import JsonObject
from harness.errors import SandboxError
from harness.sandbox.variables import runs_with_other_env
from mock_sandbox.guest.link import ChannelError, Link, LinkChannel
from mock_sandbox.guest.operation import NoFields
from mock_sandbox.guest.requests import READ, RESIZE, RUN, SIGNAL, TERMINAL, WRITE, PortRequest
from mock_sandbox.settings import LaunchOptions
from mock_sandbox.state import NO_TERM, SandboxRecord, Snapshot
from mock_sandbox.supervisor import planning, requests
from mock_sandbox.supervisor.holding import Holder
from mock_sandbox.supervisor.namespace import network_namespace
from mock_sandbox.supervisor.sandbox import SupervisedSandbox
from mock_sandbox.supervisor.snapshots import remove_snapshot
from mock_sandbox.supervisor.table import SandboxTable

_FOR_THE_GUEST = frozenset({RUN.name, TERMINAL.name, RESIZE.name, SIGNAL.name, READ.name, WRITE.name})


class ClientConnection:
    """It is attached to at most one sandbox. If it closes while it holds that, the sandbox ends by default."""

    def __init__(self, sandboxes: SandboxTable, on_leave: Callable[[str | None], None]) -> None:
        self.link = Link("The caller", self._handle, dialled=False)
        self._sandboxes = sandboxes
        self._on_leave = on_leave
        self._attached: SupervisedSandbox | None = None
        self._term: int | None = None
        """The term in which its handle held the sandbox. `NO_TERM` if it found it held, and None for a visitor."""
        self._undo_start: Callable[[], Awaitable[None]] | None = None
        self._handlers = dict(
            [
                requests.HELLO.served_by(_hello),
                requests.LEAVE.served_by(self._leave),
                requests.PLAN.served_by(planning.plan),
                requests.REMOVE_SNAPSHOT.served_by(_remove_snapshot),
                requests.CREATE.served_by(self._create),
                requests.ATTACH.served_by(self._attach),
                requests.UNDO.served_by(self._undo),
                requests.DETACH.served_by(self._detach),
                requests.STOP.served_by(self._stop),
                requests.DESTROY.served_by(self._destroy),
                requests.SNAPSHOT.served_by(self._snapshot),
                requests.EXPOSE.served_by(self._expose),
                requests.EGRESS_LOG.served_by(self._egress_log),
                requests.CLAIM.served_by(self._claim),
                requests.KEEP.served_by(self._keep),
                requests.KEEP_RUNNING.served_by(self._keep_running),
                requests.SET_LIFETIME.served_by(self._set_lifetime),
                requests.SET_PORTS.served_by(self._set_ports),
                requests.UPDATE_GATEWAY.served_by(self._update_gateway),
                requests.OPEN_REGISTRIES.served_by(self._open_registries),
                requests.CLOSE_REGISTRIES.served_by(self._close_registries),
            ]
        )

    def is_attached_to(self, key: str) -> bool:
        """Whether its requests are about the sandbox with that key."""
        return self._attached is not None and self._attached.record.key == key

    async def clean_up_when_closed(self) -> None:
        """Wait for the connection's end. A sandbox that it still holds is then stopped if kept, and else destroyed."""
        await self.link.lost
        await asyncio.gather(*self.link.tasks)
        sandbox = self._attached
        if not sandbox:
            return
        async with sandbox.holding.lock:
            await self._end_loan()
            if sandbox.holding.is_with(self.link):
                sandbox.holding.let_go()
                if not sandbox.holding.outlives_holder:
                    await sandbox.end_without_holder()

    @property
    def _sandbox(self) -> SupervisedSandbox:
        if not self._attached:
            raise SandboxError("This connection has no sandbox")
        return self._attached

    def _held_sandbox(self) -> SupervisedSandbox:
        """The sandbox, for an operation that only its holder may ask for."""
        if not self._sandbox.holding.is_with(self.link):
            raise self._sandbox.refusal("Only its holder can change it; `hold()` takes it over.")
        return self._sandbox

    async def _handle(self, channel: LinkChannel, request: JsonObject) -> JsonObject | None:
        name = request["op"]
        if name in _FOR_THE_GUEST:
            await self._pass_to_guest(channel, request)
            return None
        if name not in self._handlers:
            raise SandboxError(f"The sandbox's supervisor has no operation {name!r}. Stop the sandbox and resume it.")
        return await self._handlers[name](channel, request)

    async def _pass_to_guest(self, outer: LinkChannel, request: JsonObject) -> None:
        with self._sandbox.guest().open(request) as inner:
            carrying_input = asyncio.create_task(_carry_input(outer, inner))
            try:
                while message := await inner.read():
                    await outer.write(message)
            except ChannelError as error:
                if error.kind or outer.closed.done():
                    raise
                raise self._sandbox.not_running() from None
            finally:
                carrying_input.cancel()

    async def _leave(self, channel: LinkChannel, request: requests.LeaveRequest) -> NoFields:
        self._on_leave(request.get("key"))
        return {}

    async def _create(self, channel: LinkChannel, request: requests.NewSandboxRequest) -> requests.SandboxDescription:
        self._sandboxes.check_room()
        record = SandboxRecord.model_validate(request["record"])
        source = None
        if name := request.get("snapshot"):
            source = Snapshot.find(name)
            if not source or source.spec.engine != record.spec.engine:
                raise SandboxError(f"The {record.spec.engine} engine has no snapshot named {name!r}")
        sandbox = self._attached = self._sandboxes.add(record)
        self._term = sandbox.give_to(Holder(self.link, request["pid"]))
        self._undo_start = sandbox.destroy
        async with sandbox.holding.lock:
            try:
                await sandbox.create(source, LaunchOptions.model_validate(request["launch"]), request["gateway"])
            except Exception:
                await sandbox.destroy()
                raise
        return self._describe()

    async def _attach(self, channel: LinkChannel, request: requests.AttachRequest) -> requests.SandboxDescription:
        sandbox = self._attached = self._sandboxes.find(request["name"], request.get("key"))
        self._term = request.get("term", self._term)
        if request.get("launch"):
            async with sandbox.holding.lock:
                if request.get("borrow"):
                    await self._borrow(request)
                else:
                    await self._resume(request)
        return self._describe()

    async def _undo(self, channel: LinkChannel, request: NoFields) -> NoFields:
        """Leave the sandbox as it was found, be that absent, stopped, running or held by another."""
        if sandbox := self._attached:
            async with sandbox.holding.lock:
                await self._end_loan()
                if self._undo_start and sandbox.holding.is_with(self.link):
                    await self._undo_start()
        return {}

    async def _detach(self, channel: LinkChannel, request: NoFields) -> NoFields:
        sandbox = self._sandbox
        if sandbox.holding.is_with(self.link):
            sandbox.holding.let_go()
            sandbox.keep()
            sandbox.save()
        return {}

    async def _stop(self, channel: LinkChannel, request: requests.EndRequest) -> NoFields:
        sandbox = self._sandbox
        async with sandbox.holding.lock:
            if self._may_end(request):
                sandbox.keep()
                await sandbox.stop("It was stopped")
                sandbox.holding.let_go()
                sandbox.save()
        return {}

    async def _destroy(self, channel: LinkChannel, request: requests.EndRequest) -> requests.DestroyAnswer:
        sandbox = self._sandbox
        async with sandbox.holding.lock:
            holder = sandbox.holding.live_holder
            if request.get("ifStopped") and (holder or sandbox.running):
                return {"destroyed": False, "holder": holder.pid if holder else None}
            if not self._may_end(request):
                return {"destroyed": False}
            await sandbox.destroy()
        return {"destroyed": True}

    async def _snapshot(self, channel: LinkChannel, request: requests.SaveSnapshotRequest) -> JsonObject:
        snapshot = await self._sandbox.snapshot(request["name"], request.get("identity"))
        return snapshot.to_wire()

    async def _expose(self, channel: LinkChannel, request: PortRequest) -> requests.ExposeAnswer:
        port = await self._sandbox.expose(request["port"])
        return {"port": port, "namespace": network_namespace()}

    async def _egress_log(self, channel: LinkChannel, request: NoFields) -> requests.EgressLogAnswer:
        return {"log": self._sandbox.gateway.log()}

    async def _claim(self, channel: LinkChannel, request: requests.ClaimRequest) -> requests.SandboxDescription:
        self._held_sandbox().claim(request["name"])
        return self._describe()

    async def _keep(self, channel: LinkChannel, request: NoFields) -> NoFields:
        sandbox = self._held_sandbox()
        sandbox.keep()
        sandbox.save()
        return {}

    async def _keep_running(self, channel: LinkChannel, request: NoFields) -> NoFields:
        sandbox = self._held_sandbox()
        sandbox.holding.outlive_holder(sandbox.running)
        return await self._keep(channel, request)

    async def _set_lifetime(self, channel: LinkChannel, request: requests.SetLifetimeRequest) -> NoFields:
        sandbox = self._held_sandbox()
        sandbox.set_lifetime(request["seconds"])
        sandbox.save()
        return {}

    async def _set_ports(self, channel: LinkChannel, request: requests.SetPortsRequest) -> NoFields:
        sandbox = self._held_sandbox()
        sandbox.set_ports(request["ports"])
        sandbox.save()
        return {}

    async def _update_gateway(self, channel: LinkChannel, request: requests.UpdateGatewayRequest) -> NoFields:
        sandbox = self._held_sandbox()
        sandbox.update_gateway(request["changes"])
        sandbox.save()
        return {}

    async def _open_registries(
        self, channel: LinkChannel, request: requests.OpenRegistriesRequest
    ) -> requests.OpenRegistriesAnswer:
        return {"env": await self._held_sandbox().gateway.begin_bootstrap(also=request["also"])}

    async def _close_registries(self, channel: LinkChannel, request: NoFields) -> NoFields:
        self._held_sandbox().gateway.end_bootstrap()
        return {}

    def _describe(self) -> requests.SandboxDescription:
        sandbox = self._sandbox
        return {**sandbox.describe(), "term": self._term, "holds": sandbox.holding.is_with(self.link)}

    def _may_end(self, request: requests.EndRequest) -> bool:
        """False for a handle that has lost the sandbox. Raises for a visitor while anybody holds it."""
        holding = self._sandbox.holding
        if self._term is not None:
            return self._term == holding.term
        if holding.live_holder and not request.get("force"):
            raise self._sandbox.refusal("End that program first, or use `harness sandbox rm` or `stop` with `--force`.")
        return True

    async def _resume(self, request: requests.AttachRequest) -> None:
        sandbox = self._sandbox
        was_running = sandbox.takes_commands
        if sandbox.holding.is_with(self.link) and was_running:
            return
        options = LaunchOptions.model_validate(request["launch"])
        if was_running and request.get("envGiven") and options.env_digest != sandbox.env_digest:
            raise runs_with_other_env(sandbox.record.name)
        if sandbox.holding.live_holder and was_running and not request.get("take"):
            # Its commands would run under the holder's policy. Its other settings can wait until it takes over.
            policy = request.get("gateway", {}).get("policy")
            if policy and policy != sandbox.settings()["gateway"]["policy"]:
                raise sandbox.refusal("A resume cannot change its network policy meanwhile.")
            self._term = NO_TERM
            return
        if not was_running:
            self._sandboxes.check_room()
        await self._take_hold(request, options)

    async def _take_hold(self, request: requests.AttachRequest, options: LaunchOptions) -> None:
        """Become the holder, apply the settings and start the sandbox, in a way that `undo` can take back."""
        sandbox = self._sandbox
        was_running = sandbox.takes_commands
        old_settings = sandbox.settings()
        old_holding = sandbox.holding.state()
        old_term = NO_TERM if self._term is None else self._term

        async def undo() -> None:
            self._term = old_term
            sandbox.give_back(old_holding)
            borrowers_have_gone = old_holding.borrowers and not sandbox.holding.is_lent
            if not was_running or borrowers_have_gone:
                await sandbox.stop("It was stopped")
            sandbox.apply(old_settings)
            sandbox.save()

        self._term = sandbox.give_to(Holder(self.link, request["pid"]))
        self._undo_start = undo
        sandbox.keep()
        try:
            sandbox.apply(request)
            await sandbox.start(options)
            sandbox.save()
        except Exception:
            await undo()
            raise

    async def _borrow(self, request: requests.AttachRequest) -> None:
        sandbox = self._sandbox
        if sandbox.holding.is_lent or not sandbox.takes_commands:
            self._sandboxes.check_room()
            sandbox.holding.lend_to(self.link)
            sandbox.apply(request)
            await sandbox.start(LaunchOptions.model_validate(request["launch"]))

    async def _end_loan(self) -> None:
        was_last = self._sandbox.holding.end_loan(self.link)
        if was_last:
            await self._sandbox.stop("It was stopped")


async def _hello(channel: LinkChannel, request: NoFields) -> requests.HelloAnswer:
    return {"pid": os.getpid()}


async def _remove_snapshot(channel: LinkChannel, request: requests.RemoveSnapshotRequest) -> NoFields:
    if snapshot := Snapshot.find(request["name"]):
        await remove_snapshot(snapshot)
    return {}


async def _carry_input(outer: LinkChannel, inner: LinkChannel) -> None:
    """Pass the program's input on to the guest. Close the guest's channel if the program goes, even if that is full."""
    copying = asyncio.create_task(_copy_input(outer, inner))
    try:
        await asyncio.wait([outer.closed])
    finally:
        copying.cancel()
    with suppress(ChannelError):
        while message := await outer.read():  # at most a window's worth
            inner.post(message)
    inner.close()


async def _copy_input(outer: LinkChannel, inner: LinkChannel) -> None:
    with suppress(ChannelError):
        while message := await outer.read():
            await inner.write(message)
        if not outer.closed.done():
            inner.write_eof()
