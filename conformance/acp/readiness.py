"""Drives the agent through the harness's ACP adapter, to see which harness features work with it."""

import asyncio
import shlex
import sys
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import harness
from conformance.acp.findings import MEND
from conformance.acp.live.command import locate
from conformance.acp.live.environment import CheckEnvironment
from conformance.acp.live.model_router import Move, Script
from conformance.acp.live.scheduler import NO_MODEL, NO_MODEL_REMEDY
from conformance.acp.shapes import choices
from conformance.acp.traffic import Traffic
from conformance.core.results import CaseResult, Status
from harness import HarnessAgent
from harness._util.json_values import as_string, objects
from harness.adapters.acp.profile import Profile
from harness.agent.results import Result as TurnResult
from harness.agent.session import Session
from harness.errors import HarnessError, TurnAbortedError
from mock_sandbox import call_tool, hold, say, shell

FEATURES = {
    "harness.turns": "A turn runs, and its text is streamed.",
    "harness.instructions": "Instructions reach the model.",
    "harness.model": "The model can be chosen.",
    "harness.tool-events": "The agent's own tool calls and their results are seen.",
    "harness.approvals": "A command waits for the host's approval.",
    "harness.host-tools": "The agent can call the host's tools.",
    "harness.abort": "A turn can be aborted, and the session goes on.",
    "harness.resume": "A stopped session resumes with its history.",
}
_INSTRUCTIONS = "Speak like a lighthouse keeper."


class Unavailable(Exception):
    pass


def feature_result(id: str, status: Status, detail: str = "", remedy: str = "") -> CaseResult:
    """A feature that does not work is `not-applicable`: a breach behind it is reported under its own requirement."""
    about = CaseResult(id=id, title=FEATURES[id], status=status, level="info", group="Harness", essential=False)
    return replace(about, detail=detail, remedy=remedy)


def lookup(order: int) -> str:
    """Say where an order is."""
    return f"Order {order} is in Valparaiso."


