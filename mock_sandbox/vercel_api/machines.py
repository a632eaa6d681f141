"""How a sandbox of the API is made out of a local one."""

import asyncio
import os
import posixpath
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.errors import SandboxError
from harness.terminal import printable
from mock_sandbox import LocalSandbox, LocalSession
from mock_sandbox.engines import engine_named
from mock_sandbox.gateway import host_environment
from mock_sandbox.gateway.rules import Rulebook
from mock_sandbox.settings import EngineName, Host, Spec
from mock_sandbox.supervisor.client import Failure
from mock_sandbox.vercel_api.commands import Command
from mock_sandbox.vercel_api.errors import ApiError, bad_request, not_supported
from mock_sandbox.vercel_api.inputs import LONGEST_TIMEOUT_MS, RunCommandRequest
from mock_sandbox.vercel_api.policy import gateway_changes
from mock_sandbox.vercel_api.records import ApiSandbox, Route

_RUNTIME_ACCOUNT = {"user": "vercel-sandbox", "home": "/home/vercel-sandbox", "working_directory": "/vercel/sandbox"}
_IMAGE_ACCOUNT = {"user": "ubuntu", "home": "/vercel", "working_directory": "/vercel"}
_MANAGED_IMAGES = "vercel/sandbox/"
DEFAULT_IMAGE = f"{_MANAGED_IMAGES}universal:latest"


@dataclass(frozen=True)
class ServerSettings:
    """What the server was started with."""

    engine: EngineName
    routes: Mapping[str, Any] = field(default_factory=dict)
    images: Mapping[str, str] = field(default_factory=dict)
    only_hosts: Sequence[str] | None = None

    async def prepare(self) -> None:
        """Build the image now. The first time takes longer than an SDK waits for a reply."""
        if self.engine == "docker":
            host = Host(base_image=os.environ.get("HARNESS_BASE_IMAGE") or None, environment=host_environment())
            await engine_named("docker").prepare(Spec(), host, lambda line: print(printable(line), file=sys.stderr))

    def spec_for(self, runtime: str | None, image: str | None) -> Spec:
        local_image = self.images.get(runtime or image or "")
        if image and not local_image and not image.startswith(_MANAGED_IMAGES):
            raise bad_request(f"There is no local stand-in for the image {image!r}. Name one: --image {image}=IMAGE")
        account = {} if self.engine == "process" else _RUNTIME_ACCOUNT if runtime else _IMAGE_ACCOUNT
        return Spec.model_validate({"engine": self.engine, "image": local_image, **account})


class SessionSandbox:
    """The local sandbox behind a session, with the commands that were run in it."""

    def __init__(self, setup: ServerSettings, sandbox: ApiSandbox, box: LocalSession) -> None:
        self.sandbox = sandbox
        self.box = box
        self.commands: dict[str, Command] = {}
        self.expiry: asyncio.TimerHandle | None = None
        self._setup = setup

    @classmethod
    async def start(cls, setup: ServerSettings, sandbox: ApiSandbox) -> "SessionSandbox":
        spec, session = sandbox.spec, sandbox.session
        is_docker = spec.engine == "docker"
        provider = LocalSandbox(
            engine=spec.engine,
            image=spec.image,
            snapshot=session.source_snapshot_id,
            user=spec.user,
            home=spec.home,
            working_directory=spec.working_directory,
            routes=setup.routes,
            env={"NODE_USE_SYSTEM_CA": "1"},
            sudo=is_docker,
            memory_mb=session.memory if is_docker else None,
            cpus=min(session.vcpus, os.cpu_count() or 1) if is_docker else None,
            lifetime=LONGEST_TIMEOUT_MS / 1000 + 600,  # the server stops it first, and saves its files
        )
        box = await provider.create_session(session_id=session.id)
        session.cwd = box.default_working_directory
        return cls(setup, sandbox, box)

    def path(self, *parts: str | None) -> str:
        return posixpath.join(self.sandbox.session.cwd, *filter(None, parts))

    async def enforce(self, book: Rulebook) -> None:
        if self.box.transforms_requests or book != Rulebook() or self._setup.only_hosts is not None:
            await self.box.update_gateway(gateway_changes(book, self._setup.only_hosts))

    async def expose(self, ports: Sequence[int]) -> None:
        await self.box.set_ports(ports)
        urls = {port: (await self.box.port_endpoint(port, "http")).url for port in ports}
        # The preload finds the way from a subdomain, as that is all that `domain()` uses.
        self.sandbox.routes = [
            Route(url=url, subdomain=f"harness-local-{url.rpartition(':')[2]}", port=port) for port, url in urls.items()
        ]

    async def run(self, run: RunCommandRequest) -> Command:
        if run.sudo and self.box.engine != "docker":
            raise not_supported(f"sudo on the {self.box.engine} engine")
        cwd = posixpath.normpath(self.path(run.cwd))
        try:
            process = await self.box.spawn(
                [run.command, *run.args],
                working_directory=cwd,
                env={**self.sandbox.options.env, **run.env},
                stdin=run.attach_stdin,
                user="root" if run.sudo else None,
            )
        except Failure as failure:
            if failure.kind == "FileNotFoundError" and str(failure).endswith(repr(run.command)):
                raise ApiError(400, "executable_not_found", f"The program {run.command!r} was not found") from None
            raise
        command = Command(process, run, cwd, self.sandbox.session.id)
        self.commands[command.id] = command
        return command

    async def is_alive(self) -> bool:
        try:
            await self.box.run(":")
        except SandboxError:
            return False
        return True

    async def discard(self) -> None:
        try:
            await self.box.destroy()
        finally:
            await self.release()

    async def release(self) -> None:
        """Call it once the local sandbox has stopped."""
        if self.expiry:
            self.expiry.cancel()
        for command in list(self.commands.values()):
            await command.close()
