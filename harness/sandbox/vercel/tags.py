"""What we note in a Vercel sandbox's tags: who holds it, and digests of the settings that cannot be read back."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from vercel import sandbox as sdk

from harness.sandbox.bootstrap import identity_of

HOLDER = "harness-holder"
ENV = "harness-env"
IMAGE = "harness-image"
_LET_GO = "-free"


@dataclass(frozen=True)
class Ticket:
    """Two handles can take the same term at the same moment. The random part shows whose write came last."""

    term: int = 0
    random: str = ""

    @classmethod
    def of(cls, sandbox: sdk.Sandbox) -> Self:
        term, _, random = tag(sandbox, HOLDER).removesuffix(_LET_GO).partition("-")
        return cls(int(term), random) if term.isdecimal() else cls()

    def next(self) -> "Ticket":
        return Ticket(self.term + 1, secrets.token_hex(8))

    def as_tag(self, *, let_go: bool = False) -> dict[str, str]:
        return {HOLDER: f"{self.term}-{self.random}{_LET_GO if let_go else ''}"}


def tag(sandbox: sdk.Sandbox, name: str) -> str:
    return (sandbox.tags or {}).get(name, "")


def is_held(sandbox: sdk.Sandbox) -> bool:
    """The service cannot tell us that a holder's program has died, so that one holds until the sandbox stops."""
    holder = tag(sandbox, HOLDER)
    return is_running(sandbox) and bool(holder) and not holder.endswith(_LET_GO)


def is_running(sandbox: sdk.Sandbox) -> bool:
    return sandbox.status in ("pending", "running")


def incarnation(sandbox: sdk.Sandbox) -> str:
    return str(sandbox.created_at)


def env_digest(env: Mapping[str, str]) -> str:
    return identity_of(["env", *(part for pair in sorted(env.items()) for part in pair)])


def image_digest(image: str | None) -> str:
    return identity_of(["image", image])
