"""Network policies: from the API's request shape to the gateway's rules, and from those to its response shape."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from harness._util.models import Settings, validating
from harness.sandbox.network.patterns import host_matches
from harness.sandbox.network.policy import DirectResponse, Headers, NetworkPolicy, Response
from mock_sandbox.gateway.rules import GatewaySettings, Rule, header_names
from mock_sandbox.vercel_api.errors import not_supported


class _ApiTransform(Settings):
    headers: Headers = Field(default_factory=dict, repr=False)


class _ApiRule(Settings):
    match: dict[str, Any] = Field(default_factory=dict, repr=False)
    transform: list[_ApiTransform] | None = None
    response: Response | None = None
    forward_url: str | None = Field(default=None, alias="forwardURL")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(action is not None for action in (self.transform, self.response, self.forward_url)) != 1:
            raise ValueError("a rule takes exactly one of transform, forwardURL and response")
        return self

    def action(self) -> dict[str, Any]:
        """What the rule does, in the gateway's shape."""
        if self.response:
            return {"response": self.response}
        headers: dict[str, str] = {}
        for transform in self.transform or ():
            headers.update(transform.headers)
        return {"transform": {"headers": headers}}


class _Subnets(Settings):
    allow: list[str] | None = None
    deny: list[str] | None = None


class ApiPolicy(Settings):
    """A network policy as a request gives it: a `mode`, or the allowed domains with their rules."""

    mode: Literal["allow-all", "deny-all"] | None = None
    allow: dict[str, list[_ApiRule]] = Field(default_factory=dict)
    subnets: _Subnets = _Subnets()

    @model_validator(mode="before")
    @classmethod
    def _from_a_list_of_domains(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(data.get("allow"), list):
            return {**data, "allow": {str(domain): [] for domain in data["allow"]}}
        return data

    def gateway_settings(self) -> GatewaySettings:
        """The same for the gateway. Raises `SettingsError` if it is invalid, and `ApiError` if it forwards."""
        lists = {"allowedHosts": list(self.allow), "allowedCIDRs": self.subnets.allow, "deniedCIDRs": self.subnets.deny}
        policy = {"mode": self.mode or "custom", **lists}
        with validating("networkPolicy"):
            return GatewaySettings.model_validate({"policy": policy, "transformations": list(self._rules())})

    def _rules(self) -> Iterator[dict[str, Any]]:
        for domain, rules in self.allow.items():
            for rule in rules:
                if rule.forward_url is not None:
                    raise not_supported("Forwarding rules (forwardURL)")
                yield {"match": {**rule.match, "host": domain}, **rule.action()}


def gateway_changes(network: GatewaySettings, only_hosts: Sequence[str] | None) -> dict[str, Any]:
    """The update that makes a gateway enforce `network` within `only_hosts`, the server's own limit."""
    policy = network.policy
    allowed = policy.allowed_hosts or ()
    tls_only = policy.mode == "custom" and "*" not in allowed
    if only_hosts is not None:
        named = [host for host in allowed if _matches_any(only_hosts, host)]
        hosts = [*named, *(host for host in only_hosts if network.access.listing(host))]
        policy = NetworkPolicy(mode="custom", allowed_hosts=hosts, denied_cidrs=policy.denied_cidrs)
    rules = [rule.to_wire() for rule in network.transformations]
    return {"policy": policy.to_wire(), "tlsOnly": tls_only, "transformations": rules}


def _matches_any(patterns: Sequence[str], host: str) -> bool:
    return any(host_matches(pattern, host) for pattern in patterns)


def policy_view(network: GatewaySettings) -> dict[str, Any]:
    """The `networkPolicy` of a response. It names the headers that are set, and never their values."""
    policy = network.policy
    if policy.mode != "custom":
        return {"mode": policy.mode}
    lists = {
        "allowedDomains": policy.allowed_hosts,
        "allowedCIDRs": policy.allowed_cidrs,
        "deniedCIDRs": policy.denied_cidrs,
        "injectionRules": [_summary(rule) for rule in network.transformations if not isinstance(rule, DirectResponse)],
        "responseRules": [_summary(rule) for rule in network.transformations if isinstance(rule, DirectResponse)],
    }
    return {"mode": "custom", **{name: entries for name, entries in lists.items() if entries}}


def _summary(rule: Rule) -> dict[str, Any]:
    match = rule.match.to_wire()
    summary = {"domain": match.pop("host")}
    if match:
        summary |= {"match": match, "matchDimensions": list(match)}
    if isinstance(rule, DirectResponse):
        return {**summary, "statusCode": rule.response.status_code}
    return {**summary, "headerNames": header_names(rule)}
