"""The `data` of a saved session, apart from the bridge's coordinates."""

from typing import Any, Literal

from pydantic import Field

from harness._util.models import WireModel
from harness.adapters.acp.identity import Identity
from harness.errors import SessionStateError
from harness.protocol.settings import PermissionMode
from harness.sandbox.mcp_credentials import Placeholders


class TurnConfig(WireModel):
    """What a turn was started with: `turnStartConfig`, or `coldSession` without the turn's own parts."""

    version: Literal[1]
    configuration_fingerprint: str
    prompt: list[dict[str, Any]] | None = None
    tools: list[dict[str, Any]]
    builtin_tools: list[dict[str, Any]]
    permission_mode: PermissionMode
    permission_mode_mapping: dict[str, Any] | None = None
    model: str | None = None
    model_mapping: dict[str, Any] | None = None
    debug: dict[str, Any] | None = None
    response_format: dict[str, Any] | None = None
    output_schema_mapping: dict[str, Any] | None = None

    def between_turns(self) -> "TurnConfig":
        return self.model_copy(update=dict.fromkeys(("prompt", "debug", "model", "model_mapping")))

    def check_mode(self, permission_mode: PermissionMode) -> None:
        if self.permission_mode != permission_mode:
            raise SessionStateError(
                f"The state was saved with permission_mode {self.permission_mode}, not {permission_mode}"
            )

    def check(self, identity: Identity, permission_mode: PermissionMode) -> None:
        self.check_mode(permission_mode)
        if self.configuration_fingerprint not in (identity.configuration, identity.upstream_configuration):
            raise SessionStateError(
                "The state was saved with another configuration of the agent: session, builtin_tools, mcp_servers, "
                "instruction_mapping or output_schema_mapping differs"
            )


class AskedQuestion(WireModel):
    native_request: Any = None
    call: dict[str, Any]


class AcpState(WireModel):
    implementation_identity: str
    authentication_profile: dict[str, Any] | None = None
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
    mcp_placeholders: Placeholders | None = Field(default=None, repr=False)
    mapped_instructions: str | None = None
    """For a restored agent, which starts before any prompt brings them (CX-08)."""
    dynamic_tools: dict[str, str] | None = None
    """The readable name of each undeclared call in the unfinished turn."""
    questions: dict[str, AskedQuestion] | None = None
    """The unfinished turn's questions, by the id of the bridge's request."""

    def check(self, identity: Identity) -> None:
        if (
            self.authentication_profile
            and self.authentication_profile.get("digest") != identity.authentication["digest"]
        ):
            raise SessionStateError(
                "The state was saved with another authentication profile: auth, authentication, "
                "provider_authentication or the gateway's key variable or URL differs"
            )
        if self.implementation_identity != identity.implementation:
            raise SessionStateError(
                "The state belongs to another implementation identity: the agent's source, executable, args, "
                "variables, client settings, model_mapping or permission_mode_mapping differ"
            )
