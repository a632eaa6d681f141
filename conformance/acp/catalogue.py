"""The requirements, read from `fixtures/acp/requirements.toml` and, for what differs in v2, `requirements-v2.toml`."""

import tomllib
from dataclasses import dataclass
from functools import cache
from urllib.parse import urljoin

from conformance.core.results import Level
from conformance.fixtures import FIXTURES
from harness._util.json_values import JsonObject

VERSIONS = (1, 2)
"""The protocol versions that can be checked."""

VERSION_NAMES = {1: "ACP v1", 2: "ACP v2 (preview)"}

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
    """One thing that one version of the specification asks of an agent."""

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
def catalogue() -> tuple[Requirement, ...]:
    """Return the requirements of all versions, in the files' order."""
    return tuple(_requirement(name, version) for version in VERSIONS for name in _tables(version))


@cache
def checkable(version: int = 1) -> dict[str, Requirement]:
    """Return one version's requirements that can be judged from outside, by id."""
    return {each.id: each for each in catalogue() if each.version == version and not each.unseen}


@cache
def all_checkable() -> dict[str, Requirement]:
    """Return the requirements of all versions that can be judged from outside, by id."""
    return {each.id: each for each in catalogue() if not each.unseen}


def id_in(version: int, name: str) -> str:
    """Return the id that a requirement has in a version, or "" if it does not hold there.

    Rules and scenarios serve all versions, so they name a requirement without one: `id_in(2, "mcp.stdio")` is
    `v2.mcp.stdio`. An id of that version is returned as it is.
    """
    return _ids(version).get(name, "")


@cache
def _ids(version: int) -> dict[str, str]:
    ids: dict[str, str] = {}
    for name, fields in _tables(version).items():
        id = name if version == 1 else f"v{version}.{name}"
        ids |= dict.fromkeys((id, name, fields.get("was", name)), id)
    return ids


def _requirement(name: str, version: int) -> Requirement:
    fields = _tables(version)[name]
    causes = (id_in(version, cause) for cause in fields.get("after", ()))
    group = next(group for group, topics in _GROUPS.items() if name.partition(".")[0] in topics)
    return Requirement(
        id=id_in(version, name),
        level=fields["level"],
        title=fields["title"],
        link=urljoin(f"https://agentclientprotocol.com/protocol/v{version}/", fields["link"]),
        after=tuple(filter(None, causes)),
        unseen=fields.get("unseen", ""),
        version=version,
        group=group if version == 1 else f"{group} (v{version} preview)",
    )


@cache
def _tables(version: int) -> dict[str, JsonObject]:
    """The fields of each of a version's requirements, by its id without the version."""
    if version == 1:
        return _by_name(_read("requirements.toml"))
    changes = _read(f"requirements-v{version}.toml")
    dropped = changes.pop("dropped")
    moved = changes.pop("moved")
    tables = {}
    for name, fields in _tables(1).items():
        if name not in dropped and name.partition(".")[0] not in dropped:
            page, mark, heading = fields["link"].partition("#")
            link = moved.get(fields["link"], moved.get(page, page) + mark + heading)
            tables[name] = fields | {"link": link}
    for name, fields in _by_name(changes).items():
        inherited = tables.pop(fields["was"]) if "was" in fields else tables.get(name, {})
        tables[name] = inherited | fields
    topics = [topic for group in _GROUPS.values() for topic in group]
    return dict(sorted(tables.items(), key=lambda item: topics.index(item[0].partition(".")[0])))


def _read(file_name: str) -> JsonObject:
    return tomllib.loads((FIXTURES / "acp" / file_name).read_text("utf-8"))


def _by_name(topics: JsonObject) -> dict[str, JsonObject]:
    return {f"{topic}.{name}": fields for topic, members in topics.items() for name, fields in members.items()}
