"""The secret headers of remote MCP servers, which enter a sandbox on the same terms as a model's key."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urljoin

from harness._util.models import validating
from harness._util.secret_values import secrets_in
from harness.errors import SettingsError
from harness.sandbox.contract import Sandbox
from harness.sandbox.credentials import (
    Environment,
    NotSwappableError,
    credential_transformation,
    new_placeholder,
    refusal,
    require_swapping,
)
from harness.sandbox.network.policy import RequestTransformation

Servers = dict[str, dict[str, Any]]
Placeholders = dict[str, dict[str, str]]
"""By the name of the server, then of the header."""


@dataclass(frozen=True, slots=True, repr=False)
class AdmittedServers:
    """What `admit_mcp_servers` decided."""

    servers: Servers
    """The definitions that the sandbox gets."""
    placeholders: Placeholders = field(default_factory=dict)
    """To be saved, since a running agent goes on sending them."""
    rules: list[RequestTransformation] = field(default_factory=list)
    """For `admit_credentials` to install."""


def admit_mcp_servers(
    sandbox: Sandbox, servers: Servers, *, saved: Placeholders | None, forward_credentials: bool
) -> AdmittedServers:
    """Decide what enters `sandbox` in place of each secret header. `saved` is from the state being resumed."""
    admitted = AdmittedServers(dict(servers))
    for name, server in servers.items():
        real = _secret_headers(name, server)
        if not real:
            continue
        known = (saved or {}).get(name, {})
        placeholders = {header: known.get(header) or new_placeholder() for header in real}
        try:
            require_swapping(sandbox)
            admitted.rules.append(_rule(name, server, placeholders, real))
        except NotSwappableError as error:
            if not forward_credentials:
                raise refusal(f"{', '.join(real)} for the MCP server {name!r}", str(error)) from None
        else:
            admitted.servers[name] = _with_headers(server, placeholders)
            admitted.placeholders[name] = placeholders
    return admitted


def without_secret_headers(servers: Servers) -> Servers:
    """The definitions with each secret header left empty."""
    blanked = dict(servers)
    for name, server in servers.items():
        if secret := _secret_headers(name, server):
            blanked[name] = _with_headers(server, dict.fromkeys(secret, ""))
    return blanked


def _rule(name: str, server: dict[str, Any], placeholders: Environment, real: Environment) -> RequestTransformation:
    """It covers the whole origin, as SSE posts to another path. The placeholders tell two servers there apart."""
    try:
        origin = urljoin(str(server.get("url")), "/")
        with validating("Its headers"):
            return credential_transformation(match_url=origin, match_headers=placeholders, transform_headers=real)
    except (SettingsError, ValueError) as error:
        raise SettingsError(f"The MCP server {name!r}: {error}") from None


def _secret_headers(name: str, server: dict[str, Any]) -> dict[str, str]:
    """Deep Agents has a map of headers, and ACP a list of names with values."""
    headers: Any = server.get("headers")
    if not any(secrets_in({"headers": headers})):
        return {}
    try:
        if isinstance(headers, Mapping):
            pairs = list(headers.items())
        else:
            pairs = [(one["name"], one["value"]) for one in headers]
        names = [header.lower() for header, _ in pairs]
    except (AttributeError, KeyError, TypeError):
        raise SettingsError(f"Each header of the MCP server {name!r} needs a name and a value") from None
    secret = {header: value for header, value in pairs if any(secrets_in({"headers": {header: value}}))}
    for header, value in secret.items():
        if not isinstance(value, str) or names.count(header.lower()) > 1:
            raise SettingsError(f"The header {header} of the MCP server {name!r} must be given once, as a string")
    return secret


def _with_headers(server: dict[str, Any], values: Environment) -> dict[str, Any]:
    headers = server["headers"]
    if isinstance(headers, Mapping):
        return server | {"headers": {**headers, **values}}
    return server | {"headers": [one | {"value": values.get(one["name"], one["value"])} for one in headers]}
