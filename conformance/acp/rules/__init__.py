"""Rules over traffic. Each is a pure function that yields findings, and none trusts the shape of a message."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from conformance.acp.findings import Finding
from conformance.acp.rules import capabilities, framing, logs, messages, sessions, terminals, tools, turns
from conformance.acp.traffic import Traffic

Rule = Callable[[Traffic], Iterable[Finding]]

_ANY_VERSION: Sequence[Rule] = (framing.lines, framing.envelopes, framing.ids, sessions.version)
_VERSION_1: Sequence[Rule] = (
    *(messages.schemas, messages.trace_keys, messages.paths, messages.elicitations),
    *(capabilities.client_methods, capabilities.update_kinds, capabilities.boolean_options, capabilities.auth_methods),
    *(sessions.agent_info, sessions.identities, sessions.modes, sessions.options, sessions.option_changes),
    *(sessions.references, sessions.listings, turns.cancellations, turns.late_updates, turns.resumptions),
    *(tools.lives, tools.permissions, terminals.lives),
)
# In a live run the scenarios judge these, since they know what the model said and how long they waited.
_SAVED: Sequence[Rule] = (logs.answers, logs.bad_requests, logs.replays)
# In a log, text between turns may tell of work in the background. The scenarios start none.
_LIVE: Sequence[Rule] = (turns.late_text,)


def apply_rules(traffic: Traffic, *, saved: bool = False) -> list[Finding]:
    rules = [*_ANY_VERSION]
    if traffic.version == 1 or type(traffic.version) is not int:
        rules += [*_VERSION_1, *(_SAVED if saved else _LIVE)]
    findings = [finding for rule in rules for finding in rule(traffic)]
    passes = {finding.id: finding for finding in findings if finding.status == "pass"}
    return [*passes.values(), *(replace(finding, traffic=traffic) for finding in findings if finding.status != "pass")]
