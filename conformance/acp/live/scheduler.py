"""Runs scenarios. Those of a group follow each other on one agent process, and the groups run side by side."""

import asyncio
from collections.abc import Callable, Sequence

from typing_extensions import override

from conformance.acp.catalogue import VERSIONS
from conformance.acp.findings import FIX_FIRST, NO_MODEL, NO_MODEL_REMEDY, Finding
from conformance.acp.live.base_scheduler import BaseScheduler
from conformance.acp.live.connection import RequestFailedError
from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.environment import AgentTraits, CheckEnvironment
from conformance.acp.live.scenario import Prerequisite, Scenario, ScenarioGroup
from conformance.acp.live.stopping import not_provoked
from conformance.acp.rules import apply_rules
from conformance.acp.traffic import PROMPT, Traffic
from conformance.core.results import ProgressStep


class Scheduler(BaseScheduler[ScenarioContext]):
    """In each version, the first scenario finds out what the agent can do, and the others wait for it.

    The very first scenario runs alone.
    """

    def __init__(self, environment: CheckEnvironment, announce: Callable[[str, ProgressStep], None]) -> None:
        super().__init__(announce)
        self._environment = environment
        self._traits = environment.traits
        self._first_groups: dict[int, ScenarioGroup] = {}
        self._first_scenario_done = {version: asyncio.Event() for version in VERSIONS}

    async def run(self, groups: Sequence[ScenarioGroup]) -> dict[int, list[Finding]]:
        """Run the groups, and return by version the findings of their scenarios and of the rules over their traffic."""
        for group in groups:
            self._first_groups.setdefault(group.version, group)
            self._planned += len(group.applicable)
        # Groups start in the order in which they wait, and a version's first holds up the rest of that version.
        ordered = sorted(groups, key=lambda group: not self._is_first(group))
        async with asyncio.TaskGroup() as running:
            tasks = [running.create_task(self._run_in_turn(group)) for group in ordered]
        by_group = [task.result() for task in tasks]
        await self._repeat_failed_starts(ordered, by_group)
        findings: dict[int, list[Finding]] = {version: [] for version in VERSIONS}
        for group, found in zip(ordered, by_group, strict=True):
            findings[group.version] += found
        return findings

    def _is_first(self, group: ScenarioGroup) -> bool:
        return group is self._first_groups[group.version]

    async def _run_in_turn(self, group: ScenarioGroup) -> list[Finding]:
        earliest = min(self._first_groups)
        if not self._is_first(group):
            await self._first_scenario_done[group.version].wait()
        elif group.version != earliest:
            await self._first_scenario_done[earliest].wait()
            negotiation = self._traits[earliest].negotiation
            if not negotiation or not negotiation.request.response:  # it would only hang or crash again
                self._planned -= len(group.applicable)
                self._first_scenario_done[group.version].set()
                return []
        return await self._run_group(group)

    async def _repeat_failed_starts(self, groups: Sequence[ScenarioGroup], by_group: list[list[Finding]]) -> None:
        """Copies of an agent may get in each other's way, such as over a port. So a failed start is tried alone."""
        opened = {version for version, traits in self._traits.items() if traits.session}
        hopeless = set() if opened else set(VERSIONS)
        if min(self._first_groups) not in opened:  # which has been tried alone
            hopeless.add(min(self._first_groups))
        for number, group in enumerate(groups):
            was_skipped = group.version not in opened and self._traits[group.version].session
            if group.version not in hopeless and (was_skipped or _failed_to_start(by_group[number])):
                self._planned += len(group.applicable)
                by_group[number] = await self._run_group(group)
                if _failed_to_start(by_group[number]):
                    hopeless.add(group.version)

    async def _run_group(self, group: ScenarioGroup) -> list[Finding]:
        context = ScenarioContext(self._environment, group.version, group.client_capabilities, group.protocol_version)
        exit_seconds = 0.0
        try:
            for scenario in group.applicable:
                await self._run_scenario(context, scenario)
                self._first_scenario_done[group.version].set()
            # One group is enough to record what the agent writes as it exits.
            is_recorded = self._is_first(group) and context.traits.initialize_result
            exit_seconds = context.timeouts.grace if is_recorded else 3 * context.timeouts.quiet
        finally:
            await context.stop(exit_seconds)
        findings = []
        for traffic in context.all_traffic:
            if not _is_in_other_version(traffic, group.version):
                findings += apply_rules(traffic)
        return findings + context.findings

    @override
    def _why_not_run(self, context: ScenarioContext, needed: Prerequisite) -> Finding | None:
        return _missing_prerequisite(context.traits, needed)

    @override
    async def _play(self, context: ScenarioContext, scenario: Scenario) -> None:
        try:
            await super()._play(context, scenario)
        except RequestFailedError as failure:  # outside `failure_breaks`, so it falls to the most general requirement
            if not failure.request.response:
                context.add_failure("rpc.answers", failure)
            elif failure.request.method == PROMPT:
                context.add_failure("prompt.text" if failure.request.ending else "state.idle", failure)
            raise not_provoked(f"An earlier step failed: {failure}", FIX_FIRST) from None


def _is_in_other_version(traffic: Traffic, version: int) -> bool:
    """Whether the agent chose another real version, as one that has both does when it is asked for its latest."""
    return any(traffic.results("initialize")) and traffic.version in VERSIONS and traffic.version != version


def _failed_to_start(findings: Sequence[Finding]) -> bool:
    return any(finding.status == "fail" and finding.id in ("initialize.answer", "session.new") for finding in findings)


def _missing_prerequisite(traits: AgentTraits, needed: Prerequisite) -> Finding | None:
    in_order: dict[Prerequisite, tuple[object, str]] = {
        "nothing": (True, ""),
        "agent": (traits.initialize_result, "The agent did not accept a connection."),
        "session": (traits.session, "The agent did not open a session."),
        "turn": (traits.completes_turns, "The agent did not complete a turn."),
    }
    for prerequisite, (is_met, detail) in in_order.items():
        if not is_met:
            return Finding("", "not-exercised", detail, remedy=FIX_FIRST, essential=True)
        if prerequisite == needed:
            return None
    return None if traits.model_request else Finding("", "not-exercised", NO_MODEL, remedy=NO_MODEL_REMEDY)
