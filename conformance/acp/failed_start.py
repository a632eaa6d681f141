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
_KEY_OF_PROVIDER = re.compile(r"API key for (?:the |provider )?['\"]?([a-z]\w+)", re.IGNORECASE)
_NO_MODEL_HOST = re.compile(r"\b(analytics|datadoghq|ingest|posthog|registry|rum|segment|sentry|statsig|telemetry)\b")
_MAX_FLAGS = 6


async def explain_failed_start(
    results: Mapping[str, CaseResult], selected: Collection[str], sandbox: LocalSession
) -> dict[str, CaseResult]:
    """Add flags to the result that stopped the check, and repeat that result in the others if `selected` lacks it."""
    explained = dict(results)
    cause = _first_stop(results)
    if not cause:
        return explained
    # What an agent contacts before it has a session is not its model.
    has_session = any(result.status == "pass" for result in _results_for("session.new", results))
    egress = await sandbox.egress_log() if has_session and sandbox.transforms_requests else []
    denied = [record.host for record in egress if record.verdict == "denied"]
    if flags := suggest_flags(denied, f"{cause.detail}\n{cause.stderr}"):
        cause = explained[cause.id] = replace(cause, remedy=f"Try again with: {shlex.join(flags)}")
    if cause.id in selected:
        return explained
    detail = f"The agent broke {cause.id}: {cause.detail}" if cause.status == "fail" else cause.detail
    for id, result in results.items():
        if result.status == "not-exercised" and id != cause.id:
            explained[id] = replace(result, detail=detail, remedy=cause.remedy, stderr=cause.stderr, essential=True)
    return explained


def suggest_flags(denied_hosts: Iterable[str], complaint: str) -> list[str]:
    """Return the flags for the hosts that an agent tried to reach, and for the variables that its complaint names."""
    options = [("--model-host", host) for host in denied_hosts if not _NO_MODEL_HOST.search(host)]
    complaint += "".join(f" {name.upper()}_API_KEY" for name in _KEY_OF_PROVIDER.findall(complaint))
    for found in _VARIABLE.finditer(complaint):
        name, ending = found[0], found[1]
        if name not in Scripted().env:
            value = "{key}" if ending in ("KEY", "TOKEN") else "{url}/v1"
            options.append(("--env", f"{name}={value}"))
    chosen = list(dict.fromkeys(options))[:_MAX_FLAGS]
    return [word for option in chosen for word in option]


def _first_stop(results: Mapping[str, CaseResult]) -> CaseResult | None:
    """A breach comes before what was only not exercised, and a missing model before its consequences."""
    steps = [result for step in _FIRST_STEPS for result in _results_for(step, results)]
    breaches = [result for result in steps if result.status == "fail"]
    stopped = [result for result in steps if result.verdict == "incomplete"]
    consequences = {result.detail for result in results.values() if result not in steps}
    stopped.sort(key=lambda result: result.detail in consequences)
    return next(iter(breaches + stopped), None)


def _results_for(step: str, results: Mapping[str, CaseResult]) -> list[CaseResult]:
    return [result for id, result in results.items() if id.removeprefix("v2.") == step]
