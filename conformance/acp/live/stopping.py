"""How a scenario ends early, when the agent gives it nothing more to judge."""

from conformance.acp.findings import Finding


class ScenarioStopped(Exception):
    """Ends a scenario. Its requirements that have no finding yet get this one."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


def not_provoked(detail: str, remedy: str, *, essential: bool = False) -> ScenarioStopped:
    """Make the exception for a condition that could not be brought about: what is left is `not-exercised`."""
    return ScenarioStopped(Finding("", "not-exercised", detail, remedy=remedy, essential=essential))


def not_supported(what: str) -> ScenarioStopped:
    """Make the exception for an optional feature that the agent lacks: what is left is `not-applicable`."""
    return ScenarioStopped(Finding("", "not-applicable", f"The agent does not offer {what}."))