class Readiness:
    _session: Session[Any]

    def __init__(self, stage: CheckEnvironment, profile: Profile, working: set[str]) -> None:
        self._stage, self._working = stage, working
        self._results: dict[str, CaseResult] = {}
        self._scripts: list[Script] = []
        self._model = self._other_model() if "model_mapping" in profile.agent else None
        self._has_mcp = bool(working & {"mcp.stdio", "mcp.http"})
        self._agent = self._harness_agent(profile)

    async def check(self) -> dict[str, CaseResult]:
        self._session = await self._agent.create_session()
        try:
            if await self._try("harness.turns", self._turns) and self._stage.survey.request:
                await self._try("harness.instructions", self._instructions)
                await self._try("harness.model", self._model_choice)
                await self._try("harness.tool-events", self._tool_events)
                await self._try("harness.approvals", self._approvals)
                await self._try("harness.host-tools", self._host_tools)
                await self._try("harness.abort", self._abort)
                await self._try("harness.resume", self._resume)
        finally:
            await self._session.destroy()
        works = self._results["harness.turns"].status == "pass"
        reason = (NO_MODEL, NO_MODEL_REMEDY) if works else ("No turn ran through the harness.", MEND)
        return {id: self._results.get(id) or feature_result(id, "not-exercised", *reason) for id in FEATURES}

    def _harness_agent(self, profile: Profile) -> HarnessAgent[Any]:
        target, url = self._stage.target, self._stage.model.url
        launch, mounts = target.launch(url), []
        settings: dict[str, Any] = {"env": dict(launch.env)}
        if target.host_command:
            settings |= {"executable": "env", "args": launch.argv}
        if target.host_command and target.engine != "docker":
            # The bridge runs from this installation, so that checking a command needs no registry.
            package = Path(harness.__file__).parent
            bridge = [sys.executable, "-I", str(package / "bridge" / "boot.py"), "harness.adapters.acp.bridge.main"]
            settings["bridge_command"], mounts = shlex.join(bridge), [*locate(bridge[:1]).mounts, package]
        return HarnessAgent(
            harness=profile.aimed_at(target.base_url(url)).adapter(**settings),
            sandbox=target.provider(url, mounts),
            instructions=_INSTRUCTIONS,
            model=self._model,
            tools=[lookup] if self._has_mcp else [],
            permission_mode="allow-reads",
        )

    def _other_model(self) -> str | None:
        session = self._stage.survey.session
        option = session.model_option if session else {}
        others = [value for value in choices(option) if value != option.get("currentValue")]
        if session and not option:  # the older way, which is in neither schema
            current = as_string(session.state, "models", "currentModelId")
            listed = [as_string(model, "modelId") for model in objects(session.state, "models", "availableModels")]
            others = [name for name in listed if name != current]
        return others[-1] if others else None

    async def _try(self, id: str, feature: Callable[[], Coroutine[Any, Any, None]]) -> bool:
        patience, changed = self._stage.patience, asyncio.Event()
        task = asyncio.create_task(feature())
        task.add_done_callback(lambda _: changed.set())
        try:
            if not await patience.until(task.done, 2 * patience.deadline, changed):
                raise Unavailable("It did not finish in time.")
            task.result()
        except (Unavailable, HarnessError) as error:
            self._results[id] = feature_result(id, "not-applicable", str(error))
            return False
        finally:
            task.cancel()
            await asyncio.wait([task])
        self._results[id] = feature_result(id, "pass")
        return True

    def _generate(self, *moves: Move) -> Awaitable[TurnResult[Any]]:
        self._scripts.append(self._stage.director.script(moves, Traffic(), self._stage.survey.request))
        return self._session.generate(f"{self._scripts[-1].marker} Please go on.")

    async def _approved(self, *moves: Move) -> list[TurnResult[Any]]:
        results = [await self._generate(*moves)]
        while pending := results[-1].pending_approvals:
            results.append(await self._session.continue_generate(*(request.approve() for request in pending)))
        return results

    def _model_saw(self, text: str, turn: int = -1) -> bool:
        return any(text in request.text for request in self._scripts[turn].requests)

    def _need(self, id: str) -> None:
        if id not in self._working:
            raise Unavailable(f"It rests on {id}, which did not pass.")

    async def _turns(self) -> None:
        *_, result = await self._approved(say("The lamp ", "is lit."))
        if self._stage.survey.request and "The lamp is lit." not in result.text:
            raise Unavailable("The model's text did not arrive.")

    async def _instructions(self) -> None:
        if not self._model_saw(_INSTRUCTIONS, 0):
            raise Unavailable("The model was not shown them.")

    async def _model_choice(self) -> None:
        usual, used = self._stage.survey.request, self._scripts[0].requests[-1].model
        if not self._model:
            raise Unavailable("The agent offers no choice of models.")
        if usual and used == usual.model:
            raise Unavailable(f"{self._model!r} was chosen, but the agent still called {used!r}.")

    async def _tool_events(self) -> None:
        self._need("tool.effect")
        results = await self._approved(shell("echo lit-$((6 * 7)) | tee lamp.txt"), say("Done."))
        if not any("lit-42" in str(outcome.output) for result in results for outcome in result.tool_results):
            raise Unavailable("No tool result held the command's output.")

    async def _approvals(self) -> None:
        self._need("permission.respected")
        if len(await self._approved(shell("echo oil > store.txt"), say("Done."))) == 1:
            raise Unavailable("The agent ran the command without asking.")

    async def _host_tools(self) -> None:
        if not self._has_mcp:
            self._need("mcp.stdio")
        await self._approved(call_tool("lookup", order=7), say("Found."))
        if not self._model_saw("Valparaiso"):
            raise Unavailable("The model did not get the tool's result.")

    async def _abort(self) -> None:
        self._need("cancel.stop-reason")
        held = hold("And then")

        async def abort_when_held() -> None:
            await held.reached()
            self._session.abort()

        aborting = asyncio.create_task(abort_when_held())
        try:
            with suppress(TurnAbortedError):
                await self._generate(held)
        finally:
            aborting.cancel()
            held.release()
        await self._turns()

    async def _resume(self) -> None:
        if not self._working & {"load.restart", "resume.context"}:
            self._need("load.restart")
        state = await self._session.stop()
        self._session = await self._agent.create_session(session_id=self._session.id, resume_from=state)
        await self._approved(say("I remember."))
        if not self._model_saw(self._scripts[0].marker):
            raise Unavailable("The model was not shown the earlier conversation.")
