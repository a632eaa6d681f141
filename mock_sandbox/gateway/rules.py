"""Everything that one sandbox's gateway has been told, and the part of it that may be stored."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any
from urllib.parse import SplitResult, urlsplit

from pydantic import AfterValidator, Discriminator, Field, Tag

from harness._util.models import Settings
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
RouteTable = dict[HostPattern, Annotated[str, AfterValidator(check_route_url)]]


class GatewayChanges(Settings):
    """An update of a gateway. A field that is None stays as it is."""

    policy: NetworkPolicy | None = None
    tls_only: bool | None = None
    routes: RouteTable | None = None
    transformations: list[Rule] | None = None
    add_transformations: list[Rule] = Field(default_factory=list)
    host_environment: dict[str, str] | None = Field(default=None, repr=False)


class GatewaySettings(Settings):
    """The policy, routes and header rules of one gateway."""

    policy: NetworkPolicy = NetworkPolicy(mode="allow-all")
    tls_only: bool = False
    routes: RouteTable = Field(default_factory=dict)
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

    def changed(self, changes: GatewayChanges) -> "GatewaySettings":
        """A copy with the changes applied."""
        fields = {}
        for name in GatewaySettings.model_fields:
            given = getattr(changes, name)
            fields[name] = getattr(self, name) if given is None else given
        rules = merged(fields["transformations"], changes.add_transformations, header_names)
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
