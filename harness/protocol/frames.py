"""The frames of the bridge protocol, as the side that sends them writes them.

A bridge sends a `BridgeFrame` and the host sends a `Command`. Both are plain dictionaries at run time, so these types
serve only the type checker. Importing them takes over a millisecond, so a bridge does it under `TYPE_CHECKING`.
Optional fields are left out, never set to None. The host reads a bridge's frames into the models of
`harness.protocol.events`.
"""

from typing import Any, Literal, NotRequired, TypedDict

from harness._util.json_values import JsonObject

Metadata = dict[str, dict[str, Any]]
UnifiedReason = Literal["stop", "length", "content-filter", "tool-calls", "error", "other"]
PermissionMode = Literal["allow-reads", "allow-edits", "allow-all"]
Level = Literal["error", "warn", "info", "debug", "trace"]
BlockEdgeType = Literal["text-start", "text-end", "reasoning-start", "reasoning-end"]
DeltaType = Literal["text-delta", "reasoning-delta"]

# Parts of a bridge's frames.


class FinishReasonDict(TypedDict):
    """Why a step or a turn ended. `raw` is the agent's own word for it."""

    unified: UnifiedReason
    raw: NotRequired[str]


class InputTokensDict(TypedDict, total=False):
    """The tokens that the model read."""

    total: int
    noCache: int
    cacheRead: int
    cacheWrite: int


class OutputTokensDict(TypedDict, total=False):
    """The tokens that the model wrote."""

    total: int
    text: int
    reasoning: int


class UsageDict(TypedDict):
    """The tokens of a step or a turn. `totalTokens` is given where the agent's total is not the sum of the two."""

    inputTokens: InputTokensDict
    outputTokens: OutputTokensDict
    totalTokens: NotRequired[int]
    raw: NotRequired[JsonObject]


class ErrorDict(TypedDict):
    """An exception as it travels (BR-26). The details of a `TurnError` add further keys."""

    name: NotRequired[str]
    message: str


# What a bridge sends during a turn.


class _Numbered(TypedDict):
    seq: NotRequired[int]
    """Set by the bridge's event log, not by an adapter."""


class StreamStartFrame(_Numbered):
    """Opens a turn, before any content."""

    type: Literal["stream-start"]
    modelId: NotRequired[str]
    warnings: NotRequired[list[JsonObject]]


class BlockEdgeFrame(_Numbered):
    """Opens or closes a block of text or of reasoning."""

    type: BlockEdgeType
    id: str
    harnessMetadata: NotRequired[Metadata]


class DeltaFrame(_Numbered):
    """Adds text to the open block."""

    type: DeltaType
    id: str
    delta: str
    harnessMetadata: NotRequired[Metadata]


class ToolInputStartFrame(_Numbered):
    """Begins the streamed input of the call whose id is `id`."""

    type: Literal["tool-input-start"]
    id: str
    toolName: str
    providerExecuted: NotRequired[bool]
    dynamic: NotRequired[bool]
    title: NotRequired[str]
    providerMetadata: NotRequired[Metadata]


class ToolInputDeltaFrame(_Numbered):
    """Adds text to a call's streamed input."""

    type: Literal["tool-input-delta"]
    id: str
    delta: str
    providerMetadata: NotRequired[Metadata]


class ToolInputEndFrame(_Numbered):
    """Ends a call's streamed input."""

    type: Literal["tool-input-end"]
    id: str
    providerMetadata: NotRequired[Metadata]


class ToolCallFrame(_Numbered):
    """A call of a tool, which the host runs unless it is `providerExecuted`. `input` is a string that holds JSON."""

    type: Literal["tool-call"]
    toolCallId: str
    toolName: str
    input: str
    providerExecuted: NotRequired[bool]
    dynamic: NotRequired[bool]
    nativeName: NotRequired[str]
    stepToolCallCount: NotRequired[int]
    providerMetadata: NotRequired[Metadata]


class ApprovalRequestFrame(_Numbered):
    """Asks the host whether a call may run. `input` is given if it has changed since `tool-call`."""

    type: Literal["tool-approval-request"]
    approvalId: str
    toolCallId: str
    input: NotRequired[str]
    modeAsks: NotRequired[bool]
    providerMetadata: NotRequired[Metadata]


