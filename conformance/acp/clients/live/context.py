"""What a scenario works with: the client's driver, our agent, and the findings so far."""

import asyncio
import math
import os
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from conformance.acp.clients.live.agent import CheckAgent
from conformance.acp.clients.live.connection import CheckedConnection
from conformance.acp.clients.live.drivers import ClientDriver
from conformance.acp.clients.live.endpoint import AgentEndpoint
from conformance.acp.clients.live.offers import AgentOffer
from conformance.acp.clients.live.turn import AgentTurn
from conformance.acp.clients.rules.answers import UNKNOWN_METHOD
from conformance.acp.findings import FIX_FIRST, Finding, failed, judged
from conformance.acp.live.stopping import ScenarioStopped, not_provoked
from conformance.acp.live.timeouts import Timeouts
from conformance.acp.shapes import advertised
from conformance.acp.traffic import Traffic, TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import JsonObject, as_object
from harness.protocol.jsonrpc import METHOD_NOT_FOUND


@dataclass
class ClientTraits:
    """What the first scenario has found out about the client."""

    highest_version: int
    """The highest that our agent speaks in this round."""
    version: int = 1
    """The one that was agreed on."""
    initialize_params: JsonObject = field(default_factory=dict)
    failed_start: Finding | None = None
    """Why it sent no prompt."""
    prompts: bool = False
    stays: bool = False
    """Whether it stays until a turn ends."""
    answers_unknown: bool = False
    """Whether it answers a request that it does not know, which then shows that it is alive."""

    def record_handshake(self, agent: CheckAgent) -> None:
        """The client has connected."""
        self.version = agent.version
        self.initialize_params = agent.initialize.params if agent.initialize else {}

    def record_failed_start(self, why: Finding) -> None:
        """The client did not get as far as a prompt."""
        self.failed_start = why

    def record_turn(self, *, stays: bool, answers_unknown: bool = False) -> None:
        """The client has prompted."""
        self.prompts, self.stays, self.answers_unknown = True, stays, answers_unknown

    def has(self, capability: str) -> bool:
        """Whether the client advertised a capability, such as `fs.readTextFile`."""
        key = "clientCapabilities" if self.version == 1 else "capabilities"
        return advertised(as_object(self.initialize_params, key), capability)


