"""The routes to the model, and the variables that tell the bridge of them."""

from typing import NamedTuple, get_args

from harness.adapter import StartOptions
from harness.adapters.deepagents.bridge.model.access import PRELOAD_VARIABLE, RENAMED, ModelAccess, ModelApi, api_of
from harness.adapters.deepagents.settings import DeepAgentsSettings
from harness.errors import SettingsError
from harness.sandbox.credentials import (
    DUMMY_KEY,
    GATEWAY_KEY_VARIABLES,
    Auth,
    Environment,
    SandboxCredentials,
    admit_credentials,
    credential_source,
    credential_transformation,
    find_gateway,
)
from harness.sandbox.model_urls import admit_model_url, is_local_model
from harness.sandbox.network.policy import RequestTransformation

_ANTHROPIC_CREDENTIALS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_CREDENTIALS_OF = {"ANTHROPIC_BASE_URL": _ANTHROPIC_CREDENTIALS, "OPENAI_BASE_URL": ("OPENAI_API_KEY",)}


class ModelVariables(NamedTuple):
    """What `auth` gives, by the user's names for the variables. None is empty."""

    credentials: dict[str, str]
    urls: dict[str, str]


def model_variables(auth: Auth, *models: str | None) -> ModelVariables:
    """The credentials and URLs of a session whose agent and subagents have these `models`.

    A map gives all that it holds. The environment gives those of the APIs in use, as it may have keys for others.
    """
    source = credential_source(auth)
    apis = {api for model in models for api in _apis_of(auth, model)}
    credentials: dict[str, str] = {}
    urls: dict[str, str] = {}
    if "anthropic" in apis:
        if gateway := find_gateway(auth):
            credentials = {"AI_GATEWAY_API_KEY": gateway.key, "ANTHROPIC_API_KEY": gateway.key}
            # The client adds /v1/messages.
            urls = {"ANTHROPIC_BASE_URL": gateway.base_url.rstrip("/").removesuffix("/v1")}
        else:
            credentials = _given(source, *_ANTHROPIC_CREDENTIALS)
            urls = _given(source, "ANTHROPIC_BASE_URL")
    if "openai" in apis:
        credentials |= _given(source, "OPENAI_API_KEY")
        urls |= _given(source, "OPENAI_BASE_URL")
    return ModelVariables(credentials, urls)


def preload_variable(auth: Auth, model: str | None) -> dict[str, str]:
    """What makes a bridge load OpenAI's client in place of Anthropic's. With no `model`, `auth` decides."""
    source = credential_source(auth)
    if model:
        wanted = api_of(model) == "openai"
    elif _given(source, *_ANTHROPIC_CREDENTIALS, *GATEWAY_KEY_VARIABLES):
        wanted = auth == "openai"
    else:
        wanted = bool(_given(source, *RENAMED))
    return {PRELOAD_VARIABLE: "openai"} if wanted else {}


async def admit_model_credentials(
    settings: DeepAgentsSettings,
    options: StartOptions,
    saved: Environment | None,
    other_rules: list[RequestTransformation],
) -> SandboxCredentials:
    """Find the model's credentials and URL, and let them or their placeholders into the sandbox.

    `saved` has the placeholders of the state being resumed. `other_rules` are installed with the model's.
    Raises `SettingsError` if there is nothing for a subagent's model.
    """
    models = {subagent.name: subagent.model for subagent in settings.subagents or () if subagent.model}
    credentials, given_urls = model_variables(settings.auth, options.model, *models.values())
    urls = {}
    for variable, keys in _CREDENTIALS_OF.items():
        url = await admit_model_url(
            options.sandbox,
            variable,
            given_urls.get(variable),
            session_id=options.session_id,
            forward_credentials=options.forward_credentials,
        )
        if not url:
            continue
        urls[variable] = url
        if is_local_model(url) and not _given(credentials, *keys):
            credentials[keys[0]] = DUMMY_KEY
    _check_subagent_models(models, ModelAccess(_for_the_bridge(urls | credentials)))
    return await admit_credentials(
        options.sandbox,
        credentials,
        brokering=_rules,
        forwarding=settings.credential_forwarding,
        environment=lambda admitted: _for_the_bridge({**urls, **admitted}),
        saved=saved,
        forward_credentials=options.forward_credentials,
        other_rules=other_rules,
    )


def _check_subagent_models(models: dict[str, str], access: ModelAccess) -> None:
    for name, model in models.items():
        if api_of(model) == "openai":
            missing = "" if access.has_openai else "OPENAI_API_KEY or OPENAI_BASE_URL"
        else:
            missing = "" if access.credential_headers("anthropic") else " or ".join(_ANTHROPIC_CREDENTIALS)
        if missing:
            raise SettingsError(
                f"Subagent {name!r} has no credential for its model {model!r}. "
                f"Pass {missing} in `auth`, or set it on the host and leave `auth` at 'auto'."
            )


def _apis_of(auth: Auth, model: str | None) -> tuple[ModelApi, ...]:
    if not isinstance(auth, str):
        return get_args(ModelApi)
    if auth == "auto":
        return (api_of(model),)
    return ("openai",) if auth == "openai" else ("anthropic",)


def _given(source: Environment, *names: str) -> dict[str, str]:
    return {name: source[name] for name in names if source.get(name)}


def _for_the_bridge(variables: Environment) -> dict[str, str]:
    return {RENAMED.get(name, name): value for name, value in variables.items()}


def _rules(*, env: Environment, sandbox_env: Environment) -> list[RequestTransformation]:
    """One rule swaps all the headers of an API, because the first rule that matches claims a request."""
    real = ModelAccess(env)
    return [
        credential_transformation(
            match_url=real.base_url(api),
            match_headers=ModelAccess(sandbox_env).credential_headers(api),
            transform_headers=real.credential_headers(api),
        )
        for api in get_args(ModelApi)
        if real.credential_headers(api)
    ]
