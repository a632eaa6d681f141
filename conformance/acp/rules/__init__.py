"""Rules over traffic: the requirements whose breach shows in the messages alone.

A rule is a pure function of a `Traffic`. It yields `judged(id, ok, detail, *entries)` wherever the agent had the chance
to break the requirement `id`, and nothing elsewhere, so that what was never tried does not pass. It trusts the shape of
no message: it reads with `as_string`, `objects` and their like. To add one, write it in the module of its topic and
list it below. `sessions.agent_info` is a short example.

A rule names a requirement without its version: on a connection of ACP v2, `x.y` counts for `v2.x.y`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from conformance.acp.findings import Finding
from conformance.acp.rules import (
    capabilities,
    displays,
    framing,
    logs,
    messages,
    prompts,
    sessions,
    states,
    terminals,
    tools,
    turns,
)
from conformance.acp.traffic import Traffic

_TrafficRule = Callable[[Traffic], Iterable[Finding]]

_ANY_VERSION: Sequence[_TrafficRule] = (framing.lines, framing.envelopes, framing.ids, sessions.version)
_KNOWN_VERSIONS: Sequence[_TrafficRule] = (
    messages.schemas,
    messages.trace_keys,
    messages.paths,
    messages.elicitations,
    capabilities.client_methods,
    capabilities.auth_methods,
    sessions.agent_info,
    sessions.unique_ids,
    sessions.options,
    sessions.option_changes,
    sessions.known_ids,
    sessions.listings,
    turns.cancellations,
    turns.resumptions,
    tools.life_cycles,
    tools.permissions,
)
_ONE_VERSION: Mapping[int, Sequence[_TrafficRule]] = {
    1: (
        capabilities.update_kinds,
        capabilities.boolean_options,
        sessions.modes,
        turns.late_updates,
        terminals.life_cycles,
    ),
    2: (
        prompts.acknowledgements,
        prompts.echoes,
        prompts.answer_ids,
        states.turns,
        states.waiting,
        states.background,
        states.resumptions,
        states.closings,
        sessions.distinct_options,
        turns.late_patches,
        tools.patched_calls,
        displays.own_terminals,
        displays.diffs,
        displays.commands,
    ),
}
# In a live run the scenarios judge these, since they know what the model said and how long they waited.
_ONLY_SAVED: Sequence[_TrafficRule] = (logs.answers, logs.bad_requests, logs.replays)
_ONLY_SAVED_V2: Sequence[_TrafficRule] = (logs.open_turns, logs.negotiations, logs.refusals, logs.outcomes)
# In a log, text between turns may tell of work in the background. The scenarios start none.
_ONLY_LIVE: Sequence[_TrafficRule] = (turns.late_text,)


def apply_rules(traffic: Traffic, *, saved: bool = False) -> list[Finding]:
    """Run the rules that suit the traffic's protocol version, and whether it is a `saved` log or a live run."""
    rules = [*_ANY_VERSION]
    version = traffic.version if type(traffic.version) is int else 1
    if version in _ONE_VERSION:
        rules += [*_KNOWN_VERSIONS, *_ONE_VERSION[version]]
        rules += _ONLY_SAVED if saved else _ONLY_LIVE
    if version == 2 and saved:
        rules += _ONLY_SAVED_V2
    passes = {}
    others = []
    for rule in rules:
        for finding in rule(traffic):
            if finding.status == "pass":
                passes[finding.id] = finding
            else:
                others.append(replace(finding, traffic=traffic))
    return [*passes.values(), *others]
