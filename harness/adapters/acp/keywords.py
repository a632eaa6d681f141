"""The keywords of `ACP`, for editors and type checkers.

Nothing here is checked at run time: the models in settings.py do that. Each `...Dict` is the dictionary that a user
writes for the model of the same name, and a test fails when the two differ.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NotRequired, TypedDict

from harness._util.json_values import JsonObject
from harness.adapter import BuiltinTool
from harness.adapters.acp.callbacks import (
    AuthenticationFiles,
    BrokeringWithHeaders,
    FromNativeRequest,
    IsNativeToolCall,
    MatchesNativeRequest,
    ToNativeResponse,
)
from harness.bridge.host.settings import BridgeKeywords
from harness.protocol.settings import ToolUseKind
from harness.sandbox.credentials import Brokering, CredentialForwarding

# Not `Sequence[str]`, which a single string would pass for.
Strings = list[str] | tuple[str, ...]


class NpmSimpleDict(TypedDict):
    """An npm package, at an exact version or else the latest."""

    type: Literal["npm-simple"]
    package_name: str
    package_version: NotRequired[str | None]


class NpmLockedDict(TypedDict):
    """A pnpm project, given as the texts of its files."""

    type: Literal["npm-locked"]
    package_json: str
    pnpm_lock_yaml: str
    pnpm_workspace_yaml: NotRequired[str | None]


class InstallCommandDict(TypedDict):
    """A bash script that puts the executable in `~/.local/bin`."""

    type: Literal["install-command"]
    command: str


class PythonPackageDict(TypedDict):
    """A Python package, at an exact version or else the latest, with any further `requirements`."""

    type: Literal["python-package"]
    package_name: str
    package_version: NotRequired[str | None]
    requirements: NotRequired[Strings | None]


class PreinstalledDict(TypedDict):
    """An executable that is on the sandbox's `PATH` already."""

    type: Literal["preinstalled"]


class HostProgramDict(TypedDict):
    """A program on this machine, which a local sandbox shows through read-only mounts."""

    type: Literal["host"]
    program: str
    mounts: NotRequired[list[str]]
    path: NotRequired[list[str]]
    directory: NotRequired[str | None]


SourceDict = NpmSimpleDict | NpmLockedDict | InstallCommandDict | PythonPackageDict | PreinstalledDict | HostProgramDict


class ModelMappingDict(TypedDict):
    """How the model is chosen. `path` is the config option's id, `session/set_model`'s parameter, or a variable."""

    type: Literal["session-config-option", "session-model", "launch-env"]
    path: str


class SessionMetaInstructionsDict(TypedDict):
    """Instructions go under the keys `path` in the `_meta` of the session request."""

    type: Literal["session-meta"]
    path: Strings


class LaunchEnvInstructionsDict(TypedDict):
    """Instructions go under the keys `path` in the JSON that `variable` holds."""

    type: Literal["launch-env-json"]
    variable: str
    path: Strings


class FileInstructionsDict(TypedDict):
    """Instructions are added to the file `path` under the agent's home."""

    type: Literal["filesystem"]
    path: str


class OutputSchemaMappingDict(TypedDict):
    """The schema of structured output goes under the keys `path` in the `_meta` of the prompt."""

    type: NotRequired[Literal["session-prompt-meta"]]
    path: Strings


class AskMappingDict(TypedDict):
    """The names of the tools to ask about go, as a list, under the keys `path` in the session request's `_meta`."""

    type: NotRequired[Literal["session-meta"]]
    path: Strings


class SessionModeDict(TypedDict):
    """One of the agent's session modes."""

    type: Literal["session-mode"]
    mode_id: str


class ConfigOptionDict(TypedDict):
    """A value of one of the agent's config options."""

    type: Literal["session-config-option"]
    config_id: str
    value: str | bool


PermissionModeMappingDict = TypedDict(
    "PermissionModeMappingDict",
    {
        "allow-reads": SessionModeDict | ConfigOptionDict | None,
        "allow-edits": SessionModeDict | ConfigOptionDict | None,
        "allow-all": SessionModeDict | ConfigOptionDict | None,
    },
)
"""The agent's own mode for each permission mode, or None where it has none."""


