"""Runs scenarios. Those of a lane follow each other on one agent process, and the lanes run side by side."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from conformance.acp.findings import MEND, Finding
from conformance.acp.live.connection import Failed
from conformance.acp.live.context import ScenarioContext, Stopped
from conformance.acp.live.environment import CheckEnvironment, Survey
from conformance.acp.rules import apply_rules
from conformance.acp.traffic import PROMPT
from harness._util.json_values import JsonObject

Need = Literal["nothing", "agent", "session", "turn", "model"]
Play = Callable[[ScenarioContext], Awaitable[None]]

NO_MODEL = "The agent did not call the scripted model."
NO_MODEL_REMEDY = "If it has a model, aim it there with --env 'NAME={url}' or a profile."


@dataclass(frozen=True)
class Scenario:
    name: str
    play: Play
    needs: Need
    checks: Sequence[str]
    """The requirements that it provokes."""


def scenario(needs: Need, *checks: str) -> Callable[[Play], Scenario]:
    def named(play: Play) -> Scenario:
        return Scenario(f"{play.__module__.rpartition('.')[2]}/{play.__name__.replace('_', '-')}", play, needs, checks)

    return named


@dataclass(frozen=True)
class Lane:
    scenarios: Sequence[Scenario]
    offers: JsonObject = field(default_factory=dict)
    """The client's capabilities."""
    version: int = 1


class Scheduler:
    """The first scenario of the first lane surveys the agent, and all others wait for it."""

    def __init__(self, stage: CheckEnvironment, announce: Callable[[str], None]) -> None:
        self._stage = stage
        self._announce = announce
        self._surveyed = asyncio.Event()

    async def play(self, lanes: Sequence[Lane]) -> list[Finding]:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._lane(lane, is_first=lane is lanes[0])) for lane in lanes]
        outcomes = [task.result() for task in tasks]
        # Copies of an agent may get in each other's way, for instance over a port. So a failed start is tried alone.
        for number, lane in enumerate(lanes):
            if self._stage.survey.session and _failed_to_start(outcomes[number]):
                outcomes[number] = await self._lane(lane, is_first=False)
                if _failed_to_start(outcomes[number]):
                    break
        return [finding for findings in outcomes for finding in findings]

    async def _lane(self, lane: Lane, is_first: bool) -> list[Finding]:
        if not is_first:
            await self._surveyed.wait()
        scene = ScenarioContext(self._stage, {"protocolVersion": lane.version, "clientCapabilities": lane.offers})
        exit_seconds = 0.0
        try:
            for each in lane.scenarios:
                await self._scenario(scene, each)
                self._surveyed.set()
            # One lane is enough to hear what the agent says on its way out.
            exit_seconds = scene.patience.grace if is_first else 3 * scene.patience.moment
        finally:
            await scene.stop(exit_seconds)
        return [finding for traffic in scene.traffics for finding in apply_rules(traffic)] + scene.findings

    async def _scenario(self, scene: ScenarioContext, scenario: Scenario) -> None:
        first = len(scene.findings)
        rest = _lacking(self._stage.survey, scenario.needs)
        if not rest:
            self._announce(f"scenario {scenario.name}")
            try:
                await scene.begin(scenario.name)
                await scenario.play(scene)
            except Stopped as stop:
                rest = stop.finding
            except Failed as failure:
                rest = _blame(scene, failure)
            except Exception as error:  # which is no fault of the agent's, and must not cost the other findings
                detail = f"The scenario {scenario.name} could not go on: {error!r}"
                rest = Finding("", "not-exercised", detail, remedy="Please report this.", essential=True)
        done = {finding.id for finding in scene.findings[first:]}
        scene.findings += [replace(rest, id=id) for id in scenario.checks if id not in done] if rest else []


def _failed_to_start(findings: Sequence[Finding]) -> bool:
    return any(finding.status == "fail" and finding.id in ("initialize.answer", "session.new") for finding in findings)


def _lacking(survey: Survey, need: Need) -> Finding | None:
    steps: dict[Need, tuple[object, str]] = {
        "nothing": (True, ""),
        "agent": (survey.introduction, "The agent did not start a connection for ACP v1."),
        "session": (survey.session, "The agent did not open a session."),
        "turn": (survey.has_turn, "The agent did not complete a turn."),
    }
    for step, (is_reached, detail) in steps.items():
        if not is_reached:
            return Finding("", "not-exercised", detail, remedy=MEND, essential=True)
        if step == need:
            return None
    return None if survey.request else Finding("", "not-exercised", NO_MODEL, remedy=NO_MODEL_REMEDY)


def _blame(scene: ScenarioContext, failure: Failed) -> Finding:
    """For a failed request that the scenario did not lay at the door of a particular requirement."""
    request = failure.request
    if not request.response:
        scene.blame("rpc.answers", failure)
    elif request.method == PROMPT:
        scene.blame("prompt.text", failure)
    return Finding("", "not-exercised", f"An earlier step failed: {failure}", remedy=MEND)
