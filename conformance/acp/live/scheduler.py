"""Runs scenarios. Those of a group follow each other on one agent process, and the groups run side by side."""

import asyncio
from collections.abc import Callable, Sequence
from itertools import chain

from conformance.acp.findings import FIX_FIRST, NO_MODEL, NO_MODEL_REMEDY, Finding
from conformance.acp.live.connection import RequestFailedError
from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.environment import AgentTraits, CheckEnvironment
from conformance.acp.live.scenario import Prerequisite, Scenario, ScenarioGroup
from conformance.acp.live.stopping import ScenarioStopped
from conformance.acp.rules import apply_rules
from conformance.acp.traffic import PROMPT
from conformance.core.results import ProgressStep


class Scheduler:
    """The first scenario of the first group finds out what the agent can do, and all others wait for it."""

    def __init__(self, environment: CheckEnvironment, announce: Callable[[str, ProgressStep], None]) -> None:
        self._environment = environment
        self._traits = environment.traits
        self._announce = announce
        self._first_scenario_done = asyncio.Event()
        self._planned = 0
        self._ended = 0

    async def run(self, groups: Sequence[ScenarioGroup]) -> list[Finding]:
        """Run the groups, and return the findings of their scenarios and of the rules over their traffic."""
        self._planned += sum(len(group.scenarios) for group in groups)
        async with asyncio.TaskGroup() as running:
            tasks = [running.create_task(self._run_group(group, is_first=group is groups[0])) for group in groups]
        by_group = [task.result() for task in tasks]
        # Copies of an agent may get in each other's way, for instance over a port. So a failed start is tried alone.
        for number, group in enumerate(groups):
            if self._traits.session and _failed_to_start(by_group[number]):
                self._planned += len(group.scenarios)
                by_group[number] = await self._run_group(group, is_first=False)
                if _failed_to_start(by_group[number]):
                    break
        return list(chain.from_iterable(by_group))

    async def _run_group(self, group: ScenarioGroup, is_first: bool) -> list[Finding]:
        if not is_first:
            await self._first_scenario_done.wait()
        context = ScenarioContext(self._environment, group.version, group.client_capabilities, group.protocol_version)
        exit_seconds = 0.0
        try:
            for scenario in group.scenarios:
                await self._run_scenario(context, scenario)
                self._first_scenario_done.set()
            # One group is enough to record what the agent writes as it exits.
            exit_seconds = context.timeouts.grace if is_first else 3 * context.timeouts.quiet
        finally:
            await context.stop(exit_seconds)
        findings = []
        for traffic in context.all_traffic:
            findings += apply_rules(traffic)
        return findings + context.findings

    async def _run_scenario(self, context: ScenarioContext, scenario: Scenario) -> None:
        earlier = len(context.findings)
        reason = _missing_prerequisite(self._traits, scenario.needs)
        if reason is None:
            self._announce(f"scenario {scenario.name}", ProgressStep(self._ended, self._planned))
            reason = await _run_until_stopped(context, scenario)
        self._ended += 1
        if reason:
            judged = {finding.id for finding in context.findings[earlier:]}
            context.add_for_each([id for id in scenario.checks if id not in judged], reason)


async def _run_until_stopped(context: ScenarioContext, scenario: Scenario) -> Finding | None:
    """Run a scenario, and return why it ended early, if it did."""
    try:
        await context.begin(scenario.name)
        await scenario.run(context)
    except ScenarioStopped as stop:
        return stop.finding
    except RequestFailedError as failure:  # outside `failure_breaks`, so it falls to the most general requirement
        if not failure.request.response:
            context.add_failure("rpc.answers", failure)
        elif failure.request.method == PROMPT:
            context.add_failure("prompt.text", failure)
        return Finding("", "not-exercised", f"An earlier step failed: {failure}", remedy=FIX_FIRST)
    except Exception as error:  # which is no fault of the agent's, and must not cost the other findings
        detail = f"The scenario {scenario.name} could not go on: {error!r}"
        return Finding("", "not-exercised", detail, remedy="Please report this.", essential=True)
    return None


def _failed_to_start(findings: Sequence[Finding]) -> bool:
    return any(finding.status == "fail" and finding.id in ("initialize.answer", "session.new") for finding in findings)


def _missing_prerequisite(traits: AgentTraits, needed: Prerequisite) -> Finding | None:
    in_order: dict[Prerequisite, tuple[object, str]] = {
        "nothing": (True, ""),
        "agent": (traits.initialize_result, "The agent did not start a connection for ACP v1."),
        "session": (traits.session, "The agent did not open a session."),
        "turn": (traits.completes_turns, "The agent did not complete a turn."),
    }
    for prerequisite, (is_met, detail) in in_order.items():
        if not is_met:
            return Finding("", "not-exercised", detail, remedy=FIX_FIRST, essential=True)
        if prerequisite == needed:
            return None
    return None if traits.model_request else Finding("", "not-exercised", NO_MODEL, remedy=NO_MODEL_REMEDY)
