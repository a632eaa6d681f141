"""The first run, and agents with which a client cannot work."""

import time

from conformance.acp.clients.live.context import ClientContext, not_offered
from conformance.acp.clients.live.offers import UNKNOWN_VERSION, AgentOffer
from conformance.acp.clients.live.turn import AgentTurn
from conformance.acp.clients.rules.answers import UNKNOWN_METHOD
from conformance.acp.clients.rules.handshake import calls_of_client
from conformance.acp.findings import FIX_FIRST, Finding, passed
from conformance.acp.live.scenario import scenario
from conformance.acp.live.stopping import ScenarioStopped, not_provoked

# In version 2 a client may take the prompt's response for the end, and then wait a little for stragglers.
_WORK_SECONDS = {1: 0.2, 2: 1.0}
_LONG_WORK_SECONDS = 3.0
_TERMINAL_METHODS = ("client.auth.terminal", "client.auth.unasked-terminal")
_SERVED = ("fs.readTextFile", "fs.writeTextFile", "terminal", "elicitation.form", "elicitation.url")


@scenario(
    "nothing",
    *("client.turn.end", "client.rpc.unknown-method", "client.initialize.first", "client.initialize.version"),
    *("client.initialize.info", "client.initialize.capabilities", "client.session.known", "client.prompt.not-empty"),
)
async def first_turn(context: ClientContext) -> None:
    """Find out what the client speaks and offers, with an agent that advertises nothing and takes its time."""
    try:
        # Unlike a command, a person attaches nothing unasked, and only this agent shows what the client does then.
        turn = await context.turn(hint="Attach a file and an image, if the editor lets you.")
    except ScenarioStopped as stop:
        context.traits.record_failed_start(stop.finding)
        raise
    finally:
        if context.agent:
            context.traits.record_handshake(context.agent)
    context.traits.record_turn(stays=False)
    if not any(map(context.traits.has, _SERVED)):
        detail = "The client advertises no files, terminals or elicitations."
        context.add(Finding("client.capability.served", "not-applicable", detail))
    await _work(context, turn, _WORK_SECONDS[turn.version])
    context.traits.record_turn(stays=True)
    await context.response(turn, turn.request(UNKNOWN_METHOD), context.timeouts.grace)
    context.add(passed("client.rpc.answers"))
    context.traits.record_turn(stays=True, answers_unknown=True)


@scenario("turn", "client.turn.end", versions=(2,))
async def long_turn(context: ClientContext) -> None:
    """The agent is silent for a long time after it has acknowledged the prompt, and left `running` for a moment."""
    turn = await context.turn()
    turn.state("requires_action")
    turn.state("running")
    await _work(context, turn, _LONG_WORK_SECONDS)


async def _work(context: ClientContext, turn: AgentTurn, seconds: float) -> None:
    """Keep a turn open, and judge that the client stays. The time is the clock's, as that of a client's timer is."""
    last = turn.say("Checking the client. ")
    until = time.monotonic() + seconds
    await context.until(lambda: time.monotonic() > until or turn.connection.ended, seconds)
    await context.until(lambda: turn.connection.ended, 2 * context.timeouts.quiet)  # a busy machine slows its leaving
    context.check_not_stopped(turn)
    closing = turn.later("session/close")
    how = "The client closed the session" if closing else turn.connection.ended
    end = "the prompt was answered" if turn.version == 1 else "the session was idle"
    if not context.judge("client.turn.end", not how, f"{how} before {end}.", turn.prompt, closing or last):
        raise not_provoked("The client left during the turn.", FIX_FIRST)


@scenario("session", "client.initialize.unsupported")
async def unknown_version(context: ClientContext) -> None:
    """The agent picks a version from the future."""
    hint = f"The agent will claim version {UNKNOWN_VERSION} of ACP, so expect an error."
    await context.start(AgentOffer(unknown_version=True), hint)
    agent = context.agent
    assert agent
    connection = agent.connection

    def has_gone_on() -> bool:
        answer = agent.initialize.response if agent.initialize else None
        return bool(answer and any(entry.index > answer.index for entry in calls_of_client(connection.traffic)))

    await context.until(lambda: connection.ended or has_gone_on(), context.timeouts.grace)
    answer = agent.initialize.response if agent.initialize else None
    if not answer:
        raise not_provoked("The client did not wait for the answer to `initialize`.", FIX_FIRST)
    if not has_gone_on():  # which a rule reports
        detail = f"The client stays connected to an agent that picked version {UNKNOWN_VERSION}."
        context.judge("client.initialize.unsupported", connection.ended, detail, answer)


@scenario("session", "client.auth.method")
async def sign_in(context: ClientContext) -> None:
    """The agent wants a sign-in that it handles itself. A client is free to give up; the rules judge one that tries."""
    await context.start(AgentOffer(sign_in="agent"), "The agent will ask for a sign-in, which needs no password.")
    if turn := await context.prompted(None if context.driver.has_person else context.timeouts.grace):
        turn.begin()


@scenario("session", *_TERMINAL_METHODS, "client.auth.method")
async def terminal_sign_in(context: ClientContext) -> None:
    """The agent wants a sign-in, and has only a method that the client must run in a terminal."""
    await context.start(AgentOffer(sign_in="terminal"), "The agent will ask for a sign-in. Try it; it will fail.")
    agent = context.agent
    assert agent
    connection = agent.connection

    def was_refused() -> bool:
        return any(entry.response_error for entry in calls_of_client(connection.traffic))

    await context.until(lambda: connection.ended or was_refused(), context.answer_seconds)
    if not was_refused() and not connection.ended:
        raise context.stopped("asked for a session", "It must open a session.")
    # A person needs time to choose a method.
    await context.until(lambda: connection.ended, context.timeouts.grace * (3 if context.driver.has_person else 1))
    asked, unasked = _TERMINAL_METHODS
    if context.traits.has("auth.terminal"):
        context.add(passed(asked), Finding(unasked, "not-applicable", "The client advertises `auth.terminal`."))
    else:
        context.add(passed(unasked), not_offered(asked, "auth.terminal"))
