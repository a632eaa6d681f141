"""What the bridge was launched with, and spawning the agent from it. Imports are few, as the agent waits for them."""

from __future__ import annotations

import json
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from harness._util.json_values import JsonObject, as_object, dig, merged, nested
from harness._util.redaction import Secrets
from harness.adapters.acp.bridge.ai_gateway import as_variable, resolve_variable, source_values
from harness.bridge.reaper import Reaper
from harness.errors import BridgeError

if TYPE_CHECKING:
    from harness.adapters.acp.bridge.frames import AcpStart

CONFIGURATION = "AI_SDK_ACP_BRIDGE_CONFIGURATION"
APP_VARIABLES = ("AI_SDK_ACP_CLIENT_APP_NAME", "AI_SDK_ACP_CLIENT_APP_VERSION")
SPAWN_EARLY = "HARNESS_ACP_SPAWN_EARLY"
STARTUP_TIMEOUT = "HARNESS_ACP_STARTUP_TIMEOUT_MS"

_AI_GATEWAY_VARIABLES = ("AI_SDK_ACP_GATEWAY_API_KEY", "AI_SDK_ACP_GATEWAY_BASE_URL")
_PRIVATE_VARIABLES = {
    CONFIGURATION,
    SPAWN_EARLY,
    STARTUP_TIMEOUT,
    *APP_VARIABLES,
    *_AI_GATEWAY_VARIABLES,
    "BRIDGE_CHANNEL_TOKEN",
    "BRIDGE_WS_PORT",
    "BRIDGE_WS_HOST",
    "BRIDGE_IDLE_TIMEOUT_MS",
    "BRIDGE_REPLAY_FROM_DISK",
}
_FLAGS = ("--workdir", "--bridge-state-dir", "--implementation-dir", "--bridge-type")
_DESCRIPTOR_FIELDS = {"executablePath": str, "privateHome": bool, "args": list, "envKeys": list}
_CONFIGURATION_FIELDS = {
    "authentication": dict,
    "providerAuthentication": dict,
    "providerEnvironment": dict,
    "sessionMeta": dict,
    "clientCapabilities": dict,
    "askUserQuestionsRequestMethod": str,
    "hostToolMcpTransport": str,
}


class ChildProcess:
    """The agent, in a process group of its own. All that it starts dies with it, and with the bridge.

    Raises `BridgeError` if the command cannot be started.
    """

    def __init__(self, command: Sequence[str], directory: str, env: Mapping[str, str]) -> None:
        self._reaper = Reaper()
        self._killed = False
        try:
            self.process = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=directory,
                env={**env, **self._reaper.mark},
                process_group=0,
            )
        except OSError as error:
            raise BridgeError(f"the agent cannot be started: {error}") from None
        self.pipes = (self.process.stdin, self.process.stdout, self.process.stderr)
        self._reaper.watch([self.process.pid])

    def has_exited(self) -> bool:
        """Check, without waiting, whether the agent itself has ended."""
        return self.process.poll() is not None

    def wait(self) -> int:
        """Block until the agent ends. Returns its exit code, or minus the signal that killed it."""
        return self.process.wait()

    def signal(self, number: int) -> None:
        """Signal the whole process group, unless it has been killed."""
        if not self._killed:  # or the group's id may have passed to another
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, number)

    def kill(self) -> None:
        """Kill the agent and all that it started, without waiting for them."""
        self.signal(signal.SIGKILL)
        self.process.kill()
        self._killed = True
        self._reaper.release()

    def discard(self) -> None:
        """Kill an agent that was never used, close its pipes and reap it."""
        with self.process:
            self.kill()


