"""What a scenario works with: an agent to talk to, a model to script, and a list for its findings."""

import asyncio
import re
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from conformance.acp.findings import FIX_FIRST, Finding, failed, judged
from conformance.acp.live.client import CheckClient
from conformance.acp.live.connection import AgentConnection, RequestFailedError
from conformance.acp.live.dialects import DIALECTS
from conformance.acp.live.environment import CheckEnvironment
from conformance.acp.live.model_router import ModelStep
from conformance.acp.live.negotiation import TOO_NEW, TOO_OLD
from conformance.acp.live.stopping import not_provoked, not_supported
from conformance.acp.live.turn import ScenarioSession, ScenarioTurn
from conformance.acp.traffic import AGENT_TEXT, MESSAGE_UPDATES, PROMPT, Traffic, TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import JsonObject, as_string, objects
from mock_sandbox import ModelRequest, NoSuchToolError, say
from mock_sandbox.model.steps import UseAction, UseTool

T = TypeVar("T")

AUTHENTICATION_REQUIRED = -32000
SIGN_IN_REMEDY = "Give the agent dummy credentials with --env, or in a profile."

_ANSWERS_VERSION = {None: "initialize.answer", TOO_NEW: "initialize.version", TOO_OLD: "initialize.unsupported"}
_NEEDS_NO_PERSON = re.compile("key|env|token|gateway", re.IGNORECASE)


