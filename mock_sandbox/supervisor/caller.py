"""One connection to the supervisor and its requests. It serves one sandbox, which goes with it if it is the holder."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from harness.errors import CapabilityUnsupportedError, SandboxError
from harness.sandbox.variables import runs_with_other_env
from mock_sandbox import state
from mock_sandbox.engines import choose_engine, engine_named
from mock_sandbox.guest.link import ChannelError, JsonObject, Link, LinkChannel
from mock_sandbox.settings import BRIDGE_PORT, Host, Launch, Spec
from mock_sandbox.state import NO_TERM, SandboxRecord, Snapshot
from mock_sandbox.supervisor.holding import Holder
from mock_sandbox.supervisor.machine import Machine
from mock_sandbox.supervisor.snapshots import find_snapshot, remove_snapshot

if TYPE_CHECKING:
    from mock_sandbox.supervisor.server import Supervisor

GUEST_OPS = frozenset({"run", "signal", "read", "write"})
HOLDER_OPS = frozenset(
    {"claim", "keep", "set_lifetime", "set_ports", "update_gateway", "open_registries", "close_registries"}
)


class Caller:
    """The request `{"op": "x"}` is served by the method `op_x`, or passed on to the guest."""

    def __init__(self, supervisor: "Supervisor") -> None:
        self.link = Link("The caller", self._handle, dialled=False)
        self._supervisor = supervisor
        self.attached: Machine | None = None
        self._term: int | None = None
        """The term in which its handle held the sandbox. `NO_TERM` if it found it held, and None for a visitor."""
        self._undo: Callable[[], Awaitable[None]] | None = None

    async def attend(self) -> None:
        await self.link.lost
        await asyncio.gather(*self.link.tasks)
        if not (machine := self.attached):
            return
        async with machine.holding.lock:
            await self._end_loan()
            if machine.holding.is_with(self.link):
                machine.holding.holder = None
                with suppress(SandboxError):  # a holder that got no answer has left word in the record
                    machine.record.kept = (SandboxRecord.find(machine.record.name) or machine.record).kept
                await (machine.stop("Its owner ended") if machine.record.kept else machine.destroy())

    @property
    def _machine(self) -> Machine:
        if not self.attached:
            raise SandboxError("This connection has no sandbox")
        return self.attached

    async def _handle(self, channel: LinkChannel, request: JsonObject) -> JsonObject | None:
        if request["op"] in GUEST_OPS:
            await self._pass_to_guest(channel, request)
            return None
        if request["op"] in HOLDER_OPS and not self._machine.holding.is_with(self.link):
            raise self._machine.holding.refusal("Only its holder can change it; `hold()` takes it over.")
        answer: JsonObject | None = await getattr(self, f"op_{request['op']}")(request, channel)
        return answer or {}

    async def _pass_to_guest(self, outer: LinkChannel, request: JsonObject) -> None:
        with self._machine.open(request) as inner:
            upward = asyncio.create_task(_carry_input(outer, inner))
            try:
                while message := await inner.read():
                    await outer.write(message)
            except ChannelError as error:
                raise error if error.kind or outer.closed.done() else self._machine.gone() from None
            finally:
                upward.cancel()

    async def op_hello(self, request: JsonObject, channel: LinkChannel) -> JsonObject:
        return {"pid": os.getpid()}

    async def op_leave(self, request: JsonObject, channel: LinkChannel) -> None:
        """Exit once idle. With `key`, only give up that sandbox."""
        if key := request.get("key"):
            self._supervisor.give_up(key)
        else:
            self._supervisor.leave_when_idle()

    async def op_plan(self, request: JsonObject, channel: LinkChannel) -> JsonObject:
        """Choose the engine, build its image with progress, and look for the template."""
        spec = Spec.model_validate(request["spec"])
        if spec.engine != "process":
            spec = spec.model_copy(update={"engine": await asyncio.to_thread(choose_engine, spec.engine)})
        spec.refuse_unsupported()
        engine = engine_named(spec.engine)
        system = await engine.prepare(
            spec, Host.model_validate(request["host"]), lambda line: channel.post_json({"progress": line})
        )
        plan: JsonObject = {"engine": spec.engine, "image": system if spec.engine == "docker" else None}
        if identity := request.get("identity"):
            parts = (identity, spec.engine, engine.address(), system, spec.home_path, spec.work_path)
            name = f"template-{state.digest(*parts)}"
            plan |= {"template": name, "ready": await find_snapshot(name) is not None}
        return plan

    async def op_create(self, request: JsonObject, channel: LinkChannel) -> JsonObject:
        self._supervisor.make_room()
        record = SandboxRecord.model_validate(request["record"])
        source = Snapshot.find(request["snapshot"]) if request.get("snapshot") else None
        if request.get("snapshot") and (not source or source.spec.engine != record.spec.engine):
            raise SandboxError(f"The {record.spec.engine} engine has no snapshot named {request['snapshot']!r}")
        machine = self.attached = self._supervisor.add(record)
        self._term = machine.holding.give_to(Holder(self.link, request["pid"]))
        self._undo = machine.destroy
        async with machine.holding.lock:
            try:
                with _unique(record.name):
                    record.save(new=True)
                if request.get("gateway"):
                    machine.update_gateway(request["gateway"])
                await machine.create(source, Launch.model_validate(request["launch"]))
            except Exception:
                await machine.destroy()
                raise
        return self._describe()

    async def op_claim(self, request: JsonObject, channel: LinkChannel) -> JsonObject:
        """Put a sandbox from a pool to use: it gets its name and its whole lifetime."""
        machine, record = self._machine, self._machine.record
        if not record.expires_at:
            raise machine.gone()
        if name := request.get("name"):
            with _unique(name):
                record.model_copy(update={"name": name}).save(new=True)
            record.forget()
            record.name = name
        machine.set_lifetime(record.spec.lifetime)
        machine.save()
        return self._describe()

    async def op_attach(self, request: JsonObject, channel: LinkChannel) -> JsonObject:
        """Turn to an existing sandbox. With `launch`, start it if it is stopped, and hold it if it is free.

        With `take` as well, hold it even if it is not. With `borrow`, start it without holding it.
        """
        machine = self.attached = self._supervisor.find(request["name"], request.get("key"))
        self._term = request.get("term", self._term)
        if request.get("launch"):
            async with machine.holding.lock:
                await (self._borrow(request) if request.get("borrow") else self._resume(request))
        return self._describe()

    async def op_undo(self, request: JsonObject, channel: LinkChannel) -> None:
        """Leave the sandbox as it was found, be that absent, stopped, running or held by another."""
        if machine := self.attached:
            async with machine.holding.lock:
                await self._end_loan()
                if self._undo and machine.holding.is_with(self.link):
                    await self._undo()

    async def op_keep(self, request: JsonObject, channel: LinkChannel) -> None:
        self._machine.record.kept = True
        self._machine.save()

    async def op_detach(self, request: JsonObject, channel: LinkChannel) -> None:
        if self._machine.holding.is_with(self.link):
            self._machine.holding.holder = None
            await self.op_keep(request, channel)

    async def op_stop(self, request: JsonObject, channel: LinkChannel) -> None:
        machine = self._machine
        async with machine.holding.lock:
            if self._may_end(request):
                machine.record.kept = True
                await machine.stop("It was stopped")
                machine.holding.holder = None
                machine.save()

    async def op_destroy(self, request: JsonObject, channel: LinkChannel) -> JsonObject:
        machine = self._machine
        async with machine.holding.lock:
            if request.get("ifStopped") and ((holder := machine.holding.live_holder) or machine.running):
                return {"destroyed": False, "holder": holder and holder.pid}
            if not self._may_end(request):
                return {"destroyed": False}
            await machine.destroy()
        return {"destroyed": True}

    async def op_snapshot(self, request: JsonObject, channel: LinkChannel) -> JsonObject:
        return (await self._machine.snapshot(request["name"], request.get("identity"))).to_wire()

    async def op_remove_snapshot(self, request: JsonObject, channel: LinkChannel) -> None:
        if snapshot := Snapshot.find(request["name"]):
            await remove_snapshot(snapshot)

    async def op_set_lifetime(self, request: JsonObject, channel: LinkChannel) -> None:
        self._machine.set_lifetime(request["seconds"])
        self._machine.save()

    async def op_set_ports(self, request: JsonObject, channel: LinkChannel) -> None:
        self._machine.set_ports(request["ports"])
        self._machine.save()

    async def op_expose(self, request: JsonObject, channel: LinkChannel) -> JsonObject:
        machine, port = self._machine, request["port"]
        if not machine.record.expires_at:
            raise machine.gone()
        if not machine.engine.isolates:
            return {"port": port}
        if port not in (*machine.record.ports, BRIDGE_PORT):
            raise CapabilityUnsupportedError(f"Port {port} is not exposed. Add it to `ports`, or call set_ports.")
        return {"port": await machine.ports.expose(port)}

    async def op_update_gateway(self, request: JsonObject, channel: LinkChannel) -> None:
        self._machine.update_gateway(request["changes"])
        self._machine.save()

    async def op_egress_log(self, request: JsonObject, channel: LinkChannel) -> JsonObject:
        return {"log": self._machine.gateway.log()}

    async def op_open_registries(self, request: JsonObject, channel: LinkChannel) -> JsonObject:
        return {"env": await self._machine.gateway.begin_bootstrap(also=request["also"])}

    async def op_close_registries(self, request: JsonObject, channel: LinkChannel) -> None:
        self._machine.gateway.end_bootstrap()

    def _describe(self) -> JsonObject:
        return self._machine.describe() | {"term": self._term, "holds": self._machine.holding.is_with(self.link)}

    def _may_end(self, request: JsonObject) -> bool:
        """A handle that has lost the sandbox is passed over. A visitor is refused while anybody holds it."""
        holding = self._machine.holding
        if self._term is not None:
            return self._term == self._machine.record.term
        if holding.live_holder and not request.get("force"):
            raise holding.refusal("End that program first, or use `harness sandbox rm --force`.")
        return True

    async def _resume(self, request: JsonObject) -> None:
        machine = self._machine
        holding, record, was_running = machine.holding, machine.record, machine.takes_commands
        if holding.is_with(self.link) and was_running:
            return
        launch, settings = Launch.model_validate(request["launch"]), machine.settings()
        if was_running and request.get("envGiven") and launch.env_digest != machine.env_digest:
            raise runs_with_other_env(record.name)
        if holding.live_holder and was_running and not request.get("take"):
            # Its commands would run under the holder's policy. Its other settings can wait until it takes over.
            if (policy := request["gateway"].get("policy")) and policy != settings["gateway"]["policy"]:
                raise holding.refusal("A resume cannot change its network policy meanwhile.")
            self._term = NO_TERM
            return
        if not was_running:
            self._supervisor.make_room()
        holder, term, own_term, borrowers = holding.holder, record.term, self._term, holding.borrowers

        async def undo() -> None:
            holding.holder, record.term = holder, term
            self._term = NO_TERM if own_term is None else own_term
            holding.borrowers = {link for link in borrowers if not link.lost.done()}
            if not was_running or (borrowers and not holding.borrowers):
                await machine.stop("It was stopped")
            machine.apply(settings)
            machine.save()

        self._term, self._undo = holding.give_to(Holder(self.link, request["pid"])), undo
        record.kept = True
        try:
            machine.apply(request)
            await machine.start(launch)
            machine.save()
        except Exception:
            await undo()
            raise

    async def _borrow(self, request: JsonObject) -> None:
        machine = self._machine
        if machine.holding.borrowers or not machine.takes_commands:
            self._supervisor.make_room()
            machine.holding.borrowers.add(self.link)
            machine.apply(request)
            await machine.start(Launch.model_validate(request["launch"]))

    async def _end_loan(self) -> None:
        borrowers = self._machine.holding.borrowers
        if self.link in borrowers:
            borrowers.remove(self.link)
            if not borrowers:
                await self._machine.stop("It was stopped")


async def _carry_input(outer: LinkChannel, inner: LinkChannel) -> None:
    """An end of input is passed on as one; a caller that has gone closes the guest's channel."""
    with suppress(ChannelError):
        while message := await outer.read():
            await inner.write(message)
        if not outer.closed.done():
            inner.write_eof()
            await asyncio.wait([outer.closed])
    inner.close()


@contextmanager
def _unique(name: str) -> Iterator[None]:
    try:
        yield
    except FileExistsError:
        raise state.name_is_taken(name) from None
