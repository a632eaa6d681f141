"""What enters the sandbox for an agent: its variables, its credentials or their placeholders, and its login files."""

import inspect
import logging
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from harness._util.codec import dumps_text
from harness._util.json_values import JsonObject, present
from harness._util.models import validating
from harness._util.user_functions import call_back
from harness.adapter import StartOptions
from harness.adapters.acp.bridge.ai_gateway import holds_key, resolve_variable, source_values
from harness.adapters.acp.bridge.launch import APP_VARIABLES, CONFIGURATION, SPAWN_EARLY, STARTUP_TIMEOUT
from harness.adapters.acp.model_urls import combined, filled, url_in, with_url
from harness.adapters.acp.settings import AcpSettings, HomeFile
from harness.errors import CapabilityUnsupportedError
from harness.sandbox.credentials import (
    DUMMY_KEY,
    GATEWAY_KEY_VARIABLES,
    AIGateway,
    Brokering,
    Environment,
    SandboxCredentials,
    admit_credentials,
    credential_source,
    find_gateway,
)
from harness.sandbox.model_urls import admit_model_url, is_local_model
from harness.sandbox.network.policy import RequestTransformation

logger = logging.getLogger("harness.acp")


class AgentEnvironment:
    """Works out one session's variables. Raises `SettingsError` if `auth` wants the AI Gateway and has no key."""

    def __init__(self, settings: AcpSettings, options: StartOptions) -> None:
        self._settings = settings
        self._options = options
        self.ai_gateway: AIGateway | None = None
        """Vercel's AI Gateway, if the agent reaches its model through it."""
        self._ai_gateway_env: Mapping[str, Any] = {}  # the expression for each variable that points the agent there
        self._ai_gateway_url = ""  # as the sandbox reaches it
        if settings.provider_authentication:
            self.ai_gateway = find_gateway(settings.auth)
            if self.ai_gateway:
                self._ai_gateway_env = settings.provider_authentication.gateway.env

        direct = _copied(os.environ, settings.forward_env) | settings.env
        direct |= _copied(credential_source(settings.auth), settings.credential_env or [])
        if options.model and settings.model_mapping and settings.model_mapping.type == "launch-env":
            direct[settings.model_mapping.path] = options.model
        secret_names = {*(settings.credential_env or ()), *GATEWAY_KEY_VARIABLES}
        self._plain: dict[str, str] = {}
        self._credentials: dict[str, str] = {}
        for name, value in direct.items():
            if name not in secret_names:
                self._plain[name] = value
            elif name not in self._ai_gateway_env:
                self._credentials[name] = value
        for name, expression in self._ai_gateway_env.items():
            if self.ai_gateway and holds_key(expression):
                self._credentials[name] = self.ai_gateway.key
        self._admitted = SandboxCredentials({})

    async def admit(
        self, saved_placeholders: Environment | None, other_rules: list[RequestTransformation]
    ) -> SandboxCredentials:
        """Decide what the sandbox gets for each credential, and install the rules that swap it back.

        Raises `CapabilityUnsupportedError` if a real credential would enter without consent.
        """
        if self.ai_gateway:
            url = await self._admit_url("AI_GATEWAY_BASE_URL", self.ai_gateway.base_url)
            self._ai_gateway_url = url or self.ai_gateway.base_url
        else:
            await self._admit_model_urls()
        self._admitted = await admit_credentials(
            self._options.sandbox,
            self._credentials,
            brokering=self._brokering(),
            forwarding=self._settings.credential_forwarding,
            environment=self._variables_with,
            saved=saved_placeholders,
            forward_credentials=self._options.forward_credentials,
            other_rules=other_rules,
        )
        return self._admitted

    def for_bridge(self) -> dict[str, str]:
        """The variables to launch the bridge with: its own, and the admitted ones that it passes to the agent."""
        settings = self._settings
        variables = dict(zip(APP_VARIABLES, (settings.client_app.name, settings.client_app.version), strict=True))
        variables[CONFIGURATION] = dumps_text(self._bridge_configuration())
        if "startup_timeout_ms" in settings.model_fields_set:
            variables[STARTUP_TIMEOUT] = str(settings.startup_timeout_ms)
        # With the other mappings, an agent reads its instructions as it starts, and they come with the first prompt.
        mapping = settings.instruction_mapping
        if settings.spawn_early and (not mapping or mapping.type == "session-meta"):
            variables[SPAWN_EARLY] = "1"
        return self._admitted.env | variables

    async def login_files(self) -> list[HomeFile]:
        """What `authentication_files` gives.

        Raises `SettingsError` for a faulty file, and `CapabilityUnsupportedError` for a real key without consent.
        """
        make_files = self._settings.authentication_files
        if not make_files:
            return []
        made = await call_back(
            make_files,
            env=self._variables_with(self._credentials),
            sandbox_env=self._admitted.env,
            credential_brokering_available=self._admitted.placeholders is not None,
        )
        with validating("authentication_files"):
            files = [HomeFile.model_validate(file) for file in made]
        for file in files:
            exposed = [name for name, secret in self._credentials.items() if secret and secret in file.content]
            if exposed and not self._options.forward_credentials:
                raise CapabilityUnsupportedError(
                    f"The real value of {exposed[0]} would enter the sandbox in {file.path}. "
                    "Take it from sandbox_env, or give the agent forward_credentials=True."
                )
        return files

    async def _admit_model_urls(self) -> None:
        """A URL is read from `auth` or the host, and never from `env`, which enters the sandbox as it is."""
        settings = self._settings
        in_auth = {} if isinstance(settings.auth, str) else settings.auth
        named = _copied(os.environ, settings.forward_env) | in_auth
        from_host = {
            name: value for name, value in credential_source(settings.auth).items() if name not in settings.env
        }
        given = from_host | named
        for place in settings.model_urls:
            variable = place.variable.partition(".")[0]
            url = await self._admit_url(place.variable, url_in(given, place.variable))
            # The host may have the variable for another program. Unless it is forwarded, only a local model counts.
            if not url or not (variable in named or is_local_model(url)):
                continue
            self._plain[variable] = with_url(given, place.variable, url)
            replacements = {"url": url}
            if place.key_variables:
                key = next((name for name in place.key_variables if name in self._credentials), place.key_variables[0])
                replacements["key_variable"] = key
                if is_local_model(url):
                    self._credentials.setdefault(key, DUMMY_KEY)
            if self._options.model:
                replacements["model"] = self._options.model.removeprefix(place.model_prefix)
            for name, value in filled(place.env, replacements).items():
                self._plain[name] = combined(self._plain.get(name), value, added_wins=variable in in_auth)

    async def _admit_url(self, variable: str, url: str | None) -> str | None:
        options = self._options
        return await admit_model_url(
            options.sandbox,
            variable,
            url,
            session_id=options.session_id,
            forward_credentials=options.forward_credentials,
        )

    def _bridge_configuration(self) -> JsonObject:
        settings = self._settings
        configuration: JsonObject = {}
        if settings.authentication:
            configuration["authentication"] = settings.authentication.to_wire()
        if self.ai_gateway:
            configuration["providerAuthentication"] = {"type": "ai-gateway", "env": self._ai_gateway_env}
            configuration["providerEnvironment"] = {}  # the expressions are resolved already
        elif settings.provider_authentication:
            configuration["providerAuthentication"] = {"type": "direct"}
        asking = settings.ask_user_questions
        return configuration | present(
            sessionMeta=settings.session.meta if settings.session else None,
            clientCapabilities=settings.client_capabilities,
            askUserQuestionsRequestMethod=asking.request_method if asking else None,
            hostToolMcpTransport=settings.host_tool_mcp_transport,
        )

    def _variables_with(self, credentials: Environment) -> dict[str, str]:
        """The agent's variables. An expression gets its credential inside, and not in its place (CX-01)."""
        env = self._plain | dict(credentials)
        if self.ai_gateway:
            app = self._settings.client_app
            for name, expression in self._ai_gateway_env.items():
                sources = source_values(credentials.get(name, ""), self._ai_gateway_url, app.name, app.version)
                env[name] = resolve_variable(expression, sources)
        return env

    def _brokering(self) -> Brokering | None:
        """The user's function, with `headers` filled in if it takes them."""
        brokering: Callable[..., Any] | None = self._settings.credential_brokering
        headers = self._options.headers
        if brokering:
            parameters = inspect.signature(brokering).parameters
            if "headers" in parameters or any(one.kind is one.VAR_KEYWORD for one in parameters.values()):
                return partial(brokering, headers=headers)
        if headers:
            logger.warning("An ACP agent gets `headers` only through a credential_brokering that takes them")
        return brokering


def _copied(source: Mapping[str, str], names: list[str]) -> dict[str, str]:
    return {name: source[name] for name in names if source.get(name)}