class ScenarioContext:
    """Serves the scenarios of one group in turn, and keeps the agent running between them where it can."""

    agent: AgentConnection
    client: CheckClient

    def __init__(
        self, environment: CheckEnvironment, version: int, client_capabilities: JsonObject, odd_version: int | None
    ) -> None:
        self.version = version
        self.dialect = DIALECTS[version]
        self.sandbox = environment.sandbox
        self.python = environment.python
        self.timeouts = environment.timeouts
        self.traits = environment.traits[version]
        self.client_capabilities = self.dialect.offer(client_capabilities)
        self.findings: list[Finding] = []
        self.all_traffic: list[Traffic] = []
        """That of each process that the group has started."""
        self._environment = environment
        self._target = environment.target
        self._router = environment.router
        self._odd_version = odd_version
        self._scenario = ""
        self._home = ""
        self._is_running = False
        self._own_sample: ModelRequest | None = None
        self._background: list[asyncio.Task[Any]] = []

    # The agent's process

    async def begin(self, scenario: str) -> None:
        """Get ready for a scenario, with a new process unless the last scenario left one that can be used."""
        self._scenario = scenario
        if not (self._is_running and self.agent.is_reusable):
            await self.restart(0)
        self.traffic.begin_scenario(scenario)
        self.client.answer_permissions("allow")
        # An agent's tools may depend on the client's capabilities, so the first turn's request is no sample here.
        if self.client_capabilities and self.has_model and not self._own_sample:
            turn = await self.turn(await self.new_session())
            self._own_sample = turn.fullest_model_request

    async def restart(self, seconds: float) -> None:
        """Start a new process with the same home, after giving the old one that long to exit."""
        await self.stop(seconds)
        if not self._home:
            self._home = await self._environment.new_home()
        params = self.dialect.initialize_params(self.client_capabilities)
        if self._odd_version is not None:  # an agent may read these as the params of either version
            for dialect in DIALECTS.values():
                params |= dialect.initialize_params({})
            params["protocolVersion"] = self._odd_version
        with self.failure_breaks(_ANSWERS_VERSION[self._odd_version]):
            async with self._environment.timed_start():
                self.client = CheckClient(self.sandbox)
                self.agent = await self._environment.spawn(self._home, self.client, self.dialect)
                self._is_running = True
                self.traffic.begin_scenario(self._scenario)
                self.all_traffic.append(self.traffic)
                await self._initialize(params)

    async def _initialize(self, params: JsonObject) -> None:
        self.agent.initialize(params)
        negotiation = self.agent.negotiation
        is_first = self._odd_version is None and not self.traits.initialize_result
        if is_first:
            self.traits.record_negotiation(negotiation)
        await self.agent.response(negotiation.request)
        if is_first and negotiation.refusal:
            raise not_supported(f"version {self.version}")
        if self._odd_version != TOO_OLD:
            await self.agent.result(negotiation.request)

    async def restart_afresh(self) -> None:
        """Start a new process with a new home, so that the agent remembers nothing. The client answers as before."""
        policy = self.client.permission_policy
        self._home = ""
        await self.restart(0)
        self.client.answer_permissions(policy)

    async def stop(self, seconds: float) -> None:
        """End the background tasks and the agent, which gets that long to exit unless it owes an answer."""
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        self._background.clear()
        if self._is_running:
            self._is_running = False
            await self.agent.close(seconds if self.agent.is_reusable else 0)

    @property
    def traffic(self) -> Traffic:
        """That of the current process."""
        return self.agent.traffic

    # What the agent can do

    @property
    def has_model(self) -> bool:
        """Whether the agent calls the scripted model. If not, the steps of a turn have no effect."""
        return self.traits.model_request is not None

    @property
    def sample_request(self) -> ModelRequest:
        """An earlier request to the model, which shows the agent's tools and its usual model."""
        assert self.traits.model_request, "only for scenarios that need a model"
        return self._own_sample or self.traits.model_request

    def can_call(self, step: UseAction | UseTool, request: ModelRequest | None = None) -> bool:
        """Whether the agent has a tool for `step`, going by `request` or else by the sample."""
        return self._environment.can_call(step, request or self.sample_request)

    def unpaired_calls(self, request: ModelRequest) -> str:
        """Why the real API would refuse the tool calls and results in a request's history, or "" if it would not."""
        return self._environment.model.unpaired_calls(request)

    def require(self, capability: str) -> None:
        """End the scenario as not applicable, unless the agent advertised the capability."""
        if not self.agent.has(capability):
            raise not_supported(f"`{self.dialect.capability_name(capability)}`")

    # Findings

    def add(self, *findings: Finding) -> None:
        """Record findings about the current process."""
        self.findings += [replace(finding, traffic=self.traffic) for finding in findings]

    def add_for_each(self, ids: Iterable[str], finding: Finding) -> None:
        """Record the same finding, such as why a scenario stopped, for each of these requirements."""
        self.findings += [replace(finding, id=id) for id in ids]

    def judge(self, id: str, ok: object, detail: str, *marked: TrafficEntry | None) -> None:
        """Record a pass if `ok` is true, and otherwise a breach that `detail` explains and `marked` shows."""
        self.add(judged(id, ok, detail, *marked))

    def judge_text(self, turn: ScenarioTurn, *said: str, id: str = "turn.text") -> None:
        """Judge that the client got each of the model's texts once, in order. The agent may trim and add to them."""
        text = turn.text
        chunks = [entry for entry in turn.prompt.updates if MESSAGE_UPDATES.get(entry.update_kind) == AGENT_TEXT]
        marked = chunks[-2:] if chunks else turn.ending
        position = 0
        for expected in map(str.strip, said):
            position = text.find(expected, position)
            detail = f"The model said {quote(expected)}; the client got {quote(text)}."
            self.judge(id, position >= 0 and text.count(expected) == 1, detail, *marked)

    def add_failure(self, id: str, failure: RequestFailedError) -> None:
        """Record a failed request as a breach of `id`, with the agent's standard error."""
        finding = failed(id, str(failure), failure.request, failure.answer)
        self.add(replace(finding, stderr=self.agent.stderr))

    @contextmanager
    def failure_breaks(self, id: str) -> Iterator[None]:
        """A request that fails in this block breaks the requirement `id`, and ends the scenario."""
        try:
            yield
        except RequestFailedError as failure:
            self.add_failure(id, failure)
            raise not_provoked(f"An earlier step failed, under {id}.", FIX_FIRST) from None

    # Waiting

    def in_background(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run `work` until the agent is stopped. When it ends, waits look at their conditions."""
        task = asyncio.create_task(work)
        task.add_done_callback(lambda _: self.agent.wake())
        self._background.append(task)
        return task

    async def soon(self, condition: Callable[[], object]) -> bool:
        """Wait for what should happen soon, and return whether it did."""
        return await self.agent.until(condition, self.timeouts.grace)

    async def listen(self, periods: int = 1) -> None:
        """Wait some quiet periods, so that a message that must not come has time to show in the traffic."""
        await self.agent.until(lambda: False, periods * self.timeouts.quiet)

    # Sessions

    def sign_in_methods(self) -> list[str]:
        """Return the methods that `authenticate` takes, with those first that are likely to need no person."""
        if self._target.sign_in_method:
            return [self._target.sign_in_method]
        methods = objects(self.agent.initialize_result, "authMethods")
        ids = [as_string(method, self.dialect.sign_in_key) for method in methods if method.get("type") != "terminal"]
        return sorted(ids, key=lambda id: not _NEEDS_NO_PERSON.search(id))

    async def send_signed_in(self, method: str, params: JsonObject) -> TrafficEntry:
        """Send a request and wait for the answer. If that asks for authentication, sign in and send it again."""
        request = self.agent.send(method, params)
        response = await self.agent.response(request)
        if response.error_code != AUTHENTICATION_REQUIRED:
            return request
        if not await self._sign_in():
            raise not_provoked(f"The agent wants a login: {quote(response.error)}.", SIGN_IN_REMEDY, essential=True)
        request = self.agent.send(method, params)
        response = await self.agent.response(request)
        if response.error_code == AUTHENTICATION_REQUIRED:
            with self.failure_breaks("auth.authenticate"):
                await self.agent.result(request)
        return request

    async def _sign_in(self) -> bool:
        for method in self.sign_in_methods():
            request = self.agent.send("authenticate", {"methodId": method})
            if not await self.agent.wait_for_response(request, self.timeouts.deadline):
                return False
            if not request.response_error:
                self.traits.record_sign_in(method)
                return True
        return False

    async def new_directory(self, kind: str) -> str:
        """Make a folder in the sandbox, with `kind` in its name, and return its path."""
        return await self._environment.new_directory(kind)

    async def new_session(self, *, requirement: str = "session.new", **params: Any) -> ScenarioSession:
        """Open a session in a new folder, with more `params`. A failure breaks `requirement` and ends the scenario."""
        cwd = await self.new_directory("work")
        with self.failure_breaks(requirement):
            request = await self.send_signed_in("session/new", {"cwd": cwd, "mcpServers": [], **params})
            state = await self.agent.result(request)
        if not as_string(state, "sessionId"):
            raise not_provoked("The result of session/new has no session id.", FIX_FIRST)
        self.client.add_session(state["sessionId"], cwd)
        return ScenarioSession(state["sessionId"], cwd, state)

    async def tool_session(self, **settings: Any) -> ScenarioSession:
        """Open a session for using tools: in the mode in which the agent asks first, if the profile names one."""
        session = await self.new_session(**settings)
        if self._target.asking_mode:
            await self.set_mode(session, self._target.asking_mode)
        return session

    async def set_mode(self, session: ScenarioSession, mode: str) -> TrafficEntry:
        """Choose a mode by whichever method the session has for that, and return the response."""
        if session.modes:
            request = self.agent.send("session/set_mode", session.params | {"modeId": mode})
        else:
            change = {"configId": session.mode_option.get(self.dialect.option_key), "value": mode}
            request = self.agent.send("session/set_config_option", session.params | change)
        return await self.agent.response(request)

    # Turns

    def start(
        self,
        session: ScenarioSession,
        *steps: ModelStep,
        text: str = "Please go on.",
        extra: Sequence[JsonObject] = (),
        key: str | None = None,
    ) -> ScenarioTurn:
        """Send a prompt of `text` and the `extra` blocks. The model answers the turn's requests with `steps`.

        `key` is the prompt's `idempotencyKey`, in v2.
        """
        sample = self._own_sample if self.client_capabilities else self.traits.model_request
        script = self._router.add_script(steps or [say("Done.")], self.traffic, sample)
        blocks = [{"type": "text", "text": f"{script.marker} {text}"}, *extra]
        keyed = {} if key is None else {"idempotencyKey": key}
        prompt = self.agent.send(PROMPT, session.params | {"prompt": blocks} | keyed)
        return ScenarioTurn(session, prompt, script, self.traffic)

    async def end_of(self, turn: ScenarioTurn) -> TrafficEntry:
        """Wait for the message that ends the turn, in whichever way. Raises `RequestFailedError` if none comes."""
        response = await self.agent.response(turn.prompt)
        await self.agent.until(lambda: turn.is_over, self.timeouts.deadline)
        if turn.end:
            return turn.end
        what = self.agent.ended or f"took more than {self.timeouts.deadline:.0f} s"
        raise RequestFailedError(
            turn.prompt, f"The agent accepted the prompt, but {what} and did not go idle.", response
        )

    def require_success(self, turn: ScenarioTurn) -> None:
        """Raise `RequestFailedError` if the turn has ended with an error."""
        if turn.error is not None:
            raise RequestFailedError(turn.prompt, f"{PROMPT} got the error {quote(turn.error, 400)}", turn.end)

    async def finish(self, turn: ScenarioTurn, *, may_fail: bool = False) -> ScenarioTurn:
        """Wait for the turn's end. Raises `RequestFailedError` if none comes, or an error unless it `may_fail`."""
        await self.end_of(turn)
        await self.listen()
        _check_script(turn)
        if not may_fail:
            self.require_success(turn)
        return turn

    async def turn(
        self, session: ScenarioSession, *steps: ModelStep, text: str = "Please go on.", may_fail: bool = False
    ) -> ScenarioTurn:
        """Run a whole turn: `start`, and then `finish`."""
        return await self.finish(self.start(session, *steps, text=text), may_fail=may_fail)

    async def reach(self, turn: ScenarioTurn, condition: Callable[[], object], what: str) -> None:
        """Wait for a point in the middle of a turn, and end the scenario if the turn does not get as far as `what`."""
        await self.agent.until(lambda: condition() or turn.is_over, self.timeouts.deadline)
        _check_script(turn)
        if self.agent.ended and not turn.is_over:
            await self.end_of(turn)
        if turn.is_over or not condition():
            raise not_provoked(f"The turn did not get as far as {what}.", "Look at the agent's default mode and tools.")


def _check_script(turn: ScenarioTurn) -> None:
    """Raise whatever kept the model from answering a request of the turn."""
    for request in turn.model_requests:
        if isinstance(request.error, NoSuchToolError):
            raise not_provoked(str(request.error), "Name the tool under [scripted.tools] in a profile.")
        if request.error:
            raise request.error
