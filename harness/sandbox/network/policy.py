"""Network policies, the rules that act on a sandbox's requests, and the record of what they did."""

import re
from collections.abc import Iterable, Mapping
from ipaddress import ip_network
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from harness._util.models import Settings, WireModel, validating
from harness.errors import SettingsError
from harness.sandbox.network.patterns import check_host_pattern, compile_regex

_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_NOT_IN_A_HEADER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
_FRAMING_HEADERS = ("connection", "content-length", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade")


def _check_range(text: str) -> str:
    ip_network(text, strict=False)
    return text


def _check_headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not _TOKEN.fullmatch(name):
            # The name is not quoted, since the likely mistake is a whole "name: secret" line.
            raise ValueError("a header name may hold only letters, digits and marks such as '-'")
        if name.lower() in _FRAMING_HEADERS:
            raise ValueError(f"{name} frames the message and cannot be set")
        if _NOT_IN_A_HEADER.search(value):
            raise ValueError(f"the value of {name} holds a line break or another control character")
    return headers


HostPattern = Annotated[str, AfterValidator(check_host_pattern)]
AddressRange = Annotated[str, AfterValidator(_check_range)]
Headers = Annotated[dict[str, str], AfterValidator(_check_headers)]


class NetworkPolicy(Settings):
    """What a sandbox may reach.

    Attributes:
        mode: `allow-all`, `deny-all`, or `custom`, which takes the lists.
        allowed_hosts: Names and patterns, such as `example.com` and `*.example.com`.
        allowed_cidrs: Address ranges that may be reached under any name.
        denied_cidrs: Address ranges that may never be reached. They win over both other lists.
    """

    mode: Literal["allow-all", "deny-all", "custom"]
    allowed_hosts: list[HostPattern] | None = None
    allowed_cidrs: list[AddressRange] | None = Field(default=None, alias="allowedCIDRs")
    denied_cidrs: list[AddressRange] | None = Field(default=None, alias="deniedCIDRs")

    @model_validator(mode="after")
    def _check_lists(self) -> Self:
        if self.mode != "custom" and (self.allowed_hosts or self.allowed_cidrs or self.denied_cidrs):
            raise ValueError(f"mode {self.mode!r} takes no lists; use mode 'custom', where the host '*' allows all")
        if self.mode == "custom" and self.allowed_hosts is None and self.allowed_cidrs is None:
            raise ValueError("mode 'custom' needs allowed_hosts or allowed_cidrs")
        return self


class Matcher(Settings):
    """A test of one string. It takes exactly one of its fields; `regex` is searched for, in RE2's syntax."""

    exact: str | None = None
    starts_with: str | None = None
    regex: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(part is not None for part in (self.exact, self.starts_with, self.regex)) != 1:
            raise ValueError("a matcher takes exactly one of exact, starts_with and regex")
        if self.regex is not None:
            compile_regex(self.regex)
        return self


class EntryMatcher(Settings):
    """A test that some header or query parameter must pass. A side that is left out matches anything."""

    key: Matcher | None = None
    value: Matcher | None = None


class RequestMatch(Settings):
    """The requests that a rule covers: those to `host` that pass every other test that is given."""

    host: HostPattern
    port: int | None = Field(default=None, ge=1, le=65535)
    path: Matcher | None = None
    whole_segments: bool | None = None
    """Makes `path.starts_with` end at a segment: `/v1` then covers `/v1` and `/v1/x`, and not `/v1x`."""
    method: list[str] | None = None
    query_string: list[EntryMatcher] | None = None
    headers: list[EntryMatcher] | None = Field(default=None, repr=False)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.whole_segments and (self.path is None or self.path.starts_with is None):
            raise ValueError("whole_segments needs a path with starts_with")
        return self


class Transform(Settings):
    """The headers to set on a request, in place of any of the same names."""

    headers: Headers = Field(repr=False)


class RequestTransformation(Settings):
    """A rule that sets headers on the HTTPS requests that it matches, outside the sandbox."""

    match: RequestMatch
    transform: Transform


class Response(Settings):
    """The answer that a `DirectResponse` gives."""

    status_code: int = Field(ge=200, le=599)
    headers: Headers | None = Field(default=None, repr=False)
    body: str | None = Field(default=None, repr=False)
    content_type: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_headers({"content-type": self.content_type or ""})
        if self.body and self.content_type is None:
            raise ValueError("a body needs a contentType")
        if self.body and self.status_code in (204, 205, 304):
            raise ValueError(f"status {self.status_code} cannot have a body")
        return self


class DirectResponse(Settings):
    """A rule that answers a request itself, so that the host is never called."""

    match: RequestMatch
    response: Response


class EgressRecord(WireModel):
    """One connection, or one request where the gateway reads HTTP. It never holds a header value or a query."""

    time: float
    host: str
    port: int | None = None
    """None for a DNS question."""
    verdict: Literal["allowed", "denied", "rewritten"]
    rule: str | None = None
    """What decided: a policy mode, a host pattern or an address range."""
    method: str | None = None
    path: str | None = None
    status: int | None = None
    header_names: list[str] | None = None
    """The headers that were set."""
    routed: bool = False
    reason: str | None = None
    """Why it was denied, or why it failed."""


def parse_policy(policy: str | NetworkPolicy | Mapping[str, Any]) -> NetworkPolicy:
    """Check a policy. A string is a mode that needs no lists. Raises `SettingsError`."""
    with validating("Network policy"):
        return NetworkPolicy.model_validate({"mode": policy} if isinstance(policy, str) else policy)


def parse_transformations(rules: Iterable[RequestTransformation | Mapping[str, Any]]) -> list[RequestTransformation]:
    """Check a list of rules. Raises `SettingsError`, with the faulty rule's place in the list."""
    if isinstance(rules, Mapping | RequestTransformation):
        raise SettingsError("Request transformations must be given as a list")
    parsed = []
    for index, rule in enumerate(rules):
        with validating(f"Request transformation {index}"):
            parsed.append(RequestTransformation.model_validate(rule))
    return parsed
