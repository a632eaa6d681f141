"""From the command's options to an agent and its sandbox."""

import os
import secrets
import shutil
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

from harness import HarnessAgent
from harness.adapter import Adapter
from harness.adapters.acp.profile import Profile, Scripted
from harness.adapters.acp.sources import HostProgram
from harness.agent.provision import SandboxConfig
from harness.errors import SettingsError
from mock_sandbox import LocalSandbox, RecordedModel, ScriptedModel, choose_engine, engine_problem, load_script
from mock_sandbox.conversation import setup_command
from mock_sandbox.conversation.model_choice import ModelChoice, choose_model
from mock_sandbox.conversation.options import Options
from mock_sandbox.conversation.saved import SavedConversation
from mock_sandbox.settings import LIFETIME_SECONDS, EngineName, Mount, Spec

Adapt = Callable[[Adapter], Adapter]

_DEEP_AGENTS = "deepagents"


@dataclass(frozen=True)
class ConversationSetup:
    """What a conversation runs on. To show or apply changes it needs no agent, and `model` is only a local one."""

    provider: LocalSandbox
    agent: HarnessAgent[Any] | None = None
    model: ScriptedModel | RecordedModel | None = None
    config: SandboxConfig = field(default_factory=SandboxConfig)
    template_provider: LocalSandbox | None = None
    """Builds the template if `provider` has variables or mounts, which would otherwise end up in a shared cache."""


def plan(options: Options, *, interactive: bool) -> SavedConversation:
    """The settings of the conversation: the options, or those that it was started with."""
    agent = options.agent
    if agent and agent not in (_DEEP_AGENTS, *Profile.names()) and os.path.isfile(agent):
        agent = os.path.abspath(agent)
    fixed = {
        "agent": agent,
        "engine": None if options.engine == "auto" else options.engine,
        "permission_mode": options.permission_mode,
        "allowed_hosts": list(options.allowed_hosts),
        "image": options.image,
        "setup": options.setup and setup_command.digest_of(options.setup),
        "mounts": [Mount.model_validate(mount) for mount in options.mounts],
        "no_history": options.no_history,
        "directory": str(options.directory) if options.directory else None,
    }
    given: dict[str, Any] = {name: value for name, value in fixed.items() if value}
    if options.resume:
        saved = SavedConversation.find(options.resume)
        if saved.directory and not os.path.isdir(saved.directory):
            saved.directory = given.get("directory", saved.directory)
        for name, value in given.items():
            first = getattr(saved, name)
            if value != first and name in ("setup", "mounts", "no_history"):
                raise SettingsError(
                    f"A session keeps its {name.removeprefix('no_')}, and {saved.id} was started differently."
                )
            if value != first:
                raise SettingsError(f"A session keeps its {name.replace('_', ' ')}. That of {saved.id} is {first}.")
    else:
        defaults = {"agent": _DEEP_AGENTS, "permission_mode": "allow-edits" if interactive else "allow-all"}
        chosen = {"id": secrets.token_hex(4), "engine": choose_engine(given.get("engine") or _usual_engine(given))}
        saved = SavedConversation.model_validate(defaults | given | chosen)
        saved.script_port = 0 if options.script or options.cassette else None
    if (options.script or options.cassette) and (saved.allowed_hosts or saved.script_port is None):
        option = "--script" if options.script else "--cassette"
        raise SettingsError(
            f"{option} runs with no network, so it fits neither --allow-host nor a session that had one."
        )
    if options.apply and not saved.directory:
        raise SettingsError("--apply needs --dir, the folder to bring the changes into.")
    if options.patch and not saved.directory:
        raise SettingsError("--patch needs --dir, the folder that the patch is for.")
    if options.patch and not shutil.which("git"):
        raise SettingsError("--patch needs git, which is not installed.")
    if saved.directory and not os.path.isdir(saved.directory):
        raise SettingsError(f"The session's folder is gone: {saved.directory}. If you moved it, say where with --dir.")
    if options.model_url and saved.script_port is not None:
        raise SettingsError("--model-url fits neither --script nor --cassette, nor a session that had one.")
    saved.model = options.model or saved.model
    saved.model_url = options.model_url or saved.model_url
    saved.instructions = options.instructions or saved.instructions
    saved.variables = sorted({*saved.variables, *options.env})
    saved.ports = list(dict.fromkeys(options.ports)) or saved.ports
    saved.routes = options.routes or saved.routes
    _refuse_unusable(saved)
    return saved


def _usual_engine(given: dict[str, Any]) -> EngineName:
    """A program of this machine needs this machine's system folders, which an image does not have."""
    is_host_program = _host_program(_profile(given.get("agent", _DEEP_AGENTS)))
    return "bubblewrap" if is_host_program and "image" not in given and not engine_problem("bubblewrap") else "auto"


def _host_program(profile: Profile | None) -> HostProgram | None:
    source = profile.adapter().settings.source if profile else None
    return source if isinstance(source, HostProgram) else None


