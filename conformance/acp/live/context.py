"""What a scenario works with: an agent to talk to, a model to script, and a list for its findings."""

import asyncio
import re
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from typing import Any, TypeVar

from conformance.acp.findings import MEND, Finding, broken, judged
from conformance.acp.live.connection import AgentConnection, Failed
from conformance.acp.live.environment import CheckEnvironment
from conformance.acp.live.model_router import Move
from conformance.acp.live.turn import ScenarioSession, ScenarioTurn
from conformance.acp.traffic import AGENT_TEXT, PROMPT, Traffic, TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import JsonObject, as_string, objects
from mock_sandbox import ModelRequest, NoSuchToolError, say

T = TypeVar("T")

AUTHENTICATION_REQUIRED = -32000
SIGN_IN_REMEDY = "Give the agent dummy credentials with --env, or in a profile."

_CLIENT = {"name": "harness-check", "version": version("harness-kit")}
_NEEDS_NO_PERSON = re.compile("key|env|token|gateway", re.IGNORECASE)


class Stopped(Exception):
    """Ends a scenario. Its requirements that have no finding yet get this one."""

    def __init__(self, finding: Finding | None) -> None:
        self.finding = finding


def not_provoked(detail: str, remedy: str, *, essential: bool = False) -> Stopped:
    return Stopped(Finding("", "not-exercised", detail, remedy=remedy, essential=essential))


def not_offered(what: str) -> Stopped:
    return Stopped(Finding("", "not-applicable", f"The agent does not offer {what}."))


