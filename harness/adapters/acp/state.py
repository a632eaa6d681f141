"""The `data` of a saved session, apart from the bridge's coordinates."""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, GetPydanticSchema
from typing_extensions import override

from harness._util.json_values import JsonObject
from harness._util.models import WireModel, validating
from harness.adapter import StartOptions
from harness.adapters.acp.bridge.frames import (
    AcpStart,
    DeclaredTool,
    MetaTarget,
    ModelTarget,
    ModeTarget,
    OptionTarget,
    TextBlock,
)
from harness.adapters.acp.identity import Identity
from harness.errors import SessionStateError
from harness.protocol.frames import DebugSettingsDict, SharedStart, ToolSpecDict
from harness.protocol.settings import PermissionMode

T = TypeVar("T")
# A part of `start` that is saved as it was sent. It need only be an object, so that keys we do not know survive.
_AsSent = Annotated[T, GetPydanticSchema(lambda source, handler: handler(JsonObject))]
# What a new turn changes, and a state from before it therefore lacks.
_TURN_FIELDS = {
    "acp_session_id",
    "turn_start_config",
    "instructions_fingerprint",
    "mapped_instructions",
    "had_attachments",
}
_NULL_IS_EMPTY = BeforeValidator(lambda value: {} if value is None else value)


class TurnConfig(WireModel):
    """What a turn was started with: `turnStartConfig`, or `coldSession` without the turn's own parts."""

    version: Literal[1]
    configuration_fingerprint: str
    prompt: list[_AsSent[TextBlock]] | None = None
    tools: list[_AsSent[ToolSpecDict]]
    builtin_tools: list[_AsSent[DeclaredTool]]
    permission_mode: PermissionMode
    permission_mode_mapping: _AsSent[dict[str, ModeTarget | OptionTarget | None]] | None = None
    model: str | None = None
    model_mapping: _AsSent[ModelTarget] | None = None
    debug: _AsSent[DebugSettingsDict] | None = None
    response_format: JsonObject | None = None
    output_schema_mapping: _AsSent[MetaTarget] | None = None

    def between_turns(self) -> Self:
        """A copy without the parts that belong to one turn."""
        return self.model_copy(update=dict.fromkeys(("prompt", "debug", "model", "model_mapping")))

    def start_frame(self, shared: SharedStart) -> AcpStart:
        """The `start` for this turn. Where this has a value, it replaces the one in `shared`."""
        frame: AcpStart = {
            "type": "start",
            "prompt": self.prompt or [],
            "tools": self.tools,
            "builtinTools": self.builtin_tools,
            "permissionMode": self.permission_mode,
            "turnStartConfig": self.to_wire(),
        }
        if self.permission_mode_mapping is not None:
            frame["permissionModeMapping"] = self.permission_mode_mapping
        if self.model is not None:
            frame["model"] = self.model
        if self.model_mapping is not None:
            frame["modelMapping"] = self.model_mapping
        if self.debug is not None:
            frame["debug"] = self.debug
        if self.response_format is not None:
            frame["responseFormat"] = self.response_format
        if self.output_schema_mapping is not None:
            frame["outputSchemaMapping"] = self.output_schema_mapping
        return {**shared, **frame}

    def with_fingerprint_replaced(self, old: str, new: str) -> Self:
        """A copy with the fingerprint `new` if this has `old`, and else this itself."""
        if self.configuration_fingerprint != old:
            return self
        return self.model_copy(update={"configuration_fingerprint": new})

    def check_mode(self, permission_mode: PermissionMode) -> None:
        """Raise `SessionStateError` if this was saved under another permission mode."""
        if self.permission_mode != permission_mode:
            raise SessionStateError(
                f"The state was saved with permission_mode {self.permission_mode}, not {permission_mode}"
            )

    def check(self, identity: Identity, permission_mode: PermissionMode) -> None:
        """Raise `SessionStateError` if this was saved under another permission mode or configuration."""
        self.check_mode(permission_mode)
        if self.configuration_fingerprint not in (identity.configuration, identity.upstream_configuration):
            raise SessionStateError(
                "The state was saved with another configuration of the agent: session, builtin_tools, mcp_servers, "
                "instruction_mapping or output_schema_mapping differs"
            )


class AskedQuestion(WireModel):
    """An agent's question to the user, and the `askUserQuestions` call that was made of it."""

    native_request: Any = None
    call: JsonObject

    @property
    def call_id(self) -> str:
        """The id under which the consumer answers."""
        return str(self.call["toolCallId"])


