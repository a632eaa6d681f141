"""`VercelSandbox`: sandboxes on Vercel, through its official SDK."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Any, Self

from pydantic import Field, model_validator
from typing_extensions import override

from harness._util.asyncs import uninterrupted
from harness._util.models import Settings, validating
from harness._util.opening import Opening
from harness.errors import CapabilityUnsupportedError, SandboxError
from harness.sandbox.bootstrap import identity_of
from harness.sandbox.contract import NetworkSandbox, SandboxHook, SandboxInfo, SandboxProvider
from harness.sandbox.network.policy import NetworkPolicy, parse_policy
from harness.sandbox.variables import has_variables, runs_with_other_env

try:
    from vercel import sandbox as sdk
except ImportError as error:
    raise CapabilityUnsupportedError("VercelSandbox needs an extra: pip install 'harness-kit[vercel]'") from error

from harness.sandbox.vercel import tags
from harness.sandbox.vercel.errors import PROVIDER_ID, status_of, translating, unless_gone
from harness.sandbox.vercel.policy import to_vercel
from harness.sandbox.vercel.resuming import ResumeSettings
from harness.sandbox.vercel.session import VercelSession, with_bridge_port

_SESSION_PREFIX = "ai-sdk-harness-session-"  # upstream's, so either host finds the other's sessions
_TEMPLATE_PREFIX = "harness-kit-template-"
_POLL_SECONDS = 1
LIFETIME_SECONDS = 30 * 60


class _VercelSettings(Settings):
    ports: list[int] = Field(max_length=14)  # Vercel allows 15, and the bridge takes one
    env: dict[str, str] = Field(repr=False)
    image: str | None
    vcpus: int | None = Field(ge=1)
    region: str | None
    lifetime: float = Field(gt=0, allow_inf_nan=False)
    token: str | None = Field(repr=False)
    team_id: str | None
    project_id: str | None
    base_url: str | None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len({bool(part) for part in (self.token, self.team_id, self.project_id)}) > 1:
            raise ValueError("give all of token, team_id and project_id, or none of them")
        return self


class VercelSandbox(SandboxProvider):
    """Makes sandboxes on Vercel. It needs the extra `harness-kit[vercel]`.

    On a resume, each setting that was given applies, or the resume is refused.

    Args:
        ports: The ports to expose, at most 14. The bridge's is added.
        network: The network policy. By default `allow-all`.
        env: Variables for every command.
        image: The image to start from. By default Vercel's.
        vcpus: How many processors a sandbox has.
        region: Where sandboxes run.
        lifetime: The seconds after which Vercel stops a sandbox. By default 30 minutes.
        token: A Vercel access token. Without one, the SDK finds credentials in the environment.
        team_id: The team, if `token` is given.
        project_id: The project, if `token` is given.
        base_url: Another address for Vercel's API, such as that of `harness sandbox serve`.

    Raises:
        SettingsError: A setting is not valid.
    """

    provider_id = PROVIDER_ID

    def __init__(
        self,
        *,
        ports: Sequence[int] | None = None,
        network: str | NetworkPolicy | Mapping[str, Any] | None = None,
        env: Mapping[str, str] | None = None,
        image: str | None = None,
        vcpus: int | None = None,
        region: str | None = None,
        lifetime: float | None = None,
        token: str | None = None,
        team_id: str | None = None,
        project_id: str | None = None,
        base_url: str | None = None,
    ) -> None:
        self._policy = parse_policy("allow-all" if network is None else network)
        with validating("VercelSandbox"):
            self._settings = _VercelSettings.model_validate(
                {
                    "ports": ports or (),
                    "env": env or {},
                    "image": image,
                    "vcpus": vcpus,
                    "region": region,
                    "lifetime": LIFETIME_SECONDS if lifetime is None else lifetime,
                    "token": token,
                    "team_id": team_id,
                    "project_id": project_id,
                    "base_url": base_url,
                }
            )
        self._resume_settings = ResumeSettings(
            policy=None if network is None else self._policy,
            ports=None if ports is None else with_bridge_port(self._settings.ports),
            env=None if env is None else self._settings.env,
            image=image,
            vcpus=self._settings.vcpus,
            region=region,
            lifetime=None if lifetime is None else self._settings.lifetime,
        )

    @override
    def create_session(
        self,
        *,
        session_id: str | None = None,
        identity: str | None = None,
        on_first_create: SandboxHook | None = None,
        on_standby: SandboxHook | None = None,
    ) -> Opening[NetworkSandbox]:
        def create() -> Awaitable[NetworkSandbox]:
            return self._create(session_id or secrets.token_hex(8), identity, on_first_create)

        return Opening(create, lambda session: session.leave())

    @override
    def resume_session(self, session_id: str) -> Opening[NetworkSandbox]:
        return Opening(lambda: self._resume(session_id), lambda session: session.leave())

    @override
    async def incarnation_of(self, session_id: str) -> str | None:
        with translating(f"Cannot resume the sandbox {session_id!r}"), unless_gone():
            async with aclosing(self._connect()) as client:
                return tags.incarnation(await client.get_sandbox(name=_SESSION_PREFIX + session_id))
        return None

    @override
    async def list_sandboxes(self) -> list[SandboxInfo]:
        query = sdk.SandboxQueryByName(name_prefix=_SESSION_PREFIX)
        with translating("Cannot list the sandboxes"):
            async with aclosing(self._connect()) as client:
                found = [_info(sandbox) async for sandbox in client.query_sandboxes(query=query)]
        return sorted(found, key=lambda info: info.created_at)

    async def _resume(self, session_id: str) -> NetworkSandbox:
        client = self._connect()
        given = self._resume_settings
        try:
            with translating(f"Cannot resume the sandbox {session_id!r}"):
                found = await client.get_sandbox(name=_SESSION_PREFIX + session_id)
            session = VercelSession(session_id, found, client, self._connect, given)
        except BaseException:
            await client.aclose()
            raise
        try:
            given.check(found, session_id)
            env_is_unknown = tags.is_running(found) and not tags.tag(found, tags.ENV)  # another host made it
            if given.env and env_is_unknown and not await has_variables(session, given.env):
                raise runs_with_other_env(session_id)
            if not tags.is_held(found):
                await uninterrupted(session.take(found))
            elif given.changes_policy(found):
                raise SandboxError(
                    f"The sandbox {session_id!r} is held by another handle. "
                    "A resume cannot change its network policy meanwhile."
                )
        except BaseException:
            with suppress(SandboxError):
                await session.release()
            raise
        return session

    async def _create(self, session_id: str, identity: str | None, hook: SandboxHook | None) -> NetworkSandbox:
        options: dict[str, Any] = {"ports": with_bridge_port(self._settings.ports), "image": self._settings.image}
        options["snapshot_retention"] = sdk.SnapshotRetention(count=1)
        if not hook or identity:
            options["network_policy"] = to_vercel(self._policy, [])
        with translating(f"Cannot create the sandbox {session_id!r}"):
            if hook and identity:
                source = sdk.SnapshotSource(snapshot_id=await self._template(identity, hook))
                options |= {"image": None, "source": source}
            session, _ = await self._start(session_id, _SESSION_PREFIX + session_id, options)
        if hook and not identity:
            async with _destroyed_on_failure(session):
                await hook(session.restricted())
                await session.set_network_policy(self._policy)
        return session

    async def _template(self, identity: str, hook: SandboxHook) -> str:
        """Its snapshot's id. Whoever gets to create the sandbox of this name builds it, and the others wait."""
        name = _TEMPLATE_PREFIX + identity_of([identity, self._settings.image])
        deadline = asyncio.get_running_loop().time() + 2 * self._settings.lifetime
        async with aclosing(self._connect()) as client:
            while asyncio.get_running_loop().time() < deadline:
                status = await _status(client, name)  # first, as a builder that has stopped has its snapshot by then
                async with aclosing(client.query_snapshots(name=name)) as snapshots:  # type: ignore[type-var]
                    async for snapshot in snapshots:
                        if snapshot.status == "created":
                            return snapshot.id
                if status in ("stopped", "failed", "aborted"):
                    with unless_gone():
                        dead_builder = await client.get_sandbox(name=name)
                        await dead_builder.destroy(delete_orphan_snapshots=True)
                elif status:
                    await asyncio.sleep(_POLL_SECONDS)
                elif built := await self._build(client, name, hook):
                    return built
        raise SandboxError(f"The template sandbox {name!r} is still being built by another program")

    async def _build(self, client: sdk.SandboxClient, name: str, hook: SandboxHook) -> str | None:
        """It is not persistent, so a builder that dies leaves no snapshot of half a template."""
        try:
            session, sandbox = await self._start(name, name, {"image": self._settings.image, "persistent": False})
        except sdk.SandboxApiError as error:
            if status_of(error) == 400 and await _status(client, name):
                return None
            raise
        async with _destroyed_on_failure(session):
            await hook(session.restricted())
            assert sandbox.current_session
            snapshot = await sandbox.current_session.snapshot(expiration=0)
        await session.detach()
        return snapshot.id

    async def _start(self, session_id: str, name: str, options: dict[str, Any]) -> tuple[VercelSession, sdk.Sandbox]:
        settings = self._settings
        client = self._connect()
        resources = sdk.SandboxResources(vcpus=settings.vcpus) if settings.vcpus else None
        noted = {tags.ENV: tags.env_digest(settings.env), tags.IMAGE: tags.image_digest(settings.image)}
        options["tags"] = noted | tags.HolderTag().next().as_tag()
        creation = client.create_sandbox(
            name=name, env=settings.env, resources=resources, execution_time_limit=settings.lifetime, **options
        )
        creating = asyncio.ensure_future(creation)
        try:
            sandbox = await asyncio.shield(creating)
            return VercelSession(session_id, sandbox, client, self._connect), sandbox
        except BaseException:
            await asyncio.shield(_undo(creating, client))
            raise

    def _connect(self) -> sdk.SandboxClient:
        settings = self._settings

        async def credentials() -> sdk.SandboxCredentials:
            return sdk.SandboxCredentials(settings.token or "", settings.team_id or "", settings.project_id or "")

        options = sdk.SandboxServiceOptions(
            base_url=settings.base_url,
            region=settings.region,
            credentials_factory=credentials if settings.token else None,
        )
        return sdk.SandboxClient.create(options=options)


def _info(sandbox: sdk.Sandbox) -> SandboxInfo:
    session_id = sandbox.name.removeprefix(_SESSION_PREFIX)
    created_at = datetime.fromtimestamp((sandbox.created_at or 0) / 1000, UTC)
    return SandboxInfo(session_id, "running" if tags.is_running(sandbox) else "stopped", created_at, None)


async def _status(client: sdk.SandboxClient, name: str) -> str | None:
    with unless_gone():
        return (await client.get_sandbox(name=name)).status
    return None


async def _undo(creating: Awaitable[sdk.Sandbox], client: sdk.SandboxClient) -> None:
    """A request that has been sent makes a sandbox whether or not its caller is still waiting."""
    async with aclosing(client):
        with suppress(SandboxError), translating("Cannot undo the creation"):
            sandbox = await creating
            await sandbox.destroy()


@asynccontextmanager
async def _destroyed_on_failure(session: VercelSession) -> AsyncIterator[None]:
    try:
        yield
    except BaseException:
        await session.destroy()
        raise
