"""Records the session of an agent whose adapter it wraps."""

import asyncio
import os
import shlex
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from importlib.metadata import version

from conformance.bridge.drivers.adapter_proxy import AdapterProxy
from conformance.bridge.drivers.environment import SandboxResources
from conformance.bridge.drivers.message_log import MessageLog
from conformance.bridge.record import taps
from conformance.bridge.record.masking import mask, relocate
from conformance.bridge.transcript.format import (
    BRIDGE_DIR,
    OWN_RECORDER,
    WORK_DIR,
    AdapterName,
    Header,
    Line,
    Transcript,
    TurnTracker,
)
from conformance.core.json_text import parsed
from harness._util import codec
from harness._util.json_values import JsonObject, as_object
from harness._util.redaction import Secrets
from harness._util.secret_values import LONG, named_secrets
from harness.adapter import Adapter, Runtime, StartOptions
from harness.adapters.acp.bridge.launch import APP_VARIABLES, CONFIGURATION, SPAWN_EARLY
from harness.bridge.host.runtime import BridgeRuntime
from harness.errors import SandboxError
from harness.sandbox.bootstrap import Recipe
from harness.sandbox.contract import NetworkSandbox, PortEndpoint, PortProtocol, Process, Transformations

_WIND_DOWN_SECONDS = 20
_REPLAYABLE_CONFIGURATION = ("authentication", "sessionMeta", "clientCapabilities")
_DUMMY_MODEL = {"ANTHROPIC_API_KEY": "dummy-api-key", "ANTHROPIC_BASE_URL": "http://127.0.0.1:40000"}


class Recorder(MessageLog):
    """Give the agent `wrap(adapter)`, and call `begin` before the session's first turn."""

    subject = "bridge"

    def __init__(self) -> None:
        super().__init__(_WIND_DOWN_SECONDS)
        self.line_limit = 2**62
        self.secrets = Secrets()
        """Those of the runtime, once it has started."""
        self._turns = TurnTracker()
        self._flags: dict[str, str] = {}
        self._env: Mapping[str, str] = {}
        self._files: JsonObject = {}
        self.add_listener(self._follow)

    def wrap(self, adapter: Adapter) -> Adapter:
        self._adapter: AdapterName = "deepagents" if adapter.harness_id == "deepagents" else "acp"
        return _RecordedAdapter(adapter, self)

    async def enter(self, sandbox: NetworkSandbox, work_dir: str) -> None:
        self._resources, self._work_dir = await SandboxResources.set_up(sandbox), work_dir
        self._home = await sandbox.home_directory()
        self._keeper = asyncio.create_task(self._keep_taps())

    async def launch(self, command: str, env: Mapping[str, str]) -> Process:
        """Start the bridge with a tap between it and its agent or model."""
        words = shlex.split(command)
        flags = words[words.index("--workdir") :]
        self._flags, self._env = dict(zip(flags[::2], flags[1::2], strict=True)), env
        if self._adapter == "acp":
            place = words.index("--implementation-dir") + 1
            words[place] = await taps.tap_agent(self, self._resources, words[place])
            env = {name: value for name, value in env.items() if name != SPAWN_EARLY}
            configuration = as_object(parsed(env.get(CONFIGURATION)))
            configuration.pop("hostToolMcpTransport", None)
            env[CONFIGURATION] = codec.dumps_text(configuration)
        else:
            env = {**env, "ANTHROPIC_BASE_URL": await taps.tap_model(self, self._resources, env)}
        return await self._resources.sandbox.spawn(shlex.join(words), env=env)

    async def begin(self) -> None:
        self._files = await self._list_files()

    async def transcript(self, scenario: str, description: str) -> Transcript:
        """The session so far, with the paths that transcripts use and with its secrets masked."""
        await self.until(lambda: not self._turns.running, "the end of the turn")
        if self._adapter == "deepagents":
            for line in [line for line in self.lines if line.msg.get("open") and line.dir == "model>bridge"]:
                abort = next(
                    one for one in self.lines[self.lines.index(line) :] if one.frame_type in ("finish", "error")
                )
                self.lines.insert(self.lines.index(abort), Line(0, "event", {"type": "model-request-closed"}))
            self.log("event", {"type": "files-after", "files": await self._list_files()})
        header: JsonObject = {
            "kind": "header",
            "scenario": scenario,
            "adapter": self._adapter,
            "description": description,
        }
        header |= {"recordedFrom": f"{OWN_RECORDER}@{version('harness-kit')}"}
        header |= {"config": self._config(), "files": self._files}
        records = [("header", deepcopy(header)), *((line.dir, deepcopy(line.msg)) for line in self.lines)]
        bootstrap = f"{self._resources.sandbox.default_working_directory}/.harness-bootstrap"
        relocate(records, {self._work_dir: WORK_DIR, self._home: f"{BRIDGE_DIR}/home", bootstrap: BRIDGE_DIR})
        secrets = deepcopy(self.secrets)
        secrets.add_settings(os.environ)
        # These hold the results of tools too, where a short `key` is seldom a secret.
        sent = [line.msg for line in self.lines if line.dir in ("host>bridge", "bridge>agent")]
        secrets.add(value for value in named_secrets(sent) if len(value) >= LONG)
        mask(records, secrets)
        lines = [Line(number, kind, msg) for number, (kind, msg) in enumerate(records[1:], start=2)]
        return Transcript(scenario, Header.model_validate(records[0][1]), lines)

    async def _keep_taps(self) -> None:
        """The session is ended through the taps, so they stay until the event loop winds down."""
        with suppress(SandboxError):
            async with self.running():
                await asyncio.Event().wait()

    def _follow(self, line: Line) -> None:
        self._turns.place(line)

    async def _list_files(self) -> JsonObject:
        """Only Deep Agents' tools are run again in a replay, so only they need the files."""
        if self._adapter == "acp":
            return {}
        return await self._resources.files_in(self._work_dir)

    def _config(self) -> JsonObject:
        flags = self._flags | {"--bridge-state-dir": f"{BRIDGE_DIR}/state"}
        config: JsonObject = {"env": _DUMMY_MODEL}
        if self._adapter == "acp":
            flags["--implementation-dir"] = f"{BRIDGE_DIR}/implementation"
            given = as_object(parsed(self._env.get(CONFIGURATION)))
            kept = codec.dumps_text({key: given[key] for key in _REPLAYABLE_CONFIGURATION if key in given})
            env = {name: self._env[name] for name in APP_VARIABLES} | {CONFIGURATION: kept}
            config = {"env": env, "hostSettings": {"harnessId": flags["--bridge-type"]}}
        return config | {"args": [word for flag in flags.items() for word in flag]}


