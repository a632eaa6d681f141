"""What `--resume` needs. It lies in the sandbox's own state directory, so it goes when the sandbox does."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field

from harness._util.models import WireModel
from harness._util.stored import read_stored, write_stored
from harness.errors import SessionStateError
from harness.protocol.settings import PermissionMode
from harness.sandbox.project.baseline import Baseline
from harness.sandbox.project.tree import Entry, parents
from mock_sandbox.settings import Mount
from mock_sandbox.state import SandboxRecord

VERSION = 3


class SavedConversation(WireModel):
    """The settings that a session keeps, and the agent's state."""

    version: int = VERSION
    id: str
    agent: str
    engine: str
    permission_mode: PermissionMode
    model: str | None = None
    model_url: str | None = None
    instructions: str | None = None
    allowed_hosts: list[str] = Field(default_factory=list)
    script_port: int | None = None
    """None unless scripted. The port is among the agent's settings, which a resumed session may not change."""
    image: str | None = None
    setup: str | None = None
    """The digest of the command."""
    variables: list[str] = Field(default_factory=list)
    """The names that `--env` set. Their values are not stored."""
    mounts: list[Mount] = Field(default_factory=list)
    ports: list[int] = Field(default_factory=list)
    routes: dict[str, str] = Field(default_factory=dict)
    agent_commands: list[str] = Field(default_factory=list)
    """The slash commands that the agent last announced."""
    directory: str | None = None
    no_history: bool = False
    work_dir: str | None = None
    """In the sandbox. None until that has been made, and in version 1."""
    state: dict[str, Any] | None = Field(default=None, repr=False)

    @classmethod
    def find(cls, id: str) -> Self:
        """The kept session with that id, or the latest for `last`. Raises `SessionStateError` if there is none."""
        paths = {record.name: _path_in(record) for record in SandboxRecord.all()}
        recent = [name for name, path in paths.items() if path.exists()]
        recent.sort(key=lambda name: paths[name].stat().st_mtime, reverse=True)
        wanted = recent[0] if id == "last" and recent else id
        if wanted in recent:
            return cls.read(paths[wanted])
        raise SessionStateError(f"There is no kept session {id!r}. Kept sessions: {', '.join(recent) or 'none'}.")

    @classmethod
    def read(cls, path: Path) -> Self:
        """Version 1 held the project's baseline, which is moved to its own file. Version 2 gave no git history."""

        def move_baseline_out(data: dict[str, Any]) -> dict[str, Any]:
            if data.get("agreed") and not baseline_file(path.parent).exists():
                _baseline_of_version_1(data["agreed"]).save(baseline_file(path.parent))
            return data

        def leave_history_out(data: dict[str, Any]) -> dict[str, Any]:
            return {"noHistory": True} | data

        remedy = "`harness sandbox exec` still reaches the session's files."
        return read_stored(cls, path, SessionStateError, remedy, {1: move_baseline_out, 2: leave_history_out})

    def save(self, record: SandboxRecord) -> None:
        """Write it whole or not at all."""
        write_stored(_path_in(record), self.to_wire())


def baseline_file(sandbox_directory: Path) -> Path:
    """Where a session's `Project` keeps its baseline."""
    return sandbox_directory / "baseline.json"


def _path_in(record: SandboxRecord) -> Path:
    return record.directory / "conversation.json"


def _baseline_of_version_1(fingerprints: dict[str, str]) -> Baseline:
    """It had no sizes, and of a mode only `+x`. A wrong guess there reads as the same change on both sides."""
    directory = Entry("directory", "", 0o755, 0)
    entries = {parent: directory for name in fingerprints for parent in parents(name)}
    for name, fingerprint in fingerprints.items():
        if fingerprint.startswith("-> "):
            entries[name] = Entry("link", fingerprint.removeprefix("-> "), 0, 0)
        elif fingerprint == "directory":
            entries[name] = directory
        else:
            mode = 0o755 if fingerprint.endswith("+x") else 0o644
            entries[name] = Entry("file", fingerprint.removesuffix("+x"), mode, None)
    return Baseline(entries=entries)
