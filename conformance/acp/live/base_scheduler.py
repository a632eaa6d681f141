"""What the schedulers for agents and for clients share: running one scenario, and counting."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Generic, Protocol, TypeVar

from conformance.acp.findings import Finding
from conformance.acp.live.scenario import Prerequisite, Scenario
from conformance.acp.live.stopping import ScenarioStopped
from conformance.core.results import ProgressStep


class JudgingContext(Protocol):
    """What a scheduler needs of a scenario's context."""

    findings: list[Finding]

    @property
    def version(self) -> int:
        """The version of ACP that is checked."""

    async def begin(self, scenario: str, /) -> None:
        """Get ready for the scenario of this name."""

    def add_for_each(self, ids: Iterable[str], finding: Finding) -> None:
        """Record the same finding for each of these requirements."""


C = TypeVar("C", bound=JudgingContext)


class BaseScheduler(ABC, Generic[C]):
    """Sees to it that each requirement of a scenario gets a finding or a reason, however the scenario ends."""

    def __init__(self, announce: Callable[[str, ProgressStep], None]) -> None:
        self._announce = announce
        self._planned = 0
        self._ended = 0

    @abstractmethod
    def _why_not_run(self, context: C, needed: Prerequisite) -> Finding | None:
        """Say what is missing, if the first scenario did not get as far as `needed`."""

    async def _play(self, context: C, scenario: Scenario[C]) -> None:
        await context.begin(scenario.name)
        await scenario.run(context)

    async def _run_scenario(self, context: C, scenario: Scenario[C]) -> None:
        earlier = len(context.findings)
        reason = self._why_not_run(context, scenario.needs)
        if reason is None:
            self._announce(f"scenario {scenario.name} (v{context.version})", ProgressStep(self._ended, self._planned))
            reason = await self._run_until_stopped(context, scenario)
        self._ended += 1
        if reason:
            judged = {finding.id for finding in context.findings[earlier:]}
            context.add_for_each([id for id in scenario.checks if id not in judged], reason)

    async def _run_until_stopped(self, context: C, scenario: Scenario[C]) -> Finding | None:
        """Run a scenario, and return why it ended early, if it did."""
        try:
            await self._play(context, scenario)
        except ScenarioStopped as stop:
            return stop.finding
        except Exception as error:  # which is no fault of what is checked, and must not cost the other findings
            detail = f"The scenario {scenario.name} could not go on: {error!r}"
            return Finding("", "not-exercised", detail, remedy="Please report this.", essential=True)
        return None
