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


def fingerprint(value: Any, order: Callable[[str], Any] = lambda key: key.encode("utf-16-be", "surrogatepass")) -> str:
    return hashlib.sha256(codec.dumps(_as_javascript(value, order))).hexdigest()


def _as_javascript(value: Any, order: Callable[[str], Any]) -> Any:
    """JavaScript puts integer keys first whatever the order, and writes 1.0 as 1."""
    if isinstance(value, dict):
        keys = sorted(value, key=lambda key: (0, int(key)) if _INDEX.fullmatch(key) else (1, order(key)))
        return {key: _as_javascript(value[key], order) for key in keys}
    if isinstance(value, list):
        return [_as_javascript(item, order) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


class Identity:
    """A session's settings in their JSON shapes, and the hashes over them. A credential may change freely."""

    def __init__(self, settings: AcpSettings, gateway: AIGateway | None) -> None:
        self.wire = wire = settings.model_dump(exclude_none=True, include=_HASHED)
        self.builtin_tools = [
            {"toolName": name} | tool.model_dump(exclude_none=True, exclude={"description"})
            for name, tool in settings.builtin_tools.items()
        ]
        route = _route(settings, gateway)
        self.authentication = present(
            digest=fingerprint({"authentication": wire.get("authentication"), "providerAuthentication": route}),
            acpMethodId=settings.authentication and settings.authentication.method_id,
            providerKind="ai-gateway" if gateway else "direct",
            providerMode=route and route["mode"],
            gatewayCredentialSource=gateway and gateway.key_variable,
        )
        environment = {
            "forwarded": sorted(set(settings.forward_env)),
            "credential": sorted(set(settings.credential_env or ())),
            "literal": {name: {"value": value} for name, value in settings.env.items()},
        }
        implementation = self._pick("harnessId", "source", "executable", "args", "clientApp", "clientCapabilities")
        implementation |= self._pick("modelMapping", "permissionModeMapping")
        implementation |= {"acpVersion": settings.version, "environment": environment, "providerAuthentication": route}
        self.implementation = fingerprint(implementation, collation_key)
        configuration = (
            self._pick("modelMapping", "permissionModeMapping", "mcpServers")
            | present(**self._pick("instructionMapping", "outputSchemaMapping"))
            | {"authenticationProfile": self.authentication, "builtinTools": self.builtin_tools}
            | {"sessionMeta": settings.session and settings.session.meta}
        )
        servers = wire.get("mcpServers")
        self.configuration = fingerprint(configuration | {"mcpServers": servers and without_secret_headers(servers)})
        self.upstream_configuration = fingerprint(configuration)
        """What upstream and earlier releases saved, which covers the secret headers of MCP servers too."""

    def _pick(self, *names: str) -> JsonObject:
        return {name: self.wire.get(name) for name in names}


_HASHED = {
    *("harness_id", "source", "executable", "args", "client_app", "client_capabilities", "authentication"),
    *("model_mapping", "permission_mode_mapping", "instruction_mapping", "output_schema_mapping", "mcp_servers"),
}


def _route(settings: AcpSettings, gateway: AIGateway | None) -> JsonObject | None:
    if not settings.provider_authentication:
        return None
    mode = settings.auth if isinstance(settings.auth, str) else "auto"
    if not gateway:
        return {"type": "direct", "mode": mode}
    return {
        "type": "ai-gateway",
        "mode": mode,
        "env": settings.provider_authentication.gateway.env,
        "credentialSource": gateway.key_variable,
        "baseUrl": gateway.base_url,
    }
