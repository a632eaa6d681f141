"""What the server stores between runs, and how each record looks in a response."""

import secrets
import time
from typing import Literal

from pydantic import Field

from harness._util.json_values import JsonObject
from harness._util.models import WireModel
from mock_sandbox import state
from mock_sandbox.gateway.rules import Rulebook
from mock_sandbox.vercel_api.inputs import SandboxOptions
from mock_sandbox.vercel_api.policy import read_back

Status = Literal["pending", "running", "stopping", "snapshotting", "stopped", "aborted"]


def now() -> int:
    return time.time_ns() // 1_000_000


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


def _present(fields: JsonObject) -> JsonObject:
    """The JavaScript SDK refuses a null in an optional field."""
    return {name: value for name, value in fields.items() if value is not None}


class Route(WireModel):
    url: str
    subdomain: str
    port: int


class ApiSession(WireModel):
    """One boot of a sandbox."""

    id: str = Field(default_factory=lambda: new_id("sbx"))
    status: Status = "pending"
    vcpus: int
    memory: int
    timeout: int
    cwd: str
    source_snapshot_id: str | None = None
    created_at: int = Field(default_factory=now)
    updated_at: int = Field(default_factory=now)
    started_at: int | None = None
    stopped_at: int | None = None

    @property
    def has_ended(self) -> bool:
        return self.status in ("stopped", "aborted")

    def become(self, status: Status) -> None:
        self.status, self.updated_at = status, now()
        if status == "running":
            self.started_at = self.started_at or self.updated_at
        elif self.has_ended:
            self.stopped_at = self.updated_at


class _ApiRecord(state.Record):
    """`spec`, `runtime` and `image` say what kind of local sandbox the files belong in."""

    runtime: str | None = None
    image: str | None = None

    def save(self, *, new: bool = False) -> None:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        super().save(new=new)

    def erase(self) -> None:
        self.forget()
        state.remove_tree(self.directory)


class ApiSandbox(_ApiRecord):
    kind = "vercel-sandboxes"

    options: SandboxOptions
    network: Rulebook = Rulebook()
    """With no header value."""
    sessions: list[ApiSession] = Field(default_factory=list)
    routes: list[Route] = Field(default_factory=list)
    base_snapshot_id: str | None = None
    current_snapshot_id: str | None = None
    updated_at: int = Field(default_factory=now)

    @property
    def session(self) -> ApiSession:
        return self.sessions[-1]

    def add_session(self, snapshot_id: str | None) -> None:
        options = self.options
        sizes = {"vcpus": options.vcpus, "memory": options.memory, "timeout": options.timeout}
        self.sessions.append(ApiSession(cwd=self.spec.work_path, source_snapshot_id=snapshot_id, **sizes))

    def view(self) -> JsonObject:
        session = self.session
        return _present(
            self.options.model_dump(exclude={"ports", "resources", "env"}, exclude_none=True)
            | {"name": self.name, "runtime": self.runtime, "image": self.image, "cwd": session.cwd}
            | {"vcpus": self.options.vcpus, "memory": self.options.memory, "networkPolicy": read_back(self.network)}
            | {"status": session.status, "statusUpdatedAt": session.updated_at, "currentSessionId": session.id}
            | {"createdAt": int(self.created_at * 1000), "updatedAt": max(self.updated_at, session.updated_at)}
            | {"currentSnapshotId": self.current_snapshot_id}
            | {
                "expiresAt": session.started_at + session.timeout
                if session.started_at and not session.has_ended
                else None
            }
        )

    def session_view(self, session: ApiSession | None = None) -> JsonObject:
        session = session or self.session
        return _present(
            session.to_wire()
            | {"sourceSandboxName": self.name, "runtime": self.runtime, "region": self.options.region}
            | {"requestedAt": session.created_at, "networkPolicy": read_back(self.network)}
            | {
                "duration": session.stopped_at - session.started_at
                if session.stopped_at and session.started_at
                else None
            }
        )

    def routes_view(self) -> list[JsonObject]:
        return [route.to_wire() for route in self.routes]


class ApiSnapshot(_ApiRecord):
    """`name` is its id, and also the name of the local snapshot that has the files."""

    kind = "vercel-snapshots"

    sandbox_name: str
    sandbox_key: str
    source_session_id: str
    parent_id: str | None = None
    region: str
    size_bytes: int
    creation_method: Literal["manual", "automatic"]
    status: Literal["created", "deleted"] = "created"
    expires_at: int | None = None
    updated_at: int = Field(default_factory=now)
    last_used_at: int | None = None

    def view(self) -> JsonObject:
        private = {*_ApiRecord.model_fields, "sandbox_name", "sandbox_key"}
        fields = self.model_dump(exclude=private, exclude_none=True)
        return {"id": self.name, "createdAt": int(self.created_at * 1000), **fields}
