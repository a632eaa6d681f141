"""What a restarted agent knows of a conversation."""

from conformance.acp.findings import failed, passed
from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.model_router import ModelStep
from conformance.acp.live.scenario import scenario
from conformance.acp.live.turn import ScenarioSession
from conformance.acp.rules.replays import PastTurn, compare_replay
from conformance.acp.scenarios.mcp import ProbeServer, install, judge_servers
from conformance.acp.traffic import LOAD, RESUME, USER_TEXT, TrafficEntry, text_of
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
    "mcp.on-load",
    "session.cwd",
)
async def load(context: ScenarioContext) -> None:
    """After a restart, `session/load` replays the conversation before it answers, and the model remembers it.

    The agent also connects to the MCP server that the request names.
    """
    context.require("loadSession")
    session, past = await _converse(context)
    await _restart(context, session)
    request, servers = await _reopen(context, session, LOAD)
    outlives_process = not request.response_error
    if not outlives_process:
        detail = f"After a restart, the load failed: {quote(request.response_error)}"
        context.add(failed("load.restart", detail, request, request.response))
        session, past = await _converse(context)
        request, servers = await _reopen(context, session, LOAD)
    with context.failure_breaks("load.replay"):
        await context.agent.result(request)
    await context.listen(3)
    if not any(entry.during for entry in request.updates):  # give a replay that follows the response time to show
        await context.agent.until(lambda: False, context.timeouts.grace / 4)
    findings = list(compare_replay(past, request))
    context.add(*findings)
    if outlives_process and passed("load.replay") in findings:
        context.add(passed("load.restart"))
    await _judge_memory(context, session, request, "load.context")
    if servers:
        await judge_servers(context, "mcp.on-load", session, servers, request)


@scenario("turn", "resume.no-replay", "resume.context", "resume.state", "mcp.on-load")
async def resume(context: ScenarioContext) -> None:
    """`session/resume` replays nothing, the model remembers the conversation, and MCP servers are connected."""
    context.require("sessionCapabilities.resume")
    session, _ = await _converse(context)
    await _restart(context, session)
    request, servers = await _reopen(context, session, RESUME)
    if request.response_error:  # nothing says that a session must outlive the process for this
        session, _ = await _converse(context)
        request, servers = await _reopen(context, session, RESUME)
    with context.failure_breaks("resume.context"):
        await context.agent.result(request)
    await context.listen()
    await _judge_memory(context, session, request, "resume.context")
    for entry in context.traffic.entries[request.index :]:
        if entry.update and entry.during is not request and "My cat is called" in text_of([entry], USER_TEXT):
            detail = "The agent replayed the conversation after it answered session/resume."
            context.judge("resume.no-replay", False, detail, request, entry)
    if servers:
        await judge_servers(context, "mcp.on-load", session, servers, request)


async def _converse(context: ScenarioContext) -> tuple[ScenarioSession, list[PastTurn]]:
    session = await context.tool_session()
    exchanges: list[tuple[str, list[ModelStep], str]] = [
        ("My cat is called Zoë 🐈.", [], "What a fine name for a cat."),
        ("She is nine years old.", [shell("echo nine")] if _has_shell(context) else [], "Nine is a good age."),
    ]
    past = []
    for asked, calls, said in exchanges:
        turn = await context.turn(session, *calls, say(said[:7], said[7:]), text=asked)
        past.append(PastTurn(turn.prompt, [said]) if context.has_model else PastTurn.as_received(turn.prompt))
    return session, past


async def _restart(context: ScenarioContext, session: ScenarioSession) -> None:
    await context.restart(context.timeouts.grace)
    context.client.add_session(session.id, session.cwd)


async def _reopen(
    context: ScenarioContext, session: ScenarioSession, method: str
) -> tuple[TrafficEntry, list[ProbeServer]]:
    """Load or resume with an MCP server, or without if that fails. Return the request, and the servers in it."""
    if not context.has_model or not context.agent.has("mcpCapabilities.stdio"):
        return await context.send_signed_in(method, session.reopening), []
    servers = await install(context, "lexicon")
    entries = [server.stdio_entry(context.python) for server in servers]
    with_servers = await context.send_signed_in(method, session.reopening | {"mcpServers": entries})
    if not with_servers.response_error:
        return with_servers, servers
    request = await context.send_signed_in(method, session.reopening)
    if not request.response_error:
        detail = f"{request.method} fails only with an MCP server: {quote(with_servers.response_error)}"
        context.judge("mcp.on-load", False, detail, with_servers, with_servers.response)
    return request, []


async def _judge_memory(context: ScenarioContext, session: ScenarioSession, request: TrafficEntry, id: str) -> None:
    """Judge what the model is shown after the load or resume `request`, and where a command runs."""
    script = f"{session.cwd}/where.sh"
    await context.sandbox.write_text(script, f"pwd -P > '{session.cwd}/where.txt'\n")
    calls = [shell(f"sh {script}")] if _has_shell(context) else []
    with context.failure_breaks(id):
        turn = await context.turn(session, *calls, say("Zoë is nine."), text="How old is she?")
    if not context.has_model:
        return
    for earlier in ("My cat is called", "Nine is a good age"):
        detail = f"After {request.method}, the model was not shown {quote(earlier)}."
        context.judge(id, turn.model_remembers(earlier), detail, request, turn.prompt)
    if turn.model_requests and (refusal := context.unpaired_calls(turn.model_requests[0])):
        detail = (
            f"After {request.method}, the real {turn.model_requests[0].api} API would refuse the history: {refusal}"
        )
        context.judge(id, False, detail, request, turn.prompt)
    if place := (await context.sandbox.read_text(f"{session.cwd}/where.txt") or "").strip():
        detail = f"After {request.method}, a command ran in {quote(place)}, not in {quote(session.cwd)}."
        context.judge("session.cwd", place == session.cwd, detail, request, turn.prompt)


def _has_shell(context: ScenarioContext) -> bool:
    return context.has_model and context.can_call(shell("true"))
