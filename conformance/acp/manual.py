"""Writes the catalogue's page: `python -m conformance.acp.manual > docs/requirements.md`."""

import sys
from collections import defaultdict
from itertools import chain
from typing import Any

from conformance.acp.catalogue import SIDES, Requirement, catalogue, id_in
from conformance.acp.clients.scenarios import SCENARIOS as CLIENT_SCENARIOS
from conformance.acp.live.scenario import Scenario
from conformance.acp.scenarios import SCENARIOS

_HEAD = """\
# ACP requirements

<!-- Made by `python -m conformance.acp.manual` from fixtures/acp/*requirements*.toml. Edit those files. -->

What [`harness check`](check.md) asks of an agent, and [`harness check-client`](check-client.md) of a client.
Each id links to the passage of the specification that it rests on. Ids are stable: use them with `-k` and in a
known-failures file. Those that start with `v2.` are a preview, as ACP v2 is: they follow the schema in
`@agentclientprotocol/sdk` 2.14.0, and may change with it.

| Level | Meaning | A breach |
|---|---|---|
| `must` | The specification or its schema demands it | Fails the check |
| `data-loss` | It has no keyword, but a client loses data or is told something false | Fails the check |
| `should` | The specification recommends it | Is a warning |

The last column names the scenarios that provoke a requirement. Where it is empty, every scenario does.
"""


def page() -> str:
    """Return the Markdown of the page."""
    groups: dict[str, list[Requirement]] = defaultdict(list)
    for requirement in chain.from_iterable(map(catalogue, SIDES)):
        members = groups[requirement.group]
        if not requirement.unseen:
            members.append(requirement)
    lines = [_HEAD]
    for group, members in groups.items():
        lines += [f"## {group}\n", "| Id | Level | Requirement | Scenarios |", "|---|---|---|---|"]
        lines += [*(_row(member, _scenarios(member)) for member in members), ""]
    lines += ["## Not judged\n", "These cannot be seen from outside, so no report lists them.\n"]
    lines += ["| Id | Level | Requirement | Why not |", "|---|---|---|---|"]
    lines += [_row(requirement, requirement.unseen) for requirement in catalogue() if requirement.unseen]
    return "\n".join(lines) + "\n"


def _scenarios(requirement: Requirement) -> str:
    names = []
    scenarios: list[Scenario[Any]] = [*SCENARIOS, *CLIENT_SCENARIOS]
    for scenario in scenarios:
        ids = [id_in(requirement.version, name) for name in scenario.checks]
        if requirement.version in scenario.versions and requirement.id in ids:
            names.append(scenario.name)
    return ", ".join(names)


def _row(requirement: Requirement, last: str) -> str:
    return f"| [`{requirement.id}`]({requirement.link}) | {requirement.level} | {requirement.title} | {last} |"


if __name__ == "__main__":
    sys.stdout.write(page())
