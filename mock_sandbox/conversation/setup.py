"""From the command's options to an agent and its sandbox."""

import os
import secrets
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from harness import HarnessAgent
from harness.adapter import Adapter
from harness.adapters.acp.profile import Profile, Scripted
from harness.errors import SettingsError
from harness.sandbox.credentials import find_gateway
from mock_sandbox import LocalSandbox, ScriptedModel, choose_engine, load_script
from mock_sandbox.conversation.options import Options
from mock_sandbox.conversation.saved import SavedConversation

Adapt = Callable[[Adapter], Adapter]

_DEEP_AGENTS = "deepagents"


@dataclass(frozen=True)
class ConversationSetup:
    """What a conversation runs on. To show or apply changes it needs no agent, and `model` is only a scripted one."""

    provider: LocalSandbox
    agent: HarnessAgent[Any] | None = None
    model: ScriptedModel | None = None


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
        "directory": str(options.directory) if options.directory else None,
    }
    given: dict[str, Any] = {name: value for name, value in fixed.items() if value}
    if options.resume:
        saved = SavedConversation.find(options.resume)
        if saved.directory and not os.path.isdir(saved.directory):
            saved.directory = given.get("directory", saved.directory)
        for name, value in given.items():
            first = getattr(saved, name)
            if value != first:
                raise SettingsError(f"A session keeps its {name.replace('_', ' ')}. That of {saved.id} is {first}.")
    else:
        defaults = {"agent": _DEEP_AGENTS, "permission_mode": "allow-edits" if interactive else "allow-all"}
        chosen = {"id": secrets.token_hex(4), "engine": choose_engine(given.get("engine", "auto"))}
        saved = SavedConversation.model_validate(defaults | given | chosen)
        saved.script_port = 0 if options.script else None
    if options.script and (saved.allowed_hosts or saved.script_port is None):
        raise SettingsError(
            "--script runs with no network, so it fits neither --allow-host nor a session that had one."
        )
    if options.apply and not saved.directory:
        raise SettingsError("--apply needs --dir, the folder to bring the changes into.")
    if saved.directory and not os.path.isdir(saved.directory):
        raise SettingsError(f"The session's folder is gone: {saved.directory}. If you moved it, say where with --dir.")
    saved.model = options.model or saved.model
    saved.instructions = options.instructions or saved.instructions
    return saved


async def build(saved: SavedConversation, options: Options, stack: AsyncExitStack, adapt: Adapt) -> ConversationSetup:
    """It starts nothing but a scripted model, which ends with `stack`."""
    profile = _profile(saved)
    sandbox: dict[str, Any] = {"engine": saved.engine}
    model = url = None
    if saved.script_port is not None:
        # A scripted session stays offline when it is resumed, even with no script.
        scripted = profile.scripted if profile else Scripted()
        steps = load_script(options.script) if options.script else []
        model = ScriptedModel(steps, tools=scripted.tools, port=saved.script_port)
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
    agent = HarnessAgent(
        harness=adapt(_adapter(profile, url)),
        model=saved.model,
        instructions=saved.instructions,
        permission_mode=saved.permission_mode,
        forward_credentials=options.forward_credentials or model is not None,  # a scripted run has only dummy keys
    )
    return ConversationSetup(LocalSandbox(**sandbox), agent, model)


def missing_key(saved: SavedConversation) -> str | None:
    """A warning if the agent needs a key and has none. The agents' own errors do not all name the cause."""
    profile = _profile(saved)
    keys = [credential.variable for credential in profile.credentials] if profile else []
    if saved.script_port is None and keys and not any(map(os.environ.get, keys)) and not find_gateway("auto"):
        return f"The agent has no key. Set {' or '.join(keys)}, or use --script."
    return None


def _profile(saved: SavedConversation) -> Profile | None:
    return None if saved.agent == _DEEP_AGENTS else Profile.load(saved.agent)


def _adapter(profile: Profile | None, scripted_url: str | None) -> Adapter:
    if profile and scripted_url:
        return profile.aimed_at(scripted_url).adapter()
    if profile:
        return profile.adapter()
    from harness.adapters import DeepAgents

    return DeepAgents(auth=Scripted().env_for(scripted_url) if scripted_url else "auto")