class _RecordedAdapter(AdapterProxy):
    def __init__(self, adapter: Adapter, recorder: Recorder) -> None:
        super().__init__(adapter)
        self._recorder = recorder

    def recipe(self) -> Recipe | None:
        return self.adapter.recipe()

    async def start(self, options: StartOptions) -> Runtime:
        assert isinstance(options.sandbox, NetworkSandbox)
        await self._recorder.enter(options.sandbox, options.work_dir)
        runtime = await super().start(replace(options, sandbox=_TappedSandbox(options.sandbox, self._recorder)))
        assert isinstance(runtime, BridgeRuntime)
        self._recorder.secrets = runtime.secrets
        return runtime


class _TappedSandbox(NetworkSandbox):
    """What the adapter takes for its sandbox. The bridge's launch and its port go by way of the recorder."""

    def __init__(self, real: NetworkSandbox, recorder: Recorder) -> None:
        self._real, self._recorder = real, recorder
        self.id, self.ports, self.default_working_directory = real.id, real.ports, real.default_working_directory
        self.transforms_requests, self.bridge_bind_address = real.transforms_requests, real.bridge_bind_address

    @property
    def bridge_port(self) -> int | None:
        return self._real.bridge_port

    async def spawn(
        self, command: str, *, working_directory: str | None = None, env: Mapping[str, str] | None = None
    ) -> Process:
        if env and "BRIDGE_CHANNEL_TOKEN" in env:
            return await self._recorder.launch(command, env)
        return await self._real.spawn(command, working_directory=working_directory, env=env)

    async def port_endpoint(self, port: int, protocol: PortProtocol = "https") -> PortEndpoint:
        return await taps.tap_link(self._recorder, await self._real.port_endpoint(port, protocol))

    async def read_stream(self, path: str) -> AsyncIterator[bytes] | None:
        return await self._real.read_stream(path)

    async def write_stream(self, path: str, chunks: AsyncIterable[bytes]) -> None:
        await self._real.write_stream(path, chunks)

    async def add_request_transformations(self, rules: Transformations) -> None:
        await self._real.add_request_transformations(rules)

    async def stop(self) -> None:
        await self._real.stop()

    async def destroy(self) -> None:
        await self._real.destroy()
