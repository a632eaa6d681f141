"""Scenarios: functions that drive a running agent to provoke a requirement, and judge what messages cannot show.

A scenario is an async function of a `ScenarioContext`, under `@scenario(needs, *requirement_ids)`. It opens sessions,
runs turns with the model's answers scripted, and calls `context.judge`. The rules then read its traffic too. To add
one, write it in the module of its topic and put it in a group below. `content.second_turn` is a short example.

A scenario runs in each version of ACP, unless it names its `versions`. It names requirements without the `v2.`, and
methods and capabilities as in v1.
"""

from collections.abc import Collection
from dataclasses import replace
from itertools import chain

from conformance.acp.catalogue import VERSIONS, checkable, id_in
from conformance.acp.live.negotiation import TOO_NEW, TOO_OLD
from conformance.acp.live.scenario import Scenario, ScenarioGroup
from conformance.acp.scenarios import (
    cancelling,
    consent,
    content,
    controls,
    extras,
    files,
    handshake,
    history,
    mcp,
    model_errors,
    permissions,
    prompts,
    refusals,
    sessions,
    settings,
    stdin,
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
            model_errors.refused,
            handshake.bad_requests,
        ]
    ),
    ScenarioGroup([history.load, history.resume]),
    ScenarioGroup(
        [cancelling.during_permission, permissions.refused, cancelling.during_command, cancelling.while_idle]
    ),
    ScenarioGroup(
        [
            mcp.over_stdio,
            mcp.over_http,
            mcp.over_sse,
            cancelling.mid_stream,
            cancelling.one_request,
            prompts.withdrawn,
            refusals.bad_servers,
        ]
    ),
    ScenarioGroup(
        [
            tools.commands,
            tools.two_at_once,
            files.on_disk,
            tools.failing,
            stdin.shared,
            extras.plan,
            extras.question_withheld,
        ]
    ),
    ScenarioGroup(
        [
            files.through_client,
            tools.in_terminal,
            cancelling.in_terminal,
            extras.question_declined,
            cancelling.with_client_tools,
            settings.flags,
            controls.terminal,
            controls.stop_call,
            controls.stop_terminal,
            consent.odd_answers,
        ],
        client_capabilities=_EVERYTHING,
    ),
    ScenarioGroup(
        [
            sessions.in_turn,
            sessions.side_by_side,
            sessions.close,
            sessions.close_during_command,
            sessions.listing,
            cancelling.without_model,
            prompts.retry,
            prompts.retry_after_restart,
        ]
    ),
    ScenarioGroup(
        [
            files.read_only_client,
            prompts.acknowledgement,
            prompts.retry_at_work,
            prompts.failed_work,
            refusals.bad_prompts,
            refusals.bad_cursor,
            refusals.unknown_session,
            refusals.bad_options,
            model_errors.outage,
            model_errors.broken_stream,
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
    ScenarioGroup([handshake.unknown_version], protocol_version=TOO_NEW),
    ScenarioGroup([handshake.old_version], protocol_version=TOO_OLD),
)
SCENARIOS = tuple(chain.from_iterable(group.scenarios for group in GROUPS))


def groups_for(ids: Collection[str]) -> list[ScenarioGroup]:
    """Pick the scenarios that provoke these requirements, in each version that has one of them."""
    groups = []
    for version in VERSIONS:
        if wanted := checkable(version).keys() & ids:
            groups += _groups_in(version, wanted)
    return groups


def _groups_in(version: int, ids: set[str]) -> list[ScenarioGroup]:
    """A requirement that no scenario names, such as the schema, takes them all."""

    def provoked_by(scenario: Scenario) -> set[str]:
        return {id_in(version, name) for name in scenario.checks} if version in scenario.versions else set()

    takes_all = not ids.issubset(chain.from_iterable(map(provoked_by, SCENARIOS)))
    groups = []
    for group in GROUPS:
        chosen = [each for each in group.scenarios if takes_all or each.needs == "nothing" or provoked_by(each) & ids]
        if chosen:
            groups.append(replace(group, scenarios=chosen, version=version))
    return _with_fewer_starts(groups)


def _with_fewer_starts(groups: list[ScenarioGroup]) -> list[ScenarioGroup]:
    """A first group that has only the first turn left takes in the next, if that starts the agent in the same way."""
    first, *others = groups
    if len(first.scenarios) > 1 or not others or replace(others[0], scenarios=first.scenarios) != first:
        return groups
    return [replace(first, scenarios=[*first.scenarios, *others[0].scenarios]), *others[1:]]
