"""Turns all findings into one result for each requirement, so that one fault is reported once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from conformance.acp.catalogue import Requirement, checkable
from conformance.acp.findings import MEND, Finding
from conformance.acp.traffic import TrafficEntry
from conformance.core.json_text import quote
from conformance.core.results import CaseResult, SequenceMessage
from harness._util.json_values import dig

_MALFORMED = ("transport.utf8", "rpc.envelope", "schema.valid")
"""A message that breaks one of these is reported under the first that it breaks, and under nothing else."""

_MESSAGES_AROUND = 30
_OTHER_DETAILS = 3


def results_of(findings: Iterable[Finding], otherwise: Finding) -> dict[str, CaseResult]:
    """`otherwise` stands in for the requirements on which there is no finding."""
    by_id: dict[str, list[Finding]] = defaultdict(list)
    for finding in findings:
        by_id[finding.id].append(finding)
    failing = {id for id, found in by_id.items() if any(finding.status == "fail" for finding in found)}
    malformed = {f.marked[-1]: id for id in reversed(_MALFORMED) for f in by_id[id] if f.marked}
    results = {}
    for id, requirement in checkable().items():
        causes = [cause for cause in requirement.after if cause in failing]
        ranked = sorted(by_id[id], key=_weight) or [otherwise]
        found = [_unless_explained(finding, causes, malformed) for finding in ranked]
        results[id] = _result(requirement, [finding for finding in found if finding.status == "fail"] or found)
    return results


def _unless_explained(finding: Finding, causes: Sequence[str], malformed: dict[TrafficEntry, str]) -> Finding:
    if finding.status != "fail":
        return finding
    cause = next(iter(causes), malformed.get(finding.marked[-1], finding.id) if finding.marked else finding.id)
    if cause == finding.id:
        return finding
    return Finding(finding.id, "not-exercised", f"The breach of {cause} hides this.", remedy=MEND)


def _weight(finding: Finding) -> int:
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
    )
    if first.status != "fail" or not first.traffic:
        return result
    details = list(dict.fromkeys(finding.detail for finding in found))
    shown, more = details[: 1 + _OTHER_DETAILS], len(details) - 1 - _OTHER_DETAILS
    return replace(
        result,
        detail="\n".join([*shown, f"… and {more} more."] if more > 0 else shown),
        scenario=first.marked[-1].scenario if first.marked else "",
        stderr=first.stderr,
        messages=[_message(entry, entry in first.marked) for entry in _around(first.marked, first.traffic.entries)],
    )


def _around(marked: Sequence[TrafficEntry], entries: Sequence[TrafficEntry]) -> list[TrafficEntry]:
    near = {index for e in marked for index in range(e.index - _MESSAGES_AROUND, e.index + _MESSAGES_AROUND + 1)}
    scenarios = {entry.scenario for entry in marked}
    return [entries[i] for i in sorted(near) if 0 <= i < len(entries) and entries[i].scenario in scenarios]


def _message(entry: TrafficEntry, marked: bool) -> SequenceMessage:
    if entry.kind == "response":
        outcome = "result" if entry.error is None else f"error {quote(dig(entry.error, 'code'))}"
        label = f"{entry.method} {outcome}".strip()
    else:
        label = "not a message" if entry.kind == "stray" else entry.update_kind or entry.method
    return SequenceMessage(entry.sender, entry.receiver, label, entry.body, entry.line, marked)
