"""Requests that ACP v2 tells an agent to refuse, with the error that it names for each."""

from uuid import uuid4

from conformance.acp.live.context import ScenarioContext
from conformance.acp.live.scenario import scenario
from conformance.acp.live.stopping import not_supported
from conformance.acp.shapes import choices
from conformance.acp.traffic import PROMPT, RESUME, TrafficEntry
from conformance.core.json_text import quote
from harness._util.json_values import JsonObject, dig, objects
from harness.protocol.jsonrpc import INVALID_PARAMS

_SESSION_NOT_FOUND = -32002
_UNKNOWN = "_harness_unknown"


async def _judge_refused(context: ScenarioContext, id: str, what: str, request: TrafficEntry) -> None:
    with context.failure_breaks(id):
        response = await context.agent.response(request)
    outcome = "was accepted" if response.error is None else f"got the error {quote(response.error)}"
    context.judge(id, response.error_code == INVALID_PARAMS, f"{what} {outcome}.", request, response)


@scenario("turn", "prompt.key-invalid", "prompt.unknown-content", versions=(2,))
async def bad_prompts(context: ScenarioContext) -> None:
    """A prompt with an empty or overlong key, or with content of an unknown type, is refused."""
    session = await context.new_session()
    for key in ("", "k" * 256):
        turn = context.start(session, key=key)
        await _judge_refused(context, "prompt.key-invalid", f"A key of {len(key)} characters", turn.prompt)
        await context.end_of(turn)
    turn = context.start(session, extra=[{"type": _UNKNOWN}])
    await _judge_refused(context, "prompt.unknown-content", "A block of an unknown type", turn.prompt)
    await context.end_of(turn)


@scenario("turn", "resume.unknown-cursor", versions=(2,))
async def bad_cursor(context: ScenarioContext) -> None:
    """A resume that is to replay from an unknown kind of cursor is refused."""
    session = await context.new_session()
    await context.turn(session)
    request = context.agent.send(RESUME, session.reopening | {"replayFrom": {"type": _UNKNOWN}})
    await _judge_refused(context, "resume.unknown-cursor", "An unknown kind of `replayFrom`", request)


@scenario("session", "session.not-found", "close.unknown", versions=(2,))
async def unknown_session(context: ScenarioContext) -> None:
    """The error for a session that never existed names it, and closing such a session succeeds."""
    cwd = (await context.new_session()).cwd
    made_up = {"sessionId": str(uuid4())}
    requests: dict[str, JsonObject] = {PROMPT: {"prompt": [{"type": "text", "text": "Hello."}]}, RESUME: {"cwd": cwd}}
    for method, params in requests.items():
        request = context.agent.send(method, made_up | params)
        response = await context.agent.response(request)
        if response.error is not None:
            names_it = dig(response.error, "data", "sessionId") == made_up["sessionId"]
            is_right = response.error_code == _SESSION_NOT_FOUND and names_it
            detail = f"For a made-up session, {method} got the error {quote(response.error)}."
            context.judge("session.not-found", is_right, detail, request, response)
    request = context.agent.send("session/close", {"sessionId": str(uuid4())})
    response = await context.agent.response(request)
    detail = f"Closing a made-up session got the error {quote(response.error)}."
    context.judge("close.unknown", response.error is None, detail, request, response)


@scenario("session", "config.invalid", versions=(2,))
async def bad_options(context: ScenarioContext) -> None:
    """An unknown option is refused, and so is a value that an option does not offer."""
    session = await context.new_session()
    if not session.options:
        raise not_supported("config options")
    changes = {"An unknown option": _UNKNOWN}
    for option in filter(choices, session.options):
        changes[f"An unknown value for {quote(option.get('configId'))}"] = option.get("configId", "")
    for what, option_id in changes.items():
        params = session.params | {"configId": option_id, "value": _UNKNOWN}
        request = context.agent.send("session/set_config_option", params)
        response = await context.agent.response(request)
        # An agent may take any name, such as a model's, as one more choice. The value is then not invalid.
        if not any(_UNKNOWN in choices(option) for option in objects(response.result, "configOptions")):
            await _judge_refused(context, "config.invalid", what, request)


@scenario("session", "mcp.invalid", versions=(2,))
async def bad_servers(context: ScenarioContext) -> None:
    """A session is refused whose MCP servers have a relative command, the same name, or an unknown transport."""
    cwd = (await context.new_session()).cwd
    server = {"name": "almanac", "command": context.python, "args": ["-c", ""], "env": []}
    mistakes: dict[str, list[JsonObject]] = {
        "A server with a relative command": [server | {"command": "python3"}],
        "A second server of the same name": [server, server],
        "A server with an unknown transport": [{"type": _UNKNOWN, "name": "almanac"}],
    }
    for what, servers in mistakes.items():
        request = context.agent.send("session/new", {"cwd": cwd, "mcpServers": servers})
        await _judge_refused(context, "mcp.invalid", what, request)
