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
    return "response" if "response" in keys else "lost" if {"lostHeaders", "lost_headers"} & set(keys) else "transform"


Rule = Annotated[
    Annotated[RequestTransformation, Tag("transform")]
    | Annotated[DirectResponse, Tag("response")]
    | Annotated[LostTransformation, Tag("lost")],
    Discriminator(_kind),
]
RouteTable = dict[HostPattern, Annotated[str, AfterValidator(check_route_url)]]


class Changes(Settings):
    policy: NetworkPolicy | None = None
    tls_only: bool | None = None
    routes: RouteTable | None = None
    transformations: list[Rule] | None = None
    add_transformations: list[Rule] = Field(default_factory=list)
    host_environment: dict[str, str] | None = Field(default=None, repr=False)


class Rulebook(Settings):
    policy: NetworkPolicy = NetworkPolicy(mode="allow-all")
    tls_only: bool = False
    routes: RouteTable = Field(default_factory=dict)
    transformations: list[Rule] = Field(default_factory=list)

    @cached_property
    def access(self) -> NetworkAccess:
        return NetworkAccess(self.policy, tls_only=self.tls_only)

    def route(self, host: str) -> SplitResult | None:
        """An exact name wins over a pattern."""
        patterns = [pattern for pattern in self.routes if host_matches(pattern, host)]
        return urlsplit(self.routes[min(patterns, key=lambda pattern: "*" in pattern)]) if patterns else None

    def changed(self, changes: Changes) -> "Rulebook":
        fields = {
            name: getattr(self, name) if (value := getattr(changes, name)) is None else value
            for name in Rulebook.model_fields
        }
        rules = merged(fields["transformations"], changes.add_transformations, header_names)
        return Rulebook.model_validate(fields | {"transformations": rules})

    def without_secrets(self) -> dict[str, Any]:
        rules = [
            LostTransformation(match=rule.match, lost_headers=header_names(rule))
            if isinstance(rule, RequestTransformation)
            else rule
            for rule in self.transformations
        ]
        return self.model_copy(update={"transformations": rules}).to_wire()


def header_names(rule: Rule) -> list[str]:
    if isinstance(rule, RequestTransformation):
        return list(rule.transform.headers)
    return rule.lost_headers if isinstance(rule, LostTransformation) else []
