"""What can be asked of a guest, and the two things that a guest asks of its supervisor.

A running sandbox keeps its guest across an upgrade, so a name or a field can be added here but not changed.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, TypedDict

from .operation import NoFields, Operation

if TYPE_CHECKING:
    from typing import NotRequired  # Python 3.9 lacks it, and never evaluates the annotations

# After its pid, each message of a command starts with one of these tags.
STDOUT, STDERR, EXIT = b"o", b"e", b"x"


class SandboxAccount(TypedDict):
    """The user to add to a container, and the directories that are to be that user's."""

    name: str
    uid: int
    gid: int
    home: str
    sudo: bool
    directories: list[str]
    forbidSetuid: NotRequired[bool]
    mustWrite: NotRequired[dict[str, str]]
    """Paths that the user must be able to write, each with the error to give if it cannot."""


class Isolation(TypedDict):
    """The system files to write, by path. Without an `account`, the guest makes namespaces of its own."""

    files: dict[str, str]
    account: NotRequired[SandboxAccount | None]


class SetupRequest(TypedDict):
    """The directory and variables of every command. With `inheritEnv`, the guest's own variables lie under them."""

    cwd: str
    env: dict[str, str]
    inheritEnv: bool
    isolation: Isolation | None


class RunRequest(TypedDict):
    """A shell `command` or an `argv`. The sender picks the `token`, so it can kill a command before it has the pid."""

    token: str
    command: NotRequired[str]
    argv: NotRequired[list[str]]
    cwd: NotRequired[str | None]
    env: NotRequired[dict[str, str]]
    stdin: NotRequired[bool]
    user: NotRequired[str | None]


class TerminalRequest(RunRequest):
    """A command for a new terminal of that size. With `sudo`, a hang-up also ends the jobs that are root's."""

    columns: int
    rows: int
    sudo: bool


class ResizeRequest(TypedDict):
    """A new size for the terminal that was opened with `token`."""

    token: str
    columns: int
    rows: int


class SignalRequest(TypedDict):
    """A signal's number, for the command that was started with `token`."""

    token: str
    signal: int


class ReadRequest(TypedDict):
    """The file to read. The channel carries `{"found": bool}`, and then its bytes."""

    path: str


class WriteRequest(TypedDict):
    """The file that the channel's bytes replace. With no `mode`, an existing file keeps its own."""

    path: str
    mode: int | None


class PortRequest(TypedDict):
    """A TCP port inside the sandbox."""

    port: int


class ResolveRequest(TypedDict):
    """A name that a program in the sandbox looks up."""

    host: str


class ResolveAnswer(TypedDict):
    """Whether the network policy lets the name resolve."""

    allowed: bool


class DialRequest(TypedDict):
    """Where a program in the sandbox wants to connect to."""

    host: str
    port: int


# Asked of the guest.
SETUP = Operation[SetupRequest, NoFields]("setup")
RUN = Operation[RunRequest, None]("run")
TERMINAL = Operation[TerminalRequest, None]("terminal")
RESIZE = Operation[ResizeRequest, NoFields]("resize")
SIGNAL = Operation[SignalRequest, NoFields]("signal")
READ = Operation[ReadRequest, None]("read")
WRITE = Operation[WriteRequest, NoFields]("write")
CONNECT = Operation[PortRequest, None]("connect")

# Asked by the guest.
RESOLVE = Operation[ResolveRequest, ResolveAnswer]("resolve")
DIAL = Operation[DialRequest, None]("dial")
