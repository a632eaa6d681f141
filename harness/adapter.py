"""The adapter contract: what `HarnessAgent` needs of a coding agent's runtime."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness._util.models import Settings
from harness.errors import CapabilityUnsupportedError
from harness.protocol.events import DebugEvent, Event, SandboxLog
from harness.protocol.settings import BuiltinFiltering, DebugSettings, PermissionMode, ToolSpec, ToolUseKind
from harness.sandbox.bootstrap import Recipe
from harness.sandbox.contract import Sandbox
from harness.sandbox.skills import Skill

LifecycleData = dict[str, Any]


class BuiltinTool(Settings):
    """A tool that the runtime runs itself."""

    native_name: str | None = None
    title: str | None = None
    description: str | None = None
    tool_use_kind: ToolUseKind | None = None
    input_schema: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class StartOptions:
    session_id: str
    sandbox: Sandbox
    work_dir: str
    """Absolute. It exists."""
    saved: LifecycleData | None = field(default=None, repr=False)
    """The `data` of the state being resumed."""
    origin_unknown: bool = False
    """Whether that state names no incarnation, so that it may come from an earlier sandbox with this one's id."""
    continuing: bool = False
    """Whether `saved` was taken during a turn, so that `continue_turn` comes next."""
    rerun: bool = False
    """Whether a turn that was lost with its bridge may be run again."""
    permission_mode: PermissionMode = "allow-all"
    builtin_filtering: BuiltinFiltering | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    forward_credentials: bool = False
    debug: DebugSettings | None = None
    report: Callable[[SandboxLog | DebugEvent], None] = lambda diagnostic: None


@dataclass(frozen=True, kw_only=True)
class TurnOptions:
    model: str | None = None
    instructions: str | None = None
    skills: Sequence[Skill] = ()
    tools: Sequence[ToolSpec] = ()
    response_format: dict[str, Any] | None = None
    raw_events: bool = False


class Runtime(ABC):
    """One conversation with a runtime. It never stops its sandbox.

    A turn's events are pulled with `receive`, up to a `Finish` or an `Error`; a runtime that is not read waits.
    `detach`, `stop` and `destroy` each end the object, and no `receive` may be waiting then.
    """

    @property
    def taken_over(self) -> bool:
        """Whether the runtime has turned out to serve another handle. `stop` and `destroy` then leave it running."""
        return False

    @abstractmethod
    async def start_turn(self, prompt: Sequence[str], options: TurnOptions) -> None:
        """Begin a turn from the prompt's text parts. The turn before it need not have been read to its end."""

    @abstractmethod
    async def continue_turn(self, options: TurnOptions) -> None:
        """Take up the turn of a saved state.

        Raises `TurnLostError` if it is gone and no rerun was asked for; `start_turn` then works as usual.
        """

    @abstractmethod
    async def receive(self) -> Sequence[Event]:
        """The turn's next events, at least one. Cancelling loses nothing. Raises `HarnessError` if the link fails."""

    @abstractmethod
    def submit_tool_result(
        self, tool_call_id: str, output: Any, *, is_error: bool = False, part: dict[str, Any] | None = None
    ) -> None:
        """Answer a host tool call. `part` is the caller's own message part, if the caller gave the result (BR-75)."""

    @abstractmethod
    def submit_approval(self, approval_id: str, approved: bool, reason: str | None = None) -> None: ...

    @abstractmethod
    def abort(self) -> None:
        """Tell the runtime to cancel the turn. The caller may read on to its end, or not."""

    async def steer(self, text: str) -> None:
        raise CapabilityUnsupportedError("This adapter cannot steer a running turn")

    async def compact(self, instructions: str | None) -> None:
        raise CapabilityUnsupportedError("This adapter cannot compact its conversation")

    @abstractmethod
    async def detach(self, cursor: int | None = None) -> LifecycleData:
        """Leave the runtime running. During a turn, `cursor` is the `seq` of the last event that was consumed.

        It is 0 if none of this object's events was, and None between turns.
        """

    @abstractmethod
    async def stop(self, cursor: int | None = None) -> LifecycleData:
        """Save the conversation and end the runtime. `cursor` is as for `detach`."""

    @abstractmethod
    async def destroy(self) -> None: ...


class Adapter(ABC):
    harness_id: str
    builtin_tools: Mapping[str, BuiltinTool] = {}
    supports_builtin_approvals = False
    supports_builtin_filtering = False
    has_unlisted_tools = False
    """Whether the runtime has tools besides `builtin_tools`, which `active_tools` could not turn off."""

    def recipe(self) -> Recipe | None:
        return None

    async def stand_by(self, sandbox: Sandbox) -> None:
        """Load what is slow to start into a sandbox that waits in a pool. No credential may enter it."""

    @abstractmethod
    async def start(self, options: StartOptions) -> Runtime:
        """Raises `SessionStateError` if `options.saved` does not fit this adapter or sandbox."""
