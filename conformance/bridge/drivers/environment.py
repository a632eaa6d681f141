"""One sandbox with bridges installed in it, shared by every case of a run."""

import asyncio
import itertools
import os
import shlex
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from conformance.bridge.transcript.format import AdapterName
from harness._util import codec
from harness._util.json_values import JsonObject
from harness.adapter import Adapter
from harness.adapters import ACP, DeepAgents
from harness.bridge.host.fork_server import start_standby
from harness.bridge.recipe import launcher
from harness.errors import SandboxError
from harness.sandbox.bootstrap import apply_recipe, identity_of
from harness.sandbox.contract import NetworkSandbox, PortEndpoint, Sandbox
from mock_sandbox import LocalSandbox, ScriptedModel
from mock_sandbox.settings import EngineName

# What the bundled recordings were made with, but for the agent, which a puppet plays.
SCRIPTED_AGENT: Mapping[str, Any] = {"harnessId": "scripted", "source": {"type": "preinstalled"}, "executable": "agent"}
_STDIO_PROXY = Path(__file__).with_name("stdio_proxy.py")
_LIST_FILES = """
import json, os, sys
paths = sorted(os.path.join(top, name)[2:] for top, _, names in os.walk(".") for name in names)
json.dump({p: open(p, "rb").read().decode(errors="replace") for p in paths if os.path.isfile(p)}, sys.stdout)
"""


@dataclass(frozen=True)
class Program:
    """How to start a bridge. Flags follow `command`."""

    command: str
    env: Mapping[str, str]
    directory: str | None = None


class SandboxResources:
    """Gives out folders, puppets and ports in a sandbox."""

    def __init__(self, sandbox: NetworkSandbox, python: str, root: str) -> None:
        self.sandbox = sandbox
        self.python = python
        self.root = root
        self._folders = itertools.count(1)
        self._exposing = asyncio.Lock()

    @classmethod
    async def set_up(cls, sandbox: NetworkSandbox) -> "SandboxResources":
        root = f"{sandbox.default_working_directory}/.harness-conformance"
        await sandbox.write_bytes(f"{root}/stdio_proxy.py", _STDIO_PROXY.read_bytes())
        # Bridges and agents report real paths, so a symbolic link in ours would not be recognised.
        where = "import os, sys; print(sys.executable); print(os.getcwd())"
        done = await sandbox.run(f"python3 -c {shlex.quote(where)}", working_directory=root)
        if done.exit_code:
            raise SandboxError(f"The sandbox needs python3 on its PATH: {done.stderr.strip()}")
        return cls(sandbox, *done.stdout.splitlines())

    def new_folder(self) -> str:
        return f"{self.root}/{next(self._folders)}"

    def proxy_command(self, pipe: str) -> list[str]:
        return [self.python, "-I", "-S", f"{self.root}/stdio_proxy.py", pipe]

    async def files_in(self, directory: str) -> JsonObject:
        """The text of each file under `directory`, by its path from there."""
        command = shlex.join([self.python, "-I", "-S", "-c", _LIST_FILES])
        files: JsonObject = codec.loads((await self.sandbox.run(command, working_directory=directory)).stdout or "{}")
        return files

    async def expose_port(self, port: int) -> PortEndpoint:
        async with self._exposing:
            if self.sandbox.bridge_port != 0 and port not in self.sandbox.ports:
                await self.sandbox.set_ports([*self.sandbox.ports, port])
        return await self.sandbox.port_endpoint(port, "ws")


class SuiteEnvironment:
    def __init__(self, *, engine: EngineName, command: str | None, deadline: float) -> None:
        self.engine: EngineName = engine
        self.command = command
        """Starts someone else's bridge. None stands for ours."""
        self.deadline = deadline
        """The seconds of silence after which a party counts as stuck."""
        self._programs: dict[AdapterName, asyncio.Task[Program]] = {}
        self._models: asyncio.Queue[tuple[ScriptedModel, str]] = asyncio.Queue()

    @property
    def sandbox(self) -> NetworkSandbox:
        """The sandbox, once the environment is open."""
        return self.resources.sandbox

    def use_engine(self, engine: EngineName) -> None:
        """Choose another engine. This has no effect on a sandbox that has started."""
        self.engine = engine

    @asynccontextmanager
    async def opened(self, ours: Collection[AdapterName], models: int) -> AsyncIterator[None]:
        """Start the sandbox, with our bridges for the adapters in `ours` installed from their recipes."""
        chosen = {name: _adapter(name) for name in sorted(ours)}
        recipes = [recipe for adapter in chosen.values() if (recipe := adapter.recipe())]

        async def install(sandbox: Sandbox) -> None:
            for recipe in recipes:
                await apply_recipe(sandbox, recipe)

        async with AsyncExitStack() as stack:
            hosts = {f"model-{n}.test": await stack.enter_async_context(_model()) for n in range(models)}
            routes = {host: model.url for host, model in hosts.items()}
            isolation: dict[str, Any] = {} if self.engine == "process" else {"network": "routes-only", "routes": routes}
            identity = identity_of(["conformance", *(recipe.identity for recipe in recipes)])
            opening = LocalSandbox(engine=self.engine, **isolation).create_session(
                identity=identity, on_first_create=install
            )
            sandbox = await stack.enter_async_context(opening)
            self.engine = sandbox.engine
            self.resources = await SandboxResources.set_up(sandbox)
            for host, model in hosts.items():
                self._models.put_nowait((model, f"http://{host}" if isolation else model.url))
            self._programs = {name: asyncio.create_task(self._load(a.harness_id)) for name, a in chosen.items()}
            stack.push_async_callback(cancel_all, self._programs.values())
            yield

    async def program(self, adapter: AdapterName) -> Program:
        if self.command is None:
            return await asyncio.shield(self._programs[adapter])
        if self.engine == "process":
            return Program(self.command, {"PATH": os.environ.get("PATH", os.defpath)}, os.getcwd())
        return Program(self.command, {})

    @asynccontextmanager
    async def model(self) -> AsyncIterator[tuple[ScriptedModel, str]]:
        """A scripted model that no other case is using, and its URL inside the sandbox."""
        model, url = await self._models.get()
        try:
            yield model, url
        finally:
            model.otherwise = None
            model.requests.clear()
            self._models.put_nowait((model, url))

    async def _load(self, harness_id: str) -> Program:
        """Import a bridge once, so that each case only forks it. The fork server ends with the sandbox."""
        sandbox, socket = self.resources.sandbox, f"{self.resources.root}/{harness_id}.sock"
        await start_standby(sandbox, harness_id, socket)
        return Program(
            f"exec {launcher(sandbox.default_working_directory, harness_id)}", {"HARNESS_BRIDGE_STANDBY": socket}
        )


async def cancel_all(tasks: Collection["asyncio.Task[Any]"]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _adapter(name: AdapterName) -> Adapter:
    return ACP(**SCRIPTED_AGENT) if name == "acp" else DeepAgents()


def _model() -> ScriptedModel:
    return ScriptedModel(side_calls=False)
