"""The requirements, read from `fixtures/acp/requirements.toml`."""

import tomllib
from dataclasses import dataclass
from functools import cache
from urllib.parse import urljoin

from conformance.fixtures import FIXTURES
from conformance.results import Level

SPECIFICATION = "https://agentclientprotocol.com/protocol/v1/"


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
        return self.id.partition(".")[0]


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
