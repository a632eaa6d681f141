"""Walks one side of a project and sorts its paths into those that are copied and those that are not."""

import asyncio
import posixpath
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from harness import limits
from harness.errors import LimitError
from harness.sandbox.project.tree import Kind, Listing, parents

# Tools make these again by themselves, and most are large or tied to one platform.
CACHES = frozenset(
    {".venv", "node_modules", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".tox", ".nox"}
)

ListDirectories = Callable[[Sequence[str]], Awaitable[Mapping[str, Listing]]]


class Rules(Protocol):
    """What a scan asks of `IgnoreRules`."""

    def ignores(self, name: str, *, is_directory: bool) -> bool:
        """Whether the path is left out."""

    def tracks(self, name: str) -> bool:
        """Whether the path is copied even if it lies in a cache."""


@dataclass
class Scan:
    """One side's paths. Nothing below an ignored or unreadable one has been looked at."""

    sizes: dict[str, int] = field(default_factory=dict)
    """The files, links and directories that are copied."""
    ignored: list[str] = field(default_factory=list)
    caches: list[str] = field(default_factory=list)
    """Less what git tracks in them."""
    problems: dict[str, str] = field(default_factory=dict)
    """The directories that cannot be read, with the cause."""


async def scan(
    list_directories: ListDirectories,
    rules: Rules,
    known: Collection[str],
    excluded: Collection[str] = (),
) -> Scan:
    """A directory that holds only what is not copied is left out, unless it is `known`.

    It goes level by level, so that a sandbox is asked once for each depth and never enters what is ignored.
    """
    found = Scan()
    directories: set[str] = set()

    def sort_level(listings: Mapping[str, Listing]) -> list[str]:
        below = []
        for directory, listing in listings.items():
            if listing.problem:
                found.problems[directory] = listing.problem
            elif not listing.entries or directory in known:
                directories.add(directory)
            for base_name, (kind, size) in listing.entries.items():
                name = posixpath.join(directory, base_name)
                if kind == "special" or name in excluded:
                    continue
                if _is_in_cache(name, kind) and not (name in known or rules.tracks(name)):
                    found.caches.append(name)
                # `.git` holds credentials, and hooks that run on this machine. A Mac ignores the case of names.
                elif base_name.lower() == ".git" or rules.ignores(name, is_directory=kind == "directory"):
                    found.ignored.append(name)
                elif kind == "directory":
                    below.append(name)
                else:
                    found.sizes[name] = size
                    directories.add(directory)
        return below

    listings, count = await list_directories([""]), 0
    while listings:
        count += sum(len(listing.entries) for listing in listings.values())
        if count > limits.PROJECT_PATHS:
            raise LimitError(f"The project has more than the limit of {limits.PROJECT_PATHS} paths")
        below = await asyncio.to_thread(sort_level, listings)
        listings = await list_directories(below) if below else {}
    for directory in filter(None, directories):
        found.sizes.update(dict.fromkeys((*parents(directory), directory), 0))
    return found


def _is_in_cache(name: str, kind: Kind) -> bool:
    parts = name.split("/")
    return not CACHES.isdisjoint(parts[:-1] if kind == "file" else parts)
