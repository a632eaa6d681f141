"""Our policy and transformations as the one policy that Vercel takes, and back."""

import re
from collections.abc import Sequence

from vercel import sandbox as sdk

from harness.sandbox.network.patterns import host_matches, normal_host
from harness.sandbox.network.policy import EntryMatcher, Matcher, NetworkPolicy, RequestMatch, RequestTransformation


def to_vercel(policy: NetworkPolicy, rules: Sequence[RequestTransformation]) -> sdk.NetworkPolicy:
    """Vercel's policy, in which each rule is listed under the domains that it covers."""
    if policy.mode == "deny-all":
        return sdk.NetworkPolicy.deny_all()
    if policy.mode == "allow-all" and not rules:
        return sdk.NetworkPolicy.allow_all()
    # Vercel does not say which of two matching domains wins, so each domain gets every rule that covers it.
    domains = dict.fromkeys([*ruled_domains(policy, rules), *allowed_domains(policy)])
    narrowest_first = sorted(domains, key=lambda domain: ("*" in domain, -len(domain)))
    allow = {
        domain: [_rule(rule) for rule in rules if host_matches(rule.match.host, domain)] for domain in narrowest_first
    }
    has_ranges = policy.allowed_cidrs or policy.denied_cidrs
    subnets = sdk.NetworkPolicySubnets(allow=policy.allowed_cidrs, deny=policy.denied_cidrs) if has_ranges else None
    return sdk.NetworkPolicy.custom(allow, subnets)


def from_vercel(read: sdk.NetworkPolicyReadback | None) -> NetworkPolicy:
    """Who may be reached. The rules cannot be read back."""
    if read is None or read.mode != "custom":
        return NetworkPolicy(mode=read.mode if read else "allow-all")
    ranges = read.subnets or sdk.NetworkPolicySubnets()
    return NetworkPolicy.model_validate(
        {
            "mode": "custom",
            "allowedHosts": read.allowed_domains,
            "allowedCIDRs": ranges.allow,
            "deniedCIDRs": ranges.deny,
        }
    )


def ruled_domains(policy: NetworkPolicy, rules: Sequence[RequestTransformation]) -> list[str]:
    """Listing a domain allows it, so a rule goes on the narrower of its own pattern and an allowed one."""
    domains = []
    for host in (normal_host(rule.match.host) for rule in rules):
        for allowed in allowed_domains(policy):
            if host_matches(allowed, host):
                domains.append(host)
            elif host_matches(host, allowed):
                domains.append(allowed)
    return domains


def allowed_domains(policy: NetworkPolicy) -> list[str]:
    """The policy's host patterns, with `*` for `allow-all`."""
    return ["*"] if policy.mode == "allow-all" else [normal_host(host) for host in policy.allowed_hosts or ()]


def _rule(rule: RequestTransformation) -> sdk.NetworkPolicyRule:
    transform = sdk.NetworkPolicyTransform(headers=rule.transform.headers)
    return sdk.NetworkPolicyRule(transform=[transform], match=_request_matcher(rule.match))


def _request_matcher(match: RequestMatch) -> sdk.NetworkPolicyRequestMatcher | None:
    """Vercel's rules cannot name a port."""
    path = match.path
    if match.whole_segments and path and path.starts_with is not None:
        path = Matcher(regex=f"^{re.escape(path.starts_with.rstrip('/'))}(/.*)?$")
    query, headers = _entries(match.query_string), _entries(match.headers)
    if not (path or match.method or query or headers):
        return None
    return sdk.NetworkPolicyRequestMatcher(
        path=_matcher(path), method=match.method or None, query=query, headers=headers
    )


def _entries(entries: list[EntryMatcher] | None) -> list[sdk.NetworkPolicyKeyValueMatcher] | None:
    converted = []
    for entry in entries or ():
        key = entry.key
        if key is None and entry.value is None:  # the SDK wants at least one side
            key = Matcher(starts_with="")
        converted.append(sdk.NetworkPolicyKeyValueMatcher(_matcher(key), _matcher(entry.value)))
    return converted or None


def _matcher(matcher: Matcher | None) -> sdk.NetworkPolicyMatcher | None:
    if matcher is None:
        return None
    if matcher.regex is not None:
        return sdk.NetworkPolicyMatcher.regex(matcher.regex)
    if matcher.exact is not None:
        return sdk.NetworkPolicyMatcher.exact(matcher.exact)
    return sdk.NetworkPolicyMatcher.starts_with(matcher.starts_with or "")
