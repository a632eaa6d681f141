"""What a program can ask of the supervisor, and what it gets back.

A running sandbox keeps its supervisor across an upgrade, so a name or a field can be added here but not changed. A
field that an earlier release does not send is `NotRequired`. Commands and files are in `guest/requests.py`: the
supervisor only passes those on.
"""

from typing import NotRequired, TypedDict

from harness._util.json_values import JsonObject
from mock_sandbox.engine_names import EngineName
from mock_sandbox.guest.operation import NoFields, Operation
from mock_sandbox.guest.requests import PortRequest


class HelloAnswer(TypedDict):
    """The supervisor's process id."""

    pid: int


class LeaveRequest(TypedDict, total=False):
    """Exit as soon as idle. With `key`, stay, and only unlock that stopped sandbox for another supervisor."""

    key: str


class PlanRequest(TypedDict):
    """A `Spec` and a `Host` to get an engine ready for, and the identity of a template to look for."""

    spec: JsonObject
    host: JsonObject
    identity: str | None


class PlanAnswer(TypedDict):
    """The engine and image to use. Given an identity, also its template's name and whether that exists.

    Messages of the form `{"progress": line}` may come before it.
    """

    engine: EngineName
    image: str | None
    template: NotRequired[str]
    ready: NotRequired[bool]


class NewSandboxRequest(TypedDict):
    """A `SandboxRecord` to start with the `LaunchOptions` in `launch` and the `GatewayChanges` in `gateway`."""

    pid: int
    record: JsonObject
    snapshot: str | None
    launch: JsonObject
    gateway: JsonObject


class SandboxDescription(TypedDict):
    """A `SandboxRecord`, the sandbox's directories, and whether and in which term the asker holds it."""

    record: JsonObject
    cwd: str
    home: str
    term: NotRequired[int | None]
    holds: NotRequired[bool]


class ClaimRequest(TypedDict):
    """The name for a sandbox that is taken from a pool, or None to keep the one it has."""

    name: str | None


class ChangeableSettings(TypedDict, total=False):
    """What a resume can change. A setting that is missing or None stays as it is."""

    gateway: JsonObject
    ports: list[int] | None
    lifetime: float | None
    expiresAt: float | None


class ResumeOptions(ChangeableSettings, total=False):
    """Also who resumes, the `LaunchOptions` in `launch`, and whether the user gave an `env`."""

    pid: int
    launch: JsonObject
    envGiven: bool


class AttachRequest(ResumeOptions):
    """Tie the connection to an existing sandbox. With `term`, it acts for the handle that held it in that term.

    With `launch`, also start the sandbox if it is stopped, and hold it if it is free. `take` holds it even if it is
    not, and `borrow` starts it without holding it.
    """

    name: str
    key: NotRequired[str | None]
    term: NotRequired[int | None]
    take: NotRequired[bool]
    borrow: NotRequired[bool]


class EndRequest(TypedDict, total=False):
    """`force` ends a sandbox that another program holds. With `ifStopped`, a destroy spares a running or held one."""

    force: bool
    ifStopped: bool


class DestroyAnswer(TypedDict):
    """Whether the sandbox is gone, and the process id of the holder for whom it was spared."""

    destroyed: bool
    holder: NotRequired[int | None]


class SaveSnapshotRequest(TypedDict):
    """The snapshot's name. With an `identity` it is a template, and the sandbox is stopped first."""

    name: str
    identity: NotRequired[str]


class RemoveSnapshotRequest(TypedDict):
    """The snapshot's name, which need not exist."""

    name: str


class SetLifetimeRequest(TypedDict):
    """How long from now the sandbox may run."""

    seconds: float


class SetPortsRequest(TypedDict):
    """All the ports that may be exposed from now on."""

    ports: list[int]


class ExposeAnswer(TypedDict):
    """The port on the host's loopback, and the network namespace whose loopback that is."""

    port: int
    namespace: NotRequired[int | None]


class UpdateGatewayRequest(TypedDict):
    """The `GatewayChanges` to apply."""

    changes: JsonObject


class EgressLogAnswer(TypedDict):
    """Each `EgressRecord`, oldest first."""

    log: list[JsonObject]


class OpenRegistriesRequest(TypedDict):
    """The URLs to open besides those of the host's registries."""

    also: list[str]


class OpenRegistriesAnswer(TypedDict):
    """The variables that aim the sandbox's installers at the registries."""

    env: dict[str, str]


# These need no sandbox.
HELLO = Operation[NoFields, HelloAnswer]("hello")
LEAVE = Operation[LeaveRequest, NoFields]("leave")
PLAN = Operation[PlanRequest, PlanAnswer]("plan")
REMOVE_SNAPSHOT = Operation[RemoveSnapshotRequest, NoFields]("remove_snapshot")

# These tie the connection to a sandbox, or take that back.
CREATE = Operation[NewSandboxRequest, SandboxDescription]("create")
ATTACH = Operation[AttachRequest, SandboxDescription]("attach")
UNDO = Operation[NoFields, NoFields]("undo")

# Any connection may ask these about its sandbox.
DETACH = Operation[NoFields, NoFields]("detach")
STOP = Operation[EndRequest, NoFields]("stop")
DESTROY = Operation[EndRequest, DestroyAnswer]("destroy")
SNAPSHOT = Operation[SaveSnapshotRequest, JsonObject]("snapshot")
EXPOSE = Operation[PortRequest, ExposeAnswer]("expose")
EGRESS_LOG = Operation[NoFields, EgressLogAnswer]("egress_log")

# Only the sandbox's holder may ask these.
CLAIM = Operation[ClaimRequest, SandboxDescription]("claim")
KEEP = Operation[NoFields, NoFields]("keep")
KEEP_RUNNING = Operation[NoFields, NoFields]("keep_running")
SET_LIFETIME = Operation[SetLifetimeRequest, NoFields]("set_lifetime")
SET_PORTS = Operation[SetPortsRequest, NoFields]("set_ports")
UPDATE_GATEWAY = Operation[UpdateGatewayRequest, NoFields]("update_gateway")
OPEN_REGISTRIES = Operation[OpenRegistriesRequest, OpenRegistriesAnswer]("open_registries")
CLOSE_REGISTRIES = Operation[NoFields, NoFields]("close_registries")
