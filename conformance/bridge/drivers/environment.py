"""One sandbox with bridges installed in it, shared by every case of a run."""

import asyncio
import itertools
import os
import shlex
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from conformance.bridge.transcript.format import AdapterName
from harness._util import codec
from harness._util.json_values import JsonObject
from harness.adapter import Adapter
from harness.adapters import ACP, DeepAgents
from harness.bridge.host.fork_server import start_fork_server
from harness.bridge.recipe import launcher
from harness.errors import SandboxError
from harness.sandbox.bootstrap import apply_recipe, identity_of
from harness.sandbox.contract import NetworkSandbox, PortEndpoint, Sandbox
from mock_sandbox import LocalSandbox, LocalSession, ScriptedModel
from mock_sandbox.engine_names import EngineName

# Our bridges are forked from a fork server, which keeps a run quick. For this scenario, which is bundled for both
# adapters, they are started cold, as a user's first session starts them.
_COLD_SCENARIO = "host-tool-ok"
_FORK_SERVER_VARIABLE = "HARNESS_BRIDGE_STANDBY"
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
    """Gives out folders, stdio proxies and ports in a sandbox."""

    def __init__(self, sandbox: NetworkSandbox, python: str, root: str) -> None:
        self.sandbox = sandbox
        self.python = python
        self.root = root
        self._folders = itertools.count(1)
        self._exposing = asyncio.Lock()

    @classmethod
    async def set_up(cls, sandbox: NetworkSandbox) -> "SandboxResources":
        """Copy the stdio proxy into the sandbox. Raises `SandboxError` if that has no `python3`."""
        root = f"{sandbox.default_working_directory}/.harness-conformance"
        await sandbox.write_bytes(f"{root}/stdio_proxy.py", _STDIO_PROXY.read_bytes())
        # Bridges and agents report real paths, so a symbolic link in ours would not be recognised.
        where = "import os, sys; print(sys.executable); print(os.getcwd())"
        done = await sandbox.run(f"python3 -c {shlex.quote(where)}", working_directory=root)
        if done.exit_code:
            raise SandboxError(f"The sandbox needs python3 on its PATH: {done.stderr.strip()}")
        python, real_root = done.stdout.splitlines()
        return cls(sandbox, python, real_root)

    def new_folder(self) -> str:
        """A path that no other case uses. The folder is not made."""
        return f"{self.root}/{next(self._folders)}"

    def proxy_command(self, pipe: str) -> list[str]:
        """The command that starts a stdio proxy, which announces itself on `pipe`."""
        return [self.python, "-I", "-S", f"{self.root}/stdio_proxy.py", pipe]

    async def files_in(self, directory: str) -> JsonObject:
        """The text of each file under `directory`, by its path from there."""
        command = shlex.join([self.python, "-I", "-S", "-c", _LIST_FILES])
        done = await self.sandbox.run(command, working_directory=directory)
        files: JsonObject = codec.loads(done.stdout) if done.stdout else {}
        return files

    async def expose_port(self, port: int) -> PortEndpoint:
        """Where a port of the sandbox can be reached from here. It is exposed first if need be."""
        async with self._exposing:
            if self.sandbox.bridge_port != 0 and port not in self.sandbox.ports:
                await self.sandbox.set_ports([*self.sandbox.ports, port])
        return await self.sandbox.port_endpoint(port, "ws")


class SuiteEnvironment:
    """The sandbox, the bridge programs and the scripted models of a run. They exist during `opened`."""

    resources: SandboxResources

    def __init__(self, *, engine: EngineName, command: str | None, deadline: float) -> None:
        self.engine: EngineName = engine
        self.command = command
        """Starts someone else's bridge. None stands for ours."""
        self.deadline = deadline
        """The seconds of silence after which a wait for a party fails."""
        self._harness_ids: dict[AdapterName, str] = {}
        self._fork_servers: dict[AdapterName, asyncio.Task[str]] = {}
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
        """Start the sandbox, and this many scripted models. Our bridges for the adapters in `ours` are installed."""
        adapters = {name: _new_adapter(name) for name in sorted(ours)}
        async with AsyncExitStack() as stack:
            routes = {}
            for number in range(models):
                model = await stack.enter_async_context(ScriptedModel(side_calls=False))
                host = f"model-{number}.test"
                routes[host] = model.url
                self._models.put_nowait((model, model.url if self.engine == "process" else f"http://{host}"))
            sandbox = await stack.enter_async_context(_new_sandbox(self.engine, routes, adapters.values()))
            self.engine = sandbox.engine
            self.resources = await SandboxResources.set_up(sandbox)
            self._harness_ids = {name: adapter.harness_id for name, adapter in adapters.items()}
            self._fork_servers = {name: asyncio.create_task(self._start_fork_server(name)) for name in adapters}
            stack.push_async_callback(cancel_all, self._fork_servers.values())
            yield

    async def program(self, adapter: AdapterName, scenario: str = "") -> Program:
        """How to start the bridge under test for a scenario. Raises `BridgeError` if ours cannot be loaded."""
        if self.command is not None:
            if self.engine == "process":
                return Program(self.command, {"PATH": os.environ.get("PATH", os.defpath)}, os.getcwd())
            return Program(self.command, {})
        if scenario == _COLD_SCENARIO:
            socket = f"{self.resources.root}/no-fork-server"  # with no variable, it would look in the home directory
        else:
            socket = await asyncio.shield(self._fork_servers[adapter])
        command = launcher(self.sandbox.default_working_directory, self._harness_ids[adapter])
        return Program(f"exec {command}", {_FORK_SERVER_VARIABLE: socket})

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

    async def _start_fork_server(self, adapter: AdapterName) -> str:
        """Import a bridge once, so that a case only forks it. Returns the server's socket. It ends with the sandbox."""
        harness_id = self._harness_ids[adapter]
        socket = f"{self.resources.root}/{harness_id}.sock"
        await start_fork_server(self.sandbox, harness_id, socket)
        return socket


async def cancel_all(tasks: Collection["asyncio.Task[Any]"]) -> None:
    """Cancel the tasks and wait for them to end. Their errors are dropped."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _new_adapter(name: AdapterName) -> Adapter:
    if name == "deepagents":
        return DeepAgents()
    # What the bundled recordings were made with. A stdio proxy takes the agent's place.
    return ACP(harness_id="scripted", source={"type": "preinstalled"}, executable="agent")


def _new_sandbox(
    engine: EngineName, routes: Mapping[str, str], adapters: Iterable[Adapter]
) -> AbstractAsyncContextManager[LocalSession]:
    """A sandbox with the adapters' bridges installed. If the engine isolates it, it reaches only the routes."""
    recipes = []
    for adapter in adapters:
        if recipe := adapter.recipe():
            recipes.append(recipe)

    async def install(sandbox: Sandbox) -> None:
        for recipe in recipes:
            await apply_recipe(sandbox, recipe)

    if engine == "process":
        provider = LocalSandbox(engine=engine)
    else:
        provider = LocalSandbox(engine=engine, network="routes-only", routes=routes)
    identity = identity_of(["conformance", *(recipe.identity for recipe in recipes)])
    return provider.create_session(identity=identity, on_first_create=install)
