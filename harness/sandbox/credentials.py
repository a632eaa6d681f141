"""How credentials reach a runtime: as placeholders that are swapped outside the sandbox, or by consent."""

import os
import secrets
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import urlsplit

from harness._util.user_functions import call_back
from harness.errors import CapabilityUnsupportedError, SettingsError
from harness.sandbox.contract import NetworkSandbox, Sandbox, Transformations
from harness.sandbox.network.policy import (
    EntryMatcher,
    Matcher,
    RequestMatch,
    RequestTransformation,
    Transform,
    parse_transformations,
)

Environment = Mapping[str, str]
Auth = str | Environment
"""`auto`, `ai-gateway`, an adapter's direct mode, or a map that stands in for the process environment."""

GATEWAY_KEY_VARIABLES = ("AI_GATEWAY_API_KEY", "VERCEL_OIDC_TOKEN")
DUMMY_KEY = "sk-scripted-dummy"
"""The key for a scripted model, or a local one that has none, since most clients insist on one. It is no secret."""


class CredentialForwarding(Protocol):
    """Rewrites a value on its way in. It gets the placeholder when brokering, and else the real credential."""

    def __call__(self, *, credential: str, environment_variable_name: str) -> str | Awaitable[str]:
        """The value to give the runtime in that variable, in place of `credential`."""


class Brokering(Protocol):
    """Gives the rules that turn what the sandbox holds back into the real credentials."""

    def __call__(self, *, env: Environment, sandbox_env: Environment) -> Transformations | Awaitable[Transformations]:
        """The rules, given the runtime's variables with real values (`env`) and with placeholders (`sandbox_env`)."""


@dataclass(frozen=True, slots=True)
class AIGateway:
    """Vercel's AI Gateway, as the user's settings lead to it.

    Attributes:
        key: The real key.
        key_variable: The variable that it came from.
        base_url: Where the gateway is.
    """

    key: str = field(repr=False)
    key_variable: str
    base_url: str


@dataclass(frozen=True, slots=True)
class SandboxCredentials:
    """What `admit_credentials` decided."""

    env: dict[str, str] = field(repr=False)
    """What the runtime's environment gets."""
    placeholders: dict[str, str] | None = field(default=None, repr=False)
    """To be saved as `sandboxCredentialEnvironment`. None without brokering, so no state holds a real value."""
    secret_values: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """The real credentials, and what was forwarded in their place."""


class NotSwappableError(CapabilityUnsupportedError):
    """Says why a placeholder would not be swapped."""


def credential_source(auth: Auth) -> Environment:
    """The variables in which `auth` says to look for credentials: its own map, or else this process's."""
    return os.environ if isinstance(auth, str) else auth


def find_gateway(auth: Auth) -> AIGateway | None:
    """The AI Gateway, if `auth` leads to it.

    Raises:
        SettingsError: `auth` is `ai-gateway`, and the environment has no key for it.
    """
    if isinstance(auth, str) and auth not in ("auto", "ai-gateway"):
        return None
    source = credential_source(auth)
    for name in GATEWAY_KEY_VARIABLES:
        if key := source.get(name):
            return AIGateway(key, name, source.get("AI_GATEWAY_BASE_URL") or "https://ai-gateway.vercel.sh")
    if auth == "ai-gateway":
        raise SettingsError(f"auth='ai-gateway' needs {' or '.join(GATEWAY_KEY_VARIABLES)} in the environment")
    return None


def credential_transformation(
    *, match_url: str, match_headers: Environment, transform_headers: Environment
) -> RequestTransformation:
    """A rule that swaps a placeholder for a real credential on its way out of the sandbox.

    Args:
        match_url: The rule covers requests to this URL and below it.
        match_headers: The headers that a request must carry, with the placeholder in them.
        transform_headers: The headers to set, with the real credential in them.

    Raises:
        NotSwappableError: The URL is plain HTTP.
        SettingsError: The URL is not valid.
    """
    url = urlsplit(match_url)
    if url.scheme not in ("http", "https") or not url.hostname:
        raise SettingsError("The base URL that a credential is meant for must start with https:// or http://")
    if url.scheme == "http":
        raise NotSwappableError(f"{url.hostname} is called over plain HTTP, where no header is swapped")
    try:
        port = url.port or 443
    except ValueError as error:
        raise SettingsError(f"The base URL for {url.hostname} is not valid: {error}") from None
    path = url.path.rstrip("/")
    headers = [EntryMatcher(key=Matcher(exact=key), value=Matcher(exact=value)) for key, value in match_headers.items()]
    return RequestTransformation(
        match=RequestMatch(
            host=url.hostname,
            port=port,
            path=Matcher(starts_with=path) if path else None,
            whole_segments=True if path else None,
            headers=headers or None,
        ),
        transform=Transform(headers=dict(transform_headers)),
    )


