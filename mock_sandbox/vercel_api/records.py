"""What the server stores between runs, and how each record looks in a response.

A response leaves out what is None, as the JavaScript SDK refuses a null in an optional field.
"""

import secrets
import time
from typing import Literal

from pydantic import Field
from typing_extensions import override

from harness._util.json_values import JsonObject, present
from harness._util.models import WireModel
from mock_sandbox import state
from mock_sandbox.gateway.rules import GatewaySettings
from mock_sandbox.vercel_api.errors import ApiError
from mock_sandbox.vercel_api.inputs import LONGEST_TIMEOUT_MS, SandboxOptions
from mock_sandbox.vercel_api.policy import policy_view

Status = Literal["pending", "running", "stopping", "snapshotting", "stopped", "aborted"]
_INTERACTIVE_PORT = 26661  # Nothing dials it, but Vercel's command line refuses a session that has none.
SnapshotMethod = Literal["manual", "automatic"]


def now() -> int:
    """The time in milliseconds since 1970, as the API gives it."""
    return time.time_ns() // 1_000_000


def new_id(prefix: str) -> str:
    """A random id such as `sbx_3f...`."""
    return f"{prefix}_{secrets.token_hex(12)}"


class Route(WireModel):
    """Where an exposed port can be reached."""

    url: str
    subdomain: str
    port: int


class ApiSession(WireModel):
    """One run of a sandbox, from a start to a stop. Times are in milliseconds."""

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
        """Whether it is `stopped` or `aborted`."""
        return self.status in ("stopped", "aborted")

    @property
    def expires_at(self) -> int | None:
        """When its time is up, or None if it has not started or has ended."""
        if self.started_at is None or self.has_ended:
            return None
        return self.started_at + self.timeout

    @property
    def duration(self) -> int | None:
        """How many milliseconds it ran for, once it has ended."""
        if self.started_at is None or self.stopped_at is None:
            return None
        return self.stopped_at - self.started_at

    def set_status(self, status: Status) -> None:
        """Change the status, and note the time."""
        self.status = status
        self.updated_at = now()
        if status == "running" and self.started_at is None:
            self.started_at = self.updated_at
        elif self.has_ended:
            self.stopped_at = self.updated_at

    def set_cwd(self, cwd: str) -> None:
        """Note the real working directory, which on the `process` engine is known only after the start."""
        self.cwd = cwd

    def extend_timeout(self, duration: int) -> None:
        """Add milliseconds to the timeout. Raises `ApiError` unless that makes it longer and keeps it in the limit."""
        if not 0 < duration <= LONGEST_TIMEOUT_MS - self.timeout:
            message = f"A timeout can only grow, and to at most {LONGEST_TIMEOUT_MS} ms"
            raise ApiError(400, "sandbox_timeout_invalid", message)
        self.timeout += duration


class _ApiRecord(state.StoredRecord):
    """`spec`, `runtime` and `image` say what kind of local sandbox the files belong in."""

    runtime: str | None = None
    image: str | None = None

    @override
    def save(self, *, new: bool = False) -> None:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        super().save(new=new)

    def erase(self) -> None:
        """Delete the record and its directory."""
        self.forget()
        state.remove_tree(self.directory)


class ApiSandbox(_ApiRecord):
    """A named sandbox and all its sessions. A change is stored only by `save`."""

    kind = "vercel-sandboxes"

    options: SandboxOptions
    network: GatewaySettings = GatewaySettings()
    """With no header value."""
    sessions: list[ApiSession] = Field(default_factory=list)
    routes: list[Route] = Field(default_factory=list)
    base_snapshot_id: str | None = None
    current_snapshot_id: str | None = None
    updated_at: int = Field(default_factory=now)

    @property
    def session(self) -> ApiSession:
        """The latest session, whether or not it runs."""
        return self.sessions[-1]

    @property
    def latest_snapshot_id(self) -> str | None:
        """Its current snapshot, or else the one that it was made from."""
        return self.current_snapshot_id if self.current_snapshot_id else self.base_snapshot_id

    def add_session(self, snapshot_id: str | None) -> None:
        """Add a pending session, with the present options, that is to start from this snapshot."""
        options = self.options
        sizes = {"vcpus": options.vcpus, "memory": options.memory, "timeout": options.timeout}
        self.sessions.append(ApiSession(cwd=self.spec.work_path, source_snapshot_id=snapshot_id, **sizes))

    def remove_last_session(self) -> None:
        """Undo `add_session`, for a session that failed to start."""
        self.sessions.pop()

    def set_options(self, options: SandboxOptions) -> None:
        """Replace the options, and note the time."""
        self.options = options
        self.updated_at = now()

    def set_network(self, network: GatewaySettings) -> None:
        """Note the network rules, without their header values."""
        self.network = GatewaySettings.model_validate(network.without_secrets())

    def set_routes(self, routes: list[Route]) -> None:
        """Note where the latest session's ports can be reached."""
        self.routes = routes

    def set_current_snapshot(self, snapshot_id: str) -> None:
        """Choose the snapshot that the next session starts from."""
        self.current_snapshot_id = snapshot_id

    def view(self) -> JsonObject:
        """The `sandbox` of a response."""
        session = self.session
        return present(
            **self.options.model_dump(exclude={"ports", "resources", "env"}, exclude_none=True),
            name=self.name,
            runtime=self.runtime,
            image=self.image,
            cwd=session.cwd,
            vcpus=self.options.vcpus,
            memory=self.options.memory,
            networkPolicy=policy_view(self.network),
            status=session.status,
            statusUpdatedAt=session.updated_at,
            currentSessionId=session.id,
            createdAt=int(self.created_at * 1000),
            updatedAt=max(self.updated_at, session.updated_at),
            currentSnapshotId=self.current_snapshot_id,
            expiresAt=session.expires_at,
        )

    def session_view(self, session: ApiSession | None = None) -> JsonObject:
        """The `session` of a response, by default for the latest."""
        if session is None:
            session = self.session
        return present(
            **session.to_wire(),
            sourceSandboxName=self.name,
            runtime=self.runtime,
            region=self.options.region,
            requestedAt=session.created_at,
            networkPolicy=policy_view(self.network),
            duration=session.duration,
            interactivePort=_INTERACTIVE_PORT,
        )

    def routes_view(self) -> list[JsonObject]:
        """The `routes` of a response."""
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
    creation_method: SnapshotMethod
    status: Literal["created", "deleted"] = "created"
    expires_at: int | None = None
    updated_at: int = Field(default_factory=now)
    last_used_at: int | None = None

    def mark_used(self) -> None:
        """Note that a session starts from it now, and save the record."""
        self.last_used_at = now()
        self.save()

    def mark_deleted(self) -> None:
        """Note that its files are gone, and save the record."""
        self.status = "deleted"
        self.updated_at = now()
        self.save()

    def view(self) -> JsonObject:
        """The `snapshot` of a response."""
        private = {*_ApiRecord.model_fields, "sandbox_name", "sandbox_key"}
        fields = self.model_dump(exclude=private, exclude_none=True)
        return {"id": self.name, "createdAt": int(self.created_at * 1000), **fields}