class ToolResultFrame(_Numbered):
    """The result of a call, whoever ran it. `input` is given if it has changed since `tool-call`."""

    type: Literal["tool-result"]
    toolCallId: str
    toolName: str
    result: Any
    input: NotRequired[str]
    isError: NotRequired[bool]
    preliminary: NotRequired[bool]
    dynamic: NotRequired[bool]
    providerMetadata: NotRequired[Metadata]


class FinishStepFrame(_Numbered):
    """Ends a step, after the results of all its calls."""

    type: Literal["finish-step"]
    finishReason: FinishReasonDict
    usage: UsageDict
    harnessMetadata: NotRequired[Metadata]


class FinishFrame(_Numbered):
    """Ends a turn that did not fail."""

    type: Literal["finish"]
    finishReason: FinishReasonDict
    totalUsage: UsageDict
    harnessMetadata: NotRequired[Metadata]


class FileChangeFrame(_Numbered):
    """Reports that the agent changed a file."""

    type: Literal["file-change"]
    event: Literal["create", "modify", "delete"]
    path: str
    harnessMetadata: NotRequired[Metadata]


class CompactionFrame(_Numbered):
    """Reports that the agent replaced part of its conversation with a summary."""

    type: Literal["compaction"]
    trigger: Literal["manual", "auto"]
    summary: str
    tokensBefore: NotRequired[int]
    tokensAfter: NotRequired[int]
    harnessMetadata: NotRequired[Metadata]


class ErrorFrame(_Numbered):
    """Ends a turn that failed. Without a `seq`, it answers a command that was refused."""

    type: Literal["error"]
    error: ErrorDict | str


class RawFrame(_Numbered):
    """Something that the agent said, untranslated."""

    type: Literal["raw"]
    rawValue: Any
    afterResultOf: NotRequired[str]
    """The call that this tells more of, although it has had its result."""
    otherSession: NotRequired[bool]
    """Whether this is about a session other than the one that has the turn."""


class BridgeThreadFrame(_Numbered):
    """Gives the agent's own id for the conversation."""

    type: Literal["bridge-thread"]
    threadId: str


TurnFrame = (
    StreamStartFrame
    | BlockEdgeFrame
    | DeltaFrame
    | ToolInputStartFrame
    | ToolInputDeltaFrame
    | ToolInputEndFrame
    | ToolCallFrame
    | ApprovalRequestFrame
    | ToolResultFrame
    | FinishStepFrame
    | FinishFrame
    | FileChangeFrame
    | CompactionFrame
    | ErrorFrame
    | RawFrame
    | BridgeThreadFrame
)
"""What an adapter passes to `Turn.emit`."""

# What the shared server sends by itself.


BridgeExtension = Literal["attachments", "steering", "compaction", "askAbout", "subagents", "memory", "notes"]
"""What a bridge can do beyond upstream's. Its hello lists them in `capabilities.extensions`."""


class HelloFrame(_Numbered):
    """The first frame on each socket."""

    type: Literal["bridge-hello"]
    state: NotRequired[str]
    lastSeq: NotRequired[int]
    capabilities: NotRequired[JsonObject]


class HostNoteFrame(_Numbered):
    """Ours: something that a host did in the turn. It is sent as a command, and comes back as an event (BX-12)."""

    type: Literal["host-note"]
    number: int
    note: JsonObject


class BridgeStatusFrame(_Numbered):
    """Ours: answers `status` and `follow`, and tells a follower that the turn's host has gone (BX-13)."""

    type: Literal["bridge-status"]
    request: int
    state: str
    lastSeq: int
    attended: bool
    turnId: NotRequired[str]
    lastNote: int
    lastNoteSeq: int


class BridgeStopFrame(_Numbered):
    """Answers `stop` with what the adapter saved."""

    type: Literal["bridge-stop"]
    data: Any


class UserMessageResponseFrame(_Numbered):
    """Says whether the agent took a `user-message`."""

    type: Literal["user-message-response"]
    messageId: str
    accepted: bool
    error: NotRequired[ErrorDict]


class SandboxLogFrame(_Numbered):
    """A line that the bridge's process printed."""

    type: Literal["sandbox-log"]
    source: str
    stream: Literal["stdout", "stderr"]
    line: str


