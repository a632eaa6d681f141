"""What our agent plays to a client.

A scenario is an async function of a `ClientContext`, under `@scenario(needs, *requirement_ids)`. It has the client
start the agent and prompt it, sends what it wants to, and calls `context.judge`. The rules then read its traffic too.
It names requirements without the `v2.`. To add one, write it in the module of its topic and put it in a group below.
"""

from collections.abc import Collection, Sequence
from itertools import chain

from conformance.acp.catalogue import checkable, id_in
from conformance.acp.clients.live.context import ClientContext
from conformance.acp.clients.scenarios import asking, files, handshake, sessions, terminals, turns
from conformance.acp.live.scenario import Scenario

FIRST = handshake.first_turn
"""It finds out what the client can do, and all others wait for it."""

# Those of a group share a home. In an editor the groups follow each other, so those that need a restart come last.
GROUPS: Sequence[Sequence[Scenario[ClientContext]]] = (
    [handshake.long_turn],
    [turns.updates],
    [turns.unknown_things],
    [asking.permission],
    [files.read_and_write],
    [terminals.run_commands],
    [terminals.stop_commands],
    [asking.elicitation],
    [asking.cancel],
    [sessions.all_features, sessions.second_start],
    [sessions.unknown_category],
    [sessions.unknown_type],
    [sessions.close_unknown],
    [sessions.lost_prompt],
    [handshake.sign_in],
    [handshake.terminal_sign_in],
    [handshake.unknown_version],
)
SCENARIOS = (FIRST, *chain.from_iterable(GROUPS))


def groups_for(ids: Collection[str], version: int) -> list[Sequence[Scenario[ClientContext]]]:
    """Pick the groups that provoke these requirements. One that none names, such as the schema, takes them all."""
    wanted = checkable(version, "client").keys() & ids
    groups = [group for group in GROUPS if all(version in scenario.versions for scenario in group)]

    def provoked_by(scenarios: Sequence[Scenario[ClientContext]]) -> set[str]:
        return {id_in(version, name) for scenario in scenarios for name in scenario.checks}

    if not wanted <= provoked_by(SCENARIOS):
        return groups
    return [group for group in groups if provoked_by(group) & wanted]
