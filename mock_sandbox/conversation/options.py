"""What a conversation was asked to do. This module is light, because `--help` imports it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Options:
    """The options as they were given. One that was left out is None or empty."""

    agent: str | None
    model: str | None
    model_url: str | None = field(repr=False)
    instructions: str | None
    permission_mode: str | None
    script: Path | None
    cassette: Path | None
    record_from: str | None = field(repr=False)
    engine: str | None
    allowed_hosts: tuple[str, ...]
    forward_credentials: bool
    image: str | None
    setup: str | None = field(repr=False)
    env: dict[str, str] = field(repr=False)
    mounts: list[dict[str, Any]]
    ports: tuple[int, ...]
    routes: dict[str, str]
    timeout: float | None
    directory: Path | None
    apply: bool
    no_history: bool
    patch: Path | None
    full_diff: bool
    resume: str | None
    keep: bool | None
    json: bool
    needs_anthropic_api: bool = False
    """Set by a command that can follow Deep Agents in no other API."""

    @property
    def brings_changes_out(self) -> bool:
        """Whether the user has asked for the agent's changes, in the folder or as a patch."""
        return self.apply or self.patch is not None
