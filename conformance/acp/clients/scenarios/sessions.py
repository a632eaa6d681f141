"""Agents that offer all that is optional, options that the client cannot know, and sessions that go wrong."""

from conformance.acp.clients.live.context import ClientContext
from conformance.acp.clients.live.offers import AgentOffer
from conformance.acp.findings import Finding, failed, passed
from conformance.acp.live.scenario import scenario
from conformance.acp.live.stopping import ScenarioStopped, not_provoked
from conformance.core.json_text import quote

_EVERYTHING = AgentOffer(everything=True)
_REOPENING = ("client.load.system-prompt", "client.resume.cwd", "client.list.cursor")
_OPTIONAL = (
    *("client.capability.session-settings", "client.capability.mcp", "client.capability.content"),
    *("client.session.system-prompt", "client.config.over-modes", *_REOPENING),
)
_UNUSED = Finding(
    "",
    "not-exercised",
    "The client did not use the feature, though an agent offered it.",
    remedy="If it can, have it attach a file, add an MCP server or a system prompt, set the mode, or reopen a session.",
)


@scenario("session", *_OPTIONAL, "client.capability.methods")
async def all_features(context: ClientContext) -> None:
    """What the client uses here, it had cause to use with the agents that advertised nothing. The rules judge."""
    await context.turn(_EVERYTHING, "First change the mode, and attach a file or an image, if the editor can.")
    context.add_for_each(_OPTIONAL, _UNUSED)


@scenario("session", *_REOPENING)
async def second_start(context: ClientContext) -> None:
    """The client runs again with the same home, and may go back to its session. The rules judge."""
    await context.start(_EVERYTHING, "Go back to the last conversation, from the list, if the editor can.", anew=True)
    await context.next_turn()


async def _odd_option(context: ClientContext, id: str, offer: AgentOffer) -> None:
    await context.start(offer)
    turn = await context.prompted()
    agent = context.agent
    assert agent
    traffic = agent.connection.traffic
    offered = next(traffic.results("session/new", "session/load", "session/resume"), None)
    if not offered or (not turn and context.driver.has_person):
        raise context.stopped("opened a session", "It must open a session.")
    how = context.driver.ended or "The client sent no prompt"
    context.judge(id, turn, f"{how} after it was offered an option of an unknown {offer.odd_option}.", offered)
    if turn:
        turn.begin()
    for entry in traffic.calls("session/set_config_option"):
        if entry.params.get("configId") == "heat":
            context.add(failed(id, "The client set an option of a type that it cannot know.", offered, entry))


@scenario("session", "client.config.unknown-category")
async def unknown_category(context: ClientContext) -> None:
    """A config option has a custom category."""
    await _odd_option(context, "client.config.unknown-category", AgentOffer(odd_option="category"))


@scenario("session", "client.config.unknown-type")
async def unknown_type(context: ClientContext) -> None:
    """A config option has a custom type."""
    await _odd_option(context, "client.config.unknown-type", AgentOffer(odd_option="type"))


def _need_command(context: ClientContext) -> None:
    if context.driver.has_person:
        raise not_provoked("What a client does about this cannot be told from what a person does.", "Give a command.")


@scenario("turn", "client.close.not-found", versions=(2,))
async def close_unknown(context: ClientContext) -> None:
    """The agent has forgotten the session by the time that it is closed."""
    _need_command(context)
    turn = await context.turn(AgentOffer(forgets_sessions=True))
    exit_code = await context.finish()
    closes = list(turn.connection.traffic.calls("session/close"))
    if not closes:
        raise not_provoked("The client did not close its session.", "If it can, have it do so.")
    if len(closes) > 1:
        context.add(failed("client.close.not-found", "The client tried again.", closes[0].response, closes[1]))
    elif exit_code == 0:
        context.add(passed("client.close.not-found"))
    elif exit_code is not None and await _usual_exit_code(context) == 0:
        detail = f"The client exited with code {exit_code}. With a close that succeeds, it exits with 0."
        context.add(failed("client.close.not-found", detail, closes[0], closes[0].response))
    else:
        raise not_provoked("The client's exit code does not show how it took the error.", "Have it exit with 0.")


async def _usual_exit_code(context: ClientContext) -> int | None:
    await context.turn()
    return await context.finish()


@scenario("session", "client.prompt.retry-key", versions=(2,))
async def lost_prompt(context: ClientContext) -> None:
    """The agent exits before it acknowledges a prompt."""
    _need_command(context)
    await context.start()
    lost = await context.prompted()
    if not lost:
        raise context.stopped("sent a prompt", "It must open a session, and send {prompt} to it.")
    lost.connection.close()
    key = lost.prompt.params.get("idempotencyKey")
    if key is None:
        raise ScenarioStopped(Finding("", "not-applicable", "The client's prompts have no `idempotencyKey`."))
    again = await context.prompted(context.timeouts.grace)
    if again:
        again.begin()
    if not again or (again.session, again.prompt.params.get("prompt")) != (lost.session, lost.prompt.params["prompt"]):
        raise not_provoked("The client did not send its prompt again when the agent exited.", "It need not.")
    new_key = again.prompt.params.get("idempotencyKey")
    detail = f"The prompt had the key {quote(key)}, and has {quote(new_key)} when it is sent again."
    context.judge("client.prompt.retry-key", key == new_key, detail, again.prompt)
