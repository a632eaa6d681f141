"""Rules over what a client sends. They have the form of those in `conformance.acp.rules`, and take the version too."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from conformance.acp.clients.rules import answers, capabilities, handshake, messages, sessions
from conformance.acp.findings import Finding
from conformance.acp.traffic import Traffic

_ClientRule = Callable[[Traffic, int], Iterable[Finding]]

_RULES: Sequence[_ClientRule] = (
    messages.lines,
    messages.json_rpc,
    messages.schemas,
    messages.paths,
    messages.contents,
    handshake.order,
    handshake.introduction,
    handshake.unsupported_version,
    handshake.signing_in,
    capabilities.methods,
    capabilities.session_settings,
    capabilities.content,
    capabilities.served,
    capabilities.single_cancels,
    sessions.known_ids,
    sessions.cursors,
    sessions.mode_changes,
    answers.unknown_methods,
    answers.permissions,
    answers.forms,
)


def apply_client_rules(connections: Sequence[Traffic], version: int, *, saved: bool = False) -> list[Finding]:
    """Run the rules over one client's connections in one version, whether of a `saved` log or of a live run."""
    passes = {}
    others = []
    for finding in _findings(connections, version, saved):
        if finding.status == "pass":
            passes[finding.id] = finding
        else:
            others.append(finding)
    return [*passes.values(), *others]


def _findings(connections: Sequence[Traffic], version: int, saved: bool) -> Iterator[Finding]:
    # In a live run the scenarios judge what stays unanswered, since they know how long they waited.
    rules = [*_RULES, answers.never_given] if saved else [*_RULES, handshake.any_greeting]
    for traffic in connections:
        for rule in rules:
            for finding in rule(traffic, version):
                yield finding if finding.status == "pass" else replace(finding, traffic=traffic)
    yield from sessions.reopening(connections)