class LaunchConfig:
    """The bridge's flags and variables. If they ask for it, making this spawns the agent at once.

    Raises `BridgeError`, `OSError` or `ValueError` if one of them, or `implementation.json`, is missing or faulty.
    """

    def __init__(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        flags = dict(pairwise(argv))
        self.work_dir, self.state_dir, directory, self.bridge_type = _required(flags, _FLAGS)
        app_name, app_version = _required(env, APP_VARIABLES)
        self.client_info = {"name": app_name, "version": app_version}
        self.startup_seconds = float(env.get(STARTUP_TIMEOUT, 120_000)) / 1000

        configuration = _read_object(env.get(CONFIGURATION, "{}"), CONFIGURATION, _CONFIGURATION_FIELDS)
        self.authentication = as_object(configuration, "authentication")
        self.client_capabilities = merged(
            as_object(self.authentication, "clientCapabilities"), as_object(configuration, "clientCapabilities")
        )
        self.question_method: str | None = configuration.get("askUserQuestionsRequestMethod")
        self.host_tool_transport: str = configuration.get("hostToolMcpTransport", "stdio")
        self._session_meta: JsonObject | None = configuration.get("sessionMeta")

        path = f"{directory}/implementation.json"
        with open(path, encoding="utf-8-sig") as file:
            descriptor = _read_object(file.read(), path, _DESCRIPTOR_FIELDS, required=True)
        self._command = [f"{directory}/{descriptor['executablePath']}", *descriptor["args"]]
        self._env = {name: value for name, value in env.items() if name not in _PRIVATE_VARIABLES}
        self._env |= _provider_variables(configuration, env)
        if descriptor["privateHome"]:
            search_path = filter(None, [f"{directory}/home/.local/bin", self._env.get("PATH")])
            self._env |= {"HOME": f"{directory}/home", "PATH": ":".join(search_path)}

        self._early: ChildProcess | None = None
        if env.get(SPAWN_EARLY) == "1" and env.get("BRIDGE_REPLAY_FROM_DISK") != "1":
            with suppress(BridgeError):  # the first turn tries again, and has a host to tell
                self._early = ChildProcess(self._command, self.work_dir, self._env)

    def without_secrets(self, value: Any) -> Any:
        """A text or other JSON value without the secrets of the agent's environment."""
        return self._secrets.hide(value)

    @cached_property
    def _secrets(self) -> Secrets:
        # Finding them takes several milliseconds, and most sessions quote nothing.
        return Secrets(self._env)

    def spawn(self, start: AcpStart) -> ChildProcess:
        """The agent for a turn: the one spawned at boot, unless it has died or the turn needs another start."""
        instructions = self._instruction_variable(start)
        early = self._early
        # One that has died may have lacked a file that the caller has written since.
        if early and not (early.has_exited() or instructions or start.get("restartAgent")):
            self._early = None
            return early
        self.discard_early()
        return ChildProcess(self._command, self.work_dir, self._env | instructions)

    def discard_early(self) -> None:
        """End the agent that was spawned at boot, if no turn has taken it."""
        if self._early:
            self._early.discard()
            self._early = None

    def session_meta(self, start: AcpStart) -> JsonObject | None:
        """The `_meta` of the request that opens the session, with what the turn maps there."""
        meta = self._session_meta
        target = start.get("instructionMapping")
        if target and target["type"] == "session-meta" and start.get("instructions"):
            meta = merged(meta or {}, nested(target["path"], start["instructions"]))
        if asking := start.get("askMapping"):
            tools = [tool for tool in start.get("builtinTools", ()) if tool["toolName"] in start.get("askAbout", ())]
            names = [tool.get("nativeName", tool["toolName"]) for tool in tools]
            meta = merged(meta or {}, nested(asking["path"], [*(dig(meta, *asking["path"]) or ()), *names]))
        return meta

    def _instruction_variable(self, start: AcpStart) -> dict[str, str]:
        """The variable that the instructions are mapped into, with them. Empty if there is none."""
        target = start.get("instructionMapping")
        if not target or target["type"] != "launch-env-json" or not start.get("instructions"):
            return {}
        name = target["variable"]
        current = _read_object(self._env.get(name) or "{}", name, {})
        return {name: as_variable(merged(current, nested(target["path"], start["instructions"])))}


def _provider_variables(configuration: JsonObject, env: Mapping[str, str]) -> dict[str, str]:
    """The variables that point the agent at the AI Gateway, which the host may have resolved already."""
    if "providerEnvironment" in configuration:
        return dict(configuration["providerEnvironment"])
    provider = as_object(configuration, "providerAuthentication")
    if provider.get("type") != "ai-gateway":
        return {}
    sources = source_values(*_required(env, (*_AI_GATEWAY_VARIABLES, *APP_VARIABLES)))
    return {name: resolve_variable(expression, sources) for name, expression in as_object(provider, "env").items()}


def _required(given: Mapping[str, str], names: Sequence[str]) -> list[str]:
    if missing := [name for name in names if not given.get(name)]:
        raise BridgeError(f"The bridge was started without {', '.join(missing)}")
    return [given[name] for name in names]


def _read_object(text: str, subject: str, types: Mapping[str, type], *, required: bool = False) -> JsonObject:
    value: Any = None
    with suppress(ValueError):
        value = json.loads(text)
    if type(value) is not dict:
        raise BridgeError(f"{subject} does not hold a JSON object")
    for name, kind in types.items():
        if (required or name in value) and type(value.get(name)) is not kind:
            raise BridgeError(f"{subject}: {name} is missing or has the wrong type")
    return value