class AcpState(WireModel):
    """All that the host remembers of an ACP session. It is kept up to date as the session goes on."""

    implementation_identity: str
    authentication_profile: JsonObject | None = None
    sandbox_credential_environment: dict[str, str] | None = Field(default=None, repr=False)
    acp_session_id: str | None = None
    turn_start_config: TurnConfig | None = None
    cold_session: TurnConfig | None = None
    recovery: dict[str, str] | None = None
    restoration: dict[str, str] | None = None
    initial_guidance_applied: bool = True
    instructions_fingerprint: str | None = None
    skills_directory: str | None = None

    # Upstream has none of these, and drops them.
    mapped_instructions: str | None = None
    """For a restored agent, which starts before any prompt brings them (CX-08)."""
    had_attachments: bool | None = None
    """Whether the latest prompt had more than the text in `turn_start_config`."""
    dynamic_tools: Annotated[dict[str, str], _NULL_IS_EMPTY] = Field(default_factory=dict)
    """The readable name of each undeclared call in the unfinished turn."""
    questions: Annotated[dict[str, AskedQuestion], _NULL_IS_EMPTY] = Field(default_factory=dict)
    """The unfinished turn's questions, by the id of the bridge's request."""

    @classmethod
    def for_session(cls, harness_id: str, identity: Identity, options: StartOptions) -> Self:
        """The saved state in `options`, or a new one. Raises `SessionStateError` if it is faulty or does not fit."""
        if options.saved is None:
            return cls(implementation_identity=identity.implementation, initial_guidance_applied=False)
        with validating(f"The saved {harness_id} state", SessionStateError):
            state = cls.model_validate(options.saved)
        state._check(identity)
        # An unfinished turn goes on in the mode that it began with.
        if state.acp_session_id and state.cold_session and not options.continuing:
            state.cold_session.check_mode(options.permission_mode)
        return state

    @property
    def latest_config(self) -> TurnConfig | None:
        """What the last turn was started with, as far as that is saved."""
        return self.turn_start_config or self.cold_session

    @override
    def to_wire(self) -> JsonObject:
        empty = {name for name in ("dynamic_tools", "questions") if not getattr(self, name)}
        return self.model_dump(exclude_none=True, exclude=empty)

    def note_placeholders(self, placeholders: dict[str, str] | None) -> None:
        """Remember what stands for each credential in the sandbox, which a running agent goes on sending."""
        self.sandbox_credential_environment = placeholders

    def replace_fingerprint(self, old: str, new: str) -> None:
        """Tie the saved configurations that have the fingerprint `old` to `new` instead."""
        if self.turn_start_config:
            self.turn_start_config = self.turn_start_config.with_fingerprint_replaced(old, new)
        if self.cold_session:
            self.cold_session = self.cold_session.with_fingerprint_replaced(old, new)

    def begin_turn(self, config: TurnConfig, instructions_fingerprint: str, mapped_instructions: str | None) -> None:
        """Remember a new turn and its instructions, and forget the calls and questions of the one before."""
        self.turn_start_config = config
        self.dynamic_tools = {}
        self.questions = {}
        self.initial_guidance_applied = True
        self.instructions_fingerprint = instructions_fingerprint
        self.mapped_instructions = mapped_instructions

    def note_attachments(self, count: int) -> None:
        """Remember whether the new turn has images or files. They are too large to save."""
        self.had_attachments = True if count else None

    def turn_data(self) -> JsonObject:
        """What `adopt_turn` needs of the latest turn."""
        return self.model_dump(include=_TURN_FIELDS, exclude_none=True)

    def adopt_turn(self, data: JsonObject) -> None:
        """Remember a turn that another host began. Raises `SessionStateError` if `data` is faulty."""
        with validating("The log of the latest turn", SessionStateError):
            later = AcpState.model_validate(data | {"implementationIdentity": self.implementation_identity})
        self.acp_session_id = later.acp_session_id or self.acp_session_id
        if later.turn_start_config and later.instructions_fingerprint:
            self.begin_turn(later.turn_start_config, later.instructions_fingerprint, later.mapped_instructions)
        self.had_attachments = later.had_attachments

    def forget_instructions(self) -> None:
        """Note that the next prompt starts a new agent, which has had no instructions."""
        self.initial_guidance_applied = False
        self.instructions_fingerprint = None

    def note_restoration(self, method: str | None) -> None:
        """Note that a new agent process has restored the session, by `method` if the bridge named it."""
        if method is not None:
            self.restoration = {"method": method}
        # The next prompt brings whatever instructions the new process was not started with (CX-08).
        if self.mapped_instructions is None:
            self.instructions_fingerprint = None

    def _check(self, identity: Identity) -> None:
        profile = self.authentication_profile
        if profile and profile.get("digest") != identity.authentication["digest"]:
            raise SessionStateError(
                "The state was saved with another authentication profile: auth, authentication, "
                "provider_authentication or the AI Gateway's key variable or URL differs"
            )
        if self.implementation_identity != identity.implementation:
            raise SessionStateError(
                "The state belongs to another implementation identity: the agent's source, executable, args, "
                "variables, client settings, model_mapping or permission_mode_mapping differ"
            )
