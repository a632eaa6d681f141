"""What a restarted agent knows of a conversation."""

from conformance.acp.findings import failed, passed
from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.model_router import ModelStep
from conformance.acp.live.scenario import scenario
from conformance.acp.live.turn import ScenarioSession
from conformance.acp.rules.replays import PastTurn, compare_replay
from conformance.acp.traffic import LOAD, RESUME, TrafficEntry
from conformance.core.json_text import quote
from mock_sandbox import say, shell


@scenario(
    "turn",
    "load.replay",
    "load.before-response",
    "load.faithful",
    "load.tool-calls",
    "load.context",
    "load.restart",
    "replay.marker",
    "replay.message-ids",
)
async def load(context: ScenarioContext) -> None:
    """After a restart, `session/load` replays the conversation before it answers, and the model remembers it."""
    context.require("loadSession")
    session, past = await _converse(context)
    request = await _reopen_after_restart(context, session, LOAD)
    if request.response_error:
        detail = f"After a restart, the load failed: {quote(request.response_error)}"
        context.add(failed("load.restart", detail, request, request.response))
        session, past = await _converse(context)
        request = context.agent.send(LOAD, session.reopening)
    else:
        context.add(passed("load.restart"))
    with context.failure_breaks("load.replay"):
        await context.agent.result(request)
    await context.listen(3)
    if not any(entry.during for entry in request.updates):  # give a replay that follows the response time to show
        await context.agent.until(lambda: False, context.timeouts.grace / 4)
    context.add(*compare_replay(past, request))
    await _judge_memory(context, session, request, "load.context")


@scenario("turn", "resume.no-replay", "resume.context", "resume.state")
async def resume(context: ScenarioContext) -> None:
    """`session/resume` replays nothing, and the model remembers the conversation."""
    context.require("sessionCapabilities.resume")
    session, _ = await _converse(context)
    request = await _reopen_after_restart(context, session, RESUME)
    if request.response_error:  # nothing says that a session must outlive the process for this
        session, _ = await _converse(context)
        request = context.agent.send(RESUME, session.reopening)
    with context.failure_breaks("resume.context"):
        await context.agent.result(request)
    await _judge_memory(context, session, request, "resume.context")


async def _converse(context: ScenarioContext) -> tuple[ScenarioSession, list[PastTurn]]:
    session = await context.tool_session()
    uses_tool = context.has_model and context.can_call(shell("true"))
    exchanges: list[tuple[str, list[ModelStep], str]] = [
        ("My cat is called Zoë 🐈.", [], "What a fine name for a cat."),
        ("She is nine years old.", [shell("echo nine")] if uses_tool else [], "Nine is a good age."),
    ]
    past = []
    for asked, calls, said in exchanges:
        turn = await context.turn(session, *calls, say(said[:7], said[7:]), text=asked)
        past.append(PastTurn(turn.prompt, [said]) if context.has_model else PastTurn.as_received(turn.prompt))
    return session, past


async def _reopen_after_restart(context: ScenarioContext, session: ScenarioSession, method: str) -> TrafficEntry:
    await context.restart(context.timeouts.grace)
    context.client.add_session(session.id, session.cwd)
    return await context.send_signed_in(method, session.reopening)


async def _judge_memory(context: ScenarioContext, session: ScenarioSession, request: TrafficEntry, id: str) -> None:
    with context.failure_breaks(id):
        turn = await context.turn(session, say("Zoë is nine."), text="How old is she?")
    if not context.has_model:
        return
    for earlier in ("My cat is called", "Nine is a good age"):
        detail = f"After {request.method}, the model was not shown {quote(earlier)}."
        context.judge(id, turn.model_remembers(earlier), detail, request, turn.prompt)
