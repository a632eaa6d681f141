"""What enters the sandbox for an agent: its variables, its credentials or their placeholders, and its login files."""

import inspect
import logging
import os
from collections.abc import Mapping
from functools import partial

from harness._util.asyncs import resolved
from harness._util.codec import dumps_text
from harness._util.json_values import present
from harness._util.models import validating
from harness.adapter import StartOptions
from harness.adapters.acp.bridge.ai_gateway import KEY_SOURCES, references, resolve_variable, template_sources
from harness.adapters.acp.bridge.launch import APP_VARIABLES, CONFIGURATION, SPAWN_EARLY, STARTUP_TIMEOUT
from harness.adapters.acp.settings import AcpSettings, HomeFile
from harness.errors import CapabilityUnsupportedError
from harness.sandbox.credentials import (
    GATEWAY_KEY_VARIABLES,
    Brokering,
    Environment,
    SandboxCredentials,
    admit_credentials,
    credential_source,
    find_gateway,
)
from harness.sandbox.network.policy import RequestTransformation

logger = logging.getLogger("harness.acp")


class AgentEnvironment:
    def __init__(self, settings: AcpSettings, options: StartOptions) -> None:
        self._settings, self._options = settings, options
        profile = settings.provider_authentication
        self.gateway = find_gateway(settings.auth) if profile else None
        self.placeholders: dict[str, str] | None = None
        self._templates = profile.gateway.env if profile and self.gateway else {}
        direct = _copied(os.environ, settings.forward_env) | settings.env
        direct |= _copied(credential_source(settings.auth), settings.credential_env or [])
        secret = {*(settings.credential_env or ()), *GATEWAY_KEY_VARIABLES}
        self._plain = {name: value for name, value in direct.items() if name not in secret}
        self._credentials = {name: direct[name] for name in direct if name in secret and name not in self._templates}
        for name, template in self._templates.items():
            if self.gateway and any(reference["$source"] in KEY_SOURCES for reference in references(template)):
                self._credentials[name] = self.gateway.key
        self._admitted: dict[str, str] = {}

    async def admit(
        self, saved_placeholders: Environment | None, other_rules: list[RequestTransformation]
    ) -> SandboxCredentials:
        admitted = await admit_credentials(
            self._options.sandbox,
            self._credentials,
            brokering=self._brokering(),
            forwarding=self._settings.credential_forwarding,
            environment=self._with,
            saved=saved_placeholders,
            forward_credentials=self._options.forward_credentials,
            other_rules=other_rules,
        )
        self._admitted, self.placeholders = admitted.env, admitted.placeholders
        return admitted

    def for_bridge(self) -> dict[str, str]:
        settings = self._settings
        provider = {"type": "ai-gateway", "env": self._templates} if self.gateway else {"type": "direct"}
        configuration = present(
            authentication=settings.authentication and settings.authentication.to_wire(),
            providerAuthentication=settings.provider_authentication and provider,
            providerEnvironment={} if self.gateway else None,  # the templates are resolved already
            sessionMeta=settings.session and settings.session.meta,
            clientCapabilities=settings.client_capabilities,
            askUserQuestionsRequestMethod=settings.ask_user_questions and settings.ask_user_questions.request_method,
            hostToolMcpTransport=settings.host_tool_mcp_transport,
        )
        variables = dict(zip(APP_VARIABLES, (settings.client_app.name, settings.client_app.version), strict=True))
        variables[CONFIGURATION] = dumps_text(configuration)
        if "startup_timeout_ms" in settings.model_fields_set:
            variables[STARTUP_TIMEOUT] = str(settings.startup_timeout_ms)
        # With the other mappings, an agent reads its instructions as it starts, and they come with the first prompt.
        mapping = settings.instruction_mapping
        if settings.spawn_early and (not mapping or mapping.type == "session-meta"):
            variables[SPAWN_EARLY] = "1"
        return self._admitted | variables

    async def login_files(self) -> list[HomeFile]:
        if not (make := self._settings.authentication_files):
            return []
        brokered = self.placeholders is not None
        made = make(
            env=self._with(self._credentials), sandbox_env=self._admitted, credential_brokering_available=brokered
        )
        with validating("authentication_files"):
            files = [HomeFile.model_validate(file) for file in await resolved(made)]
        for file in files:
            exposed = [name for name, secret in self._credentials.items() if secret and secret in file.content]
            if exposed and not self._options.forward_credentials:
                raise CapabilityUnsupportedError(
                    f"The real value of {exposed[0]} would enter the sandbox in {file.path}. "
                    "Take it from sandbox_env, or give the agent forward_credentials=True."
                )
        return files

    def _with(self, credentials: Environment) -> dict[str, str]:
        """The agent's variables. A template gets its credential inside, and not in its place (CX-01)."""
        env, app = self._plain | dict(credentials), self._settings.client_app
        if self.gateway:
            for name, template in self._templates.items():
                sources = template_sources(credentials.get(name, ""), self.gateway.base_url, app.name, app.version)
                env[name] = resolve_variable(template, sources)
        return env

    def _brokering(self) -> Brokering | None:
        brokering, headers = self._settings.credential_brokering, self._options.headers
        if brokering:
            parameters = inspect.signature(brokering).parameters
            if "headers" in parameters or any(one.kind is one.VAR_KEYWORD for one in parameters.values()):
                return partial(brokering, headers=headers)
        if headers:
            logger.warning("An ACP agent gets `headers` only through a credential_brokering that takes them")
        return brokering


def _copied(source: Mapping[str, str], names: list[str]) -> dict[str, str]:
    return {name: source[name] for name in names if source.get(name)}
