"""Tells the author why an agent did not get as far as its model, and which flags would get it there."""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from conformance.core.results import CaseResult
from harness.adapters.acp.profile import Scripted
from mock_sandbox import LocalSession

_FIRST_STEPS = ("initialize.answer", "session.new", "prompt.text", "turn.text")
"""What the first scenario goes through, in order."""

_VARIABLE = re.compile(r"\b[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)*_(KEY|TOKEN|BASE_URL|API_BASE|API_URL|ENDPOINT)\b")
_MAX_FLAGS = 6


async def explain_failed_start(
    results: Mapping[str, CaseResult], selected: Collection[str], sandbox: LocalSession
) -> dict[str, CaseResult]:
    """Add flags to the result that stopped the check, and repeat that result in the others if `selected` lacks it."""
    explained = dict(results)
    cause = _first_stop(results)
    if not cause:
        return explained
    egress = await sandbox.egress_log() if sandbox.transforms_requests else []
    denied = [record.host for record in egress if record.verdict == "denied"]
    if flags := suggest_flags(denied, f"{cause.detail}\n{cause.stderr}"):
        cause = explained[cause.id] = replace(cause, remedy=f"Try again with: {shlex.join(flags)}")
    if cause.id in selected:
        return explained
    for id, result in results.items():
        if result.status == "not-exercised" and id != cause.id:
            detail = f"The check stopped at {cause.id}. {cause.detail}"
            explained[id] = replace(result, detail=detail, remedy=cause.remedy, stderr=cause.stderr, essential=True)
    return explained


def suggest_flags(denied_hosts: Iterable[str], complaint: str) -> list[str]:
    """Return the flags for the hosts that an agent tried to reach, and for the variables that its complaint names."""
    options = [("--model-host", host) for host in denied_hosts]
    for found in _VARIABLE.finditer(complaint):
        name, ending = found[0], found[1]
        if name not in Scripted().env:
            value = "{key}" if ending in ("KEY", "TOKEN") else "{url}/v1"
            options.append(("--env", f"{name}={value}"))
    chosen = list(dict.fromkeys(options))[:_MAX_FLAGS]
    return [word for option in chosen for word in option]


def _first_stop(results: Mapping[str, CaseResult]) -> CaseResult | None:
    """A breach comes before what was only not exercised, and a missing model before its consequences."""
    steps = [result for step in _FIRST_STEPS for id, result in results.items() if id.removeprefix("v2.") == step]
    breaches = [result for result in steps if result.status == "fail"]
    stopped = [result for result in steps if result.verdict == "incomplete"]
    return next(iter(breaches + stopped), None)
