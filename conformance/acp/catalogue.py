"""The requirements, read from `fixtures/acp/requirements.toml`."""

import tomllib
from dataclasses import dataclass
from functools import cache
from urllib.parse import urljoin

from conformance.core.results import Level
from conformance.fixtures import FIXTURES

SPECIFICATION = "https://agentclientprotocol.com/protocol/v1/"

_GROUPS = {
    "Messages": ("transport", "rpc", "schema", "extension", "path"),
    "Handshake": ("initialize", "capability", "auth"),
    "Sessions": ("session", "load", "resume", "close", "list", "delete"),
    "Turns": ("prompt", "turn", "plan", "elicitation"),
    "Tools": ("tool", "permission", "fs", "terminal"),
    "Cancelling": ("cancel",),
    "Settings": ("mode", "config"),
    "MCP": ("mcp",),
}


@dataclass(frozen=True)
class Requirement:
    id: str
    level: Level
    title: str
    link: str
    after: tuple[str, ...]
    """Requirements whose breach also causes this one's."""
    unseen: str
    """Why no verdict is given, for one that cannot be judged from outside."""

    @property
    def group(self) -> str:
        return next(group for group, topics in _GROUPS.items() if self.id.partition(".")[0] in topics)


@cache
def catalogue() -> tuple[Requirement, ...]:
    groups = tomllib.loads((FIXTURES / "acp" / "requirements.toml").read_text("utf-8"))
    return tuple(
        Requirement(
            f"{group}.{name}",
            fields["level"],
            fields["title"],
            urljoin(SPECIFICATION, fields["link"]),
            tuple(fields.get("after", ())),
            fields.get("unseen", ""),
        )
        for group, members in groups.items()
        for name, fields in members.items()
    )


@cache
def checkable() -> dict[str, Requirement]:
    return {requirement.id: requirement for requirement in catalogue() if not requirement.unseen}
