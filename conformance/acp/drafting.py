"""Drafts a profile from what the scenarios learned of an agent."""

import re

from conformance.acp.live.command import HostCommand
from conformance.acp.live.environment import AgentTraits
from conformance.acp.live.target import Target
from conformance.acp.live.turn import ScenarioSession
from harness._util.json_values import JsonObject, as_string
from harness._util.secret_values import secrets_in
from harness.adapters.acp.profile import Profile, Scripted
from mock_sandbox import ModelRequest

_CREDENTIALS: dict[str, JsonObject] = {
    "anthropic": {
        "variable": "ANTHROPIC_API_KEY",
        "url": "https://api.anthropic.com",
        "url_from": "ANTHROPIC_BASE_URL",
        "headers": ["x-api-key", "authorization"],
    },
    "openai": {"variable": "OPENAI_API_KEY", "url": "https://api.openai.com/v1", "url_from": "OPENAI_BASE_URL"},
    "gemini": {
        "variable": "GEMINI_API_KEY",
        "url": "https://generativelanguage.googleapis.com",
        "url_from": "GOOGLE_GEMINI_BASE_URL",
        "headers": ["x-goog-api-key"],
    },
}


def draft_profile(target: Target, traits: AgentTraits, passed_ids: set[str]) -> Profile:
    """Make a profile for the agent, given the requirements that it passed. What a given profile says is kept."""
    base = target.profile or _new_profile(traits.model_request)
    agent = _learned_settings(target, traits, passed_ids) | base.agent
    if command := target.host_command:
        agent |= _command_settings(command)
    # A value that aims the agent at the scripted model, or may be a secret, stays out of its real settings.
    real_env = {}
    scripted_env = {}
    for name, value in target.env.items():
        if re.search(r"\{(url|key)\}", value):
            scripted_env[name] = value
        elif any(secrets_in({name: value})):
            scripted_env[name] = "{key}"
        else:
            real_env[name] = value
    if real_env:
        agent["env"] = base.env | real_env
    scripted = base.scripted.model_copy(
        update={"env": base.scripted.env | scripted_env, "hosts": target.scripted.hosts}
    )
    return base.model_copy(update={"agent": agent, "scripted": scripted})


def _learned_settings(target: Target, traits: AgentTraits, passed_ids: set[str]) -> JsonObject:
    settings: JsonObject = {}
    if target.host_command:
        words = re.findall("[a-z0-9]+", as_string(traits.initialize_result, "agentInfo", "name").lower())
        settings["harness_id"] = "-".join(words) or "my-agent"
    if traits.sign_in_method:
        settings["authentication"] = {"method_id": traits.sign_in_method}
    if "mcp.stdio" not in passed_ids and "mcp.http" in passed_ids:
        settings["host_tool_mcp_transport"] = "http"
    if traits.session:
        settings |= _mappings(traits.session, traits.asking_mode)
    return settings


def _command_settings(command: HostCommand) -> JsonObject:
    program, *args = command.argv
    source = {"type": "host", "program": program, "mounts": list(map(str, command.mounts)), "path": list(command.path)}
    if command.directory:
        source["directory"] = str(command.directory)
    return {"source": source, "executable": "agent", "args": args}


def _new_profile(request: ModelRequest | None) -> Profile:
    """Start a profile with the credential of the API that the agent called, if it called one."""
    fields: JsonObject = {"description": "Drafted by harness check", "agent": {}, "credentials": []}
    if request:
        credential = _CREDENTIALS[request.api.partition("-")[0]]
        fields |= {"agent": {"forward_env": [credential["url_from"]]}, "credentials": [credential]}
    return Profile.model_validate(fields | {"scripted": Scripted()})


def _mappings(session: ScenarioSession, asking_mode: str | None) -> JsonObject:
    found: JsonObject = {}
    if model := session.model_option:
        found["model_mapping"] = {"type": "session-config-option", "path": as_string(model, "id")}
    elif "models" in session.state:
        found["model_mapping"] = {"type": "session-model", "path": "modelId"}
    # In a mode that asks, the harness itself answers whatever its permission mode allows.
    if asking_mode:
        option = {"type": "session-config-option", "config_id": session.mode_option.get("id"), "value": asking_mode}
        mode = {"type": "session-mode", "mode_id": asking_mode} if session.modes else option
        found["permission_mode_mapping"] = dict.fromkeys(("allow-reads", "allow-edits", "allow-all"), mode)
    return found
