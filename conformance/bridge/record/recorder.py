"""Records the session of an agent whose adapter it wraps."""

import asyncio
import os
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from importlib.metadata import version
from itertools import chain

from typing_extensions import override

from conformance.bridge.drivers.acp_variables import APP_NAME, APP_VERSION, CONFIGURATION, SPAWN_EARLY
from conformance.bridge.drivers.environment import SandboxResources
from conformance.bridge.drivers.message_log import MessageLog
from conformance.bridge.record import taps
from conformance.bridge.record.masking import mask, relocate
from conformance.bridge.record.tapped_adapter import BridgeHooks, TappedAdapter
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
from harness.adapter import Adapter
from harness.errors import SandboxError
from harness.sandbox.contract import NetworkSandbox, PortEndpoint, Process

_WIND_DOWN_SECONDS = 20
_REPLAYABLE_CONFIGURATION = ("authentication", "sessionMeta", "clientCapabilities")
_DUMMY_MODEL = {"ANTHROPIC_API_KEY": "dummy-api-key", "ANTHROPIC_BASE_URL": "http://127.0.0.1:40000"}


class TranscriptRecorder(MessageLog, BridgeHooks):
    """Give the agent `wrap(adapter)`, call `begin` before the session's first turn, and `transcript` after its last."""

    subject = "bridge"

    def __init__(self) -> None:
        super().__init__(_WIND_DOWN_SECONDS, expected_lines=sys.maxsize)
        self._secrets = Secrets()
        self._turns = TurnTracker()
        self._flags: dict[str, str] = {}
        self._env: Mapping[str, str] = {}
        self._files: JsonObject = {}
        self.add_listener(self._track_turns)

    def wrap(self, adapter: Adapter) -> Adapter:
        """An adapter that behaves the same, and whose traffic is recorded here."""
        self._adapter: AdapterName = "deepagents" if adapter.harness_id == "deepagents" else "acp"
        return TappedAdapter(adapter, self)

    async def begin(self) -> None:
        """Note the files that the session starts with."""
        self._files = await self._list_files()

    async def transcript(self, scenario: str, description: str) -> Transcript:
        """The session so far, with the paths that transcripts use and with its secrets masked."""
        await self.until(lambda: not self._turns.running, "the end of the turn")
        if self._adapter == "deepagents":
            self._mark_closed_model_requests()
            self.log("event", {"type": "files-after", "files": await self._list_files()})
        header = deepcopy(self._header(scenario, description))
        messages = [(line.dir, deepcopy(line.msg)) for line in self.lines]
        records = [("header", header), *messages]
        bootstrap = f"{self._sandbox.default_working_directory}/.harness-bootstrap"
        relocate(records, {self._work_dir: WORK_DIR, self._home: f"{BRIDGE_DIR}/home", bootstrap: BRIDGE_DIR})
        mask(records, self._all_secrets())
        lines = [Line(number, direction, message) for number, (direction, message) in enumerate(messages, start=2)]
        return Transcript(scenario, Header.model_validate(header), lines)

    @override
    async def before_start(self, sandbox: NetworkSandbox, work_dir: str) -> None:
        self._sandbox = sandbox
        self._work_dir = work_dir
        self._resources = await SandboxResources.set_up(sandbox)
        self._home = await sandbox.home_directory()
        self._keeper = asyncio.create_task(self._keep_taps())

    @override
    async def launch_bridge(self, command: str, env: Mapping[str, str]) -> Process:
        words = shlex.split(command)
        flags = words[words.index("--workdir") :]
        self._flags = dict(zip(flags[::2], flags[1::2], strict=True))
        self._env = env
        if self._adapter == "acp":
            place = words.index("--implementation-dir") + 1
            words[place] = await taps.tap_agent(self, self._resources, words[place])
            env = _as_in_a_replay(env)
        else:
            env = {**env, "ANTHROPIC_BASE_URL": await taps.tap_model(self, self._resources, env)}
        return await self._sandbox.spawn(shlex.join(words), env=env)

    @override
    async def endpoint_for(self, bridge: PortEndpoint) -> PortEndpoint:
        return await taps.tap_link(self, bridge)

    @override
    def after_start(self, secrets: Secrets) -> None:
        self._secrets = secrets

    async def _keep_taps(self) -> None:
        """The session is ended through the taps, so they stay until the event loop winds down."""
        with suppress(SandboxError):
            async with self.running():
                await asyncio.Event().wait()

    def _track_turns(self, line: Line) -> None:
        self._turns.place(line)

    def _mark_closed_model_requests(self) -> None:
        """A reply that never ended was cut off by the bridge, which did so before it ended the turn."""
        unended = [line for line in self.lines if line.dir == "model>bridge" and line.msg.get("open")]
        for reply in unended:
            later = self.lines[self.lines.index(reply) :]
            end = next(line for line in later if line.frame_type in ("finish", "error"))
            self.lines.insert(self.lines.index(end), Line(0, "event", {"type": "model-request-closed"}))

    async def _list_files(self) -> JsonObject:
        """Only Deep Agents' tools are run again in a replay, so only they need the files."""
        if self._adapter == "acp":
            return {}
        return await self._resources.files_in(self._work_dir)

    def _all_secrets(self) -> Secrets:
        """Those of the runtime, of this program's variables, and of what was sent to the bridge and the agent."""
        secrets = deepcopy(self._secrets)
        secrets.add_settings(os.environ)
        # These hold the results of tools too, where a short `key` is seldom a secret.
        sent = [line.msg for line in self.lines if line.dir in ("host>bridge", "bridge>agent")]
        secrets.add(value for value in named_secrets(sent) if len(value) >= LONG)
        return secrets

    def _header(self, scenario: str, description: str) -> JsonObject:
        return {
            "kind": "header",
            "scenario": scenario,
            "adapter": self._adapter,
            "description": description,
            "recordedFrom": f"{OWN_RECORDER}@{version('harness-kit')}",
            "config": self._config(),
            "files": self._files,
        }

    def _config(self) -> JsonObject:
        """The bridge's flags and variables, as a replay is to give them."""
        flags = self._flags | {"--bridge-state-dir": f"{BRIDGE_DIR}/state"}
        config: JsonObject = {"env": _DUMMY_MODEL}
        if self._adapter == "acp":
            flags["--implementation-dir"] = f"{BRIDGE_DIR}/implementation"
            given = as_object(parsed(self._env.get(CONFIGURATION)))
            kept = {key: given[key] for key in _REPLAYABLE_CONFIGURATION if key in given}
            env = {name: self._env[name] for name in (APP_NAME, APP_VERSION)}
            env[CONFIGURATION] = codec.dumps_text(kept)
            config = {"env": env, "hostSettings": {"harnessId": flags["--bridge-type"]}}
        return config | {"args": list(chain.from_iterable(flags.items()))}


def _as_in_a_replay(env: Mapping[str, str]) -> dict[str, str]:
    """An ACP bridge's variables, without those that start its agent early or choose how host tools are served."""
    configuration = as_object(parsed(env.get(CONFIGURATION)))
    configuration.pop("hostToolMcpTransport", None)
    kept = {name: value for name, value in env.items() if name != SPAWN_EARLY}
    return kept | {CONFIGURATION: codec.dumps_text(configuration)}
