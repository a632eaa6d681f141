"""The requirements, read from `fixtures/acp/requirements.toml` and, for what differs in v2, `requirements-v2.toml`.

Those on clients are in two more such files, with `client-` in front. Their ids start with `client.` and `v2.client.`.
"""

import tomllib
from dataclasses import dataclass
from functools import cache
from typing import Literal
from urllib.parse import urljoin

from conformance.core.results import Level
from conformance.fixtures import FIXTURES
from harness._util.json_values import JsonObject

VERSIONS = (1, 2)
"""The protocol versions that can be checked."""

VERSION_NAMES = {1: "ACP v1", 2: "ACP v2 (preview)"}

Side = Literal["agent", "client"]
SIDES: tuple[Side, ...] = ("agent", "client")

_GROUPS = {
    "Messages": ("transport", "rpc", "schema", "extension", "path"),
    "Handshake": ("initialize", "capability", "auth"),
    "Sessions": ("session", "load", "resume", "replay", "close", "list", "delete"),
    "Turns": ("prompt", "state", "message", "turn", "plan", "command", "elicitation"),
    "Tools": ("tool", "diff", "permission", "fs", "terminal"),
    "Cancelling": ("cancel",),
    "Settings": ("mode", "config"),
    "MCP": ("mcp",),
}


@dataclass(frozen=True)
class Requirement:
    """One thing that one version of the specification asks of an agent, or of a client."""

    id: str
    level: Level
    title: str
    link: str
    after: tuple[str, ...]
    """Requirements whose breach also causes this one's."""
    unseen: str
    """Why no verdict is given, for one that cannot be judged from outside."""
    version: int
    group: str
    """The heading under which reports list it."""


@cache
def catalogue(side: Side = "agent") -> tuple[Requirement, ...]:
    """Return one side's requirements of all versions, in the files' order."""
    return tuple(_requirement(name, version, side) for version in VERSIONS for name in _tables(version, side))


@cache
def checkable(version: int = 1, side: Side = "agent") -> dict[str, Requirement]:
    """Return one version's requirements that can be judged from outside, by id."""
    return {each.id: each for each in catalogue(side) if each.version == version and not each.unseen}


@cache
def all_checkable(side: Side = "agent") -> dict[str, Requirement]:
    """Return the requirements of all versions that can be judged from outside, by id."""
    return {each.id: each for each in catalogue(side) if not each.unseen}


def id_in(version: int, name: str) -> str:
    """Return the id that a requirement has in a version, or "" if it does not hold there.

    Rules and scenarios serve all versions, so they name a requirement without one: `id_in(2, "mcp.stdio")` is
    `v2.mcp.stdio`. An id of that version is returned as it is.
    """
    return _ids(version).get(name, "")


@cache
def _ids(version: int) -> dict[str, str]:
    ids: dict[str, str] = {}
    for side in SIDES:
        for name, fields in _tables(version, side).items():
            names = [_on_side(side, each) for each in (name, fields.get("was", name))]
            id = names[0] if version == 1 else f"v{version}.{names[0]}"
            ids |= dict.fromkeys((id, *names), id)
    return ids


def _on_side(side: Side, name: str) -> str:
    return name if side == "agent" else f"{side}.{name}"


def _requirement(name: str, version: int, side: Side) -> Requirement:
    fields = _tables(version, side)[name]
    causes = (id_in(version, _on_side(side, cause)) for cause in fields.get("after", ()))
    group = next(group for group, topics in _GROUPS.items() if name.partition(".")[0] in topics)
    if side == "client":
        group = f"Client: {group}"
    return Requirement(
        id=id_in(version, _on_side(side, name)),
        level=fields["level"],
        title=fields["title"],
        link=urljoin(f"https://agentclientprotocol.com/protocol/v{version}/", fields["link"]),
        after=tuple(filter(None, causes)),
        unseen=fields.get("unseen", ""),
        version=version,
        group=group if version == 1 else f"{group} (v{version} preview)",
    )


@cache
def _tables(version: int, side: Side) -> dict[str, JsonObject]:
    """The fields of each of a version's requirements, by its id without the version and the side."""
    stem = "requirements" if side == "agent" else f"{side}-requirements"
    if version == 1:
        return _by_name(_read(f"{stem}.toml"))
    changes = _read(f"{stem}-v{version}.toml")
    dropped = changes.pop("dropped")
    moved = changes.pop("moved")
    tables = {}
    for name, fields in _tables(1, side).items():
        if name not in dropped and name.partition(".")[0] not in dropped:
            page, mark, heading = fields["link"].partition("#")
            link = moved.get(fields["link"], moved.get(page, page) + mark + heading)
            tables[name] = fields | {"link": link}
    for name, fields in _by_name(changes).items():
        inherited = tables.pop(fields["was"]) if "was" in fields else tables.get(name, {})
        causes = [*inherited.get("after", ()), *fields.get("after", ())]
        tables[name] = inherited | fields | {"after": causes}
    topics = [topic for group in _GROUPS.values() for topic in group]
    return dict(sorted(tables.items(), key=lambda item: topics.index(item[0].partition(".")[0])))


def _read(file_name: str) -> JsonObject:
    return tomllib.loads((FIXTURES / "acp" / file_name).read_text("utf-8"))


def _by_name(topics: JsonObject) -> dict[str, JsonObject]:
    return {f"{topic}.{name}": fields for topic, members in topics.items() for name, fields in members.items()}
