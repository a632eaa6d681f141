"""Everything that one sandbox's gateway has been told, and the part of it that may be stored."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any
from urllib.parse import SplitResult, urlsplit

from pydantic import AfterValidator, Discriminator, Field, Tag

from harness._util.models import Settings
from harness.errors import SettingsError
from harness.sandbox.network.access import NetworkAccess
from harness.sandbox.network.patterns import host_matches
from harness.sandbox.network.policy import (
    DirectResponse,
    HostPattern,
    NetworkPolicy,
    RequestMatch,
    RequestTransformation,
)
from harness.sandbox.network.rules import merged
from mock_sandbox.gateway.routes import check_route_url


class LostTransformation(Settings):
    """What is stored of a transformation. A request that it claims fails loudly, and does not go out unswapped."""

    match: RequestMatch
    lost_headers: list[str]


def _kind(rule: Any) -> str:
    keys = rule if isinstance(rule, Mapping) else getattr(rule, "model_fields_set", ())
    if "response" in keys:
        return "response"
    if "lostHeaders" in keys or "lost_headers" in keys:
        return "lost"
    return "transform"


Rule = Annotated[
    Annotated[RequestTransformation, Tag("transform")]
    | Annotated[DirectResponse, Tag("response")]
    | Annotated[LostTransformation, Tag("lost")],
    Discriminator(_kind),
]
RouteUrl = Annotated[str, AfterValidator(check_route_url)]
RouteTable = dict[HostPattern, RouteUrl]


class GatewayChanges(Settings):
    """An update of a gateway. A field that is None stays as it is."""

    policy: NetworkPolicy | None = None
    tls_only: bool | None = None
    routes: RouteTable | None = None
    model_routes: dict[HostPattern, RouteUrl | None] | None = None
    """These are added to the others. A name with None loses its route."""
    transformations: list[Rule] | None = None
    add_transformations: list[Rule] = Field(default_factory=list)
    host_environment: dict[str, str] | None = Field(default=None, repr=False)


class GatewaySettings(Settings):
    """The policy, routes and header rules of one gateway."""

    policy: NetworkPolicy = NetworkPolicy(mode="allow-all")
    tls_only: bool = False
    routes: RouteTable = Field(default_factory=dict)
    model_routes: RouteTable | None = None
    transformations: list[Rule] = Field(default_factory=list)

    @cached_property
    def access(self) -> NetworkAccess:
        """The policy, in the form that judges names and addresses."""
        return NetworkAccess(self.policy, tls_only=self.tls_only)

    def route(self, host: str) -> SplitResult | None:
        """The URL that a host is routed to, if any. An exact name wins over a pattern."""
        patterns = [pattern for pattern in self.routes if host_matches(pattern, host)]
        if not patterns:
            return None
        best = min(patterns, key=lambda pattern: "*" in pattern)
        return urlsplit(self.routes[best])

    def model_route(self, host: str) -> SplitResult | None:
        """The base URL of the model that a host stands for, if any."""
        url = (self.model_routes or {}).get(host)
        return urlsplit(url) if url else None

    def changed(self, changes: GatewayChanges) -> "GatewaySettings":
        """A copy with the changes applied. Raises `SettingsError` for a model route under `deny-all`."""
        fields = {}
        for name in GatewaySettings.model_fields:
            given = getattr(changes, name)
            fields[name] = getattr(self, name) if given is None else given
        before, asked = self.model_routes or {}, changes.model_routes or {}
        wanted = next(filter(None, asked.values()), None)
        if wanted and fields["policy"].mode == "deny-all":
            raise SettingsError(
                f"The sandbox cannot call the model at {wanted}, because its network policy is deny-all. "
                "With network='routes-only' it reaches the model and nothing else."
            )
        fields["model_routes"] = {name: url for name, url in (before | asked).items() if url} or None
        # A key that was meant for one server must not follow the name to another.
        moved = {name for name, url in asked.items() if url != before.get(name)}
        kept = [rule for rule in fields["transformations"] if rule.match.host not in moved]
        rules = merged(kept, changes.add_transformations, header_names)
        return GatewaySettings.model_validate(fields | {"transformations": rules})

    def without_secrets(self) -> dict[str, Any]:
        """The JSON to store, in which each transformation has lost its header values."""
        rules = [
            LostTransformation(match=rule.match, lost_headers=header_names(rule))
            if isinstance(rule, RequestTransformation)
            else rule
            for rule in self.transformations
        ]
        return self.model_copy(update={"transformations": rules}).to_wire()


def header_names(rule: Rule) -> list[str]:
    """The headers that a rule sets, or would set had its values not been lost."""
    if isinstance(rule, RequestTransformation):
        return list(rule.transform.headers)
    return rule.lost_headers if isinstance(rule, LostTransformation) else []
