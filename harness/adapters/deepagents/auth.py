"""The route to the model, and the variables that tell the bridge of it."""

from harness.adapter import StartOptions
from harness.adapters.deepagents.bridge.model.access import ModelAccess
from harness.adapters.deepagents.settings import DeepAgentsSettings
from harness.sandbox.credentials import (
    Environment,
    SandboxCredentials,
    admit_credentials,
    credential_source,
    credential_transformation,
    find_gateway,
)
from harness.sandbox.network.policy import RequestTransformation


async def admit_model_credentials(
    settings: DeepAgentsSettings,
    options: StartOptions,
    saved: Environment | None,
    other_rules: list[RequestTransformation],
) -> SandboxCredentials:
    """Find the model's credentials and URL, and let them or their placeholders into the sandbox.

    `saved` has the placeholders of the state being resumed. `other_rules` are installed with the model's.
    """
    base_url: str | None
    if gateway := find_gateway(settings.auth):
        credentials = {"AI_GATEWAY_API_KEY": gateway.key, "ANTHROPIC_API_KEY": gateway.key}
        # The client adds /v1/messages.
        base_url = gateway.base_url.rstrip("/").removesuffix("/v1")
    else:
        source = credential_source(settings.auth)
        credentials = {name: source.get(name, "") for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")}
        base_url = source.get("ANTHROPIC_BASE_URL")
    url_variable = {"ANTHROPIC_BASE_URL": base_url} if base_url else {}
    return await admit_credentials(
        options.sandbox,
        credentials,
        brokering=_rules,
        forwarding=settings.credential_forwarding,
        environment=lambda admitted: url_variable | dict(admitted),
        saved=saved,
        forward_credentials=options.forward_credentials,
        other_rules=other_rules,
    )


def _rules(*, env: Environment, sandbox_env: Environment) -> list[RequestTransformation]:
    """One rule swaps all the headers, because the first rule that matches claims a request."""
    real = ModelAccess(env)
    return [
        credential_transformation(
            match_url=real.base_url,
            match_headers=ModelAccess(sandbox_env).credential_headers(),
            transform_headers=real.credential_headers(),
        )
    ]
