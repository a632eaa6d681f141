"""Where the model is, and what proves the right to call it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

CREDENTIAL_VARIABLES = ("AI_GATEWAY_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
VARIABLES = (*CREDENTIAL_VARIABLES, "ANTHROPIC_BASE_URL", "AI_SDK_HARNESS_CLIENT_APP")


@dataclass(frozen=True)
class ModelAccess:
    env: Mapping[str, str] = field(repr=False)

    @property
    def base_url(self) -> str:
        return self.env.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"

    @property
    def through_gateway(self) -> bool:
        return bool(self.env.get("AI_GATEWAY_API_KEY"))

    def credential_headers(self) -> dict[str, str]:
        headers = {}
        if key := self.env.get("ANTHROPIC_API_KEY"):
            headers["x-api-key"] = key
        if token := self.env.get("ANTHROPIC_AUTH_TOKEN"):
            headers["Authorization"] = f"Bearer {token}"
        return headers

    def client_headers(self) -> dict[str, str]:
        app = self.env.get("AI_SDK_HARNESS_CLIENT_APP")
        return {"User-Agent": app, "x-client-app": app} if app and self.through_gateway else {}