class AuthenticationDict(TypedDict):
    """The `authenticate` request to send, and the client capabilities that its method needs."""

    method_id: str
    meta: NotRequired[Mapping[str, Any] | None]
    client_capabilities: NotRequired[Mapping[str, Any] | None]


class AIGatewayVariablesDict(TypedDict):
    """The variables that point the agent at Vercel's AI Gateway. A value may hold `{"$source": ...}` references."""

    env: Mapping[str, Any]


class ProviderAuthenticationDict(TypedDict):
    """How the agent reaches models through Vercel's AI Gateway."""

    gateway: AIGatewayVariablesDict


class ClientAppDict(TypedDict):
    """The `clientInfo` that the agent is given."""

    name: str
    version: str


class SessionSettingsDict(TypedDict, total=False):
    """`meta` is the `_meta` of the request that opens the session."""

    meta: Mapping[str, Any] | None


class ModelUrlDict(TypedDict):
    """Where a user gives the base URL of the agent's model.

    Attributes:
        variable: A variable of `auth` or the host, or a dotted path into its JSON.
        key_variables: The credentials for that URL. If a local model has none, the first gets a dummy.
        env: Variables to add when the URL is given, with `{url}`, `{model}` and `{key_variable}` filled in.
        model_prefix: What the agent puts before the name of a model at that URL.
    """

    variable: str
    key_variables: NotRequired[Strings]
    env: NotRequired[Mapping[str, Any]]
    model_prefix: NotRequired[str]


class BuiltinToolDict(TypedDict, total=False):
    """What identifies the calls of one of the agent's own tools."""

    native_name: str | None
    title: str | None
    description: str | None
    tool_use_kind: ToolUseKind | None
    input_schema: Mapping[str, Any] | None


class AskUserQuestionsDict(TypedDict):
    """How to translate the agent's own way of asking the user. `request_method` is the JSON-RPC method it calls."""

    request_method: str
    from_native_request: FromNativeRequest
    to_native_response: ToNativeResponse
    is_native_tool_call: NotRequired[IsNativeToolCall | None]
    matches_native_request: NotRequired[MatchesNativeRequest | None]


class _OptionalKeywords(BridgeKeywords, total=False):
    version: Literal["v1"]
    args: Strings
    spawn_early: bool

    env: Mapping[str, str]
    forward_env: Strings
    credential_env: Strings | None
    credential_brokering: Brokering | BrokeringWithHeaders | None
    credential_forwarding: CredentialForwarding | None
    auth: Literal["auto", "direct", "ai-gateway"] | Mapping[str, str]
    model_urls: list[ModelUrlDict] | tuple[ModelUrlDict, ...]
    provider_authentication: ProviderAuthenticationDict | None
    authentication: AuthenticationDict | None
    authentication_files: AuthenticationFiles | None

    client_capabilities: Mapping[str, Any] | None
    client_app: ClientAppDict
    session: SessionSettingsDict | None
    model_mapping: ModelMappingDict | None
    instruction_mapping: SessionMetaInstructionsDict | LaunchEnvInstructionsDict | FileInstructionsDict | None
    output_schema_mapping: OutputSchemaMappingDict | None
    permission_mode_mapping: PermissionModeMappingDict | None
    ask_mapping: AskMappingDict | None

    builtin_tools: Mapping[str, BuiltinToolDict | BuiltinTool]
    mcp_servers: Mapping[str, Mapping[str, Any]] | None
    is_mcp_tool_call: Callable[[JsonObject], bool] | None
    host_tool_mcp_transport: Literal["stdio", "http"] | None
    ask_user_questions: AskUserQuestionsDict | None
    skills_directory: str


class AcpKeywords(_OptionalKeywords):
    """The keywords of `ACP`, whose docstring explains each."""

    harness_id: str
    source: SourceDict
    executable: str


class AcpOverrides(_OptionalKeywords, total=False):
    """The keywords of `ACP` with none required, for changing what a profile says."""

    harness_id: str
    source: SourceDict
    executable: str