class ClientContext:
    """Scenarios that follow each other share one, and with it the client's home and project."""

    def __init__(
        self,
        folder: Path,
        endpoint: AgentEndpoint,
        driver: ClientDriver,
        traits: ClientTraits,
        timeouts: Timeouts,
        start_slots: asyncio.Semaphore,
    ) -> None:
        self.driver = driver
        self.traits = traits
        self.timeouts = timeouts
        self.findings: list[Finding] = []
        self._folder = folder
        self._endpoint = endpoint
        self._start_slots = start_slots
        self._scenario = ""
        self._earlier_agents = 0
        self._earlier_findings = 0
        self._turn: AgentTurn | None = None
        self._is_running = False

    @property
    def version(self) -> int:
        """The version of ACP that is checked."""
        return self.traits.version

    @property
    def all_traffic(self) -> list[Traffic]:
        """That of each connection on which something passed."""
        return [agent.connection.traffic for agent in self._endpoint.agents if agent.connection.traffic.entries]

    @property
    def agent(self) -> CheckAgent | None:
        """The agent of this scenario's latest connection on which the client has said something."""
        agents = self._endpoint.agents[self._earlier_agents :]
        return next((agent for agent in reversed(agents) if agent.connection.traffic.entries), None)

    @property
    def answer_seconds(self) -> float:
        """How long to wait for what a person may have to do."""
        return math.inf if self.driver.has_person else self.timeouts.deadline

    def add(self, *findings: Finding) -> None:
        """Record findings, and the traffic for each breach. A step that the person has left out shows nothing."""
        if self.driver.has_person and self.driver.ended:
            raise self.stopped("", "")
        for finding in findings:
            if finding.status == "fail":
                traffic = next((t for t in self.all_traffic if finding.marked[-1] in t.entries), None)
                self.findings.append(replace(finding, traffic=traffic))
            else:
                self.findings.append(finding)

    def add_for_each(self, ids: Iterable[str], finding: Finding) -> None:
        """Record the same finding for several requirements."""
        self.findings += [replace(finding, id=id) for id in ids]

    def judge(self, id: str, ok: object, detail: str, *marked: TrafficEntry | None) -> bool:
        """Record a pass or a breach, and return which."""
        self.add(judged(id, ok, detail, *marked))
        return bool(ok)

    def require(self, capability: str) -> None:
        """End the scenario as not applicable unless the client advertised this."""
        if not self.traits.has(capability):
            raise ScenarioStopped(not_offered("", capability))

    async def until(self, condition: Callable[[], object], seconds: float) -> bool:
        """Wait until `condition` is true, and return False if the time runs out or the client ends first."""
        await self._endpoint.waiter.until(lambda: condition() or self.driver.ended, seconds)
        return bool(condition())

    async def begin(self, scenario: str) -> None:
        """Let the scenario before end, and take up this one."""
        await self.finish()
        self._scenario = scenario

    async def start(self, offer: AgentOffer | None = None, hint: str = "", *, anew: bool = False) -> None:
        """Have the client start our agent, unless one with this offer runs and will do.

        `hint` tells a person what else to do or expect.
        """
        offer = offer or AgentOffer()
        if anew or any(agent.offer != offer for agent in self._endpoint.connected):
            self._endpoint.disconnect()
        self._endpoint.prepare(self._scenario, offer, self.traits.highest_version)
        if not self._endpoint.connected:
            self._earlier_agents = len(self._endpoint.agents)
        self._is_running = True
        self._earlier_findings = len(self.findings)
        # Starting is what costs a client most, so only as many start at once as there are cores.
        async with self._start_slots:
            started = time.monotonic()
            await self.driver.start(hint)
            if await self.until(lambda: self.agent, self.answer_seconds) and not self.driver.has_person:
                self.timeouts.record_start(time.monotonic() - started)
        if not self.agent:
            remedy = "It must start {agent}, and speak ACP to it on its standard streams."
            raise self.stopped("sent the agent a message", remedy)

    async def prompted(self, seconds: float | None = None) -> AgentTurn | None:
        """Wait for a prompt, which is then the scenario's to answer."""
        if not await self.until(lambda: self._endpoint.turns, seconds or self.answer_seconds):
            return None
        self._turn = self._endpoint.turns.popleft()
        return self._turn

    async def turn(self, offer: AgentOffer | None = None, hint: str = "") -> AgentTurn:
        """Start, wait for the prompt, and begin its turn. Ends the scenario if none comes."""
        await self.start(offer, hint)
        return await self.next_turn()

    async def next_turn(self) -> AgentTurn:
        """Wait for a prompt, and begin its turn. Ends the scenario if none comes."""
        turn = await self.prompted()
        if not turn:
            raise self.stopped("sent a prompt", "It must open a session, and send {prompt} to it.")
        turn.begin()
        return turn

    def stopped(self, what: str, remedy: str) -> ScenarioStopped:
        """Make the exception for a client that never did `what`."""
        if self.driver.has_person:
            detail, remedy = f"{self.driver.ended}.", "Run the check again, and do that step."
        elif self.driver.ended:
            detail = f"{self.driver.ended} before it had {what}."
        else:
            detail = f"After {self.timeouts.deadline:.0f} s the client had not {what}."
        essential = not self.traits.prompts
        output = self.driver.output
        return ScenarioStopped(Finding("", "not-exercised", detail, remedy=remedy, essential=essential, stderr=output))

    async def answered(self, turn: AgentTurn, request: TrafficEntry, seconds: float) -> TrafficEntry | None:
        """Wait for a response, but not once the client has left or has answered under another id."""
        connection = turn.connection
        await self.until(lambda: request.response or connection.ended or _misdirected(connection, request), seconds)
        return request.response

    async def response(self, turn: AgentTurn, request: TrafficEntry, seconds: float | None = None) -> TrafficEntry:
        """Wait for a response, which may be an error. If none comes, that is a breach and ends the scenario."""
        seconds = seconds or self.timeouts.deadline
        if response := await self.answered(turn, request, seconds):
            return response
        raise self.unanswered(turn, request, seconds)

    def unanswered(self, turn: AgentTurn, request: TrafficEntry, seconds: float) -> ScenarioStopped:
        """Record that a request got no answer, and make the exception that ends the scenario."""
        self.check_not_stopped(turn)
        what = f"{request.method} (id {quote(request.body['id'])})"
        if request.kind == "note":
            self.add(failed("client.turn.end", f"{turn.connection.ended} during the turn.", request))
        elif turn.connection.ended:
            self.add(failed("client.rpc.answers", f"{turn.connection.ended} before it answered {what}.", request))
        else:
            self.add(failed("client.rpc.answers", f"The client did not answer {what} within {seconds:.0f} s.", request))
        return not_provoked(f"The breach of {self.findings[-1].id} hides this.", FIX_FIRST)

    def check_not_stopped(self, turn: AgentTurn) -> None:
        """End the scenario if the client's user has stopped the turn or the check, which is no fault."""
        if self.driver.has_person and self.driver.ended:
            raise self.stopped("", "")
        if turn.later("session/cancel"):
            raise not_provoked("The client cancelled the turn.", "Let the turn run to its end.")

    async def call(self, turn: AgentTurn, method: str, **params: object) -> TrafficEntry:
        """Call a method that the client advertised, and return the response, which may be a refusal."""
        return await self.served(turn, turn.request(method, **params))

    async def served(self, turn: AgentTurn, request: TrafficEntry) -> TrafficEntry:
        """As `call`, for a request that has been sent."""
        response = await self.response(turn, request, self.answer_seconds)  # an editor may ask its user first
        if response.error_code == METHOD_NOT_FOUND:  # which a rule reports
            raise not_provoked(f"The client does not serve {request.method}.", FIX_FIRST)
        return response

    async def is_listening(self, turn: AgentTurn, *, quickly: bool = False) -> bool:
        """Whether the client has read all that was sent, and is still there: now, or else a moment later."""
        if self.traits.answers_unknown:
            probe = turn.request(UNKNOWN_METHOD)
            if not await self.answered(turn, probe, self.timeouts.grace):
                return False
        seconds = 0 if quickly else self.timeouts.quiet * (1 if self.traits.answers_unknown else 5)
        return not await self.until(lambda: turn.connection.ended or turn.later("session/close"), seconds)

    async def judge_tolerance(self, id: str, turn: AgentTurn, what: str, sent: TrafficEntry) -> None:
        """Judge that the client carries on after `sent`. If it does not, the scenario ends."""
        is_listening = await self.is_listening(turn)
        if not is_listening:
            self.check_not_stopped(turn)
        how = turn.connection.ended or "The client stopped answering"
        if not self.judge(id, is_listening, f"{how} after {what}.", sent):
            raise not_provoked(f"The breach of {id} hides this.", FIX_FIRST)

    def new_directory(self, turn: AgentTurn) -> Path:
        """Make a folder for a scenario's files. It is in the session's directory only if that is a temporary one."""
        cwd = Path(os.path.realpath(turn.cwd.replace("\0", "")))
        is_ours = os.path.isabs(turn.cwd) and cwd.is_relative_to(self._folder) and cwd.is_dir()
        # The path is spelt as the client spelt it, in case that is how it tells what is inside the project.
        return Path(tempfile.mkdtemp(prefix="check-", dir=turn.cwd if is_ours else self._folder / "project"))

    async def finish(self) -> int | None:
        """End the turn, let the client finish, and return its exit code if it exits by itself."""
        if not self._is_running:
            return None
        self._is_running = False
        if self._turn and not self._turn.is_over and not self._turn.connection.ended:
            self._turn.say("This step of the check is done.")
            self._turn.end()
        if not self.driver.has_person:
            self._endpoint.answer_prompts()
            await self.until(lambda: False, self.timeouts.grace if self.agent else 0)
        exit_code = self.driver.exit_code
        if exit_code:  # what it printed may say why
            for number in range(self._earlier_findings, len(self.findings)):
                if self.findings[number].status == "fail":
                    self.findings[number] = replace(self.findings[number], stderr=self.driver.output)
        await self.driver.stop()
        return exit_code


def not_offered(id: str, capability: str) -> Finding:
    """Record that a requirement is about a capability that the client lacks."""
    return Finding(id, "not-applicable", f"The client does not advertise `{capability}`.")


def refused(id: str, response: TrafficEntry) -> Finding:
    """Record that the client refused a request, which its policy is free to do."""
    remedy = "Allow it in the client's settings, and work in the directory that the check provides."
    detail = f"The client refused {response.method}: {quote(as_object(response.body, 'error').get('message'))}."
    return Finding(id, "not-exercised", detail, remedy=remedy)


def _misdirected(connection: CheckedConnection, request: TrafficEntry) -> bool:
    """Whether the client has sent, since `request`, a response that matches no request."""
    later = connection.traffic.entries[request.index :]
    return any(e.kind == "response" and not e.request and e.body.get("id") is not None for e in later)
