"""The agent under test: how it is installed, confined, aimed at the scripted model and started."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from conformance.acp.live.command import HostCommand, locate, outermost
from harness._util.json_values import as_string
from harness._util.opening import Opening
from harness._util.placeholders import fill
from harness.adapters.acp.profile import DUMMY_KEY, Profile, Scripted
from harness.adapters.acp.sources import HostProgram, Preinstalled
from harness.errors import SettingsError
from harness.sandbox.bootstrap import apply_recipe
from harness.sandbox.network.model_api import is_local_host
from harness.sandbox.network.patterns import is_host, normal_host
from mock_sandbox import LocalSandbox, LocalSession, choose_engine, engine_problem
from mock_sandbox.settings import EngineName

# Plain HTTP, like the loopback address that it stands for, so that an agent needs no TLS to follow a variable.
_MODEL_HOST = "scripted-model.test"
_DIRECTORY = "/harness-check"  # a project may well lie in /workspace, the usual one
_MEMORY_MB = 8192  # eight copies of an agent run at once, and one that is killed would be blamed for it
_NO_BROWSER = {"BROWSER": "true", "NO_BROWSER": "1"}  # `authenticate` may try to open one


@dataclass(frozen=True)
class AgentCommand:
    """How to start the agent in its sandbox, and the files to put in its home directory first."""

    argv: Sequence[str]
    env: Mapping[str, str]
    home_files: Mapping[str, str]


@dataclass
class Target:
    """A command, a profile, or a command with a profile's settings."""

    command: Sequence[str]
    profile: Profile | None
    env: Mapping[str, str]
    mounts: Sequence[Path]
    chosen_engine: EngineName
    model_hosts: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not self.command and not self.profile:
            raise SettingsError("Give the agent's command after `--`, a --profile, or a --log.")
        if missing := [str(path) for path in self.mounts if not path.exists()]:
            raise SettingsError(f"Cannot mount {', '.join(missing)}: there is no such file or folder.")
        for host in self.model_hosts:
            _check_model_host(host)
        scripted = self.profile.scripted if self.profile else Scripted()
        hosts = list(dict.fromkeys([*scripted.hosts, *self.model_hosts]))
        self.scripted = scripted.model_copy(update={"hosts": hosts})
        self.sign_in_method = ""
        """The method of `authenticate` that the profile names."""
        self.asking_mode = ""
        """The mode in which, by the profile, the agent asks before it acts."""
        self._profile_command: HostCommand | None = None
        if self.profile:
            self._read_profile(self.profile)

    def _read_profile(self, profile: Profile) -> None:
        settings = profile.adapter().settings
        source = settings.source
        if not self.command and isinstance(source, HostProgram):
            self.command = [source.program, *settings.args]
            mounts = outermost([*map(Path, source.mounts), *map(Path.absolute, self.mounts)])
            directory = Path(source.directory) if source.directory else None
            self._profile_command = HostCommand(self.command, mounts, source.path, directory)
        if not self.command and isinstance(source, Preinstalled):
            # `env` is how a profile names a program by its path.
            is_path = settings.executable == "env" and settings.args and "/" in settings.args[0].partition("=")[0]
            self.command = settings.args if is_path else [settings.executable, *settings.args]
        if settings.authentication:
            self.sign_in_method = settings.authentication.method_id
        modes = settings.permission_mode_mapping or {}
        if asking := modes.get("allow-reads"):
            self.asking_mode = as_string(asking.to_wire(), "modeId")

    @cached_property
    def host_command(self) -> HostCommand | None:
        """None for an agent that its profile installs. Raises `SettingsError` if there is no such command."""
        if self._profile_command:
            return self._profile_command
        return locate(self.command, self.mounts) if self.command else None

    @cached_property
    def engine(self) -> EngineName:
        """The engine to use. For a command, `auto` never picks Docker, whose image may lack what the command needs."""
        if self.chosen_engine == "auto" and self.command:
            return "process" if engine_problem("bubblewrap") else "bubblewrap"
        return choose_engine(self.chosen_engine)

    @property
    def read_only(self) -> Sequence[Path]:
        """What the sandbox shows of this machine, besides its system folders."""
        if self.engine == "process":
            return []
        return self.host_command.mounts if self.host_command else self.mounts

    def describe_engine(self) -> str:
        """Say, for the report, how the agent is confined."""
        if self.engine != "process":
            return f"{self.engine}, with no network but the routes to the scripted model"
        why = f" Used because {engine_problem('bubblewrap')}" if self.chosen_engine == "auto" else ""
        return f"process, which isolates neither files nor the network.{why}"

    def provider(self, model_url: str, more_mounts: Sequence[Path] = ()) -> LocalSandbox:
        """Make a sandbox provider. Unless the engine is `process`, its only routes lead to `model_url`."""
        if self.engine == "process":
            if self.model_hosts:
                raise SettingsError("--model-host needs bubblewrap or Docker: the process engine routes no host.")
            return LocalSandbox(engine="process")
        routes = dict.fromkeys([_MODEL_HOST, *self.scripted.hosts], model_url)
        mounts = outermost([*self.read_only, *more_mounts])
        directory = _DIRECTORY if self.command else None
        return LocalSandbox(
            engine=self.engine,
            network="routes-only",
            memory_mb=_MEMORY_MB if self.engine == "docker" else None,
            routes=routes,
            mounts=mounts,
            working_directory=directory,
        )

    def open_sandbox(self, model_url: str) -> Opening[LocalSession]:
        """Create the sandbox, with the agent installed if a profile does that."""
        if self.command or not self.profile:
            return self.provider(model_url).create_session()
        recipe = self.profile.adapter().recipe()
        return self.provider(model_url).create_session(
            identity=recipe.identity, on_first_create=lambda sandbox: apply_recipe(sandbox, recipe)
        )

    def base_url(self, model_url: str) -> str:
        """Return the URL at which the agent, from its sandbox, reaches the model that listens at `model_url`."""
        if self.engine == "process":
            return model_url
        return f"http://{_MODEL_HOST}" if self.command else f"https://{self.scripted.hosts[0]}"

    def launch(self, model_url: str, default_directory: str = "") -> AgentCommand:
        """Work out the command, variables and files that start the agent aimed at the scripted model."""
        url = self.base_url(model_url)
        argv = self._argv(default_directory)
        given = fill(dict(self.env), {"url": url, "key": DUMMY_KEY})
        if not self.profile:
            return AgentCommand(argv, _NO_BROWSER | self.scripted.env_for(url) | given, {})
        aimed = self.profile.aimed_at(url)
        return AgentCommand(argv, _NO_BROWSER | aimed.env | given, aimed.home_files)

    def _argv(self, default_directory: str) -> list[str]:
        if command := self.host_command:
            here = command.directory or Path.cwd()
            is_visible = self.engine == "process" or any(map(here.is_relative_to, command.mounts))
            return _wrapped(command.argv, command.path, str(here) if is_visible else ".")
        assert self.profile
        adapter = self.profile.adapter()
        settings = adapter.settings
        installed = f"{default_directory}/{adapter.recipe().bootstrap_dir}/implementation"
        programs = f"{installed}/{settings.source.bin_directory}"
        return _wrapped([f"{programs}/{settings.executable}", *settings.args], [programs], ".")


def _check_model_host(host: str) -> None:
    if not is_host(normal_host(host)) or is_local_host(normal_host(host)):
        raise SettingsError(
            f"--model-host takes a public host's name alone, such as api.example.com, and not {host!r}."
            " For a model on localhost, set the agent's variable: --env 'NAME={url}/v1'."
        )


def _wrapped(argv: Sequence[str], path: Sequence[str], directory: str) -> list[str]:
    """Return a command that runs `argv` in `directory`, with the folders of `path` at the front of `PATH`."""
    front = "".join(f"{shlex.quote(folder)}{os.pathsep}" for folder in path)
    return ["sh", "-c", f'cd {shlex.quote(directory)} && PATH={front}"$PATH" exec "$@"', "sh", *argv]
