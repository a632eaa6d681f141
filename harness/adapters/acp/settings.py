"""The settings of `ACP`. Every rule that needs no sandbox is checked here, at construction."""

import inspect
import posixpath
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import AfterValidator, Field, GetPydanticSchema, JsonValue, StrictBool, field_validator, model_validator
from pydantic_core.core_schema import callable_schema

from harness._util.json_values import JsonObject
from harness._util.models import Settings, validating
from harness.adapter import BuiltinTool
from harness.adapters.acp.bridge.ai_gateway import SOURCES, references
from harness.adapters.acp.bridge.correlation import SERVER_NAME
from harness.adapters.acp.callbacks import (
    AuthenticationFiles,
    BrokeringWithHeaders,
    FromNativeRequest,
    IsNativeToolCall,
    MatchesNativeRequest,
    ToNativeResponse,
)
from harness.adapters.acp.sources import AgentSource, Text, matching
from harness.bridge.host.settings import BridgeSettings
from harness.protocol.settings import PermissionMode
from harness.sandbox.credentials import Brokering, CredentialForwarding

KEBAB_CASE = r"[a-z0-9]+(?:-[a-z0-9]+)*"


def _inside_home(path: str) -> str:
    normal = posixpath.normpath(path)
    if normal == "." or path.startswith("/") or ".." in path.split("/") or {"\\", "\0"} & set(path):
        raise ValueError("must be a path below the agent's home, with no `..` and no backslash")
    return normal


def _safe_keys(path: list[str]) -> list[str]:
    if not path or {"", "__proto__", "constructor", "prototype"} & set(path):
        raise ValueError("must be one or more keys, none of them empty, __proto__, constructor or prototype")
    return path


def _known_sources(expression: JsonValue) -> JsonValue:
    for reference in references(expression):
        if reference["$source"] not in SOURCES:
            raise ValueError(f"$source must be one of {', '.join(SOURCES)}")
        for key, value in reference.items():
            if key not in ("$source", "prefix", "suffix", "ensureSuffix") or not isinstance(value, str):
                raise ValueError(
                    f"{key!r} cannot go with $source, which takes the strings prefix, suffix, ensureSuffix"
                )
    return expression


def _not_async(function: object) -> object:
    if inspect.iscoroutinefunction(function):
        raise ValueError("must not be async, as it is called while events are read")
    return function


F = TypeVar("F")
# A type checker sees the signature `F`. At run time, anything that can be called passes.
Callback = Annotated[F, GetPydanticSchema(lambda source, handler: callable_schema())]
SyncCallback = Annotated[Callback[F], AfterValidator(_not_async)]
HomePath = Annotated[str, AfterValidator(_inside_home)]
KeyPath = Annotated[list[str], AfterValidator(_safe_keys)]
Variable = Annotated[str, matching(r"[A-Za-z_]\w*", "the name of an environment variable")]
Argument = Annotated[str, matching(r"[^\0]*", "free of NUL characters")]


class ModelMapping(Settings):
    """How the model is chosen. `path` is the config option's id, `session/set_model`'s parameter, or a variable."""

    type: Literal["session-config-option", "session-model", "launch-env"]
    path: Text


class SessionMetaInstructions(Settings):
    """Instructions go under the keys `path` in the `_meta` of the session request."""

    type: Literal["session-meta"] = "session-meta"
    path: KeyPath


class LaunchEnvInstructions(Settings):
    """Instructions go under the keys `path` in the JSON that `variable` holds."""

    type: Literal["launch-env-json"] = "launch-env-json"
    variable: Variable
    path: KeyPath


class FileInstructions(Settings):
    """Instructions are added to the file `path` under the agent's home."""

    type: Literal["filesystem"] = "filesystem"
    path: HomePath


class OutputSchemaMapping(Settings):
    """The schema of structured output goes under the keys `path` in the `_meta` of the prompt."""

    type: Literal["session-prompt-meta"] = "session-prompt-meta"
    path: KeyPath


class AskMapping(Settings):
    """The names of the tools to ask about go, as a list, under the keys `path` in the session request's `_meta`."""

    type: Literal["session-meta"] = "session-meta"
    path: KeyPath


class SessionMode(Settings):
    """One of the agent's session modes, as the target of a permission mode."""

    type: Literal["session-mode"] = "session-mode"
    mode_id: str


class ConfigOption(Settings):
    """A value of one of the agent's config options, as the target of a permission mode."""

    type: Literal["session-config-option"] = "session-config-option"
    config_id: str
    value: str | StrictBool


class Authentication(Settings):
    """The `authenticate` request to send, and the client capabilities that its method needs."""

    method_id: Text
    meta: dict[str, JsonValue] | None = Field(default=None, repr=False)
    client_capabilities: dict[str, JsonValue] | None = None


class AIGatewayVariables(Settings):
    """The variables that point the agent at Vercel's AI Gateway, as the expressions of bridge/ai_gateway.py."""

    env: dict[Variable, Annotated[JsonValue, AfterValidator(_known_sources)]] = Field(repr=False)


class ProviderAuthentication(Settings):
    """How the agent reaches models through Vercel's AI Gateway."""

    gateway: AIGatewayVariables


