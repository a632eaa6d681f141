"""`LocalSandbox`, the provider of sandboxes on this machine."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field
from typing_extensions import override

from harness._util.models import Settings, validating
from harness._util.opening import Opening
from harness.sandbox.contract import SandboxHook, SandboxInfo, SandboxProvider
from harness.sandbox.network.policy import NetworkPolicy
from mock_sandbox.engine_names import EngineName
from mock_sandbox.local.launcher import Launcher
from mock_sandbox.local.pool import SandboxPool
from mock_sandbox.local.session import LocalSession, checked_ports
from mock_sandbox.settings import Mount, Spec
from mock_sandbox.state import SandboxRecord, is_running, name_is_taken
from mock_sandbox.supervisor import client, requests

if TYPE_CHECKING:
    from respx import Router


class _Extras(Settings):
    env: dict[str, str] | None = Field(repr=False)
    pool: int = Field(ge=0)


class LocalSandbox(SandboxProvider):
    """Makes sandboxes on this machine, with Docker, bubblewrap or plain processes.

    Constructing it starts nothing. A setting that is left out has its default in a new sandbox, and stays as it was in
    a resumed one, except for the `env` of a stopped one. Used with `async with`, it closes its pools at the end.

    Args:
        engine: What runs the sandboxes. `"auto"` is Docker, else bubblewrap. `"process"` isolates nothing.
        ports: The sandbox's ports that `LocalSession.port_endpoint` may expose.
        network: What a sandbox may reach: `"allow-all"` (the default: the public internet), `"deny-all"`,
            `"routes-only"`, or a policy of hosts and ranges. Only the default works on the process engine.
        routes: Host patterns that lead to a URL on this machine or to a `respx.Router`. Not on the process engine.
        env: Variables for every command. They are not stored.
        mounts: The host's files and folders to show. A plain path shows read-only at the same path. Not on the
            process engine.
        image: The Docker image, in place of ours. It needs `python3` 3.9 or later, and is pulled if it is missing.
        snapshot: The name of the snapshot whose files a new sandbox starts with.
        memory_mb: The limit on memory in MiB, 4096 by default. Docker only.
        cpus: The limit on CPU time in cores, with none by default. Docker only.
        processes: The limit on processes and threads, 4096 by default. Docker only.
        sudo: Whether commands may become root. Docker only.
        user: The name of the user that commands run as, `sandbox` by default and never `root`. Not on the process
            engine.
        home: That user's home directory, `/home/<user>` by default. Not on the process engine.
        working_directory: Where commands start, `/workspace` by default. Not on the process engine.
        lifetime: Seconds from a start until the sandbox is stopped, four hours by default. Its files stay.
        pool: How many sandboxes to keep started for each template.

    Attributes:
        engine: The engine as it was given. `LocalSession.engine` says what `"auto"` chose.

    Raises:
        SettingsError: A setting is not valid.
        CapabilityUnsupportedError: The engine that was named cannot honour a setting.
    """

    provider_id = "local"

    def __init__(
        self,
        *,
        engine: EngineName = "auto",
        ports: Sequence[int] | None = None,
        network: Literal["allow-all", "deny-all", "routes-only"] | NetworkPolicy | Mapping[str, Any] | None = None,
        routes: Mapping[str, "str | Router"] | None = None,
        env: Mapping[str, str] | None = None,
        mounts: Sequence[str | os.PathLike[str] | Mount | Mapping[str, Any]] | None = None,
        image: str | None = None,
        snapshot: str | None = None,
        memory_mb: int | None = None,
        cpus: float | None = None,
        processes: int | None = None,
        sudo: bool | None = None,
        user: str | None = None,
        home: str | None = None,
        working_directory: str | None = None,
        lifetime: float | None = None,
        pool: int = 0,
    ) -> None:
        settings = {
            "engine": None if engine == "auto" else engine,
            "image": image,
            "mounts": mounts,
            "lifetime": lifetime,
            "memory_mb": memory_mb,
            "cpus": cpus,
            "processes": processes,
            "sudo": sudo,
            "user": user,
            "home": home,
            "working_directory": working_directory,
        }
        with validating("LocalSandbox"):
            extras = _Extras.model_validate({"env": env, "pool": pool})
            spec = Spec.model_validate({name: value for name, value in settings.items() if value is not None})
        spec.refuse_unsupported()
        if ports is not None:
            ports = checked_ports(ports)
        self.engine = spec.engine
        self._launcher = Launcher(spec, ports, network, routes, extras.env, snapshot)
        # What a hook writes there would land in the mount, and leave an empty template for every other provider.
        self._has_templates = not (spec.is_mounted(spec.work_path) or spec.is_mounted(spec.home_path))
        self._pool_size = extras.pool
        self._pools: dict[asyncio.AbstractEventLoop, dict[str | None, SandboxPool]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    @override
    def create_session(
        self,
        *,
        session_id: str | None = None,
        identity: str | None = None,
        on_first_create: SandboxHook | None = None,
        on_standby: SandboxHook | None = None,
    ) -> Opening[LocalSession]:
        """Make and start a sandbox. Await the result, or use it with `async with`.

        Args:
            session_id: The sandbox's name, by which it can be resumed. By default a random one.
            identity: Names the template to start from. It is ignored without `on_first_create`, and where a mount
                covers the working or home directory.
            on_first_create: Fills the sandbox, with the package registries open. With an `identity` it runs once, and
                what it made is saved as the template. Without one it runs in every sandbox.
            on_standby: Runs in each sandbox that is started for a pool.

        Returns:
            The session. The end of `async with` does what `LocalSession.leave` does.

        Raises:
            SandboxError: No engine works, the name is taken, the snapshot is missing, or the sandbox does not start.
            SettingsError: A mount's source does not exist.
            CapabilityUnsupportedError: The engine that `"auto"` chose cannot honour a setting.
            LimitError: Too many sandboxes are running.
        """
        if not self._has_templates:
            identity = None

        async def create() -> LocalSession:
            if self._pool_size and (identity or not on_first_create):
                if session_id and SandboxRecord.find(session_id):  # or it would use up the whole pool to find out
                    raise name_is_taken(session_id)
                return await self._pool(identity, on_first_create, on_standby).take(session_id)
            return await self._launcher.create(session_id, identity, on_first_create)

        return Opening(create, LocalSession.leave)

    @override
    def resume_session(self, session_id: str) -> Opening[LocalSession]:
        """Attach to a sandbox, start it if it is stopped, and hold it unless another handle does.

        Args:
            session_id: The sandbox's name.

        Returns:
            The session, to await or to use with `async with`. If its `is_holder` is false, nothing was changed.

        Raises:
            SandboxError: There is no such sandbox, or another handle holds it under another network policy.
            SettingsError: A setting differs that is fixed at creation, or `env` differs and the sandbox is running.
            CapabilityUnsupportedError: A policy or routes were given for a sandbox of the process engine.
        """
        return Opening(lambda: self._launcher.resume(session_id), LocalSession.leave)

    @override
    async def incarnation_of(self, session_id: str) -> str | None:
        """Look up a sandbox's `incarnation`, without touching the sandbox.

        Args:
            session_id: The sandbox's name.

        Returns:
            What tells it from an earlier or later sandbox of that name, or None if there is none.
        """
        record = SandboxRecord.find(session_id)
        return record.key if record else None

    @override
    async def list_sandboxes(self) -> list[SandboxInfo]:
        """List the sandboxes in the state folder, whichever program made them and on whichever engine.

        Returns:
            Those that run and those that are stopped, oldest first. None of them is touched.

        Raises:
            SandboxError: A sandbox's record is damaged, or from a newer release.
        """
        found = await asyncio.to_thread(lambda: [_info(record) for record in SandboxRecord.all()])
        return sorted(found, key=lambda info: info.created_at)

    def borrow(self, session_id: str) -> AbstractAsyncContextManager[LocalSession]:
        """Use a sandbox's commands and files for the length of an `async with` block, without holding it.

        A stopped sandbox runs meanwhile, and stops again afterwards unless somebody has resumed it.

        Args:
            session_id: The sandbox's name.

        Raises:
            SandboxError: There is no such sandbox, or it does not start.
        """
        return self._launcher.borrow(session_id)

    async def pool_ready(self) -> None:
        """Wait until every pool is full. A pool starts to fill with the first session of its identity.

        Raises:
            SandboxError: A sandbox of a pool did not start.
        """
        for pool in list(self._own_pools.values()):
            await pool.fill()

    async def aclose(self) -> None:
        """Destroy the sandboxes that wait in pools. Those in use are not touched."""
        pools = self._pools.pop(asyncio.get_running_loop(), {})
        await asyncio.gather(*(pool.close() for pool in pools.values()))

    @staticmethod
    async def delete_snapshot(name: str) -> None:
        """Delete a snapshot, if it exists. Sandboxes that were started from it go on working.

        Args:
            name: The snapshot's name.
        """
        async with client.connection() as link:
            await requests.REMOVE_SNAPSHOT.call(link, {"name": name})

    @property
    def _own_pools(self) -> dict[str | None, SandboxPool]:
        """A pool works only on its own event loop, which is another in each `asyncio.run` and after a fork."""
        for loop in list(self._pools):
            if loop.is_closed():
                self._pools.pop(loop, None)
        return self._pools.setdefault(asyncio.get_running_loop(), {})

    def _pool(
        self, identity: str | None, on_first_create: SandboxHook | None, on_standby: SandboxHook | None
    ) -> SandboxPool:
        pool = self._own_pools.get(identity)
        if not pool:
            pool = self._own_pools[identity] = SandboxPool(
                self._pool_size, lambda: self._launcher.create(None, identity, on_first_create, on_standby)
            )
        return pool


def _info(record: SandboxRecord) -> SandboxInfo:
    created_at = datetime.fromtimestamp(record.created_at, UTC)
    if record.expires_at and is_running(record):
        return SandboxInfo(record.name, "running", created_at, datetime.fromtimestamp(record.expires_at, UTC))
    return SandboxInfo(record.name, "stopped", created_at, None)
