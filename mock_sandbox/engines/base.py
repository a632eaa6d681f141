"""What every engine provides."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from mock_sandbox.guest.link import Link
from mock_sandbox.guest.requests import SandboxAccount
from mock_sandbox.settings import LIMITS, Host, LaunchOptions, Spec
from mock_sandbox.state import SandboxRecord, Snapshot

Progress = Callable[[str], None]

GUEST = Path(__file__).parents[1] / "guest"
UV_CACHE = "/var/cache/uv"
STDERR_BYTES = 2000

# Loading OpenSSL is a third of asyncio's import time, and the guest never uses it.
RUN_GUEST = "sys.modules['ssl'] = None; from guest.main import main; main()"


@dataclass
class StartedGuest:
    """A guest that runs, and what its `setup` request is to say."""

    cwd: str
    env: dict[str, str]
    end: Callable[[], Awaitable[str]]
    """Called once the link has closed. It leaves no process, and returns what the guest wrote to stderr."""
    account: SandboxAccount | None = None
    """The user that the guest is to add, if it starts as root."""
    inherit_env: bool = False


@dataclass(frozen=True)
class SavedFiles:
    """What a snapshot's record is to say of the files that an engine has saved."""

    layers: list[str]
    size: int = 0


class Engine(ABC):
    """One way to run sandboxes. The supervisor has one instance of each."""

    isolates = True
    """Whether its sandboxes have no network of their own, and so get a gateway."""

    @abstractmethod
    def problem(self) -> str | None:
        """Why this engine cannot be used here and what to do about it. It may block."""

    def address(self) -> str | None:
        """Where this engine is, if there can be several. Each has templates of its own."""
        return None

    @abstractmethod
    async def prepare(self, spec: Spec, host: Host, progress: Progress) -> str:
        """Build whatever all sandboxes of `spec` run on. The result changes when their templates must be rebuilt."""

    async def template_variant(self, spec: Spec) -> tuple[str, ...]:
        """What else, if anything, keeps sandboxes of `spec` from sharing templates with others."""
        return ()

    async def unenforced_limits(self) -> frozenset[str]:
        """Those of `LIMITS` that this engine cannot enforce here."""
        return frozenset(LIMITS)

    @abstractmethod
    def layers_from(self, source: Snapshot) -> list[str]:
        """The keys of the snapshots that a sandbox goes on needing once it is made from `source`."""

    @abstractmethod
    async def create(self, record: SandboxRecord, source: Snapshot | None, options: LaunchOptions) -> None:
        """Give a new sandbox its files."""

    @abstractmethod
    async def start(self, record: SandboxRecord, options: LaunchOptions, link: Link) -> StartedGuest:
        """Start the guest, with `link` on its standard input and output."""

    @abstractmethod
    async def snapshot(self, record: SandboxRecord, snapshot: Snapshot) -> SavedFiles:
        """Save a sandbox's files. For a template the sandbox is stopped and about to go, so they may be moved."""

    async def holds(self, snapshot: Snapshot) -> bool:
        """Whether what was saved still exists."""
        return snapshot.directory.is_dir()

    @abstractmethod
    async def remove(self, record: SandboxRecord | Snapshot) -> None:
        """Delete what the engine keeps outside the record's directory."""
