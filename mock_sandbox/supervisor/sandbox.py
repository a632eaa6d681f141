"""One sandbox, as its supervisor holds it."""

import asyncio
import os
import time
from contextlib import suppress
from functools import partial

from harness._util.json_values import JsonObject
from harness.errors import CapabilityUnsupportedError, SandboxError
from mock_sandbox import state
from mock_sandbox.engines import engine_named
from mock_sandbox.engines.base import StartedGuest
from mock_sandbox.gateway import Gateway
from mock_sandbox.guest.link import ChannelError, Link
from mock_sandbox.guest.requests import SETUP, Isolation, SetupRequest
from mock_sandbox.settings import BRIDGE_PORT, LaunchOptions
from mock_sandbox.state import SandboxRecord, Snapshot
from mock_sandbox.supervisor import egress
from mock_sandbox.supervisor.holding import Holder, Holding, HoldingState
from mock_sandbox.supervisor.ports import PortForwarder
from mock_sandbox.supervisor.requests import ChangeableSettings, SandboxDescription
from mock_sandbox.supervisor.snapshots import save_snapshot


class SupervisedSandbox:
    """A sandbox with its guest, ports and gateway. It locks its directory, so no other supervisor can run it."""

    def __init__(self, record: SandboxRecord) -> None:
        self.record = record
        self.engine = engine_named(record.spec.engine)
        self.holding = Holding(record.term)
        self.destroyed = False
        self.env_digest: str | None = None
        self._ports = PortForwarder(self.guest)
        self._gateway: Gateway | None = None
        self._link: Link | None = None
        self._started: StartedGuest | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._expiry: asyncio.TimerHandle | None = None
        self._changing = asyncio.Lock()
        record.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = state.try_lock(record.directory)
        if lock is None:
            raise SandboxError(f"Another supervisor holds the sandbox {record.name!r}. Try again.")
        self._lock = lock

    @property
    def running(self) -> bool:
        """True from the start of a start to the end of a stop."""
        return self._link is not None or self._changing.locked()

    @property
    def takes_commands(self) -> bool:
        """Whether the link to the guest is open."""
        return self._link is not None and not self._link.lost.done()

    @property
    def gateway(self) -> Gateway:
        """The gateway, made on first use. Raises `CapabilityUnsupportedError` on an engine that has none."""
        if not self.engine.isolates:
            raise CapabilityUnsupportedError(
                "The process engine has no gateway: it cannot enforce a policy, transform requests or log them. "
                'Use engine="docker" or "bubblewrap".'
            )
        if not self._gateway:
            self._gateway = Gateway({}, self.record.gateway)
        return self._gateway

    def describe(self) -> SandboxDescription:
        """What a handle needs to know, apart from who holds the sandbox."""
        record = self.record
        cwd = self._started.cwd if self._started else record.spec.work_path
        home = self._started.env["HOME"] if self._started else record.spec.home_path
        return {"record": record.to_wire(), "cwd": cwd, "home": home}

    def guest(self) -> Link:
        """The link to the guest. Raises `ChannelError` if the sandbox is not running."""
        if not self._link or self._link.lost.done():
            raise self.not_running()
        return self._link

    def not_running(self) -> ChannelError:
        """The error for a request that needs a running sandbox, with the reason why it stopped."""
        cause = self.record.ended_because or "It was stopped"
        if self._link and self._link.lost.done():
            cause = self._link.lost.result()
        return ChannelError(f"The sandbox {self.record.name!r} is not running. {cause}.")

    def refusal(self, remedy: str) -> SandboxError:
        """The error for a connection that is not the holder. It names the process that is."""
        holder = self.holding.live_holder
        who = f"is held by process {holder.pid}" if holder else "is not held by this handle"
        return SandboxError(f"The sandbox {self.record.name!r} {who}. {remedy}")

    def give_to(self, holder: Holder) -> int:
        """Begin a new term, put its number into the record, and return it."""
        self.record.term = self.holding.give_to(holder)
        return self.record.term

    def give_back(self, earlier: HoldingState) -> None:
        """Undo `give_to`."""
        self.holding.restore(earlier)
        self.record.term = earlier.term

    async def create(self, source: Snapshot | None, options: LaunchOptions, gateway_changes: JsonObject) -> None:
        """Store the record, make the files and start. If it raises, `destroy` removes what was made."""
        self.record.docker_host = self.engine.address()
        self.record.layers = self.engine.layers_from(source) if source else []
        _save_under_new_name(self.record)  # before a container exists, so that it can always be found
        if gateway_changes:
            self.update_gateway(gateway_changes)
        async with self._changing:
            await self.engine.create(self.record, source, options)
            await self._start(options)

    async def start(self, options: LaunchOptions) -> None:
        """Start the guest, unless it runs. Raises `SandboxError` if it cannot be set up."""
        async with self._changing:
            if self.destroyed:
                raise self.not_running()
            if self._watcher and self._link and self._link.lost.done():
                await self._watcher
            if not self._link:
                for mount in self.record.spec.mounts:
                    if not os.path.exists(mount.source):  # Podman would blame its runtime
                        raise SandboxError(f"Cannot mount {mount.source}: it no longer exists. Put it back to resume.")
                await self._start(options)

    async def stop(self, reason: str) -> None:
        """End every process and keep the files. `reason` goes into the record and into later errors."""
        async with self._changing:
            await self._stop(reason)

    async def destroy(self) -> None:
        """Stop, and delete the files and the record. A second call does nothing."""
        async with self._changing:
            if not self.destroyed:
                await self._stop("It was destroyed")
                await self.engine.remove(self.record)
                self.destroyed = True
                self._gateway = None
                self.record.forget()
                await asyncio.to_thread(state.remove_tree, self.record.directory)
                self.unlock()

    async def end_without_holder(self) -> None:
        """Stop the sandbox if it is kept, and else destroy it, as its holder has gone."""
        # A holder that gave up on this supervisor while it was frozen has written its wish to the record's file.
        with suppress(SandboxError):
            if stored := SandboxRecord.find(self.record.name):
                self.record.kept = stored.kept
        if self.record.kept:
            await self.stop("Its owner ended")
        else:
            await self.destroy()

    def unlock(self) -> None:
        """Let other supervisors have the sandbox's directory."""
        os.close(self._lock)

    async def snapshot(self, name: str, identity: str | None) -> Snapshot:
        """Save the files. With an `identity` they become a template, and the sandbox is stopped first."""
        async with self._changing:
            if identity:
                await self._stop("It became a template")
            return await save_snapshot(self.record, name, identity)

    async def expose(self, port: int) -> int:
        """The port on the host's loopback that leads to `port`, which must be among the sandbox's ports."""
        if not self.record.expires_at:
            raise self.not_running()
        if not self.engine.isolates:
            return port
        if port not in (*self.record.ports, BRIDGE_PORT):
            raise CapabilityUnsupportedError(f"Port {port} is not exposed. Add it to `ports`, or call set_ports.")
        return await self._ports.expose(port)

    def claim(self, name: str | None) -> None:
        """Put a sandbox from a pool to use: it gets its name and its whole lifetime."""
        if not self.record.expires_at:
            raise self.not_running()
        if name:
            _save_under_new_name(self.record.model_copy(update={"name": name}))
            self.record.forget()
            self.record.name = name
        self.set_lifetime(self.record.spec.lifetime)
        self.save()

    def keep(self) -> None:
        """Let the files outlive the holder."""
        self.record.kept = True

    def save(self) -> None:
        """Write the record, which `keep`, `apply`, `update_gateway` and the setters change in memory only."""
        if not self.destroyed:
            self.record.save()

    def update_gateway(self, changes: JsonObject) -> None:
        """Apply `GatewayChanges`, and put what may be stored of them into the record."""
        self.gateway.update(changes)
        self.record.gateway = self.gateway.saved()

    def settings(self) -> ChangeableSettings:
        """What a resume can change, as `apply` takes it."""
        gateway = self.gateway.saved() if self.engine.isolates else {}
        return {
            "gateway": {name: gateway[name] for name in ("policy", "routes") if name in gateway},
            "ports": self.record.ports,
            "lifetime": self.record.spec.lifetime,
            "expiresAt": self.record.expires_at,
        }

    def apply(self, settings: ChangeableSettings) -> None:
        """Change the settings that are given. A running sandbox's new lifetime counts from now."""
        record = self.record
        if settings.get("gateway") and self.engine.isolates:
            self.update_gateway(settings["gateway"])
        ports = settings.get("ports")
        if ports is not None:
            self.set_ports(ports)
        if lifetime := settings.get("lifetime"):
            runs_longer = record.expires_at is not None and record.expires_at > time.time() + lifetime
            if expires_at := settings.get("expiresAt"):
                self.set_lifetime(expires_at - time.time())
            elif lifetime != record.spec.lifetime or runs_longer:
                self.set_lifetime(lifetime)
            record.spec = record.spec.model_copy(update={"lifetime": lifetime})

    def set_ports(self, ports: list[int]) -> None:
        """Replace the ports that may be exposed, and reset the connections to any other."""
        self.record.ports = ports
        self._ports.keep_only([*ports, BRIDGE_PORT])

    def set_lifetime(self, seconds: float) -> None:
        """Stop the sandbox that long from now. Does nothing to a stopped one."""
        if self._expiry:
            self._expiry.cancel()
        if self._link:
            self.record.expires_at = time.time() + seconds
            reason = f"{state.EXPIRED} of {seconds:g} seconds"
            self._expiry = asyncio.get_running_loop().call_later(seconds, self._link.close, reason)

    async def _start(self, options: LaunchOptions) -> None:
        handler = None
        files: dict[str, str] = {}
        trust_env: dict[str, str] = {}
        if self.engine.isolates:
            handler = partial(egress.serve_guest, self.gateway)
            files = egress.trust_files(self.gateway, system_writable=self.record.spec.engine == "docker")
            trust_env = egress.TRUST_ENV
        link = Link("Its guest", handler, dialled=True)
        started = await self.engine.start(self.record, options, link)
        self._link = link
        self._started = started
        self.env_digest = options.env_digest
        self._watcher = asyncio.create_task(self._watch(link, started))
        link.keep_alive()
        isolation: Isolation = {"files": files, "account": started.account}
        setup: SetupRequest = {
            "cwd": started.cwd,
            "env": {"LANG": "C.UTF-8", **trust_env, **started.env, **options.env},
            "inheritEnv": started.inherit_env,
            "isolation": isolation if self.engine.isolates else None,
        }
        try:
            await SETUP.call(link, setup)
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

    async def _watch(self, link: Link, started: StartedGuest) -> None:
        """Wait for the link's end, whatever its cause, and then close the ports and end the guest."""
        reason = self.record.ended_because = await link.lost
        self.holding.outlive_holder(False)
        self._ports.keep_only(())
        for task in link.tasks:
            task.cancel()
        if self._expiry:
            self._expiry.cancel()
        try:
            stderr = (await started.end()).strip()
            if stderr:
                self.record.ended_because = f"{reason}: {stderr}"
        finally:
            self._link = None
            self.record.expires_at = None
            with suppress(OSError):  # a full disk must not keep a sandbox from being removed
                self.save()


def _save_under_new_name(record: SandboxRecord) -> None:
    try:
        record.save(new=True)
    except FileExistsError:
        raise state.name_is_taken(record.name) from None
