"""What ACP adds to the bridge protocol: more fields of `start`, and three frames of its own.

Like `harness.protocol.frames`, this serves only the type checker, and the bridge imports it under `TYPE_CHECKING`.
"""

from typing import Any, Literal, NotRequired, TypedDict

from harness._util.json_values import JsonObject
from harness.protocol.frames import SharedStart


class TextBlock(TypedDict):
    """A part of a prompt, as ACP has it."""

    type: Literal["text"]
    text: str


class DeclaredTool(TypedDict):
    """One of the agent's own tools, with what identifies its calls."""

    toolName: str
    nativeName: NotRequired[str]
    title: NotRequired[str]
    toolUseKind: NotRequired[str]
    inputSchema: NotRequired[JsonObject]


class ModeTarget(TypedDict):
    """A permission mode that is one of the agent's session modes."""

    type: Literal["session-mode"]
    modeId: str


class OptionTarget(TypedDict):
    """A permission mode that is a value of one of the agent's config options."""

    type: Literal["session-config-option"]
    configId: str
    value: str | bool


class ModelTarget(TypedDict):
    """Where the model's name goes: a config option's id, or the parameter of `session/set_model`."""

    type: Literal["session-config-option", "session-model"]
    path: str


class MetaTarget(TypedDict):
    """The keys under which a value goes in the `_meta` of the session request, or of the prompt."""

    type: Literal["session-meta", "session-prompt-meta"]
    path: list[str]


class VariableTarget(TypedDict):
    """The keys under which instructions go in the JSON of one of the agent's variables."""

    type: Literal["launch-env-json"]
    variable: str
    path: list[str]


class RecoveryMode(TypedDict):
    """Asks a new bridge to bring a session back: only that (`cold-restore`), or to run its lost turn again too."""

    type: Literal["cold-restore", "lossy-rerun"]
    acpSessionId: str
    reason: NotRequired[str]


class AcpStart(SharedStart):
    """Starts a turn of an ACP agent."""

    prompt: str | list[TextBlock]
    builtinTools: NotRequired[list[DeclaredTool]]
    permissionModeMapping: NotRequired[dict[str, ModeTarget | OptionTarget | None]]
    modelMapping: NotRequired[ModelTarget]
    outputSchemaMapping: NotRequired[MetaTarget]
    instructionMapping: NotRequired[MetaTarget | VariableTarget]
    instructions: NotRequired[str]
    askMapping: NotRequired[MetaTarget]
    """Where the agent reads its own names of the tools in `askAbout`."""
    mcpServers: NotRequired[dict[str, JsonObject]]
    recoveryMode: NotRequired[RecoveryMode]
    turnStartConfig: NotRequired[JsonObject]
    """What the host saves of this turn. Our bridge does not read it."""
    restartAgent: NotRequired[bool]
    """Whether an agent that was spawned before this turn must be replaced."""


class CandidateFrame(TypedDict):
    """Describes the call of an undeclared tool, just before its `tool-call`.

    If the agent can ask questions, the host answers with a `tool-result` for `requestId`, which may suppress the call.
    """

    type: Literal["acp-tool-call-candidate"]
    requestId: str
    toolCall: JsonObject


class QuestionRequestFrame(TypedDict):
    """Passes on the agent's question to the user. The host answers with a `tool-result` for `requestId`."""

    type: Literal["acp-question-request"]
    requestId: str
    nativeRequest: Any
    nativeToolCall: NotRequired[JsonObject]


class QuestionResolvedFrame(TypedDict):
    """Says that the bridge has the answer to a question."""

    type: Literal["acp-question-resolved"]
    requestId: str
