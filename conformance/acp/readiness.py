"""Drives the agent through the harness's ACP adapter, to see which harness features work with it."""

import asyncio
import shlex
import sys
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import harness
from conformance.acp.findings import FIX_FIRST, NO_MODEL, NO_MODEL_REMEDY
from conformance.acp.live.command import locate
from conformance.acp.live.environment import CheckEnvironment
from conformance.acp.live.model_router import ModelStep, TurnScript
from conformance.acp.shapes import other_choices
from conformance.acp.traffic import Traffic
from conformance.core.results import CaseResult, Status
from conformance.core.waiting import Waiter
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


class _FeatureUnavailable(Exception):
    """A feature does not work with this agent. The message says why."""


def feature_result(id: str, status: Status, detail: str = "", remedy: str = "") -> CaseResult:
    """Make a feature's result.

    One that does not work is `not-applicable`, since a breach behind it is reported under its own requirement.
    """
    about = CaseResult(id=id, title=FEATURES[id], status=status, level="info", group="Harness", essential=False)
    return replace(about, detail=detail, remedy=remedy)


def lookup(order: int) -> str:
    """Say where an order is."""
    return f"Order {order} is in Valparaiso."


class Readiness:
    """Tries each of `FEATURES` in turn, in one harness session."""

    _session: Session[Any]

    def __init__(self, environment: CheckEnvironment, profile: Profile, passed_ids: set[str]) -> None:
        self._target = environment.target
        self._traits = environment.traits[1]
        self._timeouts = environment.timeouts
        self._router = environment.router
        self._passed_ids = passed_ids
        self._results: dict[str, CaseResult] = {}
        self._scripts: list[TurnScript] = []
        self._model = self._other_model() if "model_mapping" in profile.agent else None
        self._has_mcp = bool(passed_ids & {"mcp.stdio", "mcp.http"})
        self._agent = self._harness_agent(profile, environment.model.url)

    async def check(self) -> dict[str, CaseResult]:
        """Return each feature's result, by id. Raises `HarnessError` if no session can be created."""
        self._session = await self._agent.create_session()
        try:
            if await self._try("harness.turns", self._turns) and self._traits.model_request:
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
        reason = (NO_MODEL, NO_MODEL_REMEDY) if works else ("No turn ran through the harness.", FIX_FIRST)
        return {id: feature_result(id, "not-exercised", *reason) for id in FEATURES} | self._results

    def _harness_agent(self, profile: Profile, url: str) -> HarnessAgent[Any]:
        target = self._target
        launch = target.launch(url)
        mounts = []
        settings: dict[str, Any] = {"env": dict(launch.env)}
        if target.host_command:
            settings |= {"source": {"type": "preinstalled"}, "executable": "env", "args": launch.argv}
        if target.host_command and target.engine != "docker":
            # The bridge runs from this installation, so that checking a command needs no registry.
            package = Path(harness.__file__).parent
            bridge = [sys.executable, "-I", str(package / "bridge" / "boot.py"), "harness.adapters.acp.bridge.main"]
            settings["bridge_command"] = shlex.join(bridge)
            mounts = [*locate([sys.executable]).mounts, package]
        return HarnessAgent(
            harness=profile.aimed_at(target.base_url(url)).adapter(**settings),
            sandbox=target.provider(url, mounts),
            instructions=_INSTRUCTIONS,
            model=self._model,
            tools=[lookup] if self._has_mcp else [],
            permission_mode="allow-reads",
        )

    def _other_model(self) -> str | None:
        """Return a model that the agent lists and does not use by default."""
        session = self._traits.session
        if not session:
            return None
        if session.model_option:
            others = other_choices(session.model_option)
        else:  # the older way, which is in neither schema
            current = as_string(session.state, "models", "currentModelId")
            listed = [as_string(model, "modelId") for model in objects(session.state, "models", "availableModels")]
            others = [name for name in listed if name != current]
        return others[-1] if others else None

    async def _try(self, id: str, feature: Callable[[], Coroutine[Any, Any, None]]) -> bool:
        waiter = Waiter()
        task = asyncio.create_task(feature())
        task.add_done_callback(lambda _: waiter.notify())
        try:
            if not await waiter.until(task.done, 2 * self._timeouts.deadline):
                raise _FeatureUnavailable("It did not finish in time.")
            task.result()
        except (_FeatureUnavailable, HarnessError) as error:
            self._results[id] = feature_result(id, "not-applicable", str(error))
            return False
        finally:
            task.cancel()
            await asyncio.wait([task])
        self._results[id] = feature_result(id, "pass")
        return True

    def _generate(self, *steps: ModelStep) -> Awaitable[TurnResult[Any]]:
        self._scripts.append(self._router.add_script(steps, Traffic(), self._traits.model_request))
        return self._session.generate(f"{self._scripts[-1].marker} Please go on.")

    async def _approved(self, *steps: ModelStep) -> list[TurnResult[Any]]:
        """Run a turn and approve all that it asks for. There is one more result for each time that it paused."""
        results = [await self._generate(*steps)]
        while pending := results[-1].pending_approvals:
            results.append(await self._session.continue_generate(*(request.approve() for request in pending)))
        return results

    def _model_saw(self, text: str, turn: int = -1) -> bool:
        return any(text in request.text for request in self._scripts[turn].requests)

    def _need(self, id: str) -> None:
        if id not in self._passed_ids:
            raise _FeatureUnavailable(f"It rests on {id}, which did not pass.")

    async def _turns(self) -> None:
        *_, result = await self._approved(say("The lamp ", "is lit."))
        if self._traits.model_request and "The lamp is lit." not in result.text:
            raise _FeatureUnavailable("The model's text did not arrive.")

    async def _instructions(self) -> None:
        if not self._model_saw(_INSTRUCTIONS, 0):
            raise _FeatureUnavailable("The model was not shown them.")

    async def _model_choice(self) -> None:
        usual = self._traits.model_request
        used = self._scripts[0].requests[-1].model
        if not self._model:
            raise _FeatureUnavailable("The agent offers no choice of models.")
        if usual and used == usual.model:
            raise _FeatureUnavailable(f"{self._model!r} was chosen, but the agent still called {used!r}.")

    async def _tool_events(self) -> None:
        self._need("tool.effect")
        results = await self._approved(shell("echo lit-$((6 * 7)) | tee lamp.txt"), say("Done."))
        outcomes = chain.from_iterable(result.tool_results for result in results)
        if not any("lit-42" in str(outcome.output) for outcome in outcomes):
            raise _FeatureUnavailable("No tool result held the command's output.")

    async def _approvals(self) -> None:
        self._need("permission.respected")
        if len(await self._approved(shell("echo oil > store.txt"), say("Done."))) == 1:
            raise _FeatureUnavailable("The agent ran the command without asking.")

    async def _host_tools(self) -> None:
        if not self._has_mcp:
            self._need("mcp.stdio")
        await self._approved(call_tool("lookup", order=7), say("Found."))
        if not self._model_saw("Valparaiso"):
            raise _FeatureUnavailable("The model did not get the tool's result.")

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
        if not self._passed_ids & {"load.restart", "resume.context"}:
            self._need("load.restart")
        state = await self._session.stop()
        self._session = await self._agent.create_session(session_id=self._session.id, resume_from=state)
        await self._approved(say("I remember."))
        if not self._model_saw(self._scripts[0].marker):
            raise _FeatureUnavailable("The model was not shown the earlier conversation.")
