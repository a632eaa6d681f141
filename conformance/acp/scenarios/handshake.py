"""Starting, signing in, and requests that the agent cannot serve."""

from uuid import uuid4

from conformance.acp.findings import NO_MODEL, NO_MODEL_REMEDY, Finding, passed
from conformance.acp.live.context import AUTHENTICATION_REQUIRED, SIGN_IN_REMEDY, ScenarioContext
from conformance.acp.live.scenario import scenario
from conformance.acp.live.stopping import not_provoked, not_supported
from conformance.acp.rules.logs import refusal_of_method, refusal_of_params
from conformance.acp.traffic import LOAD, PROMPT, UNSUPPORTED_VERSION
from conformance.core.json_text import quote
from harness._util.json_values import JsonObject, dig
from harness.protocol.jsonrpc import METHOD_NOT_FOUND
from mock_sandbox import say

_ANSWER = ("Grüße, ", "世界", " ", '🌍 "quoted" \\ and\n\n', "  a second line", ".")
_QUESTION = "Say hello to Zoë in 東京 🌸,\nplease."


@scenario(
    "nothing",
    *("initialize.answer", "initialize.agent-info", "session.new", "prompt.text", "capability.terminal-auth"),
    *("prompt.echo", "prompt.echo-content", "state.running", "state.idle", "state.stop-reason"),
)
async def first_turn(context: ScenarioContext) -> None:
    """The agent starts, opens a session, and passes text to the model and back unchanged.

    It also records how far the agent gets, which decides whether the other scenarios run.
    """
    context.traits.record_initialized(context.version, context.agent.initialize_result)
    if context.version == 2 and not context.agent.has("session"):
        remedy = "If it has sessions, give it `session: {}` in its capabilities."
        raise not_provoked("The agent does not advertise sessions.", remedy, essential=True)
    session = await context.new_session()
    context.traits.record_session(session)
    turn = await context.turn(session, say(*_ANSWER), text=_QUESTION, may_fail=True)
    context.add(passed("rpc.answers"))
    if not turn.model_requests:
        await _explain_no_model(context, turn.error)
        if not turn.error and not turn.text and not turn.calls:
            detail = f"{NO_MODEL} Its turn ended without a word."
            context.add(Finding("turn.text", "not-exercised", detail, remedy=NO_MODEL_REMEDY, essential=True))
        if not turn.error:
            context.traits.record_turn(None)
        return
    context.require_success(turn)
    context.traits.record_turn(turn.fullest_model_request)
    context.judge_text(turn, "".join(_ANSWER))
    if turn.text.count(_ANSWER[0]) > 1:  # as when each chunk holds all the text so far
        context.judge("turn.text", False, f"The client got the answer's start again: {quote(turn.text)}", turn.end)
    context.judge(
        "prompt.delivered", turn.model_saw(_QUESTION), "The model did not get the prompt's text.", turn.prompt
    )
    detail = f"The model finished its answer, but the stop reason is {quote(turn.prompt.stop_reason)}."
    context.judge("turn.stop-reason", turn.prompt.stop_reason == "end_turn", detail, turn.end)


async def _explain_no_model(context: ScenarioContext, error: object) -> None:
    """Make the verdict incomplete if the agent seems to have a model, which it failed to call or sought elsewhere."""
    egress = await context.sandbox.egress_log() if context.sandbox.transforms_requests else []
    denied = sorted({record.host for record in egress if record.verdict == "denied"})
    if error or denied:
        cause = f"It tried to reach {', '.join(denied)}." if denied else f"Its turn failed: {quote(error, 400)}"
        remedy = SIGN_IN_REMEDY if dig(error, "code") == AUTHENTICATION_REQUIRED else NO_MODEL_REMEDY
        context.add(Finding("turn.text", "not-exercised", f"{NO_MODEL} {cause}", remedy=remedy, essential=True))


@scenario("agent", "initialize.version")
async def unknown_version(context: ScenarioContext) -> None:
    """Asked for a version that does not exist, as this scenario's group does, the agent names its latest."""
    negotiation = context.agent.negotiation
    request = negotiation.request
    if negotiation.chosen is not None and not negotiation.only_echoes:
        context.traits.record_latest_version(negotiation.chosen)
        detail = f"The agent supports version {context.version}, but gave {negotiation.chosen} as its latest."
        context.judge("initialize.version", negotiation.chosen >= context.version, detail, request, request.response)


