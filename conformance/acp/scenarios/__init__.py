"""Scenarios: functions that drive a running agent to provoke a requirement, and judge what messages cannot show.

A scenario is an async function of a `ScenarioContext`, under `@scenario(needs, *requirement_ids)`. It opens sessions,
runs turns with the model's answers scripted, and calls `context.judge`. The rules then read its traffic too. To add
one, write it in the module of its topic and put it in a group below. `content.second_turn` is a short example.
"""

from collections.abc import Collection
from dataclasses import replace
from itertools import chain

from conformance.acp.live.scenario import ScenarioGroup
from conformance.acp.scenarios import (
    cancelling,
    content,
    extras,
    files,
    handshake,
    history,
    mcp,
    permissions,
    sessions,
    settings,
    tools,
)

_FILES = {"fs": {"readTextFile": True, "writeTextFile": True}}
_EVERYTHING = _FILES | {
    "terminal": True,
    "auth": {"terminal": True},
    "elicitation": {"form": {}, "url": {}},
    "session": {"configOptions": {"boolean": {}}},
}
_READING = {"fs": {"readTextFile": True, "writeTextFile": False}, "terminal": False}

# Each group costs a start of the agent, which takes a real one seconds, so there are few. The slowest come first.
GROUPS = (
    ScenarioGroup(
        [
            handshake.first_turn,
            content.second_turn,
            content.large_payloads,
            *content.BLOCK_TYPES,
            content.several_blocks,
            content.cut_short,
            content.model_error,
            handshake.bad_requests,
        ]
    ),
    ScenarioGroup([history.load, history.resume]),
    ScenarioGroup(
        [cancelling.during_command, permissions.refused, cancelling.during_permission, cancelling.while_idle]
    ),
    ScenarioGroup([mcp.over_stdio, mcp.over_http, mcp.over_sse, cancelling.mid_stream, cancelling.one_request]),
    ScenarioGroup(
        [tools.commands, tools.two_at_once, files.on_disk, tools.failing, extras.plan, extras.question_withheld]
    ),
    ScenarioGroup(
        [
            files.through_client,
            tools.in_terminal,
            cancelling.in_terminal,
            cancelling.with_client_tools,
            extras.question_declined,
            settings.flags,
        ],
        client_capabilities=_EVERYTHING,
    ),
    ScenarioGroup(
        [sessions.in_turn, sessions.side_by_side, sessions.close, sessions.listing, cancelling.without_model]
    ),
    ScenarioGroup(
        [
            files.read_only_client,
            settings.modes,
            settings.options,
            settings.model_choice,
            extras.system_prompt,
            extras.title,
            sessions.more_directories,
            handshake.sign_in_and_out,
        ],
        client_capabilities=_READING,
    ),
    ScenarioGroup([handshake.unknown_version], protocol_version=65535),
)
SCENARIOS = tuple(chain.from_iterable(group.scenarios for group in GROUPS))


def groups_for(ids: Collection[str]) -> list[ScenarioGroup]:
    """Pick the scenarios that provoke these requirements. One that none names, such as the schema, takes them all."""
    named = set(chain.from_iterable(scenario.checks for scenario in SCENARIOS))
    if not named.issuperset(ids):
        return list(GROUPS)
    groups = []
    for group in GROUPS:
        chosen = [each for each in group.scenarios if each.needs == "nothing" or set(each.checks) & set(ids)]
        if chosen:
            groups.append(replace(group, scenarios=chosen))
    return groups
