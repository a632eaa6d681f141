"""What the bridge was launched with, and spawning the agent from it. Imports are few, as the agent waits for them."""

import json
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from harness._util.json_values import JsonObject, as_object, merged, nested
from harness._util.redaction import Secrets
from harness.adapters.acp.bridge.ai_gateway import as_variable, resolve_variable, template_sources
from harness.bridge.reaper import Guard
from harness.errors import BridgeError

CONFIGURATION = "AI_SDK_ACP_BRIDGE_CONFIGURATION"
APP_VARIABLES = ("AI_SDK_ACP_CLIENT_APP_NAME", "AI_SDK_ACP_CLIENT_APP_VERSION")
SPAWN_EARLY = "HARNESS_ACP_SPAWN_EARLY"
STARTUP_TIMEOUT = "HARNESS_ACP_STARTUP_TIMEOUT_MS"

_GATEWAY_VARIABLES = ("AI_SDK_ACP_GATEWAY_API_KEY", "AI_SDK_ACP_GATEWAY_BASE_URL")
_PRIVATE_VARIABLES = {
    *(CONFIGURATION, *APP_VARIABLES, *_GATEWAY_VARIABLES, SPAWN_EARLY, STARTUP_TIMEOUT),
    *("BRIDGE_CHANNEL_TOKEN", "BRIDGE_WS_PORT", "BRIDGE_WS_HOST", "BRIDGE_IDLE_TIMEOUT_MS", "BRIDGE_REPLAY_FROM_DISK"),
}
_FLAGS = ("--workdir", "--bridge-state-dir", "--implementation-dir", "--bridge-type")
_DESCRIPTOR_FIELDS = {"executablePath": str, "privateHome": bool, "args": list, "envKeys": list}
_CONFIGURATION_FIELDS = {
    **dict.fromkeys(("authentication", "providerAuthentication", "providerEnvironment"), dict),
    **dict.fromkeys(("sessionMeta", "clientCapabilities"), dict),
    **dict.fromkeys(("askUserQuestionsRequestMethod", "hostToolMcpTransport"), str),
}


class Child:
    """The agent, in a process group of its own. All that it starts dies with it, and with the bridge."""

    def __init__(self, command: Sequence[str], directory: str, env: Mapping[str, str]) -> None:
        self._guard, self._killed = Guard(), False
        pipe, env = subprocess.PIPE, {**env, **self._guard.mark}
        try:
            self.process = subprocess.Popen(
                command, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, cwd=directory, env=env, process_group=0
            )
        except OSError as error:
            raise BridgeError(f"the agent cannot be started: {error}") from None
        self._guard.watch([self.process.pid])

    def signal(self, number: int) -> None:
        if not self._killed:  # or the group's id may have passed to another
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.process.kill()
        self._killed = True
        self._guard.release()


class LaunchConfig:
    def __init__(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        flags = dict(zip(argv, argv[1:], strict=False))  # noqa: RUF007
        self.work_dir, self.state_dir, directory, self.bridge_type = _required(flags, _FLAGS)
        app_name, app_version = _required(env, APP_VARIABLES)
        self.client_info = {"name": app_name, "version": app_version}
        self.configuration = _read_object(env.get(CONFIGURATION, "{}"), CONFIGURATION, _CONFIGURATION_FIELDS)
        self.startup_seconds = float(env.get(STARTUP_TIMEOUT, 120_000)) / 1000
        path = f"{directory}/implementation.json"
        with open(path, encoding="utf-8-sig") as file:
            descriptor = _read_object(file.read(), path, _DESCRIPTOR_FIELDS, required=True)
        self._command = [f"{directory}/{descriptor['executablePath']}", *descriptor["args"]]
        self._env = {name: value for name, value in env.items() if name not in _PRIVATE_VARIABLES}
        self._env |= self._provider_variables(env)
        if descriptor["privateHome"]:
            search_path = filter(None, [f"{directory}/home/.local/bin", self._env.get("PATH")])
            self._env |= {"HOME": f"{directory}/home", "PATH": ":".join(search_path)}
        self._early: Child | None = None
        if env.get(SPAWN_EARLY) == "1" and env.get("BRIDGE_REPLAY_FROM_DISK") != "1":
            with suppress(BridgeError):  # the first turn tries again, and has a host to tell
                self._early = Child(self._command, self.work_dir, self._env)
        self.without_secrets = Secrets(self._env).hide

    def spawn(self, start: JsonObject) -> Child:
        """The agent for a turn: the one spawned at boot, unless it has died or the turn needs another start."""
        env = self._env
        if mapping := _instruction_mapping(start, "launch-env-json"):
            name = mapping["variable"]
            value = merged(
                _read_object(env.get(name) or "{}", name, {}), nested(mapping["path"], start["instructions"])
            )
            env = env | {name: as_variable(value)}
        # It may have lacked a file that the caller has written since.
        died = self._early and self._early.process.poll() is not None
        if died or env is not self._env or start.get("restartAgent"):
            self.discard_early()
        child, self._early = self._early, None
        return child or Child(self._command, self.work_dir, env)

    def discard_early(self) -> None:
        if child := self._early:
            self._early = None
            child.kill()
            with child.process:  # closes its pipes and reaps it
                pass

    def session_meta(self, start: JsonObject) -> JsonObject | None:
        meta: JsonObject | None = self.configuration.get("sessionMeta")
        if mapping := _instruction_mapping(start, "session-meta"):
            return merged(meta or {}, nested(mapping["path"], start["instructions"]))
        return meta

    def _provider_variables(self, env: Mapping[str, str]) -> dict[str, str]:
        if "providerEnvironment" in self.configuration:
            return dict(self.configuration["providerEnvironment"])
        provider = self.configuration.get("providerAuthentication", {})
        if provider.get("type") != "ai-gateway":
            return {}
        sources = template_sources(*_required(env, (*_GATEWAY_VARIABLES, *APP_VARIABLES)))
        return {name: resolve_variable(template, sources) for name, template in as_object(provider.get("env")).items()}


def _instruction_mapping(start: JsonObject, kind: str) -> JsonObject | None:
    mapping = as_object(start.get("instructionMapping"))
    return mapping if mapping.get("type") == kind and start.get("instructions") else None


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
