"""Network policies and request transformations."""

from typing import Literal

from pydantic import Field

from harness.models import Settings


class NetworkPolicy(Settings):
    mode: Literal["allow-all", "deny-all", "custom"]
    allowed_hosts: list[str] | None = None
    allowed_cidrs: list[str] | None = Field(default=None, alias="allowedCIDRs")
    denied_cidrs: list[str] | None = Field(default=None, alias="deniedCIDRs")


class Matcher(Settings):
    exact: str | None = None
    starts_with: str | None = None
    regex: str | None = None


class EntryMatcher(Settings):
    key: Matcher | None = None
    value: Matcher | None = None


class RequestMatch(Settings):
    host: str
    path: Matcher | None = None
    method: list[str] | None = None
    query_string: list[EntryMatcher] | None = None
    headers: list[EntryMatcher] | None = None


class Transform(Settings):
    headers: dict[str, str] = Field(repr=False)


class RequestTransformation(Settings):
    match: RequestMatch
    transform: Transform
