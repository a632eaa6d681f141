"""An adapter whose bridge is launched and reached by way of a recorder."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from dataclasses import replace

from typing_extensions import override

from conformance.bridge.drivers.adapter_proxy import AdapterProxy
from harness._util.redaction import Secrets
from harness.adapter import Adapter, Runtime, StartOptions
from harness.bridge.host.runtime import BridgeRuntime
from harness.sandbox.bootstrap import Recipe
from harness.sandbox.contract import NetworkSandbox, PortEndpoint, PortProtocol, Process, Transformations


class BridgeHooks(ABC):
    """The points at which a `TappedAdapter` lets a recorder step in, in the order in which they come."""

    @abstractmethod
    async def before_start(self, sandbox: NetworkSandbox, work_dir: str) -> None:
        """Called before the adapter does anything in the sandbox."""

    @abstractmethod
    async def launch_bridge(self, command: str, env: Mapping[str, str]) -> Process:
        """Start the bridge in the adapter's stead."""

    @abstractmethod
    async def endpoint_for(self, bridge: PortEndpoint) -> PortEndpoint:
        """Where the adapter is to connect, in place of the bridge's own endpoint."""

    @abstractmethod
    def after_start(self, secrets: Secrets) -> None:
        """Called with the runtime's secrets, once it has started."""


class TappedAdapter(AdapterProxy):
    """Behaves as the adapter that it wraps, which must use a bridge, and calls the hooks on the way."""

    def __init__(self, adapter: Adapter, hooks: BridgeHooks) -> None:
        super().__init__(adapter)
        self._hooks = hooks

    @override
    def recipe(self) -> Recipe | None:
        return self.adapter.recipe()

    @override
    async def start(self, options: StartOptions) -> Runtime:
        assert isinstance(options.sandbox, NetworkSandbox)
        await self._hooks.before_start(options.sandbox, options.work_dir)
        runtime = await super().start(replace(options, sandbox=_TappedSandbox(options.sandbox, self._hooks)))
        assert isinstance(runtime, BridgeRuntime)
        self._hooks.after_start(runtime.secrets)
        return runtime


class _TappedSandbox(NetworkSandbox):
    """What the adapter takes for its sandbox. The bridge's launch and its port go by way of the hooks."""

    def __init__(self, real: NetworkSandbox, hooks: BridgeHooks) -> None:
        self._real = real
        self._hooks = hooks
        self.id = real.id
        self.ports = real.ports
        self.default_working_directory = real.default_working_directory
        self.transforms_requests = real.transforms_requests
        self.bridge_bind_address = real.bridge_bind_address

    @property
    @override
    def bridge_port(self) -> int | None:
        return self._real.bridge_port

    @override
    async def spawn(
        self, command: str, *, working_directory: str | None = None, env: Mapping[str, str] | None = None
    ) -> Process:
        if env and "BRIDGE_CHANNEL_TOKEN" in env:
            return await self._hooks.launch_bridge(command, env)
        return await self._real.spawn(command, working_directory=working_directory, env=env)

    @override
    async def port_endpoint(self, port: int, protocol: PortProtocol = "https") -> PortEndpoint:
        return await self._hooks.endpoint_for(await self._real.port_endpoint(port, protocol))

    @override
    async def read_stream(self, path: str) -> AsyncIterator[bytes] | None:
        return await self._real.read_stream(path)

    @override
    async def write_stream(self, path: str, chunks: AsyncIterable[bytes]) -> None:
        await self._real.write_stream(path, chunks)

    @override
    async def add_request_transformations(self, rules: Transformations) -> None:
        await self._real.add_request_transformations(rules)

    @override
    async def route_model(self, name: str, url: str | None) -> str | None:
        return await self._real.route_model(name, url)

    @override
    async def stop(self) -> None:
        await self._real.stop()

    @override
    async def destroy(self) -> None:
        await self._real.destroy()
