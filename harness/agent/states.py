"""Saved sessions and turns, in the AI SDK's JSON. `data` holds the bridge's token, so a state is a secret."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, SerializerFunctionWrapHandler, field_serializer, model_serializer, model_validator

from harness._util import codec
from harness._util.json_values import JsonObject
from harness._util.models import WireModel, validating
from harness.agent.parts import Content, Part, ToolCallPart
from harness.agent.serialization import WireDataclass, mend_strings
from harness.errors import LimitError, SessionStateError
from harness.protocol.events import Metadata
from harness.protocol.settings import ToolSpec
from harness.sandbox.skills import Skill

SPECIFICATION_VERSION = "harness-v1"
PROGRESS_VERSION = 1


class _SavedState(WireModel):
    @model_validator(mode="before")
    @classmethod
    def _refuse_mistyped_keys(cls, data: Any) -> Any:
        """Unknown keys are dropped, but one that nearly spells a missing key would lose that key's value."""
        if not isinstance(data, Mapping):
            return data
        unknown = data.keys() - cls.model_fields.keys()
        if not unknown:
            return data
        aliases = {field.alias or name: name for name, field in cls.model_fields.items()}
        missing = [alias for alias, name in aliases.items() if alias not in data and name not in data]
        for key in unknown - aliases.keys():
            if nearest := get_close_matches(str(key), missing, n=1, cutoff=0.85):
                raise ValueError(f"unknown key {key!r}; did you mean {nearest[0]!r}?")
        return data

    @model_serializer(mode="wrap")
    def _omit_unset(self, serialize: SerializerFunctionWrapHandler) -> JsonObject:
        """The AI SDK refuses null for an optional field (BR-16), and pydantic cannot write half a character."""
        return {key: mend_strings(value) for key, value in serialize(self).items() if value is not None}


class PendingApproval(_SavedState):
    """An approval request that waits for the caller. `input` is JSON text, and `custom` means a host tool."""

    approval_id: str
    tool_call_id: str
    tool_name: str
    input: str
    kind: Literal["builtin", "custom"]
    provider_executed: bool | None = None
    native_name: str | None = None


class CompletedResult(_SavedState):
    """A host tool's result. `tool_result` is the caller's message part, if the caller gave it."""

    output: Any = None
    is_error: bool | None = None
    tool_result: JsonObject | None = None


class PendingResult(_SavedState):
    """A host tool call that the runtime has not yet reported as done."""

    tool_call_id: str
    tool_name: str
    input: str
    provider_options: Metadata | None = None
    completed_result: CompletedResult | None = None


class TurnSettings(_SavedState):
    """The settings that a saved turn began with, and so goes on with."""

    model: str | None = None
    instructions: str | None = None
    skills: list[Skill] = Field(default_factory=list)
    tools: list[ToolSpec] = Field(default_factory=list)

    @field_serializer("skills", "tools")
    def _to_wire(self, items: list[WireModel]) -> list[JsonObject]:
        return [item.to_wire() for item in items]


@dataclass(slots=True)
class Progress(WireDataclass):
    """Our addition to a saved turn, which the AI SDK ignores: where exactly the stream was cut."""

    version: int = PROGRESS_VERSION
    parts: deque[Annotated[Part, Field(discriminator="type")]] = field(default_factory=deque)
    """Made, and not yet taken by the reader."""
    content: list[Annotated[Content, Field(discriminator="type")]] = field(default_factory=list)
    """What the reader has taken of the open step."""
    output_text: str = ""
    """The last step's text, if there is structured output: the cut may fall between that step and `finish`."""
    model_id: str | None = None
    warnings: list[JsonObject] = field(default_factory=list)
    step_open: bool = False
    needs_finish_step: bool = False
    blocks: dict[str, Literal["text", "reasoning"]] = field(default_factory=dict)
    halves: dict[str, int] = field(default_factory=dict)
    """The first half of a surrogate pair, by the block that it ended."""
    inputs: dict[str, dict[str, str]] = field(default_factory=dict)
    """Only read: a state may have the end of a call's streamed input under `held`, not yet shown."""
    calls: dict[str, ToolCallPart] = field(default_factory=dict)
    """The calls that have no result yet."""
    settled: set[str] = field(default_factory=set)
    """Calls that the host has dealt with. Events that repeat them are dropped."""
    calls_seen: int = 0
    calls_expected: int = 0
    caller_knows: bool = False
    """Whether a call has ended by listing what is pending."""
    ended: bool = False
    error_name: str | None = None
    raw_events: bool = False
    run_id: str | None = None
    """Tells this run of a turn from others, in which the runtime may use the same ids."""
    turn_id: str | None = None
    """The id that the turn has in the runtime's log."""
    last_note: int = 0
    """The number of the last note that the host made or replayed."""
    undecided: dict[str, JsonObject] = field(default_factory=dict)
    """The host calls and approval requests that a replay has passed, and that no host has acted on."""
    is_adopted: bool = False
    """Whether the turn was found in the log, by a session whose state was from before it."""

    @field_serializer("parts", "settled", mode="wrap")
    def _as_list(self, items: object, serialize: SerializerFunctionWrapHandler) -> list[Any]:
        return list(serialize(items))

    @model_validator(mode="before")
    @classmethod
    def _refuse_newer(cls, data: Any) -> Any:
        if isinstance(data, Mapping) and data.get("version") != PROGRESS_VERSION:
            raise ValueError(f"it has version {data.get('version')!r}; this release reads version {PROGRESS_VERSION}")
        return data