class ScenarioContext:
    """It serves the scenarios of one lane in turn, and keeps the agent running between them while that is sound."""

    agent: AgentConnection

    def __init__(self, stage: CheckEnvironment, greeting: JsonObject) -> None:
        self.stage, self.box, self.patience, self.survey = stage, stage.box, stage.patience, stage.survey
        self.findings: list[Finding] = []
        self.traffics: list[Traffic] = []
        self.offers: JsonObject = greeting["clientCapabilities"]
        self._greeting = greeting
        self._name = self._home = ""
        self._is_running = False
        self._offer: ModelRequest | None = None
        self._watched: list[asyncio.Task[Any]] = []

    async def begin(self, name: str) -> None:
        self._name = name
        if not (self._is_running and self.agent.is_sound):
            await self.restart(0)
        self.agent.traffic.scenario, self.agent.client.permit = name, "allow"
        if self.offers and self.survey.request and not self._offer:  # an agent's tools may depend on the client's
            turn = await self.turn(await self.new_session())
            self._offer = max(turn.script.requests, key=lambda request: len(request.tools), default=None)

    async def restart(self, seconds: float) -> None:
        """Start a new process with the same home, after giving the old one that long to exit."""
        await self.stop(seconds)
        self._home = self._home or await self.stage.new_home()
        is_negotiating = self._greeting["protocolVersion"] != 1
        with self.blaming("initialize.version" if is_negotiating else "initialize.answer"):
            async with self.stage.timed_start():
                self.agent, self._is_running = await self.stage.spawn(self._home), True
                self.agent.traffic.scenario = self._name
                self.traffics.append(self.agent.traffic)
                self.agent.introduction = await self.agent.call("initialize", self._greeting | {"clientInfo": _CLIENT})

    async def stop(self, seconds: float) -> None:
        for task in self._watched:
            task.cancel()
        await asyncio.gather(*self._watched, return_exceptions=True)
        self._watched.clear()
        if self._is_running:
            self._is_running = False
            await self.agent.close(seconds if self.agent.is_sound else 0)

    def add(self, *findings: Finding) -> None:
        self.findings += [replace(finding, traffic=self.agent.traffic) for finding in findings]

    def judge(self, id: str, ok: object, detail: str, *marked: TrafficEntry | None) -> None:
        self.add(judged(id, ok, detail, *marked))

    def blame(self, id: str, failure: Failed) -> None:
        finding = broken(id, str(failure), failure.request, failure.request.response)
        self.add(replace(finding, stderr=self.agent.stderr))

    @contextmanager
    def blaming(self, id: str) -> Iterator[None]:
        """A request that fails in this block breaks the requirement `id`, and ends the scenario."""
        try:
            yield
        except Failed as failure:
            self.blame(id, failure)
            raise not_provoked(f"An earlier step failed, under {id}.", MEND) from None

    def require(self, capability: str) -> None:
        if not self.agent.has(capability):
            raise not_offered(f"`{capability}`")

    def watch(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run `work` beside the scenario. Its end wakes `until`."""
        task = asyncio.create_task(work)
        task.add_done_callback(lambda _: self.agent.changed.set())
        self._watched.append(task)
        return task

    async def soon(self, condition: Callable[[], object]) -> bool:
        return await self.agent.until(condition, self.patience.grace)

    async def linger(self, moments: int = 1) -> None:
        await self.agent.until(lambda: False, moments * self.patience.moment)

    def sign_in_methods(self) -> list[str]:
        """The methods that `authenticate` takes, with those first that are likely to need no person."""
        if chosen := self.stage.target.sign_in_method:
            return [chosen]
        methods = [
            method for method in objects(self.agent.introduction, "authMethods") if method.get("type") != "terminal"
        ]
        return sorted((as_string(method, "id") for method in methods), key=lambda id: not _NEEDS_NO_PERSON.search(id))

    async def sign_in(self) -> TrafficEntry | None:
        """The `authenticate` request that succeeded, if one did."""
        for method in self.sign_in_methods():
            request = self.agent.send("authenticate", {"methodId": method})
            await self.agent.until(lambda: request.response, self.patience.deadline)  # noqa: B023
            if not request.response:
                break
            if not request.response.error:
                self.survey.signed_in_with = method
                return request
        return None

    async def open(self, method: str, params: JsonObject) -> TrafficEntry:
        """Send a request that may need authentication, and wait for the answer."""
        request = self.agent.send(method, params)
        error = (await self.agent.response(request)).error
        if isinstance(error, dict) and error.get("code") == AUTHENTICATION_REQUIRED:
            if not await self.sign_in():
                raise not_provoked(f"The agent wants a login: {quote(error)}.", SIGN_IN_REMEDY, essential=True)
            request = self.agent.send(method, params)
            error = (await self.agent.response(request)).error
            if isinstance(error, dict) and error.get("code") == AUTHENTICATION_REQUIRED:
                with self.blaming("auth.authenticate"):
                    await self.agent.result(request)
        return request

    async def new_session(self, *, blame: str = "session.new", **params: Any) -> ScenarioSession:
        cwd = await self.stage.new_directory("work")
        with self.blaming(blame):
            state = await self.agent.result(await self.open("session/new", {"cwd": cwd, "mcpServers": [], **params}))
        if not as_string(state, "sessionId"):
            raise not_provoked("The result of session/new has no session id.", MEND)
        self.agent.client.directories[state["sessionId"]] = cwd
        return ScenarioSession(state["sessionId"], cwd, state)

    async def working_session(self) -> ScenarioSession:
        """A session in the mode in which the agent asks before it acts, if the profile names one."""
        session = await self.new_session()
        if mode := self.stage.target.asking_mode:
            await self.set_mode(session, mode)
        return session

    async def set_mode(self, session: ScenarioSession, mode: str) -> TrafficEntry:
        if session.modes:
            request = self.agent.send("session/set_mode", session.params | {"modeId": mode})
        else:
            change = {"configId": session.mode_option.get("id"), "value": mode}
            request = self.agent.send("session/set_config_option", session.params | change)
        return await self.agent.response(request)

    def start(
        self, session: ScenarioSession, *moves: Move, text: str = "Please go on.", extra: Sequence[JsonObject] = ()
    ) -> ScenarioTurn:
        offer = self._offer or (None if self.offers else self.survey.request)
        script = self.stage.director.script(moves or [say("Done.")], self.agent.traffic, offer)
        blocks = [{"type": "text", "text": f"{script.marker} {text}"}, *extra]
        return ScenarioTurn(session, self.agent.send(PROMPT, session.params | {"prompt": blocks}), script)

    async def finish(self, turn: ScenarioTurn, *, may_fail: bool = False) -> ScenarioTurn:
        """Wait for the turn's end. Unless it `may_fail`, that must be a result."""
        response = await self.agent.response(turn.prompt)
        await self.linger()
        self._check_script(turn)
        if response.error is not None and not may_fail:
            await self.agent.result(turn.prompt)
        return turn

    async def turn(
        self, session: ScenarioSession, *moves: Move, text: str = "Please go on.", may_fail: bool = False
    ) -> ScenarioTurn:
        return await self.finish(self.start(session, *moves, text=text), may_fail=may_fail)

    async def reach(self, turn: ScenarioTurn, condition: Callable[[], object], what: str) -> None:
        """Wait for a point in the middle of a turn."""
        await self.agent.until(lambda: condition() or turn.is_over, self.patience.deadline)
        self._check_script(turn)
        if self.agent.ended and not turn.is_over:
            await self.agent.response(turn.prompt)
        if turn.is_over or not condition():
            raise not_provoked(f"The turn did not get as far as {what}.", "Look at the agent's default mode and tools.")

    def judge_text(self, turn: ScenarioTurn, *said: str, id: str = "turn.text") -> None:
        """The agent may add words of its own, and trim the ends of the model's."""
        text, position = turn.text, 0
        chunks = [entry for entry in turn.prompt.updates if entry.update_kind == AGENT_TEXT]
        for expected in map(str.strip, said):
            position = text.find(expected, position)
            detail = f"The model said {quote(expected)}; the client got {quote(text)}."
            self.judge(id, position >= 0 and text.count(expected) == 1, detail, *chunks[-2:] or turn.ending)

    @property
    def offer(self) -> ModelRequest:
        """A request in which the agent showed the model its tools."""
        assert self.survey.request, "only for scenarios that need a model"
        return self._offer or self.survey.request

    def _check_script(self, turn: ScenarioTurn) -> None:
        for request in turn.script.requests:
            if isinstance(request.error, NoSuchToolError):
                raise not_provoked(str(request.error), "Name the tool under [scripted.tools] in a profile.")
            if request.error:
                raise request.error
