"""Drafts a profile from what the scenarios learned of an agent."""

import re
from typing import Any

from conformance.acp.live.environment import CheckEnvironment
from conformance.acp.live.turn import ScenarioSession
from harness._util.json_values import JsonObject, as_string
from harness._util.secret_values import secrets_in
from harness.adapters.acp.profile import Profile, Scripted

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


def draft_profile(stage: CheckEnvironment, working: set[str]) -> Profile:
    """`working` names the requirements that passed. What a given profile says is kept."""
    target, survey = stage.target, stage.survey
    agent: dict[str, Any] = {}
    if command := target.host_command:
        name = re.findall("[a-z0-9]+", as_string(survey.introduction, "agentInfo", "name").lower())
        agent["harness_id"] = "-".join(name) or "my-agent"
        agent |= {"source": {"type": "preinstalled"}, "executable": "env", "args": list(command.argv)}
    if survey.signed_in_with:
        agent["authentication"] = {"method_id": survey.signed_in_with}
    if "mcp.stdio" not in working and "mcp.http" in working:
        agent["host_tool_mcp_transport"] = "http"
    if session := survey.session:
        agent |= _mappings(session, survey.asking_mode)
    # A value that aims the agent at the scripted model, or may be a secret, stays out of its real settings.
    scripted = {name: value for name, value in target.env.items() if re.search(r"\{(url|key)\}", value)}
    secret = [name for name, value in target.env.items() if any(secrets_in({name: value}))]
    scripted = dict.fromkeys(secret, "{key}") | scripted
    env = {name: value for name, value in target.env.items() if name not in scripted}
    base = target.profile or _new_profile(stage)
    own_command = {key: agent[key] for key in ("source", "executable", "args") if key in agent}
    agent |= base.agent | own_command | ({"env": base.env | env} if env else {})
    aim = base.scripted.model_copy(update={"env": base.scripted.env | scripted})
    return base.model_copy(update={"agent": agent, "scripted": aim})


def _new_profile(stage: CheckEnvironment) -> Profile:
    request = stage.survey.request
    credentials = [_CREDENTIALS[request.api.partition("-")[0]]] if request else []
    agent = {"forward_env": [credential["url_from"] for credential in credentials]} if credentials else {}
    fields = {"description": "Drafted by harness check", "agent": agent, "credentials": credentials}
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
