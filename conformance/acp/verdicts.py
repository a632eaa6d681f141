"""Turns all findings into one result for each requirement, so that one fault is reported once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from conformance.acp.catalogue import Requirement, Side, checkable, id_in
from conformance.acp.findings import FIX_FIRST, Finding
from conformance.acp.traffic import TrafficEntry
from conformance.core.json_text import quote
from conformance.core.results import CaseResult, SequenceMessage

_MALFORMED = ("transport.utf8", "rpc.envelope", "schema.valid")
"""A message that breaks one of these is reported under the first that it breaks, and under nothing else."""
_INDEPENDENT = ("client.initialize.first", "client.path.absolute")
"""But for these, which no malformed message brings about."""

_MESSAGES_AROUND = 30
_MAX_DETAILS = 4


def results_of(
    findings: Iterable[Finding], otherwise: Finding, version: int = 1, side: Side = "agent"
) -> dict[str, CaseResult]:
    """Return the result of each requirement on one side in a protocol version, by id.

    A finding of `x.y` counts for that version's id, such as `v2.x.y`. `otherwise` stands in where there is no finding.
    """
    by_id: dict[str, list[Finding]] = defaultdict(list)
    failing = set()
    for reported in findings:
        finding = replace(reported, id=id_in(version, reported.id))
        by_id[finding.id].append(finding)
        if finding.status == "fail":
            failing.add(finding.id)
    malformed: dict[TrafficEntry, str] = {}
    for id in (id_in(version, name if side == "agent" else f"{side}.{name}") for name in _MALFORMED):
        for finding in by_id[id]:
            if finding.marked:
                malformed.setdefault(finding.marked[-1], id)
    results = {}
    for id, requirement in checkable(version, side).items():
        causes = [cause for cause in requirement.after if cause in failing]
        ranked = sorted(by_id[id], key=_rank) if by_id[id] else [otherwise]
        found = [_unless_explained(finding, causes, malformed) for finding in ranked]
        breaches = [finding for finding in found if finding.status == "fail"]
        results[id] = _result(requirement, breaches if breaches else found)
    return results


def _unless_explained(finding: Finding, causes: Sequence[str], malformed: dict[TrafficEntry, str]) -> Finding:
    """Turn a breach into `not-exercised` if it follows from the breach of another requirement."""
    if finding.status != "fail":
        return finding
    cause = finding.id
    if causes:
        cause = causes[0]
    elif finding.marked and not finding.id.endswith(_INDEPENDENT):
        cause = malformed.get(finding.marked[-1], finding.id)
    if cause == finding.id:
        return finding
    return Finding(finding.id, "not-exercised", f"The breach of {cause} hides this.", remedy=FIX_FIRST)


def _rank(finding: Finding) -> int:
    """Order the findings of a requirement. The first decides its result."""
    if finding.status == "not-exercised" and finding.essential:
        return 1
    return {"fail": 0, "pass": 2, "not-exercised": 3, "not-applicable": 4}[finding.status]


def _result(requirement: Requirement, found: Sequence[Finding]) -> CaseResult:
    first = found[0]
    result = CaseResult(
        id=requirement.id,
        status=first.status,
        level=requirement.level,
        title=requirement.title,
        group=requirement.group,
        link=requirement.link,
        detail=first.detail,
        remedy=first.remedy,
        essential=first.essential,
        stderr=first.stderr,
    )
    if first.status != "fail" or not first.traffic:
        return result
    details = list(dict.fromkeys(finding.detail for finding in found))
    shown = details[:_MAX_DETAILS]
    if len(details) > _MAX_DETAILS:
        shown.append(f"… and {len(details) - _MAX_DETAILS} more.")
    return replace(
        result,
        detail="\n".join(shown),
        scenario=first.marked[-1].scenario if first.marked else "",
        messages=[_message(entry, entry in first.marked) for entry in _around(first.marked, first.traffic.entries)],
    )


def _around(marked: Sequence[TrafficEntry], entries: Sequence[TrafficEntry]) -> list[TrafficEntry]:
    near: set[int] = set()
    for entry in marked:
        near.update(range(entry.index - _MESSAGES_AROUND, entry.index + _MESSAGES_AROUND + 1))
    scenarios = {entry.scenario for entry in marked}
    return [entries[i] for i in sorted(near) if 0 <= i < len(entries) and entries[i].scenario in scenarios]


def _message(entry: TrafficEntry, marked: bool) -> SequenceMessage:
    if entry.kind == "response":
        outcome = "result" if entry.error is None else f"error {quote(entry.error_code)}"
        label = f"{entry.method} {outcome}".strip()
    elif entry.kind == "stray":
        label = "not a message"
    else:
        label = entry.update_kind or entry.method
    return SequenceMessage(entry.sender, entry.receiver, label, entry.body, entry.line, marked)
