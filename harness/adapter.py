"""The adapter contract: what `HarnessAgent` needs of a coding agent's runtime."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from harness._util.json_values import JsonObject
from harness._util.models import Settings
from harness.errors import CapabilityUnsupportedError
from harness.protocol.events import DebugEvent, Event, SandboxLog
from harness.protocol.settings import Attachment, BuiltinFiltering, DebugSettings, PermissionMode, ToolSpec, ToolUseKind
from harness.sandbox.bootstrap import Recipe
from harness.sandbox.contract import Sandbox
from harness.sandbox.skills import Skill
from harness.turn_log import TurnLog

LifecycleData = JsonObject


class BuiltinTool(Settings):
    """A tool that the runtime runs itself. Its name is its key in `Adapter.builtin_tools`.

    Attributes:
        native_name: The runtime's own name for it, if that differs.
        title: A label to show.
        description: What it does.
        tool_use_kind: What kind of thing it does, by which a `permission_mode` decides whether to ask.
        input_schema: JSON Schema for its input. A call that does not fit is marked `invalid`.
    """

    native_name: str | None = None
    title: str | None = None
    description: str | None = None
    tool_use_kind: ToolUseKind | None = None
    input_schema: JsonObject | None = None


@dataclass(frozen=True, kw_only=True)
class StartOptions:
    """What `Adapter.start` gets for one session.

    Attributes:
        session_id: The session's id, which is safe in a path.
        sandbox: The running sandbox, with the adapter's recipe installed.
        work_dir: The agent's working directory. It is absolute, and it exists.
        saved: The `data` of the state that is being resumed, or None for a new session.
        origin_unknown: Whether that state names no incarnation, so that it may be from an earlier sandbox of this id.
        continuing: Whether `saved` was taken during a turn, so that `continue_turn` comes next.
        keeps_notes: Whether the consumer uses `Runtime.log`, and so takes `HostNote` events.
        adopts_later_turn: Whether a turn that is later than `saved` is to become `Runtime.log.adopted`.
        rerun: Whether a turn that was lost with its bridge may be run again.
        env: The session's own variables, for the agent's commands. They must not be saved.
        model: The agent's model. A turn may name another.
        permission_mode: Which built-in tools run without approval.
        builtin_filtering: Which built-in tools to turn off, or None if none.
        ask_about: The built-in tools whose every call needs an approval request, whatever `permission_mode` is.
        headers: To add to model requests. Their names are in lower case.
        forward_credentials: Whether real keys may enter a sandbox that cannot add them to requests from outside.
        debug: Which diagnostics to ask the runtime for, or None if nobody wants any.
        report: Call it with each log line and debug event.
    """

    session_id: str
    sandbox: Sandbox
    work_dir: str
    saved: LifecycleData | None = field(default=None, repr=False)
    origin_unknown: bool = False
    continuing: bool = False
    keeps_notes: bool = False
    adopts_later_turn: bool = False
    rerun: bool = False
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    model: str | None = None
    permission_mode: PermissionMode = "allow-all"
    builtin_filtering: BuiltinFiltering | None = None
    ask_about: Sequence[str] = ()
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    forward_credentials: bool = False
    debug: DebugSettings | None = None
    report: Callable[[SandboxLog | DebugEvent], None] = lambda diagnostic: None


@dataclass(frozen=True, kw_only=True)
class TurnOptions:
    """The settings of one turn, which may differ from those of the turn before.

    Attributes:
        model: A model name, or None for the runtime's default.
        instructions: To add to the runtime's system prompt.
        skills: The skills to offer.
        tools: The host tools to offer. Their calls are answered through `Runtime.submit_tool_result`.
        response_format: For structured output, `{"type": "json", "schema": ...}` and perhaps `name` and `description`.
        raw_events: Whether the caller wants the runtime's own messages as `Raw` events.
        attachments: The images and files of the prompt. A turn that is continued has none.
    """

    model: str | None = None
    instructions: str | None = None
    skills: Sequence[Skill] = ()
    tools: Sequence[ToolSpec] = ()
    response_format: JsonObject | None = None
    raw_events: bool = False
    attachments: Sequence[Attachment] = ()


class Runtime(ABC):
    """One conversation with a runtime. It never stops its sandbox.

    A turn's events are pulled with `receive`, up to a `Finish` or an `Error`; a runtime that is not read waits.
    `detach`, `stop` and `destroy` each end the object, and no `receive` may be waiting then.
    """

    @property
    def taken_over(self) -> bool:
        """Whether the runtime has turned out to serve another handle. `stop` and `destroy` then leave it running."""
        return False

    @property
    def log(self) -> TurnLog | None:
        """The log of its latest turn, which watching needs. By default there is none."""
        return None

    @abstractmethod
    async def start_turn(self, prompt: Sequence[str], options: TurnOptions) -> None:
        """Begin a turn. The turn before it need not have been read to its end.

        Args:
            prompt: The text parts of the user's message.
            options: The turn's settings.

        Raises:
            CapabilityUnsupportedError: The runtime cannot honour one of the options.
            HarnessError: The runtime cannot be reached. Any error fails the turn.
        """

    @abstractmethod
    async def continue_turn(self, options: TurnOptions) -> None:
        """Take up the turn of a saved state, so that `receive` gives the events after its cursor.

        Args:
            options: The settings that the turn began with.

        Raises:
            TurnLostError: The turn is gone, and no rerun was asked for. `start_turn` then works as usual.
        """

    @abstractmethod
    async def receive(self) -> Sequence[Event]:
        """Wait for the turn's next events, and return at least one. Cancelling loses nothing.

        Raises:
            HarnessError: The connection to the runtime has failed.
        """

    @abstractmethod
    def submit_tool_result(
        self, tool_call_id: str, output: object, *, is_error: bool = False, part: JsonObject | None = None
    ) -> None:
        """Answer a host tool call, without waiting. After a resume, the same result may be submitted again.

        Args:
            tool_call_id: The id in the `ToolCall` event.
            output: A JSON value.
            is_error: Whether `output` describes a failure.
            part: The caller's own message part, if the caller gave the result (BR-75).
        """

    @abstractmethod
    def submit_approval(self, approval_id: str, approved: bool, reason: str | None = None) -> None:
        """Answer an approval request, without waiting.

        Args:
            approval_id: The id in the `ApprovalRequest` event.
            approved: Whether the tool may run.
            reason: Why, for the model.
        """

    @abstractmethod
    def abort(self) -> None:
        """Tell the runtime to cancel the turn. The caller may read on to its end, or not."""

    async def steer(self, text: str) -> None:
        """Add a user message to the running turn, and return when the runtime has accepted it.

        Args:
            text: The message.

        Raises:
            CapabilityUnsupportedError: Unless a subclass overrides this.
        """
        raise CapabilityUnsupportedError("This adapter cannot steer a running turn")

    async def compact(self, instructions: str | None) -> None:
        """Ask the runtime to shorten its conversation.

        Args:
            instructions: Guidance for the summary.

        Raises:
            CapabilityUnsupportedError: Unless a subclass overrides this.
        """
        raise CapabilityUnsupportedError("This adapter cannot compact its conversation")

    def checkpoint(self, cursor: int | None = None) -> LifecycleData:
        """Return what `detach` would, and go on.

        Args:
            cursor: As for `detach`.

        Raises:
            CapabilityUnsupportedError: Unless a subclass overrides this.
        """
        raise CapabilityUnsupportedError("This adapter cannot save a session that goes on")

    @abstractmethod
    async def detach(self, cursor: int | None = None) -> LifecycleData:
        """End this object, and leave the runtime running.

        Args:
            cursor: During a turn, the `seq` of the last event that was consumed, or 0 if none of this object's was.
                None between turns.

        Returns:
            A JSON object, which comes back as `StartOptions.saved`.
        """

    @abstractmethod
    async def stop(self, cursor: int | None = None) -> LifecycleData:
        """Save the conversation in the sandbox, and end the runtime.

        Args:
            cursor: As for `detach`.

        Returns:
            A JSON object, which comes back as `StartOptions.saved`.
        """

    @abstractmethod
    async def destroy(self) -> None:
        """End the runtime and any turn, and save nothing. An error from this is logged and not passed on."""


class Adapter(ABC):
    """One kind of coding agent: what it needs installed, what it can do, and how to start it.

    A subclass sets `harness_id` and implements `start`. One object serves any number of sessions.

    Attributes:
        harness_id: Names the adapter in saved states and in paths.
        builtin_tools: The tools that the runtime runs itself, by name.
        supports_builtin_approvals: Whether it can ask before it runs one, which a `permission_mode` needs.
        supports_builtin_filtering: Whether it can turn them off. If not, their approval requests are denied.
        supports_asking_about: Whether it honours `StartOptions.ask_about`, which an approval function for one needs.
        supports_attachments: Whether it reads `TurnOptions.attachments`. If not, a prompt that has any is refused.
        has_unlisted_tools: Whether it has tools besides `builtin_tools`, which `active_tools` could not turn off.
        named_tools: The tools that its settings name, by setting. The agent refuses one that does not exist.
    """

    harness_id: str
    builtin_tools: Mapping[str, BuiltinTool] = {}
    supports_builtin_approvals = False
    supports_builtin_filtering = False
    supports_asking_about = False
    supports_attachments = False
    has_unlisted_tools = False
    named_tools: Mapping[str, Sequence[str]] = {}

    def recipe(self) -> Recipe | None:
        """Return the files and commands that install the runtime in a sandbox, or None if it needs none.

        The recipe is applied before `start`, once for each sandbox or template. Its hash names the template, so equal
        settings must give an equal recipe, and it must hold no secret. A resumed session keeps the version that its
        sandbox has.
        """
        return None

    async def stand_by(self, sandbox: Sandbox) -> None:
        """Load what is slow to start into a sandbox that waits in a pool. By default this does nothing.

        Args:
            sandbox: It has the recipe installed, and no session yet. No credential may enter it.
        """

    @abstractmethod
    async def start(self, options: StartOptions) -> Runtime:
        """Start the runtime for one session, or reconnect to the one in `options.saved`.

        Args:
            options: The session's sandbox and settings.

        Raises:
            SessionStateError: `options.saved` does not fit this adapter or sandbox.
            CapabilityUnsupportedError: The runtime or the sandbox cannot honour one of the options.
            BridgeError: The runtime does not start.
        """
