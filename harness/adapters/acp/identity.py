"""The hashes that tie a saved state to the settings that made it. They equal upstream's, so states carry over."""

import hashlib
import re
from collections.abc import Callable
from typing import Any

from harness._util import codec
from harness._util.json_values import JsonObject, present
from harness.adapters.acp.settings import AcpSettings
from harness.sandbox.bootstrap import collation_key
from harness.sandbox.credentials import AIGateway
from harness.sandbox.mcp_credentials import without_secret_headers

_INDEX = re.compile("0|[1-9][0-9]{0,8}")
_HASHED = {
    "harness_id",
    "source",
    "executable",
    "args",
    "client_app",
    "client_capabilities",
    "authentication",
    "model_mapping",
    "permission_mode_mapping",
    "instruction_mapping",
    "output_schema_mapping",
    "mcp_servers",
}


def _utf16_order(key: str) -> bytes:
    return key.encode("utf-16-be", "surrogatepass")


def fingerprint(value: Any, order: Callable[[str], Any] = _utf16_order) -> str:
    """The SHA-256 of a value as JavaScript writes its JSON, with the keys of each object sorted by `order`."""
    return hashlib.sha256(codec.dumps(_as_javascript(value, order))).hexdigest()


def _as_javascript(value: Any, order: Callable[[str], Any]) -> Any:
    """JavaScript puts integer keys first whatever the order, and writes 1.0 as 1."""
    if isinstance(value, dict):
        indexes = sorted((key for key in value if _INDEX.fullmatch(key)), key=int)
        names = sorted((key for key in value if not _INDEX.fullmatch(key)), key=order)
        return {key: _as_javascript(value[key], order) for key in indexes + names}
    if isinstance(value, list):
        return [_as_javascript(item, order) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


class Identity:
    """A session's settings in their JSON shapes, and the hashes over them. A credential may change freely."""

    def __init__(self, settings: AcpSettings, ai_gateway: AIGateway | None) -> None:
        self.wire = settings.model_dump(exclude_none=True, include=_HASHED)
        self.builtin_tools = [
            {"toolName": name} | tool.model_dump(exclude_none=True, exclude={"description"})
            for name, tool in settings.builtin_tools.items()
        ]
        provider = _provider(settings, ai_gateway)
        self.authentication = present(
            digest=fingerprint({"authentication": self.wire.get("authentication"), "providerAuthentication": provider}),
            acpMethodId=settings.authentication.method_id if settings.authentication else None,
            providerKind="ai-gateway" if ai_gateway else "direct",
            providerMode=provider["mode"] if provider else None,
            gatewayCredentialSource=ai_gateway.key_variable if ai_gateway else None,
        )
        """How the agent logs in and reaches its model, with a digest of that."""
        self.implementation = fingerprint(self._implementation(settings, provider), collation_key)
        """The hash of which agent this is, and how it is started."""
        configuration = self._configuration(settings)
        self.upstream_configuration = fingerprint(configuration)
        """What upstream and earlier releases saved for `configuration`. It covers the secret headers too."""
        if servers := configuration["mcpServers"]:
            configuration["mcpServers"] = without_secret_headers(servers)
        self.configuration = fingerprint(configuration)
        """The hash of what the agent's session is opened with, apart from the secret headers of MCP servers."""

    def _implementation(self, settings: AcpSettings, provider: JsonObject | None) -> JsonObject:
        return {
            **self._pick("harnessId", "source", "executable", "args", "clientApp", "clientCapabilities"),
            **self._pick("modelMapping", "permissionModeMapping"),
            "acpVersion": settings.version,
            "providerAuthentication": provider,
            "environment": {
                "forwarded": sorted(set(settings.forward_env)),
                "credential": sorted(set(settings.credential_env or ())),
                "literal": {name: {"value": value} for name, value in settings.env.items()},
            },
        }

    def _configuration(self, settings: AcpSettings) -> JsonObject:
        return {
            **self._pick("modelMapping", "permissionModeMapping", "mcpServers"),
            **present(**self._pick("instructionMapping", "outputSchemaMapping")),
            "authenticationProfile": self.authentication,
            "builtinTools": self.builtin_tools,
            "sessionMeta": settings.session.meta if settings.session else None,
        }

    def _pick(self, *names: str) -> JsonObject:
        return {name: self.wire.get(name) for name in names}


def _provider(settings: AcpSettings, ai_gateway: AIGateway | None) -> JsonObject | None:
    """Whether the agent reaches its model directly or through the AI Gateway. None if it has no such choice."""
    if not settings.provider_authentication:
        return None
    mode = settings.auth if isinstance(settings.auth, str) else "auto"
    if not ai_gateway:
        return {"type": "direct", "mode": mode}
    return {
        "type": "ai-gateway",
        "mode": mode,
        "env": settings.provider_authentication.gateway.env,
        "credentialSource": ai_gateway.key_variable,
        "baseUrl": ai_gateway.base_url,
    }