class _State(_SavedState):
    type: str
    harness_id: str
    specification_version: Literal["harness-v1"] = "harness-v1"
    data: JsonObject
    sandbox_incarnation: str | None = None
    durable: bool | None = None

    def __repr_args__(self) -> list[tuple[str, str]]:
        return [("harness_id", self.harness_id)]


class ContinueState(_State):
    """A saved, unfinished turn, from `Session.suspend_turn`. Pass it to `create_session` as `continue_from`.

    `model_dump_json()` gives the text to store. It holds the bridge's token, so keep it as a secret.

    Attributes:
        type: `continue-turn`.
        harness_id: The adapter that saved it.
        specification_version: `harness-v1`.
        data: What the adapter needs to find its runtime again.
        sandbox_incarnation: Which of the sandboxes that have had the session's id it belongs to. The AI SDK ignores it.
        durable: Whether its session has had a `checkpoint`. The AI SDK ignores it.
        pending_tool_approvals: The approval requests that wait for an answer.
        pending_tool_results: The host tool calls that the runtime has not reported as done.
        turn_settings: The settings that the turn began with.
        progress: Where exactly its stream was cut. The AI SDK ignores it.
    """

    type: Literal["continue-turn"] = "continue-turn"
    pending_tool_approvals: list[PendingApproval] | None = None
    pending_tool_results: list[PendingResult] | None = None
    turn_settings: TurnSettings | None = None
    progress: Progress | None = None


class ResumeState(_State):
    """A saved session, from `Session.checkpoint`, `detach` or `stop`. Pass it to `create_session` as `resume_from`.

    `model_dump_json()` gives the text to store. It may hold the bridge's token, so keep it as a secret.

    Attributes:
        type: `resume-session`.
        harness_id: The adapter that saved it.
        specification_version: `harness-v1`.
        data: What the adapter needs to find its runtime again.
        sandbox_incarnation: Which of the sandboxes that have had the session's id it belongs to. The AI SDK ignores it.
        durable: Whether its session has had a `checkpoint`. The AI SDK ignores it.
        continue_from: The unfinished turn, if there was one.
    """

    type: Literal["resume-session"] = "resume-session"
    continue_from: ContinueState | None = None


StateT = TypeVar("StateT", ResumeState, ContinueState)
StateJson = Mapping[str, Any] | str | bytes


def read_state(kind: type[StateT], given: object, harness_id: str, argument: str) -> StateT:
    """Return a private copy of a state, from the object, its JSON text or a dict. Raises `SessionStateError`."""
    fields = _fields_of(given, argument)
    expected = kind.model_fields["type"].default
    if fields.get("type") != expected:
        raise SessionStateError(f"{argument} takes a state of type {expected!r}, not {fields.get('type')!r}")
    version = fields.get("specificationVersion", fields.get("specification_version"))
    if version != SPECIFICATION_VERSION:
        message = f"{argument} has specificationVersion {version!r}; this release reads {SPECIFICATION_VERSION!r}"
        raise SessionStateError(message)
    if kind is ResumeState and ("pendingToolApprovals" in fields or "pendingToolResults" in fields):
        raise SessionStateError(f"{argument} lists pending tools at its top level; they belong in continueFrom")
    with validating(argument, SessionStateError):
        state = kind.model_validate(fields)
    _refuse_other_harness(state, harness_id, argument)
    if isinstance(state, ResumeState) and state.continue_from:
        _refuse_other_harness(state.continue_from, harness_id, argument)
    return state


def _fields_of(given: object, argument: str) -> Mapping[str, Any]:
    fields = given.model_dump(mode="json") if isinstance(given, _State) else given
    if isinstance(fields, str | bytes):
        try:
            data = fields.encode() if isinstance(fields, str) else fields
            fields = codec.loads(data.decode("utf-8-sig"))  # a file may start with a byte-order mark
        except (ValueError, LimitError) as error:
            raise SessionStateError(f"{argument} is not the JSON of a saved state: {error}") from None
    if not isinstance(fields, Mapping):
        raise SessionStateError(f"{argument} must be a saved state or its JSON, not a {type(fields).__name__}")
    return fields


def _refuse_other_harness(state: _State, harness_id: str, argument: str) -> None:
    if state.harness_id != harness_id:
        message = f"{argument} was saved by harness {state.harness_id!r}, but this agent uses {harness_id!r}"
        raise SessionStateError(message)