async def admit_credentials(
    sandbox: Sandbox,
    credentials: Environment,
    *,
    brokering: Brokering | None,
    forwarding: CredentialForwarding | None = None,
    environment: Callable[[Environment], dict[str, str]] = dict,
    saved: Environment | None = None,
    forward_credentials: bool = False,
    other_rules: Sequence[RequestTransformation] = (),
) -> SandboxCredentials:
    """Decide what enters a sandbox in place of some credentials, and install the rules that swap it back.

    Call it on every start, attaching included, because a sandbox's rules cannot be read back.

    Args:
        sandbox: The sandbox that the runtime runs in.
        credentials: The real values, by variable.
        brokering: Gives the rules for the swap. With None, the credentials can only be forwarded.
        forwarding: The user's function that rewrites each value on its way in.
        environment: Builds the runtime's variables from a set of credentials, real or not. With it, a placeholder
            can sit inside a longer value.
        saved: The placeholders of the state being resumed, which a running agent goes on sending.
        forward_credentials: Whether real values may enter where they cannot be swapped.
        other_rules: Rules to install in the same call, since Vercel takes a resumed sandbox's rules only all at once.
            They go first, since a brokered rule may claim a whole host.

    Raises:
        CapabilityUnsupportedError: A real value would enter the sandbox without `forward_credentials`.
    """
    real = {name: value for name, value in credentials.items() if value}
    obstacle = "the adapter has no credential_brokering"
    if real and brokering:
        try:
            network = require_swapping(sandbox)
            placeholders = await _placeholders(real, saved or {}, forwarding)
            sandbox_env = environment(placeholders)
            rules = await call_back(brokering, env=environment(real), sandbox_env=sandbox_env)
        except NotSwappableError as error:
            obstacle = str(error)
        else:
            await network.add_request_transformations([*other_rules, *parse_transformations(rules)])
            return SandboxCredentials(sandbox_env, placeholders, tuple(real.values()))

    forwarded = {name: await _forward(forwarding, name, value) for name, value in real.items()}
    keys = [value for value in real.values() if value != DUMMY_KEY]
    exposed = [name for name, value in forwarded.items() if any(key in value for key in keys)]
    if exposed and not forward_credentials:
        raise refusal(", ".join(exposed), obstacle)
    if other_rules:
        await require_swapping(sandbox).add_request_transformations(other_rules)
    return SandboxCredentials(environment(forwarded), None, (*real.values(), *forwarded.values()))


def require_swapping(sandbox: Sandbox) -> NetworkSandbox:
    """The same `sandbox`, if it can swap headers. Raises `NotSwappableError` if not."""
    if not (isinstance(sandbox, NetworkSandbox) and sandbox.transforms_requests):
        raise NotSwappableError("it cannot swap headers on outgoing requests")
    return sandbox


def refusal(credential: str, obstacle: str) -> CapabilityUnsupportedError:
    """The error for a `credential` that may not be forwarded, and that `obstacle` keeps from being swapped."""
    return CapabilityUnsupportedError(
        f"The real value of {credential} would enter the sandbox, because {obstacle}. "
        "To allow that, give the agent forward_credentials=True."
    )


def new_placeholder() -> str:
    """A random value to stand in for a credential."""
    return f"aisdkhc_{secrets.token_urlsafe(32)}"


async def _placeholders(
    names: Iterable[str], saved: Environment, forwarding: CredentialForwarding | None
) -> dict[str, str]:
    placeholders = {}
    for name in names:
        if saved.get(name):
            placeholders[name] = saved[name]
        else:
            placeholders[name] = await _forward(forwarding, name, new_placeholder())
    return placeholders


async def _forward(forwarding: CredentialForwarding | None, name: str, value: str) -> str:
    if forwarding is None:
        return value
    forwarded = await call_back(forwarding, credential=value, environment_variable_name=name)
    if not isinstance(forwarded, str):
        raise SettingsError(
            f"credential_forwarding must return a string; for {name} it gave {type(forwarded).__name__}"
        )
    return forwarded