def _refuse_unusable(saved: SavedConversation) -> None:
    """In the words of the options, and before anything starts."""
    if saved.image and saved.engine != "docker":
        raise SettingsError(f"--image needs --engine docker, and the engine is {saved.engine}.")
    if saved.engine == "process" and (saved.mounts or saved.routes):
        option = "--mount" if saved.mounts else "--route"
        raise SettingsError(f"{option} needs --engine docker or bubblewrap: the process engine isolates nothing.")
    spec = Spec(mounts=saved.mounts)
    for path in (spec.work_path, spec.home_path):
        if spec.is_mounted(path):
            raise SettingsError(f"A --mount may not cover {path}, where the sandbox has its own files.")
    targets = [spec.target_of(mount) for mount in saved.mounts]
    for target in targets:
        if targets.count(target) > 1:
            raise SettingsError(f"--mount names the target {target} twice.")


async def build(
    saved: SavedConversation, options: Options, stack: AsyncExitStack, adapt: Adapt, notice: Callable[[str], None]
) -> ConversationSetup:
    """It starts nothing but a scripted or recorded model, which ends with `stack`."""
    profile = _profile(saved.agent)
    sandbox: dict[str, Any] = {"engine": saved.engine}
    model = url = None
    if saved.script_port is not None:
        # A scripted session stays offline when it is resumed, even with no script.
        scripted = profile.scripted if profile else Scripted()
        model = _local_model(options, scripted, saved.script_port)
        try:
            await stack.enter_async_context(model)
        except SettingsError as error:  # only a port that was saved can be taken
            raise SettingsError(f"{error}. The session {saved.id} may be in use by another command.") from None
        if saved.engine == "process":
            url = model.url
            saved.script_port = int(model.url.rpartition(":")[2])
        else:
            url = f"https://{scripted.hosts[0]}"
            sandbox |= {"network": "routes-only", "routes": dict.fromkeys(scripted.hosts, model.url)}
    elif saved.allowed_hosts:
        sandbox["network"] = {"mode": "custom", "allowed_hosts": saved.allowed_hosts}
    sandbox = _with_routes(sandbox, saved.routes)
    if not options.resume:  # the image's name may mean another image by then
        sandbox["image"] = saved.image
    if options.timeout:
        sandbox["lifetime"] = LIFETIME_SECONDS + options.timeout
    mounts = list(saved.mounts)
    program = _host_program(profile)
    if program and program.mounts and saved.engine != "process":
        notice(f"The agent's own files are mounted read-only: {', '.join(program.mounts)}")
        mounts += map(Mount.model_validate, program.mounts)
    provider = LocalSandbox(**sandbox, env=options.env or None, mounts=mounts, ports=saved.ports or None)
    choice = ModelChoice(saved.model) if model else await choose_model(saved, options, profile, notice)
    agent = HarnessAgent(
        harness=adapt(_adapter(profile, url, choice.auth)),
        model=choice.name,
        instructions=saved.instructions,
        permission_mode=saved.permission_mode,
        forward_credentials=options.forward_credentials or model is not None,  # a scripted run has only dummy keys
    )
    if not options.setup or options.resume:
        return ConversationSetup(provider, agent, model)
    config = setup_command.config_for(options.setup, options.timeout, notice)
    template_provider = LocalSandbox(**sandbox) if options.env or mounts else None
    return ConversationSetup(provider, agent, model, config, template_provider)


def _local_model(options: Options, scripted: Scripted, port: int) -> ScriptedModel | RecordedModel:
    if options.cassette:
        return RecordedModel(options.cassette, record_from=options.record_from, port=port)
    return ScriptedModel(load_script(options.script) if options.script else [], tools=scripted.tools, port=port)


def _with_routes(sandbox: dict[str, Any], routes: dict[str, str]) -> dict[str, Any]:
    """The settings with the user's routes, whose hosts are allowed whatever else is."""
    if not routes:
        return sandbox
    model_routes = sandbox.get("routes", {})
    for host in routes:
        if host.lower() in model_routes:
            raise SettingsError(f"--route cannot take {host}, which leads to this session's model.")
    network = sandbox.get("network")
    if isinstance(network, dict):
        network = network | {"allowed_hosts": [*network["allowed_hosts"], *routes]}
    return sandbox | {"network": network, "routes": model_routes | routes}


def _profile(agent: str) -> Profile | None:
    return None if agent == _DEEP_AGENTS else Profile.load(agent)


def _adapter(profile: Profile | None, scripted_url: str | None, auth: dict[str, str] | None) -> Adapter:
    if profile and scripted_url:
        return profile.aimed_at(scripted_url).adapter()
    if profile:
        return profile.adapter(auth=auth) if auth else profile.adapter()
    from harness.adapters import DeepAgents

    return DeepAgents(auth=Scripted().env_for(scripted_url) if scripted_url else auth or "auto")
