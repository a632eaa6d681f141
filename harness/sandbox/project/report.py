"""What a transfer did, or would do."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

PREVIEW_BYTES = 256 * 1024


@dataclass(frozen=True)
class PathChange:
    """What the agent did to one path. The path of a directory ends in a slash."""

    path: str
    kind: Literal["added", "modified", "deleted"]
    applied: bool = False
    """Whether the folder has all of the agent's version now, under this name or beside it; or the patch has."""
    note: str | None = None
    """Why it was not applied, or not as it stood."""
    contents: tuple[bytes, bytes] | None = field(default=None, repr=False)
    """From `diff`: the folder's bytes and the agent's, unless one has more than `PREVIEW_BYTES`."""
    modes: tuple[int, int] | None = None
    """The mode before and after, if the agent changed it."""


@dataclass(frozen=True)
class TransferReport:
    """The agent's work, as `Project.diff`, `Project.apply` or `Project.patch` found it."""

    changes: list[PathChange]
    left: list[str]
    """What is never brought out and is no cache: ignored paths, and absolute ones beside the work directory."""
    backup: Path | None = None
    """The directory that holds what `apply` replaced or deleted, if there was any."""
    no_longer_ignored: list[str] = field(default_factory=list)
    """The user's paths that git ignored until `apply` changed an ignore file. The next `send` would copy them."""

    @property
    def complete(self) -> bool:
        """Whether the folder has all of the agent's work, so that deleting the sandbox loses nothing."""
        return not self.left and all(change.applied for change in self.changes)
