"""What a local sandbox is made of."""

import os
import posixpath
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from harness._util.models import Settings, WireModel
from harness.errors import CapabilityUnsupportedError
from mock_sandbox.engine_names import EngineName as EngineName

BRIDGE_PORT = 24680  # below the ephemeral range, and of no well-known service
LIFETIME_SECONDS = 4 * 60 * 60
LIMITS = ("memory_mb", "cpus", "processes")


def _absolute(path: str) -> str:
    if not path.startswith("/") or not path.strip("/") or set(path) & set("\0\n:"):
        raise ValueError("must be an absolute path below /, with no colon or line break")
    return posixpath.normpath(path)


Port = Annotated[int, Field(ge=1, le=65535, strict=True)]
Directory = Annotated[str, AfterValidator(_absolute)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Mount(Settings):
    """A file or folder of the host that shows inside a Docker or bubblewrap sandbox.

    Attributes:
        source: The host's path. `~` is expanded, and a relative path starts at this program's current directory.
            It must exist when a sandbox is made.
        target: Where it shows, by default at the same path. A relative one starts at the sandbox's working directory.
        read_only: Whether the sandbox is kept from changing it.

    Raises:
        ValueError: A keyword is unknown or has the wrong type.
    """

    source: str
    target: str | None = None
    read_only: bool = True

    if TYPE_CHECKING:  # pydantic's own constructor takes these, and stores `source` as text

        def __init__(
            self, *, source: str | os.PathLike[str], target: str | None = None, read_only: bool = True
        ) -> None: ...

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, data: Any) -> Any:
        return {"source": data} if isinstance(data, str | os.PathLike) else data

    @field_validator("source", mode="before")
    @classmethod
    def _from_here(cls, source: Any) -> Any:
        return os.path.abspath(os.path.expanduser(source)) if isinstance(source, str | os.PathLike) else source


class Spec(Settings):
    """The settings that stay with a sandbox for its whole life. They hold no secret, and are stored."""

    engine: EngineName = "auto"
    image: str | None = None
    mounts: list[Mount] = Field(default_factory=list)
    memory_mb: int | None = Field(default=None, ge=32)
    cpus: float | None = Field(default=None, ge=0.01)
    processes: int | None = Field(default=None, ge=8)
    sudo: bool = False
    user: str | None = Field(default=None, pattern=r"^[a-z_][a-z0-9_-]{0,31}$")
    home: Directory | None = None
    working_directory: Directory | None = None
    lifetime: Seconds = LIFETIME_SECONDS

    @model_validator(mode="after")
    def _refuse_root(self) -> Self:
        if self.user == "root":
            raise ValueError("a sandbox's user is never root; pass sudo=True")
        return self

    @property
    def account(self) -> str:
        """The name of the user that commands run as."""
        return self.user or "sandbox"

    @property
    def home_path(self) -> str:
        """The home directory, as an isolated sandbox sees it."""
        return self.home or f"/home/{self.account}"

    @property
    def work_path(self) -> str:
        """The default working directory, as an isolated sandbox sees it."""
        return self.working_directory or "/workspace"

    def target_of(self, mount: Mount) -> str:
        """The absolute path at which a mount shows in the sandbox."""
        return posixpath.normpath(posixpath.join(self.work_path, mount.target or mount.source))

    def is_mounted(self, path: str) -> bool:
        """Whether a path of the sandbox is, or lies within, a mount."""
        return any(PurePosixPath(path).is_relative_to(self.target_of(mount)) for mount in self.mounts)

    def refuse_unsupported(self) -> None:
        """Raise `CapabilityUnsupportedError` for a setting that the engine cannot honour, and would else ignore."""
        docker_only = ["image", *LIMITS, "sudo"]
        isolated_only = ["mounts", "user", "home", "working_directory"]
        unsupported = {"bubblewrap": docker_only, "process": docker_only + isolated_only}.get(self.engine, [])
        if given := [name for name in unsupported if getattr(self, name)]:
            raise CapabilityUnsupportedError(
                f'The {self.engine} engine cannot honour {", ".join(given)}. Use engine="docker".'
            )


class Host(WireModel):
    """What an image is built with. A mirror's URL may hold a password, so it stays in memory."""

    base_image: str | None = None
    environment: dict[str, str] = Field(repr=False)


class LaunchOptions(WireModel):
    """What the program adds at each start of a sandbox. It may hold secrets, so it stays in memory."""

    env: dict[str, str] = Field(default_factory=dict, repr=False)
    env_digest: str | None = Field(default=None, repr=False)
    """Stands for the part of `env` that the user gave."""
    host_environment: dict[str, str] = Field(default_factory=dict, repr=False)
    """For an engine with no gateway, the host's proxy and trust settings. They stay outside the sandbox."""
    path: str = os.defpath
    uv_cache: str | None = None
    bootstrap: bool = False
    """The sandbox is to become a template, so it gets a uv cache that outlives it."""