class ClientApp(Settings):
    """The `clientInfo` that the agent is given."""

    name: Text
    version: Text


class SessionSettings(Settings):
    """`meta` is the `_meta` of the request that opens the session."""

    meta: dict[str, JsonValue] | None = Field(default=None, repr=False)


class ModelUrl(Settings):
    """Where a user gives the base URL of the agent's model. `ModelUrlDict` explains the fields."""

    variable: Text
    key_variables: list[Variable] = Field(default_factory=list)
    env: dict[Variable, JsonValue] = Field(default_factory=dict, repr=False)
    model_prefix: str = ""


class HomeFile(Settings):
    """A file that `authentication_files` wants written under the agent's home."""

    path: HomePath
    content: str = Field(repr=False)


class AskUserQuestions(Settings):
    """How to translate an agent's own way of asking the user. The functions take keywords, and must not block."""

    request_method: Text
    from_native_request: SyncCallback[FromNativeRequest]
    to_native_response: SyncCallback[ToNativeResponse]
    is_native_tool_call: SyncCallback[IsNativeToolCall] | None = None
    matches_native_request: SyncCallback[MatchesNativeRequest] | None = None


InstructionMapping = Annotated[
    SessionMetaInstructions | LaunchEnvInstructions | FileInstructions, Field(discriminator="type")
]
PermissionTarget = Annotated[SessionMode | ConfigOption, Field(discriminator="type")]


class AcpSettings(BridgeSettings):
    """The keywords of `ACP`, checked. Its docstring explains each, and keywords.py has their static types."""

    harness_id: Annotated[str, matching(KEBAB_CASE, "lower-case words joined by hyphens")]
    version: Literal["v1"] = "v1"
    source: AgentSource
    executable: Annotated[
        str, matching(r"[A-Za-z0-9][\w.-]*", "a command's bare name; to run a path, use `env` with the path in args")
    ]
    args: list[Argument] = Field(default_factory=list)
    spawn_early: bool = True

    env: dict[Variable, Argument] = Field(default_factory=dict, repr=False)
    forward_env: list[Variable] = Field(default_factory=list)
    credential_env: list[Variable] | None = None
    credential_brokering: Callback[Brokering | BrokeringWithHeaders] | None = None
    credential_forwarding: Callback[CredentialForwarding] | None = None
    auth: Literal["auto", "direct", "ai-gateway"] | dict[str, str] = Field(default="auto", repr=False)
    model_urls: list[ModelUrl] = Field(default_factory=list)
    provider_authentication: ProviderAuthentication | None = None
    authentication: Authentication | None = None
    authentication_files: Callback[AuthenticationFiles] | None = None

    client_capabilities: dict[str, JsonValue] | None = None
    # Fixed, as it is part of every saved state's identity (CX-09). These are the values that upstream's states have.
    client_app: ClientApp = ClientApp.model_construct(name="ai-sdk/harness-acp", version="1.0.38")
    session: SessionSettings | None = None
    model_mapping: ModelMapping | None = None
    instruction_mapping: InstructionMapping | None = None
    output_schema_mapping: OutputSchemaMapping | None = None
    permission_mode_mapping: dict[PermissionMode, PermissionTarget | None] | None = None
    ask_mapping: AskMapping | None = None

    builtin_tools: dict[str, BuiltinTool] = Field(default_factory=dict)
    mcp_servers: dict[str, dict[str, JsonValue]] | None = Field(default=None, repr=False)
    is_mcp_tool_call: SyncCallback[Callable[[JsonObject], bool]] | None = None
    host_tool_mcp_transport: Literal["stdio", "http"] | None = None
    ask_user_questions: AskUserQuestions | None = None
    skills_directory: HomePath = ".agents/skills"

    @field_validator("permission_mode_mapping")
    @classmethod
    def _has_every_mode(cls, mapping: dict[str, Any] | None) -> dict[str, Any] | None:
        if mapping is None:
            return None
        if missing := [mode for mode in get_args(PermissionMode) if mode not in mapping]:
            raise ValueError(f"lacks {', '.join(missing)}; give None for a mode that the agent does not have")
        return mapping

    @field_validator("mcp_servers")
    @classmethod
    def _can_be_served(cls, servers: dict[str, JsonObject] | None) -> dict[str, JsonObject] | None:
        for name, server in (servers or {}).items():
            if name == SERVER_NAME:
                raise ValueError(f"the name {SERVER_NAME} is reserved for the host's tools")
            if server.get("type") == "acp":
                raise ValueError(f"{name!r} is of type acp, which is not supported")
        return servers

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.credential_env is None) != (self.credential_brokering is None):
            raise ValueError("credential_env and credential_brokering must be given together")
        if self.auth == "ai-gateway" and not self.provider_authentication:
            raise ValueError("auth='ai-gateway' needs provider_authentication, to point the agent at the AI Gateway")
        names = Counter([*self.env, *set(self.forward_env), *set(self.credential_env or ())])
        if repeated := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"{', '.join(repeated)} may be in only one of env, forward_env and credential_env")
        return self


def parse_settings(**keywords: Any) -> AcpSettings:
    """Check the keywords of `ACP`. Raises `SettingsError`, which names each faulty one."""
    with validating("ACP"):
        return AcpSettings.model_validate(keywords)
