"""Starts sandboxes from a provider's settings: the engine's image, then the template, then the sandbox itself."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, cast

from harness._util.json_values import JsonObject
from harness.errors import SandboxError, SettingsError
from harness.sandbox.contract import SandboxHook
from harness.sandbox.network.host_proxy import PROXY_VARIABLE, ProxySettings
from harness.sandbox.variables import has_variables, runs_with_other_env
from harness.terminal import printable
from mock_sandbox import gateway
from mock_sandbox.guest.link import ChannelError, Link
from mock_sandbox.local import resuming
from mock_sandbox.local.bootstrapping import run_hook
from mock_sandbox.local.session import LocalSession
from mock_sandbox.settings import Host, LaunchOptions, Spec
from mock_sandbox.state import SandboxRecord, Snapshot, digest, locked, new_key, no_such_sandbox
from mock_sandbox.supervisor import client, requests
from mock_sandbox.supervisor.requests import PlanAnswer, ResumeOptions

# With no gateway, commands on the process engine verify real servers, and need the same roots as this program.
_TRUST_VARIABLES = ("SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class Launcher:
    """Creates and resumes the sandboxes of one provider. None stands for a setting that was not given."""

    def __init__(
        self,
        spec: Spec,
        ports: list[int] | None,
        network: Any,
        routes: Mapping[str, Any] | None,
        env: dict[str, str] | None,
        snapshot: str | None,
    ) -> None:
        self._spec = spec
        self._ports = ports
        self._network = network
        self._routes = routes
        self._env = env
        self._snapshot = snapshot
        gateway.Routes(routes or {})  # refuses bad ones now
        self._policy = gateway.policy_for("allow-all" if network is None else network, list(routes or ()))
        self._needs_gateway = bool(routes) or self._policy.mode != "allow-all"
        if spec.engine == "process" and self._needs_gateway:
            raise resuming.no_gateway()

    async def create(
        self,
        name: str | None,
        identity: str | None,
        on_first_create: SandboxHook | None,
        on_standby: SandboxHook | None = None,
    ) -> LocalSession:
        """Start a new sandbox, after building its template if need be. A failure or cancellation leaves nothing."""
        for mount in self._spec.mounts:
            if not os.path.exists(mount.source):
                raise SettingsError(f"Cannot mount {mount.source}: it does not exist")
        if not on_first_create:
            identity = None
        if identity and self._snapshot:
            base = Snapshot.find(self._snapshot)
            identity += f" on {base.key if base else None}"
        async with self._connection() as (link, resources):
            plan = await self._plan(link, identity)
            if identity and on_first_create and not plan["ready"]:
                await self._build_template(plan, identity, on_first_create)
            async with self._starting(link, resources, plan, name, plan.get("template", self._snapshot)) as session:
                if on_first_create and not identity:
                    await run_hook(link, session, on_first_create, self._host_environment(session.engine))
                if on_standby:
                    await on_standby(session.restricted())
                return session

    async def resume(self, name: str) -> LocalSession:
        """Attach to a sandbox and apply the given settings. A failure or cancellation leaves it as it was."""
        record = SandboxRecord.find(name)
        if not record:
            raise no_such_sandbox(name)
        resuming.refuse_other_spec(self._spec, record)
        if record.spec.engine == "process" and self._needs_gateway:
            raise resuming.no_gateway()
        async with self._connection(await resuming.supervisor_for(record)) as (link, resources):
            await self._refuse_other_image(link, record)
            options = await self._resume_options(record, resources)
            found = await requests.ATTACH.call(link, {"name": name, "key": record.key})
            session = LocalSession(link, found, resources, options)
            if "holds" in found:
                await session.resume()
            else:
                await self._resume_under_earlier_release(session, options, running="expiresAt" in found["record"])
            return session

    async def _resume_under_earlier_release(self, session: LocalSession, options: ResumeOptions, running: bool) -> None:
        """A sandbox stays with the supervisor that runs it. One that keeps no holder applies only network settings."""
        if running and self._env and not await has_variables(session, self._env):
            raise runs_with_other_env(session.id)
        await session.resume()
        if options["ports"] is not None:
            await session.set_ports(options["ports"])
        if options["lifetime"]:
            await session.set_lifetime(options["lifetime"])

    async def _refuse_other_image(self, link: Link, record: SandboxRecord) -> None:
        made_with = record.spec
        if self._spec.image in (None, record.image_name):
            return
        if made_with.engine != "docker" or (await self._plan(link, None))["image"] != made_with.image:
            raise resuming.cannot_change(record, "image", record.image_name or made_with.image)

    async def _resume_options(self, record: SandboxRecord, resources: AsyncExitStack) -> ResumeOptions:
        """What to start it with, and the changes that were asked for."""
        changes = await self._gateway_settings(record.spec.engine, resources)
        if self._routes is None and changes:
            del changes["routes"]
            stored_routes = (record.gateway or {}).get("routes", ())
            changes["policy"] = gateway.policy_for(self._network or "allow-all", stored_routes).to_wire()
        if self._network is None:
            changes.pop("policy", None)
        return {
            "pid": os.getpid(),
            "launch": self._start_options(record.spec.engine),
            "envGiven": self._env is not None,
            "gateway": changes,
            "ports": self._ports,
            "lifetime": self._spec.lifetime if "lifetime" in self._spec.model_fields_set else None,
        }

    @asynccontextmanager
    async def borrow(self, name: str) -> AsyncIterator[LocalSession]:
        """A visit that starts a stopped sandbox, which stops again afterwards unless somebody has resumed it."""
        record = SandboxRecord.find(name)
        async with client.connection(await resuming.supervisor_for(record)) as link:
            engine = record.spec.engine if record else "process"
            changes = {} if engine == "process" else {"hostEnvironment": gateway.host_environment()}
            request: requests.AttachRequest = {
                "name": name,
                "launch": self._start_options(engine),
                "gateway": changes,
                "borrow": True,
            }
            try:
                yield LocalSession(link, await requests.ATTACH.call(link, request))
            finally:
                with suppress(ChannelError):
                    await requests.UNDO.call(link, {})

    async def _plan(self, link: Link, identity: str | None) -> PlanAnswer:
        host = Host(base_image=os.environ.get("HARNESS_BASE_IMAGE"), environment=gateway.host_environment())
        request: requests.PlanRequest = {"spec": self._spec.to_wire(), "identity": identity, "host": host.to_wire()}
        with requests.PLAN.open(link, request) as channel:
            while True:
                try:
                    message = await channel.read_json()
                except ChannelError as error:  # one of Docker's client may quote the build's arguments
                    error.args = (ProxySettings(host.environment).hide(str(error)),)
                    raise
                if "progress" not in message:
                    return cast(PlanAnswer, message)
                print(printable(message["progress"]), file=sys.stderr, flush=True)

    async def _build_template(self, plan: PlanAnswer, identity: str, on_first_create: SandboxHook) -> None:
        async with locked(Snapshot.path_of(plan["template"]).with_suffix(".lock"), create=True):
            if Snapshot.find(plan["template"]):
                return
            async with (
                self._connection() as (link, resources),
                self._starting(link, resources, plan, None, self._snapshot, bootstrap=True) as session,
            ):
                await run_hook(link, session, on_first_create, self._host_environment(session.engine))
                await requests.SNAPSHOT.call(link, {"name": plan["template"], "identity": identity})
                await session.destroy()

    @asynccontextmanager
    async def _starting(
        self,
        link: Link,
        resources: AsyncExitStack,
        plan: PlanAnswer,
        name: str | None,
        snapshot: str | None,
        bootstrap: bool = False,
    ) -> AsyncIterator[LocalSession]:
        key = new_key()
        spec = self._spec.model_copy(update={"engine": plan["engine"], "image": plan["image"]})
        record = SandboxRecord(
            name=name or key, key=key, spec=spec, image_name=self._spec.image, ports=self._ports or []
        )
        request: requests.NewSandboxRequest = {
            "pid": os.getpid(),
            "record": record.to_wire(),
            "snapshot": snapshot,
            "launch": self._start_options(spec.engine, bootstrap),
            "gateway": await self._gateway_settings(spec.engine, resources),
        }
        try:
            restart: ResumeOptions = {"pid": os.getpid(), "launch": request["launch"]}
            yield LocalSession(link, await requests.CREATE.call(link, request), resources, restart)
        except BaseException:
            if link.lost.done():  # its supervisor cannot undo the start, so the next one must
                with suppress(SandboxError):
                    await LocalSession(link, {"record": request["record"], "home": "", "cwd": "", "term": 1}).destroy()
            raise

    def _start_options(self, engine: str, bootstrap: bool = False) -> JsonObject:
        env = self._env or {}
        trust = {}
        if engine == "process":
            trust = {name: os.environ[name] for name in _TRUST_VARIABLES if name in os.environ}
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "uv"
        return LaunchOptions(
            env=trust | env,
            host_environment=self._host_environment(engine) if engine == "process" else {},
            env_digest=digest(sorted(env.items())),
            path=os.environ.get("PATH", os.defpath),
            uv_cache=os.environ.get("UV_CACHE_DIR", str(cache)),
            bootstrap=bootstrap,
        ).to_wire()

    def _host_environment(self, engine: str) -> dict[str, str]:
        """With no gateway, a proxy that the user names in `env` takes the place of the host's."""
        host = gateway.host_environment()
        if engine == "process" and ProxySettings(self._env or {}).is_used:
            return {name: value for name, value in host.items() if not PROXY_VARIABLE.fullmatch(name)}
        return host

    async def _gateway_settings(self, engine: str, resources: AsyncExitStack) -> JsonObject:
        if engine == "process":
            return {}
        routes = gateway.Routes(self._routes or {})
        resources.push_async_callback(routes.close)
        urls = await routes.open()
        return {"policy": self._policy.to_wire(), "routes": urls, "hostEnvironment": gateway.host_environment()}

    @asynccontextmanager
    async def _connection(self, supervisor: str = "") -> AsyncIterator[tuple[Link, AsyncExitStack]]:
        """A connection that stays open if the block succeeds. If it fails or is cancelled, nothing is left."""
        link = await client.connect(supervisor)
        resources = AsyncExitStack()

        async def clean_up() -> None:
            with suppress(ChannelError):
                await requests.UNDO.call(link, {})
            link.close("The sandbox did not start")
            await resources.aclose()

        try:
            with client.translating():
                yield link, resources
        except BaseException:
            await asyncio.shield(clean_up())
            raise
