"""Bootstrap recipes: what an adapter needs installed in a sandbox."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    """`files` are keyed by their path from the default directory. `commands` run in `bootstrap_dir`."""

    harness_id: str
    bootstrap_dir: str
    files: Mapping[str, str]
    commands: Sequence[str]
