"""Decides which versions of ACP a live check reports on, from how the agent answered for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from conformance.acp.catalogue import VERSION_NAMES
from conformance.acp.findings import FIX_FIRST, Finding
from conformance.acp.live.environment import AgentTraits
from conformance.core.json_text import quote
from harness.protocol.jsonrpc import INVALID_PARAMS


@dataclass(frozen=True)
class CheckedVersions:
    """Of the `selected` versions, those that the agent speaks are reported, and the others left out."""

    selected: Sequence[int]
    traits: Mapping[int, AgentTraits]

    @property
    def reported(self) -> list[int]:
        """The versions that the report covers. If the agent speaks none that was selected, it covers the first."""
        return [version for version in self.selected if not self.why_not(version)] or [self.selected[0]]

    def why_not(self, version: int) -> Finding | None:
        """Return why a version could not be checked, as a finding for each of its requirements, or None."""
        name = VERSION_NAMES[version]
        if not self.traits[version].negotiation:
            detail = f"{name} was not tried, since the agent did not start."
            return Finding("", "not-exercised", detail, remedy=FIX_FIRST)
        if refusal := self.refusal(version):
            return Finding("", "not-applicable", f"The agent does not speak {name}. {refusal}")
        return None

    def describe(self) -> str:
        """Say, for the report, which versions were checked, and why another was not."""
        reasons = {version: self.why_not(version) for version in self.selected}
        checked = " and ".join(VERSION_NAMES[version] for version, reason in reasons.items() if not reason)
        return " ".join([f"{checked or 'none'}.", *(reason.detail for reason in reasons.values() if reason)])

    def breaches(self, version: int) -> list[Finding]:
        """Return what an agent of this version did wrong when it was asked for a later one."""
        later = self.traits[version + 1].negotiation if version + 1 in self.traits else None
        return later.breaches() if later else []

    def refusal(self, version: int) -> str:
        """Return how the agent showed that it does not speak a version, or "" if it did not."""
        traits = self.traits[version]
        negotiation = traits.negotiation
        if traits.initialize_result or not negotiation:
            return ""
        if negotiation.refusal:
            return negotiation.refusal
        # An agent that works in one version may fail at the params of the other, which it has never heard of.
        error = negotiation.request.response_error
        outcome = f"answered with the error {quote(error)}" if error else "did not answer"
        if version == 1:
            is_unaware = negotiation.error_code == INVALID_PARAMS and bool(self.traits[2].initialize_result)
        else:
            is_unaware = bool(self.traits[1].initialize_result) and self.traits[1].latest_version != version
        return f"Asked for version {version}, it {outcome}." if is_unaware else ""
