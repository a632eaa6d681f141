"""Which API a model speaks, where that is, and what proves the right to call it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

ModelApi = Literal["anthropic", "openai"]
OPENAI_PREFIX = "openai:"

PRELOAD_VARIABLE = "HARNESS_PRELOAD_API"
"""Names the API whose client is loaded before the first turn, if that is not Anthropic's."""
RENAMED = {"OPENAI_API_KEY": "HARNESS_OPENAI_API_KEY", "OPENAI_BASE_URL": "HARNESS_OPENAI_BASE_URL"}
"""The bridge gets these under names of its own, because a sandbox may have the usual ones for its commands."""

_CREDENTIAL_VARIABLES = ("AI_GATEWAY_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
VARIABLES = (
    *_CREDENTIAL_VARIABLES,
    *RENAMED.values(),
    "ANTHROPIC_BASE_URL",
    "AI_SDK_HARNESS_CLIENT_APP",
    PRELOAD_VARIABLE,
)


def api_of(model_name: str | None) -> ModelApi:
    """The API through which a model is called."""
    return "openai" if model_name and model_name.startswith(OPENAI_PREFIX) else "anthropic"


def client_module(api: ModelApi) -> str:
    """The name of the module that holds an API's chat model."""
    return f"{__package__}.{api}.chat_model"


@dataclass(frozen=True)
class ModelAccess:
    """Reads the APIs' addresses and credentials from the `VARIABLES` in `env`."""

    env: Mapping[str, str] = field(repr=False)

    @property
    def preloaded_api(self) -> ModelApi:
        """The API that the first turn is expected to use."""
        return "openai" if self.env.get(PRELOAD_VARIABLE) == "openai" else "anthropic"

    @property
    def through_gateway(self) -> bool:
        """Whether requests in Anthropic's API go to Vercel's AI Gateway."""
        return bool(self.env.get("AI_GATEWAY_API_KEY"))

    @property
    def has_openai(self) -> bool:
        """Whether OpenAI's API can be called. A server of the user's own needs no key."""
        return any(self.env.get(name) for name in RENAMED.values())

    def base_url(self, api: ModelApi) -> str:
        """The API's URL. By their clients' custom, OpenAI's ends in `/v1` and Anthropic's does not."""
        if api == "openai":
            return self.env.get(RENAMED["OPENAI_BASE_URL"]) or "https://api.openai.com/v1"
        return self.env.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"

    def credential_headers(self, api: ModelApi) -> dict[str, str]:
        """A header for each credential that there is for the API."""
        headers = {}
        if api == "anthropic" and (key := self.env.get("ANTHROPIC_API_KEY")):
            headers["x-api-key"] = key
        if token := self.env.get(RENAMED["OPENAI_API_KEY"] if api == "openai" else "ANTHROPIC_AUTH_TOKEN"):
            headers["Authorization"] = f"Bearer {token}"
        return headers

    def client_headers(self) -> dict[str, str]:
        """The headers that name our adapter to the AI Gateway. No other API gets them."""
        app = self.env.get("AI_SDK_HARNESS_CLIENT_APP")
        if app and self.through_gateway:
            return {"User-Agent": app, "x-client-app": app}
        return {}
