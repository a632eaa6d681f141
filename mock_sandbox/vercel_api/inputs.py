"""Request bodies and queries. Unknown keys are ignored, as the SDKs send private ones."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Base64Bytes, Field

from harness._util.models import WireModel
from mock_sandbox.gateway.rules import GatewaySettings
from mock_sandbox.settings import Port
from mock_sandbox.vercel_api.errors import not_supported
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


_Text = Annotated[str, AfterValidator(_check_text)]
_Variables = dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], _Text]
_Milliseconds = Annotated[int, Field(ge=0, le=3650 * DAY_MS)]


class GitSource(WireModel):
    """A repository to check out into a new sandbox."""

    type: Literal["git"]
    url: _Text = Field(repr=False)
    depth: int | None = Field(default=None, ge=1)
    revision: str | None = Field(default=None, pattern=r"^[^-\x00][^\x00]*$")
    username: str | None = None
    password: str | None = Field(default=None, repr=False)


class TarballSource(WireModel):
    """An archive to download and unpack into a new sandbox."""

    type: Literal["tarball"]
    url: str = Field(repr=False, pattern=r"^https?://[^\x00]+$")


FetchedSource = GitSource | TarballSource


class SnapshotSource(WireModel):
    """A snapshot whose files a new sandbox starts with."""

    type: Literal["snapshot"]
    snapshot_id: str


class Resources(WireModel):
    """The size of a sandbox. `memory` is in megabytes."""

    vcpus: int | None = Field(default=None, ge=1, le=32)
    memory: int | None = Field(default=None, ge=128)


class Retention(WireModel):
    """How many of a sandbox's snapshots are kept, and for how many milliseconds."""

    count: int = Field(ge=1)
    expiration: _Milliseconds | None = None
    delete_evicted: bool = True


class SandboxOptions(WireModel):
    """What can be chosen at creation, changed later and copied to a fork. Times are in milliseconds."""

    ports: list[Port] = Field(default_factory=list, max_length=15)
    timeout: int = Field(default=5 * 60 * 1000, gt=0, le=LONGEST_TIMEOUT_MS)
    resources: Resources = Resources()
    persistent: bool = True
    env: _Variables = Field(default_factory=dict, repr=False)
    tags: dict[str, str] = Field(default_factory=dict, max_length=5)
    snapshot_expiration: _Milliseconds | None = None
    keep_last_snapshots: Retention | None = None
    region: str = "iad1"
    failover_regions: list[str] = Field(default_factory=list)

    @property
    def vcpus(self) -> int:
        """As given, or else 2."""
        return self.resources.vcpus or 2

    @property
    def memory(self) -> int:
        """In megabytes: as given, or else 2048 for each CPU."""
        return self.resources.memory or 2048 * self.vcpus


class SandboxChanges(SandboxOptions):
    """What the requests to create, fork and update a sandbox have in common."""

    network_policy: ApiPolicy | None = None
    network_id: str | None = None
    mounts: dict[str, Any] | None = None

    def applied_to(self, options: SandboxOptions) -> SandboxOptions:
        """A copy of `options`, with those replaced that this request gives."""
        given = self.model_fields_set & SandboxOptions.model_fields.keys()
        return options.model_copy(update={name: getattr(self, name) for name in given})

    def gateway_settings(self) -> GatewaySettings | None:
        """The network rules that it asks for, if any. Raises `ApiError` for drives and private networks."""
        if self.mounts:
            raise not_supported("Drives")
        if self.network_id:
            raise not_supported("Private networks (networkId)")
        return self.network_policy.gateway_settings() if self.network_policy else None


class UpdateSandboxRequest(SandboxChanges):
    """`current_snapshot_id` chooses the snapshot that the next session starts from."""

    current_snapshot_id: str | None = None


class ForkRequest(SandboxChanges):
    """With no `name`, one is made up."""

    name: Annotated[str, AfterValidator(_check_name)] | None = None
    image: str | None = None


class CreateRequest(ForkRequest):
    """It may have a `runtime` or an `image`, but not both."""

    runtime: Literal["node22", "node24", "node26", "python3.13"] | None = None
    source: Annotated[GitSource | TarballSource | SnapshotSource, Field(discriminator="type")] | None = None


class RunCommandRequest(WireModel):
    """A program and its arguments, run with no shell. With `wait`, the response streams until it ends."""

    command: _Text = Field(min_length=1)
    args: list[_Text] = Field(default_factory=list)
    cwd: _Text | None = None
    env: _Variables = Field(default_factory=dict, repr=False)
    sudo: bool = False
    timeout: int | None = Field(default=None, gt=0, le=LONGEST_TIMEOUT_MS)
    attach_stdin: bool = False
    wait: bool = False
    logs: bool = False


class TerminalSize(WireModel):
    """A terminal's size. A client whose own output is no terminal sends none, or 0."""

    cols: int | None = Field(default=None, ge=0, le=65535)
    rows: int | None = Field(default=None, ge=0, le=65535)


class StartTerminalMessage(TerminalSize):
    """The first message to a terminal: a program and its arguments. Each of `env` is `NAME=value`."""

    type: Literal["start"]
    command: _Text = Field(min_length=1)
    args: list[_Text] | None = None
    cwd: _Text | None = None
    env: list[Annotated[str, Field(pattern=r"^[^=\x00]+=[^\x00]*$")]] | None = Field(default=None, repr=False)

    def as_command(self) -> RunCommandRequest:
        """The same for a plain command. Clients ask for `sudo` by putting it before the program."""
        argv = [self.command, *(self.args or ())]
        sudo = self.command == "sudo" and len(argv) > 1 and bool(re.fullmatch(r"[^-=][^=]*", argv[1]))
        program, *args = argv[1:] if sudo else argv
        env = dict(entry.split("=", 1) for entry in self.env or ())
        return RunCommandRequest(command=program, args=args, cwd=self.cwd, env=env, sudo=sudo)


class TerminalControlMessage(TerminalSize):
    """A later message to a terminal. Only the type `resize` does anything."""

    type: str


class KillRequest(WireModel):
    """The signal to send to a command, by default SIGTERM."""

    signal: int = Field(default=15, ge=0, le=64)


class StdinRequest(WireModel):
    """Bytes for a command's input. `offset` is their place in the whole input, which makes a retry safe."""

    data: Base64Bytes = Field(default=b"", repr=False)
    offset: int | None = Field(default=None, ge=0)
    close: bool = False


class PathRequest(WireModel):
    """A file to read or a directory to make. A relative `path` starts at `cwd`, or at the working directory."""

    path: _Text = Field(min_length=1)
    cwd: _Text | None = None
    recursive: bool = False


class ExtendTimeoutRequest(WireModel):
    """The milliseconds to add to a session's timeout."""

    duration: int


class SnapshotRequest(WireModel):
    """`expiration` is the snapshot's lifetime in milliseconds, and 0 is for ever."""

    expiration: _Milliseconds | None = None


class ListQuery(WireModel):
    """The paging, order and filters of every list. Each endpoint reads the filters that apply to it."""

    limit: int = Field(default=20, ge=1, le=1000)
    cursor: str | None = None
    sort_order: Literal["asc", "desc"] = "desc"
    sort_by: Literal["createdAt", "name", "statusUpdatedAt", "currentSnapshotId"] = "createdAt"
    name: str | None = None
    name_prefix: str = ""
    tags: str | None = Field(default=None, pattern=":")
    snapshot_id: str = ""
