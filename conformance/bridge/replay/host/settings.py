"""The agent that would have sent a transcript's commands."""

import re
from collections.abc import Callable
from typing import Any

from conformance.bridge.drivers.adapter_proxy import AdapterProxy
from conformance.bridge.transcript.format import Transcript
from conformance.core.json_text import parsed
from harness import HarnessAgent, Output, Tool
from harness._util.json_values import JsonObject, as_object
from harness.adapter import Adapter
from harness.adapters import ACP, DeepAgents
from harness.agent.turn.planning import Call

_GUIDANCE = re.compile(
    r"<session-guidance>\n.*?\n<instructions>\n(.*)\n</instructions>\n</session-guidance>", re.DOTALL
)
_ACP_IN_START = ("modelMapping", "instructionMapping", "outputSchemaMapping", "permissionModeMapping", "mcpServers")
_ACP_AT_LAUNCH = ("authentication", "clientCapabilities")
_ACP_STATED = ("modelMapping", "instructionMapping", "outputSchemaMapping", *_ACP_AT_LAUNCH, "session", "clientApp")
_DEEP_AGENTS_IN_START = ("thinking", "effort", "recursionLimit", "mcpServers")


def starts_of(transcript: Transcript) -> list[JsonObject]:
    """The transcript's `start` commands."""
    return [line.msg for line in transcript.lines if line.is_command("start")]


def turn_settings(transcript: Transcript) -> list[JsonObject]:
    """Each turn's `prompt`, `instructions` and `model` as the caller gave them. The header has the last word."""
    stated = (transcript.header.config.host_settings or {}).get("turns", [])
    turns = []
    instructions = None
    for number, start in enumerate(starts_of(transcript)):
        texts = (
            [start["prompt"]]
            if isinstance(start["prompt"], str)
            else [as_object(b).get("text") for b in start["prompt"]]
        )
        if len(texts) > 1 and (guidance := _GUIDANCE.fullmatch(str(texts[0]))):
            instructions, texts = guidance[1], texts[1:]
        instructions = start.get("instructions", instructions if transcript.adapter == "acp" else None)
        read = {"prompt": texts, "instructions": instructions, "model": start.get("model")}
        given = {"instructions": None} | as_object(stated[number]) if number < len(stated) else {}
        turns.append(read | {key: value for key, value in given.items() if key != "prompt" or isinstance(value, str)})
    return turns


def agent_for(
    transcript: Transcript, number: int, link: dict[str, Any], make_tool: Callable[[JsonObject], Tool]
) -> HarnessAgent[Any]:
    """The agent of turn `number`, from 0, and of later turns that differ only in what `prepare_call` can change."""
    starts, turns = starts_of(transcript), turn_settings(transcript)
    start = starts[number] if starts else {}
    filtering, wanted = as_object(start, "builtinToolFiltering"), as_object(start, "responseFormat")

    def prepare(call: Call) -> None:
        call.model, call.instructions = turns[call.options]["model"], turns[call.options]["instructions"]
        call.tools = [make_tool(spec) for spec in starts[call.options].get("tools", ())]

    host_tools = {tool["name"] for one in starts for tool in one.get("tools", ())}
    # The proxy has no recipe, which would displace the real bridge that shares this sandbox.
    return HarnessAgent(
        harness=AdapterProxy(_acp(transcript, link))
        if transcript.adapter == "acp"
        else _deep_agents(transcript, start, link),
        tools=[Tool(name=name) for name in host_tools],
        permission_mode=start.get("permissionMode", "allow-all"),
        active_tools=[*filtering["toolNames"], *host_tools] if filtering.get("mode") == "allow" else None,
        inactive_tools=filtering["toolNames"] if filtering.get("mode") == "deny" else None,
        output=Output(wanted["schema"], name=wanted.get("name"), description=wanted.get("description"))
        if "schema" in wanted
        else None,
        headers=start.get("headers"),
        debug=start.get("debug", False),
        prepare_call=prepare,
        raw_events=True,
        forward_credentials=True,
    )


def needs_another_agent(before: JsonObject, after: JsonObject) -> bool:
    """Whether two `start` commands differ in a setting that `prepare_call` cannot change."""
    fixed = ("permissionMode", "builtinToolFiltering", "responseFormat", "debug", "headers", *_DEEP_AGENTS_IN_START)
    return any(before.get(key) != after.get(key) for key in fixed)


def _acp(transcript: Transcript, link: dict[str, Any]) -> Adapter:
    config, starts = transcript.header.config, starts_of(transcript)
    launch = as_object(parsed(config.env.get("AI_SDK_ACP_BRIDGE_CONFIGURATION")))
    stated = config.host_settings or {}
    builtins: dict[str, Any] = {
        tool["toolName"]: {k: v for k, v in tool.items() if k != "toolName"}
        for s in starts[:1]
        for tool in s.get("builtinTools", ())
    }
    app = {key: config.env.get(f"AI_SDK_ACP_CLIENT_APP_{key.upper()}") for key in ("name", "version")}
    settings = {
        **{key: start[key] for start in starts for key in _ACP_IN_START if key in start},
        **{key: launch[key] for key in _ACP_AT_LAUNCH if key in launch},
        **({"session": {"meta": launch["sessionMeta"]}} if "sessionMeta" in launch else {}),
        **({"clientApp": app} if all(app.values()) else {}),
        **{key: stated[key] for key in _ACP_STATED if key in stated},
    }
    harness_id = stated.get("harnessId", "scripted")
    return ACP(
        harness_id=harness_id,
        source={"type": "preinstalled"},
        executable="agent",
        builtin_tools=builtins,
        **settings,
        **link,
    )


def _deep_agents(transcript: Transcript, start: JsonObject, link: dict[str, Any]) -> Adapter:
    auth = {name: value for name, value in transcript.header.config.env.items() if name.startswith("ANTHROPIC_")}
    return DeepAgents(auth=auth, **{key: start[key] for key in _DEEP_AGENTS_IN_START if key in start}, **link)
