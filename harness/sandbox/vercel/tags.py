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
class HolderTag:
    """Says which handle holds a sandbox. Two can take the same term at once; `random` shows whose write came last."""

    term: int = 0
    random: str = ""

    @classmethod
    def of(cls, sandbox: sdk.Sandbox) -> Self:
        """The tag that the sandbox has now, or term 0 if it has none."""
        term, _, random = tag(sandbox, HOLDER).removesuffix(_LET_GO).partition("-")
        return cls(int(term), random) if term.isdecimal() else cls()

    def next(self) -> "HolderTag":
        """The tag of the next holder."""
        return HolderTag(self.term + 1, secrets.token_hex(8))

    def as_tag(self, *, let_go: bool = False) -> dict[str, str]:
        """The entry for the sandbox's tags. With `let_go`, it says that nobody holds the sandbox."""
        return {HOLDER: f"{self.term}-{self.random}{_LET_GO if let_go else ''}"}


def tag(sandbox: sdk.Sandbox, name: str) -> str:
    """The value of one tag, or an empty string."""
    return (sandbox.tags or {}).get(name, "")


def is_held(sandbox: sdk.Sandbox) -> bool:
    """Whether a handle holds it. Vercel cannot tell that a holder's program died, so that one holds until a stop."""
    holder = tag(sandbox, HOLDER)
    return is_running(sandbox) and bool(holder) and not holder.endswith(_LET_GO)


def is_running(sandbox: sdk.Sandbox) -> bool:
    """Whether it is running or starting."""
    return sandbox.status in ("pending", "running")


def incarnation(sandbox: sdk.Sandbox) -> str:
    """What tells it from another sandbox of the same name."""
    return str(sandbox.created_at)


def env_digest(env: Mapping[str, str]) -> str:
    """A hash of the variables, whatever their order."""
    return identity_of(["env", *(part for pair in sorted(env.items()) for part in pair)])


def image_digest(image: str | None) -> str:
    """A hash of the image's name as the user gave it."""
    return identity_of(["image", image])
