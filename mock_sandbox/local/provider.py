"""`LocalSandbox`, the provider of sandboxes on this machine."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Self

from pydantic import Field

from harness._util.models import Settings, validating
from harness._util.opening import Opening
from harness.sandbox.contract import SandboxHook, SandboxProvider
from harness.sandbox.network.policy import NetworkPolicy
from mock_sandbox.local.launcher import Launcher
from mock_sandbox.local.pool import Pool
from mock_sandbox.local.session import LocalSession, checked_ports
from mock_sandbox.settings import EngineName, Mount, Spec
from mock_sandbox.state import SandboxRecord, name_is_taken
from mock_sandbox.supervisor import client


class _Extras(Settings):
    env: dict[str, str] | None = Field(repr=False)
    pool: int = Field(ge=0)


class LocalSandbox(SandboxProvider):
    """Makes sandboxes with Docker, bubblewrap or plain processes. docs/sandbox.md describes each setting.

    A setting that is left out has its default in a new sandbox, and stays as it was in a resumed one.
    """

    provider_id = "local"

    def __init__(
        self,
        *,
        engine: EngineName = "auto",
        ports: Sequence[int] | None = None,
        network: str | NetworkPolicy | Mapping[str, Any] | None = None,
        routes: Mapping[str, Any] | None = None,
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
        settings = (
            {"engine": None if engine == "auto" else engine, "image": image, "mounts": mounts, "lifetime": lifetime}
            | {"memory_mb": memory_mb, "cpus": cpus, "processes": processes}
            | {"sudo": sudo, "user": user, "home": home, "working_directory": working_directory}
        )
        with validating("LocalSandbox"):
            extras = _Extras.model_validate({"env": env, "pool": pool})
            spec = Spec.model_validate({name: value for name, value in settings.items() if value is not None})
        spec.refuse_unsupported()
        ports = None if ports is None else checked_ports(ports)
        self.engine = spec.engine
        self._launcher = Launcher(spec, ports, network, routes, extras.env, snapshot)
        # What a hook writes there would land in the mount, and leave an empty template for every other provider.
        self._has_templates = not (spec.is_mounted(spec.work_path) or spec.is_mounted(spec.home_path))
        self._pool_size = extras.pool
        self._pools: dict[str | None, Pool] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def create_session(
        self,
        *,
        session_id: str | None = None,
        identity: str | None = None,
        on_first_create: SandboxHook | None = None,
        on_standby: SandboxHook | None = None,
    ) -> Opening[LocalSession]:
        identity = identity if self._has_templates else None

        async def create() -> LocalSession:
            if self._pool_size and (identity or not on_first_create):
                if session_id and SandboxRecord.find(session_id):  # or it would use up the whole pool to find out
                    raise name_is_taken(session_id)
                return await self._pool(identity, on_first_create, on_standby).take(session_id)
            return await self._launcher.create(session_id, identity, on_first_create)

        return Opening(create, LocalSession.leave)

    def resume_session(self, session_id: str) -> Opening[LocalSession]:
        return Opening(lambda: self._launcher.resume(session_id), LocalSession.leave)

    async def incarnation_of(self, session_id: str) -> str | None:
        return record.key if (record := SandboxRecord.find(session_id)) else None

    def borrow(self, session_id: str) -> AbstractAsyncContextManager[LocalSession]:
        """Commands and files for the length of a block, without holding the sandbox. A stopped one runs meanwhile."""
        return self._launcher.borrow(session_id)

    async def pool_ready(self) -> None:
        """Wait until every pool is full. A pool starts to fill with the first session of its identity."""
        for pool in list(self._pools.values()):
            await pool.fill()

    async def aclose(self) -> None:
        """Destroy the sandboxes that wait in pools. Those in use are not touched."""
        pools, self._pools = self._pools, {}
        await asyncio.gather(*(pool.close() for pool in pools.values() if not pool.loop.is_closed()))

    @staticmethod
    async def delete_snapshot(name: str) -> None:
        """Sandboxes that were started from it go on working."""
        async with client.connection() as link:
            await link.call({"op": "remove_snapshot", "name": name})

    def _pool(self, identity: str | None, on_first_create: SandboxHook | None, on_standby: SandboxHook | None) -> Pool:
        pool = self._pools.get(identity)
        if not pool or pool.loop.is_closed():
            pool = self._pools[identity] = Pool(
                self._pool_size, lambda: self._launcher.create(None, identity, on_first_create, on_standby)
            )
        return pool
