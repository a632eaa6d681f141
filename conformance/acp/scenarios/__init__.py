"""The scenarios, in their lanes. The slowest lanes come first."""

from collections.abc import Collection
from dataclasses import replace

from conformance.acp.live.scheduler import Lane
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

# Each lane costs a start of the agent, which takes a real one seconds, so there are few.
LANES = (
    Lane(
        [
            *(handshake.first_turn, content.second_turn, content.large_payloads, *content.KINDS),
            *(content.several_blocks, content.cut_short, content.model_error, handshake.bad_requests),
        ]
    ),
    Lane([history.load, history.resume]),
    Lane([cancelling.during_command, permissions.refused, cancelling.during_permission, cancelling.while_idle]),
    Lane([mcp.over_stdio, mcp.over_http, mcp.over_sse, cancelling.mid_stream, cancelling.one_request]),
    Lane([tools.commands, tools.two_at_once, files.on_disk, tools.failing, extras.plan, extras.question_withheld]),
    Lane(
        [
            *(files.through_client, tools.in_terminal, cancelling.in_terminal, cancelling.with_client_tools),
            *(extras.question_declined, settings.flags),
        ],
        _EVERYTHING,
    ),
    Lane([sessions.in_turn, sessions.side_by_side, sessions.close, sessions.listing, cancelling.without_model]),
    Lane(
        [
            *(files.read_only_client, settings.modes, settings.options, settings.model_choice, extras.system_prompt),
            *(extras.title, sessions.more_directories, handshake.sign_in_and_out),
        ],
        _READING,
    ),
    Lane([handshake.unknown_version], version=65535),
)


def lanes_for(ids: Collection[str]) -> list[Lane]:
    """The scenarios that provoke these requirements. One that none names, such as the schema, takes them all."""
    named = {id for lane in LANES for scenario in lane.scenarios for id in scenario.checks}
    if not named.issuperset(ids):
        return list(LANES)
    chosen = (
        replace(lane, scenarios=[s for s in lane.scenarios if s.needs == "nothing" or set(s.checks) & set(ids)])
        for lane in LANES
    )
    return [lane for lane in chosen if lane.scenarios]
