"""Where the model is, and what proves the right to call it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

_CREDENTIAL_VARIABLES = ("AI_GATEWAY_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
VARIABLES = (*_CREDENTIAL_VARIABLES, "ANTHROPIC_BASE_URL", "AI_SDK_HARNESS_CLIENT_APP")


@dataclass(frozen=True)
class ModelAccess:
    """Reads the model's address and credentials from the `VARIABLES` in `env`."""

    env: Mapping[str, str] = field(repr=False)

    @property
    def base_url(self) -> str:
        """The API's URL, without `/v1`."""
        return self.env.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"

    @property
    def through_gateway(self) -> bool:
        """Whether requests go to Vercel's AI Gateway."""
        return bool(self.env.get("AI_GATEWAY_API_KEY"))

    def credential_headers(self) -> dict[str, str]:
        """A header for each credential that there is."""
        headers = {}
        if key := self.env.get("ANTHROPIC_API_KEY"):
            headers["x-api-key"] = key
        if token := self.env.get("ANTHROPIC_AUTH_TOKEN"):
            headers["Authorization"] = f"Bearer {token}"
        return headers

    def client_headers(self) -> dict[str, str]:
        """The headers that name our adapter to the AI Gateway. No other API gets them."""
        app = self.env.get("AI_SDK_HARNESS_CLIENT_APP")
        if app and self.through_gateway:
            return {"User-Agent": app, "x-client-app": app}
        return {}