@scenario("agent", "initialize.unsupported", versions=(2,))
async def old_version(context: ScenarioContext) -> None:
    """Asked for version 0, as this scenario's group does, the agent refuses and lists the versions that it has."""
    negotiation = context.agent.negotiation
    request = negotiation.request
    if negotiation.chosen == 1:
        raise not_supported("v2's answer to a client that is older than v1, but that of v1")
    data = dig(request.response_error, "data")
    supported = dig(data, "supported")
    is_explained = dig(data, "requested") == negotiation.asked and isinstance(supported, list) and 2 in supported
    detail = f"Asked for version 0, the agent answered {quote(request.response_error or negotiation.result)}."
    is_right = negotiation.error_code == UNSUPPORTED_VERSION and is_explained
    context.judge("initialize.unsupported", is_right, detail, request, request.response)


@scenario(
    "session",
    "rpc.unknown-method",
    "rpc.invalid-params",
    "rpc.response-id",
    "rpc.notification-reply",
    "extension.unknown-notification",
    "session.unknown",
)
async def bad_requests(context: ScenarioContext) -> None:
    """Odd ids come back unchanged, an unknown notification is ignored, and requests that make no sense are refused.

    Every line is valid JSON-RPC, since the specification forbids a client to send anything else.
    """
    agent = context.agent
    cwd = await context.new_directory("work")
    for id in ("007", 0):  # one that looks like a number, and one that looks like none
        await agent.response(agent.send("session/new", {"cwd": cwd, "mcpServers": [], "_meta": {"harness": 1}}, id=id))
    with context.failure_breaks("extension.unknown-notification"):
        agent.notify("_harness.check/unknown_notification", {})
        await context.send_signed_in("session/new", {"cwd": cwd, "mcpServers": []})
        context.add(passed("extension.unknown-notification"))
    for method in ("_harness.check/unknown_method", "session/unknown_method"):
        request = agent.send(method, {})
        await agent.response(request)
        context.add(refusal_of_method(request))
    session_requests: dict[str, JsonObject] = {PROMPT: {"prompt": [{"type": "text", "text": "Hello."}]}}
    if agent.has("loadSession"):
        session_requests[LOAD] = {"cwd": cwd, "mcpServers": []}
    for method, params in session_requests.items():
        request = agent.send(method, {"sessionId": str(uuid4()), **params})
        response = await agent.response(request)
        is_refused = response.error or request.stop_reason == "refusal"
        if context.traits.completes_turns or not is_refused:  # or else it may refuse every session
            detail = f"{request.method} succeeded for a made-up session."
            context.judge("session.unknown", is_refused, detail, request, response)
    request = agent.send("session/new", {"mcpServers": []})
    await agent.response(request)
    context.add(refusal_of_params(request))


@scenario("agent", "auth.authenticate", "auth.status", "auth.logout")
async def sign_in_and_out(context: ScenarioContext) -> None:
    """The authentication methods that the agent advertises succeed.

    This comes last in its group, because a logout may erase the agent's credentials.
    """
    agent = context.agent
    if agent.has("auth.logout") and not any(context.traffic.calls("session/new")):  # does it want a login?
        await agent.response(agent.send("session/new", {"cwd": await context.new_directory("work"), "mcpServers": []}))
    if methods := context.sign_in_methods():
        request = agent.send("authenticate", {"methodId": methods[0]})
        await context.soon(lambda: request.response or agent.ended)
        error = request.response_error
        if agent.ended or dig(error, "code") == METHOD_NOT_FOUND:
            with context.failure_breaks("auth.authenticate"):
                await agent.result(request)
        if request.response and not error:
            await context.new_session()
            context.add(passed("auth.authenticate"))
        else:
            detail = f"The method {quote(methods[0])} did not succeed without a person or a real account."
            context.add(Finding("auth.authenticate", "not-exercised", detail, remedy=SIGN_IN_REMEDY))
            await context.restart(0)
    for id, method in (("auth.status", "auth/status"), ("auth.logout", "logout"), ("auth.status", "auth/status")):
        if context.agent.has(id):
            with context.failure_breaks(id):
                await context.agent.call(method, {})
                context.add(passed(id))
    if context.agent.has("auth.logout"):
        await _judge_signed_out(context)
    raise not_supported("this part of authentication")


async def _judge_signed_out(context: ScenarioContext) -> None:
    """An agent that opened no session before it had signed in must not open one after `logout`."""
    first = next(context.traffic.calls("session/new"), None)
    if first and dig(first.response_error, "code") == AUTHENTICATION_REQUIRED:
        request = context.agent.send("session/new", {"cwd": await context.new_directory("work"), "mcpServers": []})
        response = await context.agent.response(request)
        detail = "The agent wanted a login for its first session, but opens one after a logout."
        context.judge("auth.logout", response.error, detail, request, response)