class DebugEventFrame(_Numbered):
    """A diagnostic, sent only while they are enabled."""

    type: Literal["debug-event"]
    level: Level
    subsystem: str
    message: str
    attrs: NotRequired[JsonObject]
    error: NotRequired[ErrorDict]


BridgeFrame = (
    TurnFrame
    | HelloFrame
    | HostNoteFrame
    | BridgeStatusFrame
    | BridgeStopFrame
    | UserMessageResponseFrame
    | SandboxLogFrame
    | DebugEventFrame
)
"""Every frame of the shared protocol that a bridge sends, told apart by `type`."""

# What the host sends.


class ToolSpecDict(TypedDict):
    """A tool that the host runs."""

    name: str
    description: NotRequired[str]
    inputSchema: NotRequired[JsonObject]


class BuiltinFilteringDict(TypedDict):
    """Which of the agent's own tools it may use."""

    mode: Literal["allow", "deny"]
    toolNames: list[str]


class DebugSettingsDict(TypedDict, total=False):
    """Which diagnostics the bridge sends."""

    enabled: bool
    level: Level
    subsystems: list[str]


class AttachmentDict(TypedDict):
    """An image or a file of the prompt. `data` is base64, and `position` counts the text parts before it."""

    mediaType: str
    data: str
    filename: NotRequired[str]
    position: int


class CompactDict(TypedDict, total=False):
    """Asks for the conversation to be summarised, in place of a prompt."""

    instructions: str


class SharedStart(TypedDict):
    """The fields of `start` that all adapters have. Each subclasses it to add `prompt`, in its own form, and more."""

    type: Literal["start"]
    tools: NotRequired[list[ToolSpecDict]]
    model: NotRequired[str]
    permissionMode: NotRequired[PermissionMode]
    builtinToolFiltering: NotRequired[BuiltinFilteringDict]
    responseFormat: NotRequired[JsonObject]
    debug: NotRequired[DebugSettingsDict]
    rawEvents: NotRequired[bool]
    # These three are sent only to a bridge whose hello lists the matching `BridgeExtension`.
    attachments: NotRequired[list[AttachmentDict]]
    compact: NotRequired[CompactDict]
    turnNote: NotRequired[JsonObject]
    """Ours: the turn's note number 0, which has its `id`. The bridge logs it first, and a driver never sees it."""
    askAbout: NotRequired[list[str]]
    """The built-in tools whose every call needs an approval, whatever `permissionMode` is."""


class StartCommand(SharedStart):
    """Starts a turn. This much is checked before an adapter sees it."""

    prompt: str | list[Any]


class ToolResultCommand(TypedDict):
    """The result of a tool that the host ran. `toolResult` is the caller's own message part, if there was one."""

    type: Literal["tool-result"]
    toolCallId: str
    output: NotRequired[Any]
    isError: NotRequired[bool]
    toolResult: NotRequired[JsonObject]


class ApprovalResponseCommand(TypedDict):
    """Answers a `tool-approval-request`."""

    type: Literal["tool-approval-response"]
    approvalId: str
    approved: bool
    reason: NotRequired[str]


class UserMessageCommand(TypedDict):
    """Steers the running turn."""

    type: Literal["user-message"]
    text: str
    messageId: NotRequired[str]


class AbortCommand(TypedDict):
    """Asks for the running turn to end."""

    type: Literal["abort"]


class ResumeCommand(TypedDict):
    """Asks for the logged frames after `lastSeenEventId`, and then the live ones."""

    type: Literal["resume"]
    lastSeenEventId: int


class StatusCommand(TypedDict):
    """Ours: asks for a `bridge-status` with this `request` number."""

    type: Literal["status"]
    request: int


class FollowCommand(TypedDict):
    """Ours: as `resume`, but only for the turn `turnId`, and without taking it from its subscriber."""

    type: Literal["follow"]
    turnId: str
    lastSeenEventId: int


class ShutdownCommand(TypedDict):
    """Ends the bridge: `stop` saves the conversation and `destroy` discards it."""

    type: Literal["stop", "destroy"]


Command = (
    StartCommand
    | ToolResultCommand
    | ApprovalResponseCommand
    | UserMessageCommand
    | AbortCommand
    | ResumeCommand
    | HostNoteFrame
    | StatusCommand
    | FollowCommand
    | ShutdownCommand
)
"""Every command of the shared protocol, told apart by `type`."""
