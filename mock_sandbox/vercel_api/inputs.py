"""Request bodies and queries. Unknown keys are ignored, as the SDKs send private ones."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Base64Bytes, Field

from harness._util.models import WireModel
from mock_sandbox.settings import Port
from mock_sandbox.vercel_api.policy import ApiPolicy

DAY_MS = 24 * 60 * 60 * 1000
LONGEST_TIMEOUT_MS = DAY_MS
_PATH_WORDS = ("sessions", "snapshots", "drives", ".", "..")


def _check_text(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text


def _check_name(name: str) -> str:
    if not (0 < len(name) <= 256 and name.isprintable()) or "/" in name or name in _PATH_WORDS:
        raise ValueError(f"must be 1 to 256 printable characters, with no slash, and none of {', '.join(_PATH_WORDS)}")
    return name


Text = Annotated[str, AfterValidator(_check_text)]
Environment = dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], Text]
Expiration = Annotated[int, Field(ge=0, le=3650 * DAY_MS)]


class GitSource(WireModel):
    type: Literal["git"]
    url: Text = Field(repr=False)
    depth: int | None = Field(default=None, ge=1)
    revision: str | None = Field(default=None, pattern=r"^[^-\x00][^\x00]*$")
    username: str | None = None
    password: str | None = Field(default=None, repr=False)


class TarballSource(WireModel):
    type: Literal["tarball"]
    url: str = Field(repr=False, pattern=r"^https?://[^\x00]+$")


class SnapshotSource(WireModel):
    type: Literal["snapshot"]
    snapshot_id: str


class Resources(WireModel):
    vcpus: int | None = Field(default=None, ge=1, le=32)
    memory: int | None = Field(default=None, ge=128)


class Retention(WireModel):
    count: int = Field(ge=1)
    expiration: Expiration | None = None
    delete_evicted: bool = True


class SandboxOptions(WireModel):
    """What can be chosen at creation, changed later and copied to a fork."""

    ports: list[Port] = Field(default_factory=list, max_length=15)
    timeout: int = Field(default=5 * 60 * 1000, gt=0, le=LONGEST_TIMEOUT_MS)
    resources: Resources = Resources()
    persistent: bool = True
    env: Environment = Field(default_factory=dict, repr=False)
    tags: dict[str, str] = Field(default_factory=dict, max_length=5)
    snapshot_expiration: Expiration | None = None
    keep_last_snapshots: Retention | None = None
    region: str = "iad1"
    failover_regions: list[str] = Field(default_factory=list)

    @property
    def vcpus(self) -> int:
        return self.resources.vcpus or 2

    @property
    def memory(self) -> int:
        return self.resources.memory or 2048 * self.vcpus


class SandboxChanges(SandboxOptions):
    network_policy: ApiPolicy | None = None
    network_id: str | None = None
    mounts: dict[str, Any] | None = None

    def applied_to(self, options: SandboxOptions) -> SandboxOptions:
        given = self.model_fields_set & SandboxOptions.model_fields.keys()
        return options.model_copy(update={name: getattr(self, name) for name in given})


class UpdateSandboxRequest(SandboxChanges):
    current_snapshot_id: str | None = None


class Fork(SandboxChanges):
    name: Annotated[str, AfterValidator(_check_name)] | None = None
    image: str | None = None


class Create(Fork):
    runtime: Literal["node22", "node24", "node26", "python3.13"] | None = None
    source: Annotated[GitSource | TarballSource | SnapshotSource, Field(discriminator="type")] | None = None


class RunCommandRequest(WireModel):
    command: Text = Field(min_length=1)
    args: list[Text] = Field(default_factory=list)
    cwd: Text | None = None
    env: Environment = Field(default_factory=dict, repr=False)
    sudo: bool = False
    timeout: int | None = Field(default=None, gt=0, le=LONGEST_TIMEOUT_MS)
    attach_stdin: bool = False
    wait: bool = False
    logs: bool = False


class Kill(WireModel):
    signal: int = Field(default=15, ge=0, le=64)


class Stdin(WireModel):
    data: Base64Bytes = Field(default=b"", repr=False)
    offset: int | None = Field(default=None, ge=0)
    close: bool = False


class FilePath(WireModel):
    path: Text = Field(min_length=1)
    cwd: Text | None = None
    recursive: bool = False


class ExtendTimeoutRequest(WireModel):
    duration: int


class TakeSnapshot(WireModel):
    expiration: Expiration | None = None


class ListQuery(WireModel):
    limit: int = Field(default=20, ge=1, le=1000)
    cursor: str | None = None
    sort_order: Literal["asc", "desc"] = "desc"
    sort_by: Literal["createdAt", "name", "statusUpdatedAt", "currentSnapshotId"] = "createdAt"
    name: str | None = None
    name_prefix: str = ""
    tags: str | None = Field(default=None, pattern=":")
    snapshot_id: str = ""
