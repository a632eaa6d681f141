"""Network policies: from the API's request shape to the gateway's rules, and from those to its response shape."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from harness._util.models import Settings, validating
from harness.sandbox.network.patterns import host_matches
from harness.sandbox.network.policy import DirectResponse, Headers, NetworkPolicy, Response
from mock_sandbox.gateway.rules import Rule, Rulebook, header_names
from mock_sandbox.vercel_api.errors import not_supported


class _Transform(Settings):
    headers: Headers = Field(default_factory=dict, repr=False)


class _Rule(Settings):
    match: dict[str, Any] = Field(default_factory=dict, repr=False)
    transform: list[_Transform] | None = None
    response: Response | None = None
    forward_url: str | None = Field(default=None, alias="forwardURL")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(action is not None for action in (self.transform, self.response, self.forward_url)) != 1:
            raise ValueError("a rule takes exactly one of transform, forwardURL and response")
        return self


class _Subnets(Settings):
    allow: list[str] | None = None
    deny: list[str] | None = None


class ApiPolicy(Settings):
    mode: Literal["allow-all", "deny-all"] | None = None
    allow: dict[str, list[_Rule]] = Field(default_factory=dict)
    subnets: _Subnets = _Subnets()

    @model_validator(mode="before")
    @classmethod
    def _from_a_list_of_domains(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(data.get("allow"), list):
            return {**data, "allow": {str(domain): [] for domain in data["allow"]}}
        return data

    def rulebook(self) -> Rulebook:
        lists = {"allowedHosts": list(self.allow), "allowedCIDRs": self.subnets.allow, "deniedCIDRs": self.subnets.deny}
        policy = {"mode": self.mode or "custom", **lists}
        with validating("networkPolicy"):
            return Rulebook.model_validate({"policy": policy, "transformations": list(self._rules())})

    def _rules(self) -> Iterator[dict[str, Any]]:
        for domain, rules in self.allow.items():
            for rule in rules:
                if rule.forward_url is not None:
                    raise not_supported("Forwarding rules (forwardURL)")
                headers = {name: value for one in rule.transform or () for name, value in one.headers.items()}
                action = {"response": rule.response} if rule.response else {"transform": {"headers": headers}}
                yield {"match": {**rule.match, "host": domain}, **action}


def gateway_changes(book: Rulebook, only_hosts: Sequence[str] | None) -> dict[str, Any]:
    """`only_hosts` is the server's own limit, which no sandbox's policy can widen."""
    policy, tls_only = book.policy, book.policy.mode == "custom" and "*" not in (book.policy.allowed_hosts or ())
    if only_hosts is not None:
        named = [host for host in policy.allowed_hosts or () if any(host_matches(p, host) for p in only_hosts)]
        hosts = [*named, *(host for host in only_hosts if book.access.listing(host))]
        policy = NetworkPolicy(mode="custom", allowed_hosts=hosts, denied_cidrs=policy.denied_cidrs)
    rules = [rule.to_wire() for rule in book.transformations]
    return {"policy": policy.to_wire(), "tlsOnly": tls_only, "transformations": rules}


def read_back(book: Rulebook) -> dict[str, Any]:
    """It names the headers that are set, and never their values."""
    policy = book.policy
    if policy.mode != "custom":
        return {"mode": policy.mode}
    lists = {
        "allowedDomains": policy.allowed_hosts,
        "allowedCIDRs": policy.allowed_cidrs,
        "deniedCIDRs": policy.denied_cidrs,
        "injectionRules": [_summary(rule) for rule in book.transformations if not isinstance(rule, DirectResponse)],
        "responseRules": [_summary(rule) for rule in book.transformations if isinstance(rule, DirectResponse)],
    }
    return {"mode": "custom", **{name: entries for name, entries in lists.items() if entries}}


def _summary(rule: Rule) -> dict[str, Any]:
    match = rule.match.to_wire()
    summary = {"domain": match.pop("host"), **({"match": match, "matchDimensions": list(match)} if match else {})}
    if isinstance(rule, DirectResponse):
        return {**summary, "statusCode": rule.response.status_code}
    return {**summary, "headerNames": header_names(rule)}
