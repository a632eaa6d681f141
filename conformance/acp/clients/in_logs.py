"""Judges the client of a saved log."""

from collections import Counter
from collections.abc import Mapping, Sequence

from conformance.acp.catalogue import VERSIONS, all_checkable
from conformance.acp.clients.live.offers import AGENT_INFO
from conformance.acp.clients.rules import apply_client_rules
from conformance.acp.clients.rules.handshake import version_of_client
from conformance.acp.findings import Finding
from conformance.acp.live.dialects import CLIENT_INFO
from conformance.acp.traffic import Traffic
from conformance.acp.verdicts import results_of
from conformance.core.results import CaseResult
from harness._util.json_values import JsonObject, as_string


def has_our_client(traffic: Traffic) -> bool:
    """Whether the client is `harness check`, which breaks rules on purpose."""
    return any(_name(entry.params, "clientInfo") == CLIENT_INFO["name"] for entry in traffic.calls("initialize"))


def has_our_agent(traffic: Traffic) -> bool:
    """Whether the agent is `harness check-client`, which breaks rules on purpose."""
    return any(_name(entry.result, "agentInfo") == AGENT_INFO["name"] for entry in traffic.results("initialize"))


def client_results(connections: Sequence[Traffic]) -> dict[str, CaseResult]:
    """Return the results by id, for each version in which a client other than our own says something."""
    judged = [t for t in connections if any(entry.sender == "client" for entry in t.entries) and not has_our_client(t)]
    otherwise = Finding("", "not-exercised", "The log does not show this.", remedy="Use `harness check-client`.")
    results: dict[str, CaseResult] = {}
    for version in VERSIONS:
        if spoken := [traffic for traffic in judged if version_of_client(traffic) == version]:
            results |= results_of(apply_client_rules(spoken, version, saved=True), otherwise, version, "client")
    return results


def describe_sides(connections: Sequence[Traffic], results: Mapping[str, CaseResult]) -> dict[str, str]:
    """Return the facts that say which side was not judged, and which is at fault."""
    facts = {}
    if any(map(has_our_client, connections)):
        facts["Not judged"] = "the client, which is `harness check` and breaks rules on purpose"
    if any(map(has_our_agent, connections)):
        facts["Not judged"] = "the agent, which is `harness check-client` and breaks rules on purpose"
    broken = [id for id, result in results.items() if result.status == "fail"]
    sides = Counter("client" if id in all_checkable("client") else "agent" for id in broken)
    if sides:
        facts["At fault"] = ", ".join(f"the {side} ({count} broken)" for side, count in sides.items())
    return facts


def _name(greeting: JsonObject, key_in_version_1: str) -> str:
    return as_string(greeting, "info", "name") or as_string(greeting, key_in_version_1, "name")
