"""The requirements, read from `fixtures/acp/requirements.toml`."""

import tomllib
from dataclasses import dataclass
from functools import cache
from urllib.parse import urljoin

from conformance.core.results import Level
from conformance.fixtures import FIXTURES

_SPECIFICATION = "https://agentclientprotocol.com/protocol/v1/"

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
    """One thing that the specification asks of an agent."""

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
        """The heading under which reports list it."""
        return next(group for group, topics in _GROUPS.items() if self.id.partition(".")[0] in topics)


@cache
def catalogue() -> tuple[Requirement, ...]:
    """Return all requirements, in the file's order."""
    topics = tomllib.loads((FIXTURES / "acp" / "requirements.toml").read_text("utf-8"))
    requirements = []
    for topic, members in topics.items():
        for name, fields in members.items():
            requirement = Requirement(
                id=f"{topic}.{name}",
                level=fields["level"],
                title=fields["title"],
                link=urljoin(_SPECIFICATION, fields["link"]),
                after=tuple(fields.get("after", ())),
                unseen=fields.get("unseen", ""),
            )
            requirements.append(requirement)
    return tuple(requirements)


@cache
def checkable() -> dict[str, Requirement]:
    """Return the requirements that can be judged from outside, by id."""
    return {requirement.id: requirement for requirement in catalogue() if not requirement.unseen}
