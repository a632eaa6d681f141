"""What `--resume` needs. It lies in the sandbox's own state directory, so it goes when the sandbox does."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field

from harness.errors import SessionStateError
from harness.models import WireModel
from harness.protocol import codec
from harness.protocol.settings import PermissionMode
from mock_sandbox.state import SandboxRecord, read_stored

VERSION = 1


class SavedConversation(WireModel):
    version: int = VERSION
    id: str
    agent: str
    engine: str
    permission_mode: PermissionMode
    model: str | None = None
    instructions: str | None = None
    allowed_hosts: list[str] = Field(default_factory=list)
    script_port: int | None = None
    """None unless scripted. The port is among the agent's settings, which a resumed session may not change."""
    directory: str | None = None
    agreed: dict[str, str] = Field(default_factory=dict, repr=False)
    state: dict[str, Any] | None = Field(default=None, repr=False)

    @classmethod
    def find(cls, id: str) -> Self:
        paths = {record.name: path for record in SandboxRecord.all() if (path := _path_in(record)).exists()}
        recent = sorted(paths, key=lambda name: paths[name].stat().st_mtime, reverse=True)
        if found := paths.get(recent[0] if id == "last" and recent else id):
            return cls.read(found)
        raise SessionStateError(f"There is no kept session {id!r}. Kept sessions: {', '.join(recent) or 'none'}.")

    @classmethod
    def read(cls, path: Path) -> Self:
        return read_stored(cls, path, SessionStateError, "`harness sandbox exec` still reaches the session's files.")

    def save(self) -> None:
        if record := SandboxRecord.find(self.id):
            draft = _path_in(record).with_suffix(".partial")
            draft.write_bytes(codec.dumps(self.to_wire()))
            draft.replace(_path_in(record))


def _path_in(record: SandboxRecord) -> Path:
    return record.directory / "conversation.json"
