"""One sandbox, as its supervisor holds it."""

import asyncio
import os
import time
from contextlib import suppress
from functools import partial

from harness.errors import CapabilityUnsupportedError, SandboxError
from mock_sandbox import state
from mock_sandbox.engines import engine_named
from mock_sandbox.engines.base import Boot
from mock_sandbox.gateway import Gateway
from mock_sandbox.guest.link import ChannelError, JsonObject, Link, LinkChannel
from mock_sandbox.settings import BRIDGE_PORT, Launch
from mock_sandbox.state import SandboxRecord, Snapshot
from mock_sandbox.supervisor import egress
from mock_sandbox.supervisor.holding import Holding
from mock_sandbox.supervisor.ports import Ports
from mock_sandbox.supervisor.snapshots import save_snapshot


class Machine:
    """It holds the lock on the sandbox's directory, so no other supervisor can run the same sandbox."""

    def __init__(self, record: SandboxRecord) -> None:
        self.record = record
        self.engine = engine_named(record.spec.engine)
        self.holding = Holding(record)
        self.destroyed = False
        self.env_digest: str | None = None
        self.ports = Ports(self.open)
        self._gateway: Gateway | None = None
        self._link: Link | None = None
        self._boot: Boot | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._expiry: asyncio.TimerHandle | None = None
        self._changing = asyncio.Lock()
        record.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if (lock := state.try_lock(record.directory)) is None:
            raise SandboxError(f"Another supervisor holds the sandbox {record.name!r}. Try again.")
        self._lock = lock

    @property
    def running(self) -> bool:
        """True from the start of a start to the end of a stop."""
        return self._link is not None or self._changing.locked()

    @property
    def takes_commands(self) -> bool:
        return self._link is not None and not self._link.lost.done()

    @property
    def gateway(self) -> Gateway:
        if not self.engine.isolates:
            raise CapabilityUnsupportedError(
                "The process engine has no gateway: it cannot enforce a policy, transform requests or log them. "
                'Use engine="docker" or "bubblewrap".'
            )
        if not self._gateway:
            self._gateway = Gateway({}, self.record.gateway)
        return self._gateway

    def describe(self) -> JsonObject:
        record = self.record
        cwd = self._boot.cwd if self._boot else record.spec.work_path
        home = self._boot.env["HOME"] if self._boot else record.spec.home_path
        return {"record": record.to_wire(), "cwd": cwd, "home": home}

    def open(self, request: JsonObject) -> LinkChannel:
        if not self._link or self._link.lost.done():
            raise self.gone()
        return self._link.open(request)

    def gone(self) -> ChannelError:
        cause = self._link.lost.result() if self._link and self._link.lost.done() else self.record.ended_because
        return ChannelError(f"The sandbox {self.record.name!r} is not running. {cause or 'It was stopped'}.")

    async def create(self, source: Snapshot | None, launch: Launch) -> None:
        async with self._changing:
            await self.engine.create(self.record, source, launch)
            await self._start(launch)

    async def start(self, launch: Launch) -> None:
        async with self._changing:
            if self.destroyed:
                raise self.gone()
            if self._watcher and self._link and self._link.lost.done():
                await self._watcher
            if not self._link:
                await self._start(launch)

    async def stop(self, reason: str) -> None:
        async with self._changing:
            await self._stop(reason)

    async def destroy(self) -> None:
        async with self._changing:
            if not self.destroyed:
                await self._stop("It was destroyed")
                await self.engine.remove(self.record)
                self.destroyed = True
                self._gateway = None
                self.record.forget()
                await asyncio.to_thread(state.remove_tree, self.record.directory)
                self.unlock()

    def unlock(self) -> None:
        os.close(self._lock)

    async def snapshot(self, name: str, identity: str | None) -> Snapshot:
        async with self._changing:
            if identity:
                await self._stop("It became a template")
            return await save_snapshot(self.record, name, identity)

    def save(self) -> None:
        if not self.destroyed:
            self.record.save()

    def update_gateway(self, changes: JsonObject) -> None:
        self.gateway.update(changes)
        self.record.gateway = self.gateway.saved()

    def settings(self) -> JsonObject:
        """What a resume can change, as `apply` takes it."""
        gateway = self.gateway.saved() if self.engine.isolates else {}
        return {
            "gateway": {name: gateway[name] for name in ("policy", "routes") if name in gateway},
            "ports": self.record.ports,
            "lifetime": self.record.spec.lifetime,
            "expiresAt": self.record.expires_at,
        }

    def apply(self, settings: JsonObject) -> None:
        """A setting that is missing or None stays as it is. A running sandbox's new lifetime counts from now."""
        record = self.record
        if settings.get("gateway") and self.engine.isolates:
            self.update_gateway(settings["gateway"])
        if settings.get("ports") is not None:
            self.set_ports(settings["ports"])
        if lifetime := settings.get("lifetime"):
            if settings.get("expiresAt"):
                self.set_lifetime(settings["expiresAt"] - time.time())
            elif lifetime != record.spec.lifetime or (record.expires_at or 0) > time.time() + lifetime:
                self.set_lifetime(lifetime)
            record.spec = record.spec.model_copy(update={"lifetime": lifetime})

    def set_ports(self, ports: list[int]) -> None:
        self.record.ports = ports
        self.ports.keep_only([*ports, BRIDGE_PORT])

    def set_lifetime(self, seconds: float) -> None:
        if self._expiry:
            self._expiry.cancel()
        if self._link:
            self.record.expires_at = time.time() + seconds
            reason = f"{state.EXPIRED} of {seconds:g} seconds"
            self._expiry = asyncio.get_running_loop().call_later(seconds, self._link.close, reason)

    async def _start(self, launch: Launch) -> None:
        handler = None
        files: dict[str, str] = {}
        trust_env: dict[str, str] = {}
        if self.engine.isolates:
            handler = partial(egress.serve_guest, self.gateway)
            files = egress.trust_files(self.gateway, system_writable=self.record.spec.engine == "docker")
            trust_env = egress.TRUST_ENV
        link = Link("Its guest", handler, dialled=True)
        boot = await self.engine.start(self.record, launch, link)
        self._link, self._boot, self.env_digest = link, boot, launch.env_digest
        self._watcher = asyncio.create_task(self._watch(link, boot))
        link.keep_alive()
        setup = {
            "op": "setup",
            "cwd": boot.cwd,
            "env": {"LANG": "C.UTF-8", **trust_env, **boot.env, **launch.env},
            "inheritEnv": boot.inherit_env,
            "isolation": {**boot.isolation, "files": files} if self.engine.isolates else None,
        }
        try:
            await link.call(setup)
        except ChannelError as error:
            await self._stop(str(error))
            raise SandboxError(f"The sandbox would not start. {self.record.ended_because}") from None
        self.record.ended_because = None
        self.set_lifetime(self.record.spec.lifetime)
        self.save()

    async def _stop(self, reason: str) -> None:
        if self._link and self._watcher:
            self._link.close(reason)
            await self._watcher

    async def _watch(self, link: Link, boot: Boot) -> None:
        """However the link ends, everything that hung on it goes."""
        reason = self.record.ended_because = await link.lost
        self.ports.keep_only(())
        for task in link.tasks:
            task.cancel()
        if self._expiry:
            self._expiry.cancel()
        try:
            if complaint := (await boot.end()).strip():
                self.record.ended_because = f"{reason}: {complaint}"
        finally:
            self._link = self.record.expires_at = None
            with suppress(OSError):  # a full disk must not keep a sandbox from being removed
                self.save()
